"""A constant-velocity Kalman filter for each track's position on the ground, in units of its own body height.

The state is x, y, vx, vy and the scale, which is body heights for each metre. Positions count from the camera, along
the base frame's axes. Velocities are over the ground where there is odometry, and otherwise relative to the vehicle.

In these units both measurements are linear. A box gives the bearing and the range in body heights. A lidar gives the
range in metres, which says that the position minus that range times the scale is zero. And learning that someone is a
child changes only the scale, so it does not look like motion.
"""

import math

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel
from cascade_fusion_ros.tracking.box_height import Record
from cascade_fusion_ros.tracking.odometry import EgoMotion

POSITION, VELOCITY, SCALE = slice(0, 2), slice(2, 4), 4
_STATES = 5
FILTER_STATE = np.dtype([("mean", float, _STATES), ("covariance", float, (_STATES, _STATES))])

# The prior leaves the scale open. Without a lidar, `body_height` chooses it, and the state is conditioned on that.
_PRIOR_SCALE, _PRIOR_SCALE_SIGMA = 0.58, 0.3
_UNKNOWN_SIGMA = 1e3  # of a position that has not been measured

# Standard deviations, in body heights and seconds. Process noise is what builds up in one second.
_GROUND_SPEED = np.array([1.15, 0.7])  # of a new track: along the road, where cyclists ride too, and across it
_WALKING_NOISE = 0.22  # the change in that speed
_RIDING_NOISE = 0.2  # times the squared speed: someone faster than a walker also changes speed faster
_RELATIVE_SPEED, _RELATIVE_NOISE = np.array([6.0, 2.0]), 1.0  # the same two without odometry
_YAW_RATE_NOISE = 0.1  # rad/s, without odometry
_BOX_DRIFT = 0.02  # a box's relative error in height changes slowly, and that is no motion
_BOX_DRIFT_PER_SCAN = 0.05  # the same while a lidar shows it, which leaves the range to the lidar
# In box widths, between the middles of the box and of the body. The first is a multiple of the error in height.
_CENTRE_PER_JITTER, _CUT_CENTRE_SIGMA = 2.5, 0.28
_HUBER_SIGMAS = 1.5  # a box with a larger innovation counts for less


def initialise(states: Array, motion: EgoMotion | None) -> None:
    speed = _RELATIVE_SPEED if motion is None else _GROUND_SPEED
    states["mean"] = 0, 0, 0, 0, _PRIOR_SCALE
    states["covariance"] = np.diag(np.square([_UNKNOWN_SIGMA, _UNKNOWN_SIGMA, *speed, _PRIOR_SCALE_SIGMA]))


def has_position(states: Array) -> Array:
    return states["covariance"][:, 0, 0] < _UNKNOWN_SIGMA**2 / 2


def _transform(states: Array, matrix: Array) -> None:
    states["mean"] = states["mean"] @ matrix.T
    states["covariance"] = matrix @ states["covariance"] @ matrix.T


def _add_ego_velocity(states: Array, velocity: Array, yaw_rate: float) -> None:
    matrix = np.eye(_STATES)
    matrix[VELOCITY, POSITION], matrix[VELOCITY, SCALE] = [[0, -yaw_rate], [yaw_rate, 0]], velocity
    _transform(states, matrix)


def to_ground_velocities(states: Array, motion: EgoMotion) -> None:
    """For when odometry starts."""
    _add_ego_velocity(states, motion.velocity, motion.yaw_rate)


def to_relative_velocities(states: Array, last_motion: EgoMotion) -> None:
    """For when odometry stops."""
    _add_ego_velocity(states, -last_motion.velocity, -last_motion.yaw_rate)
    states["covariance"][:, VELOCITY, VELOCITY] += np.diag(_RELATIVE_SPEED**2)


def predict(states: Array, dt: float, motion: EgoMotion | None, camera_travel_m: Array) -> None:
    """The prediction step. The camera's travel is along the base frame's present axes."""
    rotation, transition = np.eye(2) if motion is None else motion.now_from_before[:2, :2], np.eye(_STATES)
    transition[POSITION, POSITION] = transition[VELOCITY, VELOCITY] = rotation
    transition[POSITION, VELOCITY], transition[POSITION, SCALE] = dt * rotation, -camera_travel_m
    _transform(states, transition)
    states["covariance"] += _process_noise(states["mean"].copy(), dt, motion is not None)


