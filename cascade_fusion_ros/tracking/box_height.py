"""The apparent height of a whole body, from a box that may hold only a part of it or someone who crouches.

A box that shrinks would otherwise mean someone who runs away. So each track keeps running averages of its box's aspect
ratio and of how far its feet are below the camera. While the box is truncated, its width and its intact end stand in
for its height. Apparent heights are tangents, as in `bearings`.
"""

import math
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel

Record = Any  # one row of a structured array

SHAPE_STATE = np.dtype(
    [
        ("is_person", bool),
        ("truncated_from_start", bool),  # the body has never been seen whole, so its aspect ratio is assumed
        ("aspect", float),  # width over height
        ("aspect_s", float),  # for how long that has been averaged
        ("too_tall_s", float),  # for how long the box has been taller than predicted
        # Of the last detection.
        ("side_cut", bool),
        ("pixel", float),  # the length of one of the detector's pixels, in body heights
        ("inferred", float),  # the fraction of the apparent height that the box did not show
        ("box_width", float),  # in body heights
        ("box_height", float),
        # Weighted averages over the last second or so, in body heights.
        ("foot_drop", float),  # from the camera down to the feet
        ("foot_range", float),  # the range at which that was measured
        ("foot_weight", float),  # one over the variance of `foot_drop`
    ],
    align=True,
)

WALKER_ASPECT = 0.38
PITCH_SIGMA_RAD = math.radians(0.5)  # of the vehicle's pitching, which averages out
_WIDTH_SIGMA, _FOOT_DROP_SIGMA = 0.12, 0.03  # as fractions of the width and of the body's height
_LOW_CONFIDENCE_VARIANCE = 6.0  # a box with a low score is often a part of someone, or two people
_OUTLIER_SIGMAS = 2.0
_PITCH_CORRELATION_S, _MEMORY_S = 0.25, 1.2
_STRIDE_S = 0.4  # the aspect ratio is known once it has been averaged over a stride
_TRUNCATED_WIDENING = 0.11  # a box whose aspect ratio has grown by this fraction may have lost a part of its height
_BONNET_ROW = 0.82  # a box that ends below this fraction of the image may be cut by the vehicle's bonnet
_NEAR_WIDENING = 0.25  # this fraction of a box's widening is put down to the body's depth, which shows from near by
_HEAD_STILL = 0.1  # body heights: a head that has moved less shows that it is the feet that are missing
_MIN_FOOT_DROP = 0.3  # body heights: a lower camera sees the feet too flatly for them to tell a range
_TOO_TALL_S = 0.3  # a box that stays too tall for this long shows that the earlier ones held only a part
_CUT_OBJECT_RANGE = 0.75  # an object whose foot is cut off is put at this fraction of the range of the cut

MIN_JITTER = 0.03  # a good detector's relative error in height, from frame to frame
_GOOD_ROUGHNESS, _MAX_ROUGHNESS = 0.055, 0.2  # its mean absolute second difference of log height; a limit for outliers
_PRIOR_SAMPLES, _MAX_SAMPLES = 10, 300


class DetectorJitter:
    """Learns how noisy a detector's boxes are, from second differences of their heights, in which motion cancels."""

    def __init__(self) -> None:
        self._roughness, self._samples = _GOOD_ROUGHNESS, _PRIOR_SAMPLES

    @property
    def sigma(self) -> float:
        """The relative standard deviation of a box's height."""
        return MIN_JITTER * max(1.0, self._roughness / _GOOD_ROUGHNESS)

    def learn(self, history: Array, boxes: Array, usable: Array) -> None:
        """`history` holds each track's log heights in the last two frames, or NaN. It is advanced by one frame."""
        latest = np.where(usable, np.log(boxes["height"]), math.nan)
        differences = np.abs(latest - 2 * history[:, 1] + history[:, 0]) - boxes["pixel"] / boxes["height"]
        history[:, 0], history[:, 1] = history[:, 1], latest
        for difference in differences[np.isfinite(differences)].tolist():
            self._samples = min(self._samples + 1, _MAX_SAMPLES)
            self._roughness += (min(max(difference, -_MAX_ROUGHNESS), _MAX_ROUGHNESS) - self._roughness) / self._samples


