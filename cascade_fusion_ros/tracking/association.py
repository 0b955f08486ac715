"""Which detection belongs to which track. Here a box is its centre, width and height, in pixels."""

from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel
from cascade_fusion_ros.tracking import box_filter

_GATE = 25.0  # squared standard deviations, summed over the four values
# Weak boxes are all over the picture, so one must lie on the track's own box. This is a share of the union.
_WEAK_OVERLAP = 0.5
# In squared standard deviations: clear boxes choose first, and believed tracks before doubted ones.
_CLARITY_COST, _DOUBT_COST = 8.0, 12.0
_INSIDE = 0.75  # the share of a box that lies in another on the same person
_MUCH_CLEARER = 2.0


class Measurements(NamedTuple):
    """A frame's detections."""

    indices: Array  # among the frame's boxes
    values: Array
    scores: Array
    clarities: Array
    kinds: Array
    weak: Array


@kernel
def _shared(first: Array, second: Array) -> float:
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
def _misses(expected: Array, variances: Array, kinds: Array, given: Array, given_kinds: Array, weak: Array) -> Array:
    """For each track and sighting, the squared standard deviations between them. Infinite if they cannot be one."""
    misses = np.full((len(expected), len(given)), np.inf)
    for track, box in enumerate(expected):
        for index, other in enumerate(given):
            miss = 0.0
            for axis in range(4):
                miss += (box[axis] - other[axis]) ** 2 / variances[track, axis]
            if miss >= _GATE or kinds[track] != given_kinds[index] or not 1 / 4 < _area(box) / _area(other) < 4:
                continue
            shared = _shared(box, other)
            if not weak[index] or shared > _WEAK_OVERLAP * (_area(box) + _area(other) - shared):
                misses[track, index] = miss
    return misses


def match(
    boxes: Array, kinds: Array, probabilities: Array, sightings: Measurements, picture: box_filter.ImageGeometry
) -> Array:
    """For each track the index of its sighting, or -1."""
    expected = boxes["value"].copy()
    variances = boxes["variance"] + box_filter.jitter(expected, picture)
    misses = _misses(expected, variances, kinds.copy(), sightings.values, sightings.kinds, sightings.weak)
    tracks, found = np.nonzero(misses < np.inf)
    # The variance makes it a likelihood, so that a long-lost track does not win by being vague.
    track_costs = np.log(variances).sum(1) - _DOUBT_COST * probabilities
    costs = misses[tracks, found] + track_costs[tracks] - _CLARITY_COST * np.log(sightings.clarities[found])
    order = np.argsort(costs, kind="stable")
    chosen, taken = [-1] * len(boxes), set()
    for track, sighting in zip(tracks[order].tolist(), found[order].tolist(), strict=True):
        if chosen[track] < 0 and sighting not in taken:
            chosen[track] = sighting
            taken.add(sighting)
    return np.array(chosen, int)


@kernel
def second_boxes(values: Array, clarities: Array, kinds: Array, believed: Array) -> Array:
    """Which sightings are only another box on someone: a part of them, or a loose box round them.

    `believed` marks those of confirmed tracks. Such people may pass each other, and only a far clearer box ousts them.
    """
    second = np.zeros(len(values), np.bool_)
    for inner, box in enumerate(values):
        for outer, other in enumerate(values):
            if inner == outer or kinds[inner] != kinds[outer] or _shared(box, other) <= _INSIDE * _area(box):
                continue
            is_part = not believed[inner] and (believed[outer] or clarities[outer] > clarities[inner])
            second[inner] |= is_part or clarities[outer] > _MUCH_CLEARER * clarities[inner]
            second[outer] |= clarities[inner] > _MUCH_CLEARER * clarities[outer]
    return second
