"""How tall each one is, which turns their range in heights into metres.

The foot point alone fails on a hill, and a usual height alone puts a child too far away. So each kind of person is
tried on each tilt of the road, and weighed by how well it explains the foot point, the box's shape and the motion.
The tilt is the same for all, so the adults in the picture show it for the child beside them.
"""

import math
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel, kernel_using
from cascade_fusion_ros.tracking import position_filter
from cascade_fusion_ros.tracking.box_height import Record
from cascade_fusion_ros.tracking.position_filter import SCALE

ADULT_M = 1.74  # with shoes, as a box holds them


_Guess = tuple[float, float, float]  # a scale, its variance, and the odds that it is the right one


class _Kind(NamedTuple):
    share: float
    height_m: float
    spread: float  # the relative standard deviation of the height
    wideness: float  # the logarithm of the box's aspect over a walker's
    wideness_spread: float
    is_part: bool = False  # the box holds less of that height the wider it is


_ADULT = _Kind(0.73, ADULT_M, 0.06, 0.0, 0.18)
_KINDS = (
    _ADULT,
    _Kind(0.15, 1.25, 0.13, 0.0, 0.18),  # a child
    _Kind(0.025, 0.95, 0.14, 0.0, 0.18),  # a small one
    _Kind(0.04, ADULT_M, 0.07, 0.5, 0.35),  # a rider, or two as one
    _Kind(0.015, 1.05, 0.2, 0.6, 0.3),  # crouching or sitting
    _Kind(0.005, 0.45, 0.4, 1.8, 0.5),  # lying
    _Kind(0.06, ADULT_M, 0.15, 0.5, 0.25, is_part=True),  # the legs are hidden
)
_GUESS = 0.15  # more spread for someone whose height was told from their width
_TRAVEL = 0.1  # the relative error that lasts in the scale that the vehicle's travel shows
_THING_SPREAD, _TALLEST_M = 10.0, 20.0  # a thing that is no person may have any height

# Most roads lie within half a degree of where the camera's pose says, and some are hills.
_TILTS = np.radians(np.arange(-6, 6.1, 0.5))
_TILT_ODDS = sum(
    share / degrees * np.exp(-0.5 * (np.degrees(_TILTS) / degrees) ** 2) for share, degrees in ((0.8, 0.5), (0.2, 2.5))
)
_TILT_SHARES = _TILT_ODDS / np.sum(_TILT_ODDS)
# Standard deviations of the ground under one person's feet: a kerb, and slopes ahead and to the side.
_KERB_M, _UNEVEN, _CAMBER = 0.06, math.radians(0.25), 0.015
_APART = 0.15  # the odds that someone's ground has a tilt of its own, as on a stair
_BEFORE_HILL = 4.0  # in heights: someone this near is as likely to stand before the others' hill as on it

_GIANT_M = 2.2  # nobody on a far slope is taller, however well that would explain their feet
_TALL_M = 1.85  # nobody is taken for taller, since that would put them farther away
_CAUTION = 2.5  # where two kinds explain someone, the nearer is favoured by this power of the ratio of their ranges
_NEARER_WEIGHT = 2.0  # only one side's explanations count towards the nearest likely place, so they count twice
_VAGUEST = 0.5  # the relative standard deviation of one explanation's range


class Scales(NamedTuple):
    """Each one's heights to a metre."""

    value: Array
    variance: Array  # relative, of the range
    nearer_variance: Array  # the same, without the explanations that put them farther away
    tilt_rad: float


def estimate(outlines: Array, motions: Array, usual_aspect: float, camera_m: float | None) -> Scales:
    """The arrays of explanations have the axes track, kind and tilt."""
    scales, variances, odds = _explain(outlines, motions, usual_aspect, camera_m or 0.0)
    each = np.ones(len(_KINDS)) @ odds
    votes = np.log(each / (each @ _TILT_SHARES)[:, None] + _APART)
    together = votes.sum(0) + np.log(_TILT_SHARES)
    together -= together.max()
    # Each one's tilt is what all the others show, or else their own.
    others, belief = np.exp(together - votes), np.exp(together)
    apart = _APART + (_BEFORE_HILL / (outlines["reach"] + 0.1)) ** 2
    tilt_odds = others / others.sum(1, keepdims=True) + apart[:, None] * _TILT_SHARES
    value, variance, nearer_variance = _decide(scales, variances, odds * tilt_odds[:, None])
    value = np.maximum(value, outlines["person"] / _TALL_M)
    return Scales(value, variance, nearer_variance, float(belief @ _TILTS / belief.sum()))