@kernel
def measure(
    shape: Record, box: Record, confidence: float, jitter: float, predicted: float, predicted_variance: float, dt: float
) -> tuple[float, float, bool]:
    """Compare one box with the `predicted` apparent height, which is 0 for a new track, and update the shape.

    `jitter` is the detector's relative error in height. Returns the apparent height, its relative variance, and whether
    the range starts again, so that its change from the last one is no motion.
    """
    cut, low = box["feet_cut"] or box["head_cut"], box["foot_row"] > _BONNET_ROW
    restart = predicted == 0 or shape["too_tall_s"] > _TOO_TALL_S
    if restart:
        _initialise(shape, box)
        predicted = box["height"]
    from_width = max(box["width"] / shape["aspect"], predicted if box["side_cut"] else 0.0)
    noise = ((box["pixel"] / box["height"]) ** 2 + jitter**2) * (1 + _LOW_CONFIDENCE_VARIANCE * (1 - confidence) ** 2)

    innovation = math.log(box["height"] / predicted)
    outlier = innovation**2 > _OUTLIER_SIGMAS**2 * (noise + predicted_variance)
    widened = from_width > box["height"] * (1 + _TRUNCATED_WIDENING)
    truncated = (cut and (innovation < 0 or from_width > box["height"])) or (low and widened)
    # If the width still fits the prediction and the height does not, the person has crouched or risen.
    changed_posture = outlier and abs(math.log(from_width / predicted)) < abs(innovation)
    whole = not (truncated or changed_posture)

    height, variance = box["height"], noise
    if not whole:
        height, variance = _infer_height(shape, box, from_width, predicted)
        at_least = _min_height(shape, box) if truncated else min(box["height"], predicted)
        height, variance = max(height, at_least), variance + noise

    shape["too_tall_s"] = shape["too_tall_s"] + dt if outlier and innovation > 0 else 0.0
    shape["side_cut"], shape["pixel"] = box["side_cut"], box["pixel"] / height
    shape["inferred"] = abs(1 - box["height"] / height)
    shape["box_width"], shape["box_height"] = box["width"] / height, 1.0 if truncated else box["height"] / height
    if whole and not (cut or box["side_cut"] or (low and shape["aspect_s"] > _STRIDE_S)):
        _average_aspect(shape, box, dt)
        shape["truncated_from_start"] = False
    if shape["truncated_from_start"]:
        shows_ground = not (box["feet_cut"] and box["head_cut"])
    else:
        shows_ground = restart or (whole and not cut)
    if shows_ground:
        _average_foot_drop(shape, box, height, 0.5 if restart else min(dt / _PITCH_CORRELATION_S, 1.0), noise)
    return height, variance, restart


@kernel
def _initialise(shape: Record, box: Record) -> None:
    aspect = box["width"] / box["height"]
    shape["truncated_from_start"] = shape["is_person"] and (box["feet_cut"] or box["head_cut"])
    if shape["is_person"] and box["side_cut"]:
        aspect = max(aspect, WALKER_ASPECT)
    shape["aspect"] = min(aspect, WALKER_ASPECT) if shape["truncated_from_start"] else aspect
    shape["aspect_s"] = shape["too_tall_s"] = shape["foot_weight"] = 0.0


@kernel
def _min_height(shape: Record, box: Record) -> float:
    """A body is as tall as its visible part, and feet that are cut off are nearer than the ground at the cut."""
    if box["feet_cut"] and shape["foot_weight"] > 0 and shape["foot_drop"] > _MIN_FOOT_DROP:
        return float(max(box["height"], box["foot_drop"] / shape["foot_drop"]))
    return float(box["height"])


@kernel
def _infer_height(shape: Record, box: Record, from_width: float, predicted: float) -> tuple[float, float]:
    """The least-squares apparent height from the box's width and its intact end, and its relative variance."""
    if not shape["truncated_from_start"] and from_width > box["height"]:
        from_width /= (from_width / box["height"]) ** _NEAR_WIDENING
    if shape["foot_weight"] == 0 or (box["feet_cut"] and box["head_cut"]):
        return from_width, _WIDTH_SIGMA**2
    drop, head_rise = shape["foot_drop"], box["height"] - box["foot_drop"]
    feet_moved, head_moved = abs(box["foot_drop"] / predicted - drop), abs(head_rise / predicted - (1 - drop))
    use_head = box["feet_cut"] or (not box["head_cut"] and head_moved < max(feet_moved, _HEAD_STILL))
    end, fraction = (head_rise, 1 - drop) if use_head else (box["foot_drop"], drop)
    end_weight = 1 / (_FOOT_DROP_SIGMA**2 + (PITCH_SIGMA_RAD / predicted) ** 2)
    weight = _WIDTH_SIGMA**-2 + end_weight * fraction**2
    return (from_width * _WIDTH_SIGMA**-2 + end_weight * fraction * end) / weight, 1 / weight


@kernel
def _average_aspect(shape: Record, box: Record, dt: float) -> None:
    shape["aspect_s"] = min(shape["aspect_s"] + dt, _MEMORY_S)
    shape["aspect"] += dt / (shape["aspect_s"] + dt + 1e-9) * (box["width"] / box["height"] - shape["aspect"])


@kernel
def _average_foot_drop(shape: Record, box: Record, height: float, samples: float, noise: float) -> None:
    """Frames in quick succession share one pitch angle, so each counts as only a fraction of a sample."""
    drop, weight = box["foot_drop"], samples / ((PITCH_SIGMA_RAD / height) ** 2 + noise)
    if box["feet_cut"]:
        drop = drop + height - box["height"] if shape["is_person"] else drop / _CUT_OBJECT_RANGE
    shape["foot_weight"] = shape["foot_weight"] * math.exp(-samples * _PITCH_CORRELATION_S / _MEMORY_S) + weight
    gain = weight / (shape["foot_weight"] + 1e-30)
    shape["foot_drop"] += gain * (drop / height - shape["foot_drop"])
    shape["foot_range"] += gain * (1 / height - shape["foot_range"])
