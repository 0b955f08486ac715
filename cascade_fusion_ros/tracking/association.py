"""Which detection belongs to which track. Here a box is its centre, width and height, in pixels."""

from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tracking import box_filter

_GATE = 25.0  # squared standard deviations, summed over the four values
# Weak boxes are all over the picture, so one must lie on the track's own box. This is a share of the union.
_WEAK_OVERLAP = 0.5
# In squared standard deviations: clear boxes choose first, and believed tracks before doubted ones.
_CLARITY_COST, _DOUBT_COST = 8.0, 12.0
_INSIDE = 0.75  # the share of a box that lies in another on the same person
_MUCH_CLEARER = 2.0


class Sightings(NamedTuple):
    """A frame's detections."""

    indices: Array  # among the frame's boxes
    values: Array
    scores: Array
    clarities: Array
    kinds: Array
    weak: Array


def _shared(first: Array, second: Array) -> Array:
    """The area that boxes have in common."""
    a, b = first @ box_filter.TO_CORNERS, second @ box_filter.TO_CORNERS
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def _area(values: Array) -> Array:
    return values[:, 2] * values[:, 3]


def match(boxes: Array, kinds: Array, probabilities: Array, sightings: Sightings, picture: box_filter.Picture) -> Array:
    """For each track the index of its sighting, or -1."""
    expected, given = boxes["value"], sightings.values
    variance = boxes["variance"] + box_filter.jitter(expected, picture)
    # The weighted squares of the differences, multiplied out so that no array has a third axis.
    weights = 1 / variance
    pull = weights * expected
    misses = weights @ (given * given).T - 2 * pull @ given.T + (pull * expected).sum(1, keepdims=True)
    tracks, found = np.nonzero((kinds[:, None] == sightings.kinds) & (misses < _GATE))
    expected, given, weak = expected[tracks], given[found], sightings.weak[found]
    alike = np.abs(np.log2(_area(expected) / _area(given))) < 2
    if weak.any():
        shared = _shared(expected, given)
        alike &= ~weak | (shared > _WEAK_OVERLAP * (_area(expected) + _area(given) - shared))
    tracks, found = tracks[alike], found[alike]
    # The variance makes it a likelihood, so that a long-lost track does not win by being vague.
    track_costs = np.log(variance).sum(1) - _DOUBT_COST * probabilities
    costs = misses[tracks, found] + track_costs[tracks] - _CLARITY_COST * np.log(sightings.clarities[found])
    order = np.argsort(costs, kind="stable")
    chosen, taken = [-1] * len(boxes), set()
    for track, sighting in zip(tracks[order].tolist(), found[order].tolist(), strict=True):
        if chosen[track] < 0 and sighting not in taken:
            chosen[track] = sighting
            taken.add(sighting)
    return np.array(chosen, int)


def second_boxes(sightings: Sightings, believed: Array) -> Array:
    """Which sightings are only another box on someone: a part of them, or a loose box round them.

    `believed` marks those of confirmed tracks. Such people may pass each other, and only a far clearer box ousts them.
    """
    values, clarities = sightings.values, sightings.clarities
    inside = _shared(values[:, None], values) > _INSIDE * _area(values)[:, None]  # the row's box in the column's
    inside &= sightings.kinds[:, None] == sightings.kinds
    np.fill_diagonal(inside, False)
    outshone = (inside | inside.T) & (clarities > _MUCH_CLEARER * clarities[:, None])
    part = inside & (believed | (clarities > clarities[:, None])) & ~believed[:, None]
    return (outshone | part).any(1)
