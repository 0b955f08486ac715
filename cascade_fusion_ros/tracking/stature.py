"""How tall each one is, which turns their range in heights into metres.

The foot point alone fails on a hill, and a usual height alone puts a child too far away. So each kind of person is
tried on each tilt of the road, and weighed by how well it explains the foot point, the box's shape and the motion.
The tilt is the same for all, so the adults in the picture show it for the child beside them.
"""

import math
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tracking import motion
from cascade_fusion_ros.tracking.motion import SCALE

ADULT_M = 1.74  # with shoes, as a box holds them


class _Kind(NamedTuple):
    share: float
    height_m: float
    spread: float  # the relative standard deviation of the height
    wideness: float  # the logarithm of the box's aspect over a walker's
    wideness_spread: float


_ADULT = _Kind(0.73, ADULT_M, 0.06, 0, 0.18)
_LEGS_HIDDEN = _Kind(0.04, ADULT_M, 0.15, 0.6, 0.3)  # the box holds less of that height the wider it is
_KINDS = (
    _ADULT,
    _Kind(0.15, 1.25, 0.13, 0, 0.18),  # a child
    _Kind(0.025, 0.95, 0.14, 0, 0.18),  # a small one
    _Kind(0.04, ADULT_M, 0.07, 0.5, 0.35),  # a rider, or two as one
    _Kind(0.015, 1.05, 0.2, 0.6, 0.3),  # crouching or sitting
    _Kind(0.005, 0.45, 0.4, 1.8, 0.5),  # lying
    _LEGS_HIDDEN,
)
_SHARE, _HEIGHT_M, _SPREAD, _WIDENESS, _WIDENESS_SPREAD = np.array(_KINDS).T[..., None]
_IS_PART = np.array([[kind is _LEGS_HIDDEN] for kind in _KINDS])
_GUESS = 0.15  # more spread for someone whose height was told from their width
_TRAVEL = 0.1  # the relative error that lasts in the scale that the vehicle's travel shows
_THING_SPREAD, _TALLEST_M = 10.0, 20.0  # a thing that is no person may have any height

# Most roads lie within half a degree of where the camera's pose says, and some are hills.
_TILTS = np.radians(np.arange(-6, 6.1, 0.5))
_TILT_ODDS = sum(
    share / degrees * np.exp(-0.5 * (np.degrees(_TILTS) / degrees) ** 2) for share, degrees in ((0.8, 0.5), (0.2, 2.5))
)
# Standard deviations of the ground under one person's feet: a kerb, and slopes ahead and to the side.
_KERB_M, _UNEVEN, _CAMBER = 0.06, math.radians(0.25), 0.015
_APART = 0.15  # the odds that someone's ground has a tilt of its own, as on a stair
_BEFORE_HILL = 4.0  # in heights: someone this near is as likely to stand before the others' hill as on it

_GIANT_M = 2.2
_TALL_M = 1.85  # nobody is taken for taller, since that would put them farther away
_CAUTION = 2.5  # where two kinds explain someone, the nearer is favoured by this power of the ratio of their ranges
_DECISION = 2.0  # the odds are raised to this power, since a range between two explanations fits neither


class _Guesses(NamedTuple):
    """The axes are the tilt, the kind and the track. The variance is the same for each tilt, and lacks that axis."""

    scale: Array
    variance: Array
    odds: Array


class Scales(NamedTuple):
    """Each one's heights to a metre."""

    value: Array
    variance: Array  # relative, of the range
    nearer_variance: Array  # the same, without the explanations that put them farther away
    tilt_rad: float


def estimate(outlines: Array, motions: Array, usual_aspect: float, camera_m: float | None) -> Scales:
    guesses, tilt_rad = _by_travel(_by_shape(outlines, usual_aspect), motions), 0.0
    if camera_m is not None:
        guesses = _by_feet(guesses, outlines, motions, camera_m)
        odds, tilt_rad = _share_tilt(guesses.odds, outlines["reach"])
        guesses = guesses._replace(odds=odds)
    # Nobody on a far slope is a giant, however well that would explain their feet.
    guesses = guesses._replace(scale=np.maximum(guesses.scale, outlines["person"] / _GIANT_M))
    value, *variances = _decide(guesses)
    return Scales(np.maximum(value, outlines["person"] / _TALL_M), *variances, tilt_rad)


