"""Where each track's box should be now: a Kalman filter for each of its centre's x and y, its width and its height.

Every tolerance grows with the box, so none depends on the camera's resolution.
"""

from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array, Size

BOX = np.dtype([(name, float, 4) for name in ("value", "rate", "variance", "covariance", "rate_variance")])

FROM_CORNERS = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
TO_CORNERS = np.linalg.inv(FROM_CORNERS)

# Standard deviations for the centre, width and height of someone upright, in lengths of the box.
_JITTER = np.array([0.035, 0.03, 0.12, 0.06])  # a walker's width swings with each step
_FIRST_RATE = np.array([1.2, 0.3, 0.3, 0.5])  # per second
_WANDER = np.array([0.3, 0.1, 0.05, 0.1])  # of the rate, in a second
# The same in lengths of the image.
_PIXEL = 0.001
_SHIFT_ERROR, _PITCHING, _UNKNOWN_SHIFT = 0.005, 0.02, 0.04  # in a second

_LOOMING = 0.6  # per second: driving spreads the picture out from its middle, and speeds up what already moves
_UNCLEAR = 3.0  # a box with a low score is often a part of someone, or two people
_OUTSIDE = 0.25  # of a box, beyond the picture's edge
_VAGUE = 0.13  # of a box's length: a prediction that may have strayed by more is of no use


class ImageGeometry(NamedTuple):
    size: Size
    on_its_side: bool = False

    def turned(self, upright: Array) -> Array:
        """What is given for the x, y, width and height of someone upright, for their box in this picture."""
        return upright[[1, 0, 3, 2]] if self.on_its_side else upright


class Drift(NamedTuple):
    """How the camera's own motion has moved the boxes."""

    shift: Array  # of their centres
    zoom: Array
    with_pitching: bool = True  # most odometry knows nothing of it


def _lengths(values: Array) -> Array:
    return np.maximum(values[:, 2:3], values[:, 3:])


def jitter(values: Array, picture: ImageGeometry) -> Array:
    """The variance of detected boxes."""
    return (picture.turned(_JITTER) * _lengths(values)) ** 2 + (_PIXEL * max(picture.size)) ** 2


def start(boxes: Array, values: Array, picture: ImageGeometry) -> None:
    boxes["value"], boxes["variance"] = values, jitter(values, picture)
    boxes["rate_variance"] = (picture.turned(_FIRST_RATE) * _lengths(values)) ** 2
    boxes["rate_variance"][:, :2] += (_LOOMING * (values[:, :2] - np.divide(picture.size, 2))) ** 2


def resize(boxes: Array, before: Size, size: Size) -> None:
    factor = np.tile(np.divide(size, before), 2)
    for name in ("value", "rate"):
        boxes[name] *= factor
    for name in ("variance", "covariance", "rate_variance"):
        boxes[name] *= factor**2


def _drift_error(drift: Drift | None, picture: ImageGeometry) -> Array | float:
    if drift is None:
        return _UNKNOWN_SHIFT
    return _SHIFT_ERROR if drift.with_pitching else picture.turned(np.array([_SHIFT_ERROR, _PITCHING, 0, 0]))[:2]


def predict(boxes: Array, seconds: float, drift: Drift | None, picture: ImageGeometry) -> None:
    """One long step equals many short ones."""
    value, rate, variance = boxes["value"], boxes["rate"], boxes["variance"]
    covariance, rate_variance = boxes["covariance"], boxes["rate_variance"]
    wander = seconds * ((picture.turned(_WANDER) * _lengths(value)) ** 2 + (_LOOMING * rate) ** 2)
    value += seconds * rate
    variance += seconds * (2 * covariance + seconds * (rate_variance + wander / 3))
    covariance += seconds * (rate_variance + wander / 2)
    rate_variance += wander
    if drift is not None:
        value[:, :2] += drift.shift
        value[:, 2:] *= drift.zoom
    variance[:, :2] += seconds * (max(picture.size) * _drift_error(drift, picture)) ** 2
    np.maximum(value[:, 2:], 1, out=value[:, 2:])


def correct(boxes: Array, values: Array, clarities: Array, picture: ImageGeometry) -> None:
    """There is a row for each track, and one that was missed has a clarity of 0."""
    value, rate, variance = boxes["value"], boxes["rate"], boxes["variance"]
    covariance, rate_variance = boxes["covariance"], boxes["rate_variance"]
    noise = jitter(values, picture) * (1 + _UNCLEAR * (1 - clarities[:, None]) ** 2)
    weight = (clarities[:, None] > 0) / (variance + noise)
    surprise, kept = weight * (values - value), 1 - weight * variance
    value += variance * surprise
    rate += covariance * surprise
    rate_variance -= weight * covariance**2
    covariance *= kept
    variance *= kept


def is_leaving(boxes: Array, picture: ImageGeometry) -> Array:
    centres, extents = boxes["value"][:, :2], boxes["value"][:, 2:]
    return (np.minimum(centres, picture.size - centres) < (0.5 - _OUTSIDE) * extents).any(1)


def is_vague(boxes: Array, unseen_s: Array) -> Array:
    return np.sqrt(boxes["rate_variance"][:, :2].max(1)) * unseen_s > _VAGUE * _lengths(boxes["value"])[:, 0]
