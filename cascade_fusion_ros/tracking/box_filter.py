"""A constant-velocity Kalman filter for each track's box in the image.

The state is the box's centre x, centre y, width and height in pixels, and their rates in pixels per second. The four
are filtered independently, so each has a 2x2 covariance, stored as `variance`, `covariance` and `rate_variance`. All
noise is proportional to the box's or the image's longer side, so no constant depends on the camera's resolution.
The functions work in place on an array of BOX_STATE, with one row for each track.
"""

from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array, Size

BOX_STATE = np.dtype([(name, float, 4) for name in ("value", "rate", "variance", "covariance", "rate_variance")])

# Rows of left, top, right and bottom, multiplied by FROM_CORNERS, are rows of centre x, centre y, width and height.
FROM_CORNERS = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
TO_CORNERS = np.linalg.inv(FROM_CORNERS)

# Standard deviations for the centre x, centre y, width and height of an upright person, in the box's longer side.
_MEASUREMENT_NOISE = np.array([0.035, 0.03, 0.12, 0.06])  # a walker's width changes with each step
_INITIAL_RATE_NOISE = np.array([1.2, 0.3, 0.3, 0.5])  # per second
_PROCESS_NOISE = np.array([0.3, 0.1, 0.05, 0.1])  # the change of the rate within one second
# Standard deviations in the image's longer side.
_PIXEL_NOISE = 0.001  # of any detected box, however small
_SHIFT_NOISE, _PITCH_NOISE, _UNKNOWN_SHIFT_NOISE = 0.005, 0.02, 0.04  # of camera motion compensation, in one second

_EXPANSION_RATE = 0.6  # per second: driving forward moves boxes away from the image's centre, ever faster
_LOW_CONFIDENCE_NOISE = 3.0  # added measurement variance at confidence 0, where a box is often a part of a person
_LEAVING_FRACTION = 0.25  # a box with this fraction beyond the image's edge is leaving the image


class ImageGeometry(NamedTuple):
    size: Size
    quarter_turns: int = 0  # of `np.rot90`, after which people stand upright

    @property
    def down(self) -> tuple[int, int]:
        """The direction from a person's head to their feet, in x and y."""
        return ((0, 1), (-1, 0), (0, -1), (1, 0))[self.quarter_turns % 4]

    def oriented(self, upright: Array) -> Array:
        """Reorder values for the x, y, width and height of an upright person into this image's axes."""
        return upright[[1, 0, 3, 2]] if self.quarter_turns % 2 else upright


class Drift(NamedTuple):
    """How the camera's own motion has moved the boxes since the previous frame."""

    shift: Array  # of their centres, in pixels
    zoom: Array  # the factor by which they have grown
    with_pitching: bool = True  # whether it includes the vehicle's pitch, which most odometry omits


def _longer_sides(values: Array) -> Array:
    return np.maximum(values[:, 2:3], values[:, 3:])


def measurement_variance(values: Array, image: ImageGeometry) -> Array:
    """The variance of confident detections with these centres and sizes."""
    return (image.oriented(_MEASUREMENT_NOISE) * _longer_sides(values)) ** 2 + (_PIXEL_NOISE * max(image.size)) ** 2


def initialise(boxes: Array, values: Array, image: ImageGeometry) -> None:
    """Start each filter at its first detection, at rest."""
    boxes["value"], boxes["variance"] = values, measurement_variance(values, image)
    boxes["rate_variance"] = (image.oriented(_INITIAL_RATE_NOISE) * _longer_sides(values)) ** 2
    boxes["rate_variance"][:, :2] += (_EXPANSION_RATE * (values[:, :2] - np.divide(image.size, 2))) ** 2


def rescale(boxes: Array, old_size: Size, new_size: Size) -> None:
    """Convert the states to the pixels of an image of another size."""
    factor = np.tile(np.divide(new_size, old_size), 2)
    for name in ("value", "rate"):
        boxes[name] *= factor
    for name in ("variance", "covariance", "rate_variance"):
        boxes[name] *= factor**2


def _drift_noise(drift: Drift | None, image: ImageGeometry) -> Array | float:
    if drift is None:
        return _UNKNOWN_SHIFT_NOISE
    return _SHIFT_NOISE if drift.with_pitching else image.oriented(np.array([_SHIFT_NOISE, _PITCH_NOISE, 0, 0]))[:2]


def predict(boxes: Array, elapsed_s: float, drift: Drift | None, image: ImageGeometry) -> None:
    """The prediction step. The process noise is continuous white noise, so one long step equals many short ones."""
    value, rate, variance = boxes["value"], boxes["rate"], boxes["variance"]
    covariance, rate_variance = boxes["covariance"], boxes["rate_variance"]
    noise = elapsed_s * ((image.oriented(_PROCESS_NOISE) * _longer_sides(value)) ** 2 + (_EXPANSION_RATE * rate) ** 2)
    value += elapsed_s * rate
    variance += elapsed_s * (2 * covariance + elapsed_s * (rate_variance + noise / 3))
    covariance += elapsed_s * (rate_variance + noise / 2)
    rate_variance += noise
    if drift is not None:
        value[:, :2] += drift.shift
        value[:, 2:] *= drift.zoom
    variance[:, :2] += elapsed_s * (max(image.size) * _drift_noise(drift, image)) ** 2
    np.maximum(value[:, 2:], 1, out=value[:, 2:])


def correct(boxes: Array, values: Array, confidences: Array, image: ImageGeometry) -> None:
    """The update step, with one measurement for each track. A track with a confidence of 0 is left as it is."""
    value, rate, variance = boxes["value"], boxes["rate"], boxes["variance"]
    covariance, rate_variance = boxes["covariance"], boxes["rate_variance"]
    noise = measurement_variance(values, image) * (1 + _LOW_CONFIDENCE_NOISE * (1 - confidences[:, None]) ** 2)
    precision = (confidences[:, None] > 0) / (variance + noise)  # the inverse of the innovation's variance
    weighted_innovation, remaining = precision * (values - value), 1 - precision * variance
    value += variance * weighted_innovation
    rate += covariance * weighted_innovation
    rate_variance -= precision * covariance**2
    covariance *= remaining
    variance *= remaining


def is_leaving(boxes: Array, image: ImageGeometry) -> Array:
    """Which boxes reach well beyond the image's edge."""
    centres, extents = boxes["value"][:, :2], boxes["value"][:, 2:]
    return (np.minimum(centres, image.size - centres) < (0.5 - _LEAVING_FRACTION) * extents).any(1)
