"""Data association: which detection belongs to which track.

Pairs are gated by the Mahalanobis distance between the detection and the Kalman filter's predicted box, and assigned
greedily in the order of their negative log likelihood. As in ByteTrack, low-confidence detections take part too, but
must also overlap the predicted box. In this module a box is its centre x, centre y, width and height, in pixels.
"""

from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel
from cascade_fusion_ros.tracking import box_filter

_GATE = 25.0  # the largest squared Mahalanobis distance, over the box's four values
_MAX_AREA_RATIO = 4.0  # between a detection and the predicted box
_LOW_CONFIDENCE_IOU = 0.5  # low-confidence detections are all over the image, so they need this IoU with the track
# Weights in the cost, in squared standard deviations. Confident detections and probable tracks are assigned first.
_CONFIDENCE_WEIGHT, _PROBABILITY_WEIGHT = 8.0, 12.0
_CONTAINED_FRACTION = 0.75  # a box with this fraction inside another may be on the same person
_IN_FRONT_FRACTION = 0.06  # unless it ends below the other by this fraction of the other's height
_DUPLICATE_CONFIDENCE_RATIO = 2.0  # of two such boxes, one that is this many times less confident is a duplicate


class Measurements(NamedTuple):
    """One frame's detections, with one row for each."""

    indices: Array  # in the frame's list of boxes
    values: Array  # centre x, centre y, width and height
    scores: Array  # as the detector gave them
    confidences: Array  # the scores, normalised by `existence.normalised_confidence`
    class_ids: Array
    below_threshold: Array  # these can update a track, but not start one


@kernel
def _intersection(first: Array, second: Array) -> float:
    """The area that two boxes have in common."""
    area = 1.0
    for axis in range(2):
        a, b = first[axis + 2], second[axis + 2]
        area *= max(min((a + b) / 2 - abs(first[axis] - second[axis]), a, b), 0.0)
    return area


@kernel
def _area(box: Array) -> float:
    return float(box[2] * box[3])


@kernel
def _gated_distances(predicted: Array, variances: Array, detected: Array, below_threshold: Array) -> Array:
    """The squared Mahalanobis distance of each track and detection, or infinity where a gate rejects the pair."""
    distances = np.full((len(predicted), len(detected)), np.inf)
    for track, box in enumerate(predicted):
        for index, other in enumerate(detected):
            distance = 0.0
            for axis in range(4):
                distance += (box[axis] - other[axis]) ** 2 / variances[track, axis]
            if distance >= _GATE or not 1 / _MAX_AREA_RATIO < _area(box) / _area(other) < _MAX_AREA_RATIO:
                continue
            common = _intersection(box, other)
            if not below_threshold[index] or common > _LOW_CONFIDENCE_IOU * (_area(box) + _area(other) - common):
                distances[track, index] = distance
    return distances


def match(
    boxes: Array, class_ids: Array, probabilities: Array, measurements: Measurements, image: box_filter.ImageGeometry
) -> Array:
    """For each track, the index of its measurement, or -1."""
    predicted = boxes["value"].copy()
    variances = boxes["variance"] + box_filter.measurement_variance(predicted, image)
    distances = _gated_distances(predicted, variances, measurements.values, measurements.below_threshold)
    tracks, detections = np.nonzero((distances < np.inf) & (class_ids[:, None] == measurements.class_ids))
    # The log of the variance makes the cost a likelihood, so that a long-lost track does not win by being uncertain.
    track_costs = np.log(variances).sum(1) - _PROBABILITY_WEIGHT * probabilities
    detection_costs = -_CONFIDENCE_WEIGHT * np.log(measurements.confidences)
    order = np.argsort(distances[tracks, detections] + track_costs[tracks] + detection_costs[detections], kind="stable")
    assigned, taken = [-1] * len(boxes), set()
    for track, detection in zip(tracks[order].tolist(), detections[order].tolist(), strict=True):
        if assigned[track] < 0 and detection not in taken:
            assigned[track] = detection
            taken.add(detection)
    return np.array(assigned, int)


@kernel
def _is_in_front(box: Array, other: Array, down: tuple[int, int]) -> bool:
    axis = abs(down[1])
    feet_below = down[axis] * (box[axis] - other[axis]) + (box[axis + 2] - other[axis + 2]) / 2
    return bool(feet_below > _IN_FRONT_FRACTION * other[axis + 2])


@kernel
def find_duplicates(
    values: Array, confidences: Array, class_ids: Array, confirmed: Array, down: tuple[int, int]
) -> Array:
    """Which detections are only a second box on a person: a part of them, or a loose box around them.

    `confirmed` marks the detections of confirmed tracks. Such people may pass behind each other, so their box is a
    duplicate only of a far more confident one. Someone whose feet are further `down` in the image stands in front.
    """
    duplicate = np.zeros(len(values), np.bool_)
    for inner, box in enumerate(values):
        for outer, other in enumerate(values):
            if inner == outer or class_ids[inner] != class_ids[outer]:
                continue
            if _intersection(box, other) <= _CONTAINED_FRACTION * _area(box) or _is_in_front(box, other, down):
                continue
            is_part = not confirmed[inner] and (confirmed[outer] or confidences[outer] > confidences[inner])
            duplicate[inner] |= is_part or confidences[outer] > _DUPLICATE_CONFIDENCE_RATIO * confidences[inner]
            duplicate[outer] |= confidences[inner] > _DUPLICATE_CONFIDENCE_RATIO * confidences[outer]
    return duplicate
