"""Where each one is and how they move, counted in their own heights: a Kalman filter.

A box tells the range in heights and not in metres. In that unit the filter is linear, and learning that someone is a
child does not look like speed. The vehicle's travel is in metres, so the state also holds the `scale`: heights to a
metre. Places are from the camera, in the base frame's axes. Velocities are over the ground where there is odometry, and
otherwise relative to the vehicle.
"""

import math

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel
from cascade_fusion_ros.tracking.box_height import Record
from cascade_fusion_ros.tracking.odometry import EgoMotion

PLACE, VELOCITY, SCALE = slice(0, 2), slice(2, 4), 4
_STATES = 5
MOTION = np.dtype([("mean", float, _STATES), ("covariance", float, (_STATES, _STATES))])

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


def start(motions: Array, step: EgoMotion | None) -> None:
    speed = _DRIVING if step is None else (_WALKING, _WALKING)
    motions["mean"] = 0, 0, 0, 0, FIRST_SCALE
    motions["covariance"] = np.diag([_UNKNOWN**2, _UNKNOWN**2, *np.square(speed), FIRST_SCALE_VARIANCE])


def _apply(motions: Array, matrix: Array) -> None:
    motions["mean"] = motions["mean"] @ matrix.T
    motions["covariance"] = matrix @ motions["covariance"] @ matrix.T


def _add_velocity(motions: Array, velocity: Array, yaw_rate: float) -> None:
    matrix = np.eye(_STATES)
    matrix[VELOCITY, PLACE], matrix[VELOCITY, SCALE] = [[0, -yaw_rate], [yaw_rate, 0]], velocity
    _apply(motions, matrix)


def count_over_the_ground(motions: Array, step: EgoMotion) -> None:
    """When odometry comes."""
    _add_velocity(motions, step.velocity, step.yaw_rate)


def count_from_the_vehicle(motions: Array, last_step: EgoMotion) -> None:
    """When odometry goes."""
    _add_velocity(motions, -last_step.velocity, -last_step.yaw_rate)
    motions["covariance"][:, VELOCITY, VELOCITY] += np.diag(_DRIVING**2)


def predict(motions: Array, seconds: float, step: EgoMotion | None, travel: Array) -> None:
    """`travel` is the camera's, in metres along the base frame's present axes."""
    turn, matrix = np.eye(2) if step is None else step.now_from_before[:2, :2], np.eye(_STATES)
    matrix[PLACE, PLACE] = matrix[VELOCITY, VELOCITY] = turn
    matrix[PLACE, VELOCITY], matrix[PLACE, SCALE] = seconds * turn, -travel
    _apply(motions, matrix)
    speed_wander, turn_wander = (_WALKING_WANDER, 0.0) if step else (_DRIVING_WANDER, _TURN_WANDER)
    motions["covariance"] += _wander(motions["mean"].copy(), seconds, speed_wander, turn_wander)


@kernel
def _wander(means: Array, seconds: float, speed_wander: float, turn_wander: float) -> Array:
    """The covariance that each state gains."""
    gained = np.zeros((len(means), _STATES, _STATES))
    for track, mean in enumerate(means):
        place, aside = (mean[0], mean[1]), (-mean[1], mean[0])
        for row in range(2):
            for column in range(2):
                rate = turn_wander**2 * aside[row] * aside[column] + (speed_wander**2 if row == column else 0.0)
                of_height = _HEIGHT_WANDER**2 * place[row] * place[column]
                gained[track, row, column] = seconds**3 / 3 * rate + seconds * of_height
                gained[track, row, column + 2] = gained[track, row + 2, column] = seconds**2 / 2 * rate
                gained[track, row + 2, column + 2] = seconds * rate
    return gained


def is_placed(motions: Array) -> Array:
    return motions["covariance"][:, 0, 0] < _UNKNOWN**2 / 2


@kernel
def expected(state: Record) -> tuple[float, float]:
    """How tall someone should look, or 0 if they have never been placed, and the relative variance of that."""
    x, y, covariance = state["mean"][0], state["mean"][1], state["covariance"]
    if covariance[0, 0] >= _UNKNOWN**2 / 2:
        return 0.0, 0.0
    squared = max(x * x + y * y, 1e-6)
    variance = x * x * covariance[0, 0] + 2 * x * y * covariance[0, 1] + y * y * covariance[1, 1]
    return 1 / math.sqrt(squared), variance / squared**2


@kernel
def correct(state: Record, seen: Record, height: float, height_variance: float, afresh: bool) -> None:
    if afresh:
        state["covariance"][0, 0] += _UNKNOWN**2
        state["covariance"][1, 1] += _UNKNOWN**2
    x, y, reach = seen["heading"][0], seen["heading"][1], 1 / height
    off_centre = (_CENTRE * seen["width"] * (_SIDE_CUT if seen["side_cut"] else 1.0)) ** 2 + (seen["pixel"] / 2) ** 2
    _measure(state, -y, x, 0.0, off_centre * reach**2)
    _measure(state, x, y, reach, height_variance * reach**2)


@kernel
def _measure(state: Record, x: float, y: float, value: float, noise: float) -> None:
    """Take in how far the place lies in one direction."""
    mean, covariance, spread = state["mean"], state["covariance"], np.empty(_STATES)
    for row in range(_STATES):
        spread[row] = covariance[row, 0] * x + covariance[row, 1] * y
    miss, variance = value - mean[0] * x - mean[1] * y, spread[0] * x + spread[1] * y + noise
    variance *= max(1.0, abs(miss) / (_OUTLIER * math.sqrt(variance)))
    for row in range(_STATES):
        mean[row] += spread[row] * miss / variance
        for column in range(_STATES):
            covariance[row, column] -= spread[row] * spread[column] / variance