@kernel
def _process_noise(means: Array, dt: float, over_ground: bool) -> Array:
    """White-noise acceleration, plus the drift of the box's height along the line of sight."""
    noise = np.zeros((len(means), _STATES, _STATES))
    for track, mean in enumerate(means):
        radial, tangential = (mean[0], mean[1]), (-mean[1], mean[0])
        speed_noise, yaw_rate_noise = _RELATIVE_NOISE, _YAW_RATE_NOISE
        if over_ground:
            speed_noise, yaw_rate_noise = max(_WALKING_NOISE, _RIDING_NOISE * (mean[2] ** 2 + mean[3] ** 2)), 0.0
        for row in range(2):
            for column in range(2):
                density = yaw_rate_noise**2 * tangential[row] * tangential[column] + speed_noise**2 * (row == column)
                noise[track, row, column] = dt**3 / 3 * density + dt * _BOX_DRIFT**2 * radial[row] * radial[column]
                noise[track, row, column + 2] = noise[track, row + 2, column] = dt**2 / 2 * density
                noise[track, row + 2, column + 2] = dt * density
    return noise


@kernel
def predicted_height(state: Record) -> tuple[float, float]:
    """The apparent height that the state implies, or 0 if it has no position, and the relative variance of that."""
    x, y, covariance = state["mean"][0], state["mean"][1], state["covariance"]
    if covariance[0, 0] >= _UNKNOWN_SIGMA**2 / 2:
        return 0.0, 0.0
    squared = max(x * x + y * y, 1e-6)
    variance = x * x * covariance[0, 0] + 2 * x * y * covariance[0, 1] + y * y * covariance[1, 1]
    return 1 / math.sqrt(squared), variance / squared**2


@kernel
def update_with_box(
    state: Record, box: Record, height: float, height_variance: float, jitter: float, restart: bool
) -> None:
    """Measure the bearing, and the range in body heights. With `restart`, the earlier position is forgotten."""
    if restart:
        state["covariance"][0, 0] += _UNKNOWN_SIGMA**2
        state["covariance"][1, 1] += _UNKNOWN_SIGMA**2
    x, y, heights = box["direction"][0], box["direction"][1], 1 / height
    centre_sigma = box["width"] * (_CUT_CENTRE_SIGMA if box["side_cut"] else _CENTRE_PER_JITTER * jitter)
    _update(state, -y, x, 0.0, 0.0, (centre_sigma**2 + (box["pixel"] / 2) ** 2) * heights**2, _HUBER_SIGMAS)
    _update(state, x, y, 0.0, heights, height_variance * heights**2, _HUBER_SIGMAS)


@kernel
def lidar_sigmas(state: Record, box: Record, range_m: float, sigma_m: float) -> float:
    """By how many standard deviations a range in metres misses the state."""
    row = np.array([box["direction"][0], box["direction"][1], 0.0, 0.0, -range_m])
    variance = (state["covariance"] * row * row.reshape(-1, 1)).sum() + (sigma_m * state["mean"][SCALE]) ** 2
    return float(abs((state["mean"] * row).sum()) / math.sqrt(variance))


@kernel
def update_with_lidar(state: Record, box: Record, range_m: float, sigma_m: float) -> None:
    """Measure the range in metres, after the same frame's box."""
    mean, x, y = state["mean"], box["direction"][0], box["direction"][1]
    scale = (x * mean[0] + y * mean[1]) / range_m
    _update(state, x, y, -range_m, 0.0, (sigma_m * scale) ** 2, math.inf)
    # Multiplying the whole state by a factor changes nothing in metres. The next box will pull mostly along that line.
    for row in range(_STATES):
        for column in range(_STATES):
            state["covariance"][row, column] += _BOX_DRIFT_PER_SCAN**2 * mean[row] * mean[column]


@kernel
def _update(state: Record, x: float, y: float, scale: float, value: float, noise: float, huber_sigmas: float) -> None:
    """The update step for one scalar measurement, whose row of the measurement matrix is x, y, 0, 0, scale."""
    mean, covariance, cross = state["mean"], state["covariance"], np.empty(_STATES)
    for row in range(_STATES):
        cross[row] = covariance[row, 0] * x + covariance[row, 1] * y + covariance[row, SCALE] * scale
    innovation = value - mean[0] * x - mean[1] * y - mean[SCALE] * scale
    variance = cross[0] * x + cross[1] * y + cross[SCALE] * scale + noise
    variance *= max(1.0, abs(innovation) / (huber_sigmas * math.sqrt(variance)))
    for row in range(_STATES):
        mean[row] += cross[row] * innovation / variance
        for column in range(_STATES):
            covariance[row, column] -= cross[row] * cross[column] / variance
