"""Where each one is and how they move, counted in their own heights: a Kalman filter.

A box tells the range in heights and not in metres. In that unit the filter is linear, and learning that someone is a
child does not look like speed. The vehicle's travel is in metres, so the state also holds the `scale`: heights to a
metre. Places are from the camera, in the base frame's axes. Velocities are over the ground where there is odometry, and
otherwise relative to the vehicle.
"""

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tracking.angles import Angles
from cascade_fusion_ros.tracking.odometry import Step
from cascade_fusion_ros.tracking.outline import Heights

PLACE, VELOCITY, SCALE = slice(0, 2), slice(2, 4), 4
MOTION = np.dtype([("mean", float, 5), ("covariance", float, (5, 5))])

# This leaves the scale open. `stature` puts what is known of people in its place.
FIRST_SCALE, FIRST_SCALE_VARIANCE = 0.58, 0.3**2

# Standard deviations, in heights and seconds.
_WALKING, _WALKING_WANDER = 0.6, 0.22  # a new track's speed, and its change in a second
_DRIVING, _DRIVING_WANDER = np.array([6.0, 2.0]), 1.0  # the same without odometry, ahead and aside
_TURN_WANDER = 0.1  # without odometry: of the vehicle's turning, in rad/s
_HEIGHT_WANDER = 0.02  # a box's error in height changes slowly too, and that is no speed
_CENTRE = 0.07  # of a box's width, between its middle and the body's
_SIDE_CUT = 4.0  # times that
_OUTLIER = 1.5  # a measurement that misses by more counts for less
_UNKNOWN = 1e3


def start(motions: Array, step: Step | None) -> None:
    speed = _DRIVING if step is None else (_WALKING, _WALKING)
    motions["mean"] = 0, 0, 0, 0, FIRST_SCALE
    motions["covariance"] = np.diag([_UNKNOWN**2, _UNKNOWN**2, *np.square(speed), FIRST_SCALE_VARIANCE])


def _apply(motions: Array, matrix: Array) -> None:
    motions["mean"] = motions["mean"] @ matrix.T
    motions["covariance"] = matrix @ motions["covariance"] @ matrix.T


def _add_velocity(motions: Array, velocity: Array, yaw_rate: float) -> None:
    matrix = np.eye(5)
    matrix[VELOCITY, PLACE], matrix[VELOCITY, SCALE] = [[0, -yaw_rate], [yaw_rate, 0]], velocity
    _apply(motions, matrix)


def count_over_the_ground(motions: Array, step: Step) -> None:
    """When odometry comes."""
    _add_velocity(motions, step.velocity, step.yaw_rate)


def count_from_the_vehicle(motions: Array, last_step: Step) -> None:
    """When odometry goes."""
    _add_velocity(motions, -last_step.velocity, -last_step.yaw_rate)
    motions["covariance"][:, VELOCITY, VELOCITY] += np.diag(_DRIVING**2)


def predict(motions: Array, seconds: float, step: Step | None, travel: Array) -> None:
    """`travel` is the camera's, in metres along the base frame's present axes."""
    turn, matrix = np.eye(2) if step is None else step.now_from_before[:2, :2], np.eye(5)
    matrix[PLACE, PLACE] = matrix[VELOCITY, VELOCITY] = turn
    matrix[PLACE, VELOCITY], matrix[PLACE, SCALE] = seconds * turn, -travel
    _apply(motions, matrix)
    place, covariance = motions["mean"][:, PLACE], motions["covariance"]
    if step is None:
        aside = _TURN_WANDER * place[:, ::-1] * (-1, 1)
        wander = _DRIVING_WANDER**2 * np.eye(2) + aside[:, :, None] * aside[:, None]
    else:
        wander = _WALKING_WANDER**2 * np.eye(2)
    covariance[:, PLACE, PLACE] += seconds * _HEIGHT_WANDER**2 * place[:, :, None] * place[:, None]
    covariance[:, PLACE, PLACE] += seconds**3 / 3 * wander
    covariance[:, PLACE, VELOCITY] += seconds**2 / 2 * wander
    covariance[:, VELOCITY, PLACE] += seconds**2 / 2 * wander
    covariance[:, VELOCITY, VELOCITY] += seconds * wander


def variance_along(directions: Array, covariances: Array) -> Array:
    return np.einsum("ni,nij,nj->n", directions, covariances, directions)


def expected(motions: Array) -> Heights:
    """How tall each should look. One that has never been placed starts afresh."""
    place, covariance = motions["mean"][:, PLACE], motions["covariance"]
    squared = np.maximum(np.einsum("ni,ni->n", place, place), 1e-6)
    variance = variance_along(place, covariance[:, PLACE, PLACE]) / squared**2
    return Heights(squared**-0.5, variance, ~is_placed(motions))


def is_placed(motions: Array) -> Array:
    return motions["covariance"][:, 0, 0] < _UNKNOWN**2 / 2


def correct(motions: Array, seen: Angles, heights: Heights, sighted: Array) -> None:
    if heights.afresh.any():
        motions["covariance"][heights.afresh, PLACE, PLACE] += _UNKNOWN**2 * np.eye(2)
    reach, aside = 1 / heights.value, seen.heading[:, ::-1] * (-1, 1)
    off_centre = (_CENTRE * seen.width * np.where(seen.side_cut, _SIDE_CUT, 1)) ** 2 + (seen.pixel / 2) ** 2
    _measure(motions, aside, np.zeros(len(reach)), off_centre * reach**2, sighted)
    _measure(motions, seen.heading, reach, heights.variance * reach**2, sighted)


def _measure(motions: Array, direction: Array, value: Array, noise: Array, sighted: Array) -> None:
    """Take in how far the place lies in one direction."""
    mean, covariance = motions["mean"], motions["covariance"]
    spread = np.einsum("nij,nj->ni", covariance[:, :, PLACE], direction)
    miss = value - np.einsum("ni,ni->n", mean[:, PLACE], direction)
    variance = np.einsum("ni,ni->n", spread[:, PLACE], direction) + noise
    gain = spread * (sighted / (variance * np.maximum(1, np.abs(miss) / (_OUTLIER * np.sqrt(variance)))))[:, None]
    mean += gain * miss[:, None]
    covariance -= gain[:, :, None] * spread[:, None]