@kernel_using(position_filter)
def _explain(outlines: Array, motions: Array, usual_aspect: float, camera_m: float) -> tuple[Array, Array, Array]:
    """The scale, its variance and the odds of each explanation. Without the ground, `camera_m` is 0."""
    scales = np.empty((len(outlines), len(_KINDS), len(_TILTS)))
    variances, odds = np.empty_like(scales), np.empty_like(scales)
    for track, outline in enumerate(outlines):
        state = motions[track]
        # What the vehicle's travel has shown is the filter's scale, without the guess that the filter began with.
        information = 1 / state["covariance"][SCALE, SCALE]
        shown = state["mean"][SCALE] * information - position_filter.FIRST_SCALE / position_filter.FIRST_SCALE_VARIANCE
        information = max(information - 1 / position_filter.FIRST_SCALE_VARIANCE, 1e-9)
        reach, aside = outline["reach"], state["mean"][1]
        ground_noise = 1 / (outline["weight"] + 1e-9) + (_UNEVEN * reach) ** 2 + (_CAMBER * aside) ** 2
        least = 1 / (_GIANT_M if outline["person"] else _TALLEST_M)
        for number, kind in enumerate(_KINDS):
            guess = _by_shape(outline, kind, usual_aspect)
            guess = _update(guess, 1.0, shown / information, 1 / information + (_TRAVEL * guess[0]) ** 2)
            # The camera is a known way above the feet. If those are hidden, it is a known way above the head.
            above_m, depth, level_variance = camera_m, outline["depth"], _KERB_M**2
            if kind.is_part:
                above_m, depth = camera_m - ADULT_M, depth - 1
                level_variance += (_ADULT.spread * ADULT_M) ** 2
            noise = ground_noise + level_variance * guess[0] ** 2
            for index, tilt in enumerate(_TILTS):
                scale, variance, chance = _update(guess, above_m, depth + tilt * reach, noise) if camera_m else guess
                at = track, number, index
                scales[at], variances[at], odds[at] = max(scale, least), variance, chance
    return scales, variances, odds


@kernel
def _by_shape(outline: Record, kind: _Kind, usual_aspect: float) -> _Guess:
    if not outline["person"]:
        return 1 / ADULT_M, (_THING_SPREAD / ADULT_M) ** 2, 0.0 if kind.is_part else 1.0
    wideness = max(outline["aspect"] / usual_aspect, 1.0)  # a box that is narrower than a walker's tells nothing more
    scale = (wideness if kind.is_part else 1.0) / kind.height_m
    variance = scale**2 * (kind.spread**2 + (_GUESS**2 if outline["guessed"] else 0.0))
    return scale, variance, kind.share * _density(math.log(wideness) - kind.wideness, kind.wideness_spread**2)


@kernel
def _density(miss: float, variance: float) -> float:
    return math.exp(max(-0.5 * miss * miss / variance, -40.0)) / math.sqrt(variance)


@kernel
def _update(guess: _Guess, slope: float, measured: float, noise: float) -> _Guess:
    """Take in a measurement of the scale times `slope`."""
    scale, variance, odds = guess
    miss, total = measured - slope * scale, slope**2 * variance + noise
    return scale + variance * slope / total * miss, variance * noise / total, odds * _density(miss, total)


@kernel
def _favoured(scales: Array, odds: Array) -> float:
    """The scale that one track's explanations come to. Odds are squared, as a range between two fits neither."""
    total = favours = 0.0
    for kind in range(len(_KINDS)):
        kind_odds = kind_scale = weights = 1e-150
        for tilt in range(len(_TILTS)):
            kind_odds += odds[kind, tilt]
            kind_scale += odds[kind, tilt] ** 2 * scales[kind, tilt]
            weights += odds[kind, tilt] ** 2
        kind_scale /= weights
        favour = (kind_odds * kind_scale**_CAUTION) ** 2
        total, favours = total + favour * kind_scale, favours + favour
    return total / favours


@kernel
def _decide(scales: Array, variances: Array, odds: Array) -> Array:
    """Rows of each one's scale, and of the two variances that tell how far from it the explanations lie."""
    decided = np.zeros((3, len(scales)))
    for track in range(len(scales)):
        value, total, spread, nearer = _favoured(scales[track], odds[track]), odds[track].sum(), 0.0, 0.0
        for kind in range(len(_KINDS)):
            for tilt in range(len(_TILTS)):
                at = track, kind, tilt
                ratio, within = value / scales[at], min(variances[at] / scales[at] ** 2, _VAGUEST**2)
                spread += odds[at] / total * (within * ratio**2 + (ratio - 1) ** 2)
                nearer += odds[at] / total * (within + max(1 / ratio - 1, 0.0) ** 2 * _NEARER_WEIGHT)
        decided[0, track], decided[1, track], decided[2, track] = value, spread, nearer
    return decided