def _by_shape(outlines: Array, usual_aspect: float) -> _Guesses:
    # A box that is narrower than a walker's tells nothing more.
    wideness, people = np.log(np.maximum(outlines["aspect"] / usual_aspect, 1)), outlines["person"]
    scale = np.exp(_IS_PART * wideness) / _HEIGHT_M
    variance = scale**2 * np.where(people, _SPREAD**2 + _GUESS**2 * outlines["guessed"], _THING_SPREAD**2)
    odds = _SHARE * _density(wideness - _WIDENESS, _WIDENESS_SPREAD**2)
    odds[1:] *= people
    return _Guesses(scale[None], variance, odds[None])


def _by_travel(guesses: _Guesses, motions: Array) -> _Guesses:
    """What the vehicle's travel has shown is the filter's scale, without the guess that the filter began with."""
    mean, variance = motions["mean"][:, SCALE], motions["covariance"][:, SCALE, SCALE]
    information = np.maximum(1 / variance - 1 / motion.FIRST_SCALE_VARIANCE, 1e-9)
    shown = (mean / variance - motion.FIRST_SCALE / motion.FIRST_SCALE_VARIANCE) / information
    return _update(guesses, 1.0, shown - guesses.scale, 1 / information + (_TRAVEL * guesses.scale[0]) ** 2)


def _by_feet(guesses: _Guesses, outlines: Array, motions: Array, camera_m: float) -> _Guesses:
    # The camera is a known way above the feet. If those are hidden, it is a known way above the head.
    above_m, depth, reach = camera_m - ADULT_M * _IS_PART, outlines["depth"] - _IS_PART, outlines["reach"]
    miss = (depth - above_m * guesses.scale) + _TILTS[:, None, None] * reach
    aside = motions["mean"][:, motion.PLACE][:, 1]
    noise = 1 / (outlines["weight"] + 1e-9) + (_UNEVEN * reach) ** 2 + (_CAMBER * aside) ** 2
    level_variance = _KERB_M**2 + _IS_PART * (_ADULT.spread * ADULT_M) ** 2
    return _update(guesses, above_m, miss, noise + level_variance * guesses.scale[0] ** 2)


def _density(miss: Array, variance: Array) -> Array:
    return np.exp(np.maximum(miss * miss * (-0.5 / variance), -40)) / np.sqrt(variance)


def _update(guesses: _Guesses, slope: Array | float, miss: Array, noise: Array) -> _Guesses:
    """Take in a measurement that grows by `slope` with the scale, and lies `miss` above what the scale predicts."""
    scale, variance, odds = guesses
    total = slope**2 * variance + noise
    scale = np.maximum(scale + variance * slope / total * miss, 1 / _TALLEST_M)
    return _Guesses(scale, variance * noise / total, odds * _density(miss, total))


def _share_tilt(odds: Array, reach: Array) -> tuple[Array, float]:
    """The odds given what everyone else shows of the tilt, and the tilt that all show."""
    prior = _TILT_ODDS[:, None] / _TILT_ODDS.sum()
    each = odds.sum(1)
    votes = np.log(each / (prior * each).sum(0) + _APART)
    together = votes.sum(1, keepdims=True) + np.log(prior)
    together -= together.max()
    others, belief = np.exp(together - votes), np.exp(together[:, 0])
    others = others / others.sum(0) + (_APART + (_BEFORE_HILL / (reach + 0.1)) ** 2) * prior
    return odds * others[:, None], float(belief @ _TILTS / belief.sum())


def _decide(guesses: _Guesses) -> tuple[Array, Array, Array]:
    """One scale for each, and how far from it all the explanations lie."""
    scale, variance, odds = guesses
    odds = odds / odds.sum((0, 1))
    likely = odds**_DECISION + 1e-300
    kind_scale = (likely * scale).sum(0) / likely.sum(0)
    favour = (odds.sum(0) * kind_scale**_CAUTION) ** _DECISION
    value = (favour * kind_scale).sum(0) / favour.sum(0)
    ratio = value / scale
    within, between = np.minimum(variance / scale**2, 0.25), (ratio - 1) ** 2
    spread = (odds * (within * ratio**2 + between)).sum((0, 1))
    nearer = (odds * (within + between * (ratio < 1))).sum((0, 1))
    return value, spread, nearer
