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


_LEGS_HIDDEN = _Kind(0.04, ADULT_M, 0.15, 0.6, 0.3)  # the box holds less of that height the wider it is
_KINDS = (
    _Kind(0.8, ADULT_M, 0.05, 0, 0.18),
    _Kind(0.1, 1.18, 0.18, 0, 0.18),  # a child
    _Kind(0.04, ADULT_M, 0.07, 0.5, 0.35),  # a rider, or two as one
    _Kind(0.015, 1.05, 0.2, 0.6, 0.3),  # crouching or sitting
    _Kind(0.005, 0.45, 0.4, 1.8, 0.5),  # lying
    _LEGS_HIDDEN,
)
_SHARE, _HEIGHT_M, _SPREAD, _WIDENESS, _WIDENESS_SPREAD = np.array(_KINDS).T[..., None]
_IS_PART = np.array([[kind is _LEGS_HIDDEN] for kind in _KINDS])
_GUESS = 0.15  # more spread for someone whose height was told from their width
_THING_SPREAD = 10.0  # a thing that is no person may have any height

# Most roads lie within half a degree of where the camera's pose says, and some are hills.
_TILTS = np.radians(np.arange(-6, 6.1, 0.5))
_TILT_ODDS = sum(
    share / degrees * np.exp(-0.5 * (np.degrees(_TILTS) / degrees) ** 2) for share, degrees in ((0.8, 0.5), (0.2, 2.5))
)
# Standard deviations of the ground under one person's feet: a kerb, and slopes ahead and to the side.
_KERB_M, _UNEVEN, _CAMBER = 0.07, math.radians(0.25), 0.02
_APART = 0.25  # the share of people whose ground has a tilt of its own, as on a stair

_CAUTION = 2.0  # where two kinds explain someone, the nearer is favoured by this power of the ratio of their ranges
_DECISION = 3.0  # the odds are raised to this power, since a range between two explanations fits neither


class Scales(NamedTuple):
    """Each one's heights to a metre."""

    value: Array
    variance: Array  # relative, of the range
    nearer_variance: Array  # the same, without the explanations that put them farther away
    tilt_rad: float


def estimate(outlines: Array, motions: Array, people: Array, usual_aspect: float, camera_m: float | None) -> Scales:
    """The arrays' axes are the tilt, the kind and the track."""
    wideness = np.log(outlines["aspect"] / usual_aspect)
    scale = np.where(_IS_PART, np.exp(np.maximum(wideness, 0)), 1) / _HEIGHT_M
    variance = scale**2 * np.where(people, _SPREAD**2 + _GUESS**2 * outlines["guessed"], _THING_SPREAD**2)
    # A box that is narrower than a walker's tells nothing more.
    odds = (
        _SHARE
        / _WIDENESS_SPREAD
        * np.exp(-0.5 * np.minimum(((np.maximum(wideness, 0) - _WIDENESS) / _WIDENESS_SPREAD) ** 2, 100))
    )
    odds[1:] *= people

    # What the vehicle's travel has shown: the filter's scale, without the guess that it began with.
    filtered, filtered_variance = motions["mean"][:, SCALE], motions["covariance"][:, SCALE, SCALE]
    information = np.maximum(1 / filtered_variance - 1 / motion.FIRST_SCALE_VARIANCE, 1e-9)
    shown = (filtered / filtered_variance - motion.FIRST_SCALE / motion.FIRST_SCALE_VARIANCE) / information
    scale, variance, odds = _update(scale, variance, odds, 1.0, shown - scale, 1 / information + (_TRAVEL * scale) ** 2)

    tilt = 0.0
    if camera_m is not None:
        # The camera is this far above the box's foot, or for a part above its head, which is one height higher.
        above_m = camera_m - ADULT_M * _IS_PART
        miss = outlines["depth"] - _IS_PART - above_m * scale + _TILTS[:, None, None] * outlines["reach"]
        aside = motions["mean"][:, 1]
        noise = 1 / (outlines["weight"] + 1e-9) + (_UNEVEN * outlines["reach"]) ** 2 + (_CAMBER * aside) ** 2
        noise = noise + scale**2 * (_KERB_M**2 + _IS_PART * (0.07 * ADULT_M) ** 2)
        scale, variance, odds = _update(scale, variance, odds, above_m, miss, noise)
        odds, tilt = _share_tilt(odds)
    return Scales(*_decide(np.maximum(scale, 0.05), variance, odds), tilt)


_TRAVEL = 0.1


def _update(
    scale: Array, variance: Array, odds: Array, slope: Array | float, miss: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """Take in a measurement that grows by `slope` with the scale, and lies `miss` above what the scale predicts."""
    total = slope**2 * variance + noise
    fit = np.exp(np.maximum(miss * miss * (-0.5 / total), -60))
    return scale + variance * slope / total * miss, variance * noise / total, odds / np.sqrt(total) * fit


def _share_tilt(odds: Array) -> tuple[Array, float]:
    """The odds given what everyone else shows of the tilt, and the tilt that all show."""
    prior = _TILT_ODDS[:, None] / _TILT_ODDS.sum()
    each = odds.sum(1)
    votes = np.log(each / (prior * each).sum(0) + _APART)
    together = votes.sum(1, keepdims=True) + np.log(prior)
    together -= together.max()
    others, belief = np.exp(together - votes), np.exp(together[:, 0])
    others = others / others.sum(0) + _APART * prior
    return odds * others[:, None], float(belief @ _TILTS / belief.sum())


def _decide(scale: Array, variance: Array, odds: Array) -> tuple[Array, Array, Array]:
    """One scale for each, and how far from it all the explanations lie."""
    scale, odds = scale.reshape(-1, *variance.shape), odds.reshape(-1, *variance.shape)
    odds = odds / odds.sum((0, 1))
    likely = odds**2 + 1e-300
    kind_scale = (likely * scale).sum(0) / likely.sum(0)
    favour = (odds.sum(0) * kind_scale**_CAUTION) ** _DECISION
    value = (favour * kind_scale).sum(0) / favour.sum(0)
    ratio = value / scale
    within, between = variance / scale**2, (ratio - 1) ** 2
    spread = (odds * (within * ratio**2 + between)).sum((0, 1))
    nearer = (odds * (within + between * (ratio < 1))).sum((0, 1))
    return value, spread, nearer
