"""Each person's height, as a Gaussian mixture over kinds of body and tilts of the road.

Range is height over apparent height. The foot point alone fails on a hill, and an average height alone puts a child too
far away. So each hypothesis is tried on each tilt, and weighted by how well it explains the foot point and the box's
aspect ratio. Everyone stands on the same road, so the adults in the image show its tilt for the child beside them.

The estimated quantity is the scale, one over the height in metres, because the foot point is linear in it.
"""

import math
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tracking.box_height import WALKER_ASPECT

ADULT_HEIGHT_M = 1.74  # with shoes, as a box holds them


class _Hypothesis(NamedTuple):
    prior: float  # relative to the others
    height_m: float
    height_sigma: float  # relative
    widening: float  # the logarithm of the box's aspect ratio over a walker's
    widening_sigma: float
    legs_hidden: bool = False  # the wider the box is, the less of the height it holds


_HYPOTHESES = (
    _Hypothesis(0.73, ADULT_HEIGHT_M, 0.06, 0.0, 0.18),
    _Hypothesis(0.15, 1.25, 0.13, 0.0, 0.18),  # a child
    _Hypothesis(0.025, 0.95, 0.14, 0.0, 0.18),  # a small child
    _Hypothesis(0.14, ADULT_HEIGHT_M, 0.07, 0.45, 0.3),  # an adult in mid-stride, a rider, or two people in one box
    _Hypothesis(0.03, 1.05, 0.2, 0.6, 0.3),  # crouching or sitting
    _Hypothesis(0.005, 0.45, 0.4, 1.8, 0.5),  # lying
    _Hypothesis(0.06, ADULT_HEIGHT_M, 0.15, 0.6, 0.3, legs_hidden=True),
    _Hypothesis(0.015, 1.2, 0.25, 0.55, 0.35, legs_hidden=True),
)
# One column for each field. The arrays in this module have the axes track, hypothesis and tilt.
_PRIOR, _HEIGHT_M, _HEIGHT_SIGMA, _WIDENING, _WIDENING_SIGMA, _LEGS_HIDDEN = np.array(_HYPOTHESES, float).T[..., None]
_STATURE_FRACTION = 0.4  # of `height_sigma` where the legs are hidden; the rest is the error in how much is hidden
_MAX_PERSON_M, _MAX_OBJECT_M, _OBJECT_HEIGHT_SIGMA = 2.2, 20.0, 10.0  # other objects may have any height

# Most roads lie within half a degree of where the extrinsics say, and some are hills.
_TILTS_DEG = np.arange(-6, 6.1, 0.5)
_TILT_PRIOR = 0.8 / 0.5 * np.exp(-0.5 * (_TILTS_DEG / 0.5) ** 2) + 0.2 / 2.5 * np.exp(-0.5 * (_TILTS_DEG / 2.5) ** 2)
_TILT_PRIOR /= _TILT_PRIOR.sum()
_TILTS = np.radians(_TILTS_DEG)
_KERB_SIGMA_M, _SLOPE_SIGMA_RAD = 0.06, math.radians(0.25)  # of the ground under one person's feet
_OWN_TILT_ODDS = 0.2  # that someone's ground has a tilt of its own, as on a stair

_MAX_SCALE_SIGMA = 0.5  # relative, for one hypothesis
_CAUTION = 2.5  # where two hypotheses fit, the nearer is favoured by this power of the ratio of their ranges
_NEAR_END_PROBABILITY = 0.05  # that someone is nearer than the near end
_RANGE_RATIOS = np.log(np.geomspace(1 / 8, 1, 64))  # the logarithms at which the distribution function is evaluated


class Scales(NamedTuple):
    """One value for each track."""

    value: Array  # body heights for each metre
    variance: Array  # of the range, relative
    near_margin: Array  # the near end is nearer by this fraction of the range


def estimate(shapes: Array, box_variance: Array, camera_height_m: float | None) -> tuple[Scales, float]:
    """The scales, and the road's tilt in radians. `box_variance` is the lasting relative error of apparent heights."""
    scale, variance, weight = _priors(shapes)
    if camera_height_m:
        scale, variance, weight = _update_with_foot_point(shapes, scale, variance, weight, camera_height_m)
    else:
        weight = weight * np.ones(len(_TILTS))
    tilt_weights, tilt_rad = _share_tilt(weight.sum(1))
    scale = np.maximum(scale, np.where(shapes["is_person"], 1 / _MAX_PERSON_M, 1 / _MAX_OBJECT_M)[:, None, None])
    variance = np.minimum(variance / scale**2, _MAX_SCALE_SIGMA**2) + box_variance[:, None, None]
    weight *= tilt_weights[:, None]
    return _summarise(scale, variance, weight / weight.sum((1, 2), keepdims=True)), tilt_rad


