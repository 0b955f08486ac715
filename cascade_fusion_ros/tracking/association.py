"""Where each track's box should be now, and which detection is that box.

Here a box is its centre, width and height, in pixels. Every tolerance grows with the box, so none depends on the
camera's resolution.
"""

import numpy as np

from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.tracking import kalman
from cascade_fusion_ros.tracking.kalman import RATE, VALUE, VARIANCE

FROM_CORNERS = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
TO_CORNERS = np.linalg.inv(FROM_CORNERS)

# Standard deviations for the centre, width and height, in lengths of the box.
_JITTER = np.array([0.035, 0.03, 0.12, 0.06])  # a walker's width swings with each step
_FIRST_RATE = np.array([1.2, 0.3, 0.3, 0.5])  # per second
_WANDER = np.array([0.4, 0.15, 0.1, 0.15])  # of the rate, in a second
# The same in lengths of the image.
_PIXEL = 0.001
_SHIFT_ERROR, _UNKNOWN_SHIFT = 0.005, 0.04  # in a second

_LOOMING = 0.6  # per second: driving spreads the picture out from its middle, and speeds up what already moves
_GATE = 25.0  # squared standard deviations, summed over the four values
# Weak boxes are all over the picture, so one must lie on the track's own box. This is a share of the union.
_WEAK_OVERLAP = 0.35
_SAME_PERSON = 0.6  # of the smaller box
_WEAK_COST = 1000.0  # more than any other cost, so that strong detections choose first


def _lengths(boxes: Array) -> Array:
    return np.maximum(boxes[:, 2:3], boxes[:, 3:])


def _shared(first: Array, second: Array) -> Array:
    """The area that boxes have in common."""
    a, b = first @ TO_CORNERS, second @ TO_CORNERS
    return np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0).prod(-1)


def stand_alone(chosen: Array, boxes: Array, scores: Array) -> Array:
    """Whether each chosen box is more than a second box on someone who has a better one."""
    areas = boxes[:, 2] * boxes[:, 3]
    on_another = _shared(boxes[chosen, None], boxes) > _SAME_PERSON * np.minimum(areas[chosen, None], areas)
    return ~(on_another & (scores > 2 * scores[chosen, None])).any(1)


def _jitter(boxes: Array, size: Size) -> Array:
    """The variance of detected boxes."""
    return (_JITTER * _lengths(boxes)) ** 2 + (_PIXEL * max(size)) ** 2


def start(boxes: Array, size: Size) -> Array:
    rate_variance = (_FIRST_RATE * _lengths(boxes)) ** 2
    rate_variance[:, :2] += (_LOOMING * (boxes[:, :2] - np.divide(size, 2))) ** 2
    return kalman.start(boxes, _jitter(boxes, size), rate_variance)


def predict(state: Array, seconds: float, shift: Array | None, size: Size) -> Array:
    """`shift` is the motion of the whole picture in that time, if it is known."""
    wander = (_WANDER * _lengths(state[:, VALUE])) ** 2 + (_LOOMING * state[:, RATE]) ** 2
    state = kalman.predict(state, seconds, wander)
    if shift is not None:
        state[:, VALUE, :2] += shift
    state[:, VARIANCE, :2] += seconds * (max(size) * (_UNKNOWN_SHIFT if shift is None else _SHIFT_ERROR)) ** 2
    np.maximum(state[:, VALUE, 2:], 1, out=state[:, VALUE, 2:])
    return state


def correct(state: Array, boxes: Array, scores: Array, size: Size) -> Array:
    # A box with a low score is often a part of someone, or two people.
    return kalman.correct(state, boxes, _jitter(boxes, size) * (1 + 3 * (1 - scores) ** 2))


def match(state: Array, boxes: Array, weak: Array, allowed: Array, size: Size) -> tuple[Array, Array]:
    """The indices of the tracks and of the boxes that belong together. `allowed` has a row for each track."""
    variance = state[:, VARIANCE] + _jitter(state[:, VALUE], size)
    weights, centres = 1 / variance, state[:, VALUE]
    # The weighted squares of the differences, multiplied out so that no array has a third axis.
    pull = weights * centres
    misses = weights @ (boxes * boxes).T - 2 * pull @ boxes.T + (pull * centres).sum(1, keepdims=True)
    tracks, found = np.nonzero(allowed & (misses < _GATE))
    expected, given = centres[tracks], boxes[found]
    alike = np.abs(np.log2(expected[:, 3] / given[:, 3])) < 1  # no one's height doubles or halves
    if weak[found].any():
        shared = _shared(expected, given)
        union = expected[:, 2] * expected[:, 3] + given[:, 2] * given[:, 3] - shared
        alike &= ~weak[found] | (shared > _WEAK_OVERLAP * union)
    tracks, found = tracks[alike], found[alike]
    # The second term makes it a likelihood, so that a long-lost track does not win by being vague.
    costs = misses[tracks, found] + np.log(variance).sum(1)[tracks] + _WEAK_COST * weak[found]
    order = np.argsort(costs, kind="stable")
    pairs: dict[int, int] = {}
    taken = set()
    for track, box in zip(tracks[order].tolist(), found[order].tolist(), strict=True):
        if track not in pairs and box not in taken:
            pairs[track] = box
            taken.add(box)
    return np.array(list(pairs), int), np.array(list(pairs.values()), int)