def _gaussian(error: Array, variance: Array) -> Array:
    """The density, up to a constant factor. It never reaches zero, so some hypothesis always remains."""
    return np.exp(np.maximum(-0.5 * error * error / variance, -40.0)) / np.sqrt(variance)


def _priors(shapes: Array) -> tuple[Array, Array, Array]:
    """Each hypothesis's scale, its variance and its weight, given the box's aspect ratio."""
    is_person = shapes["is_person"][:, None, None]
    # A box that is narrower than a walker's tells nothing more.
    widening = np.log(np.maximum(shapes["aspect"] / WALKER_ASPECT, 1.0))[:, None, None] * is_person
    scale = np.exp(widening * _LEGS_HIDDEN) / _HEIGHT_M
    variance = (scale * np.where(is_person, _HEIGHT_SIGMA, _OBJECT_HEIGHT_SIGMA)) ** 2
    weight = np.where(is_person, _PRIOR * _gaussian(widening - _WIDENING, _WIDENING_SIGMA**2), 1 - _LEGS_HIDDEN + 1e-30)
    return scale, variance, weight


def _update_with_foot_point(
    shapes: Array, scale: Array, variance: Array, weight: Array, camera_height_m: float
) -> tuple[Array, Array, Array]:
    """A Kalman update for each tilt. The camera is a known way above the feet or, if they are hidden, the head."""
    drop, foot_range, foot_weight = (shapes[name][:, None, None] for name in ("foot_drop", "foot_range", "foot_weight"))
    above_m = camera_height_m - _LEGS_HIDDEN * _HEIGHT_M
    above_variance = _KERB_SIGMA_M**2 + _LEGS_HIDDEN * (_STATURE_FRACTION * _HEIGHT_SIGMA * _HEIGHT_M) ** 2
    noise = 1 / (foot_weight + 1e-9) + (_SLOPE_SIGMA_RAD * foot_range) ** 2 + above_variance * scale**2
    innovation = drop - _LEGS_HIDDEN - above_m * scale + _TILTS * foot_range
    innovation_variance = above_m**2 * variance + noise
    return (
        scale + variance * above_m / innovation_variance * innovation,
        variance * noise / innovation_variance,
        weight * _gaussian(innovation, innovation_variance),
    )


def _share_tilt(likelihoods: Array) -> tuple[Array, float]:
    """For each track the prior of each tilt, which is what all the other tracks show; and the tilt that all show."""
    votes = np.log(likelihoods / (likelihoods @ _TILT_PRIOR)[:, None] + _OWN_TILT_ODDS)
    log_posterior = votes.sum(0) + np.log(_TILT_PRIOR)
    log_posterior -= log_posterior.max()
    others, posterior = np.exp(log_posterior - votes), np.exp(log_posterior)
    priors = others / others.sum(1, keepdims=True) + _OWN_TILT_ODDS * _TILT_PRIOR
    return priors, float(posterior @ _TILTS / posterior.sum())


def _summarise(scale: Array, variance: Array, probability: Array) -> Scales:
    """The likeliest scale, the mixture's variance about it, and the mixture's near quantile."""
    # Squared weights approach the mode, since a range between two hypotheses fits neither.
    of_hypothesis, squared = probability.sum(2) + 1e-100, probability**2 + 1e-200
    hypothesis_scale = (squared * scale).sum(2) / squared.sum(2)
    preference = (of_hypothesis * hypothesis_scale**_CAUTION) ** 2
    value = (preference * hypothesis_scale).sum(1) / preference.sum(1)
    ratio = value[:, None, None] / scale  # of each component's range to the reported one
    total_variance = (probability * (variance * ratio**2 + (ratio - 1) ** 2)).sum((1, 2))

    # Each hypothesis is reduced to one Gaussian in the range's logarithm, and a logistic curve approximates its CDF.
    log_ratio, within = np.log(ratio), probability / of_hypothesis[..., None]
    mean = (within * log_ratio).sum(2, keepdims=True)
    sigma = np.sqrt((within * (variance + (log_ratio - mean) ** 2)).sum(2, keepdims=True)) + 1e-6
    cdfs = of_hypothesis[:, None] @ (0.5 + 0.5 * np.tanh(0.9 * (_RANGE_RATIOS - mean) / sigma))
    near_end = [np.interp(_NEAR_END_PROBABILITY, cdf, _RANGE_RATIOS) for (cdf,) in cdfs]
    return Scales(value, total_variance, 1 - np.exp(near_end))
