"""The filter's state as a planner needs it: in metres, with honest covariances, a near end and a time to collision."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking.body_height import Scales
from cascade_fusion_ros.tracking.odometry import EgoMotion
from cascade_fusion_ros.tracking.position_filter import POSITION, SCALE, VELOCITY
from cascade_fusion_ros.tracking.track import RangeSource

# Standard deviations of errors that last, so that no filtering lessens them.
_GROUND_SIGMA_M = 0.1
_CENTRE_SIGMA_M, _LIDAR_CENTRE_SIGMA_M, _CUT_CENTRE_SIGMA_M = 0.07, 0.15, 0.3  # from the middle of a box to the body's
_SCAN_SKEW_SIGMA_S = 0.05  # between a scan and its image; only odometry can remove the travel in that time
NEAR_END_SIGMAS = 1.645  # the truth is nearer than this once in twenty times
_SIGNIFICANT_SIGMAS = 2.0  # a less significant closing speed moves no prediction, and raises no alarm
_MAX_RUNNING_SPEED = 3.0  # m/s; with odometry, no prediction approaches faster over the ground
_BODY_RADIUS_M = 0.25
_NEWTON_STEPS, _NEWTON_TOLERANCE_M = 4, 0.1


class EgoVehicle(NamedTuple):
    view: CameraView
    motion: EgoMotion | None
    curvature: float  # of its path, in 1/m; positive to the left
    width_m: float


class Kinematics(NamedTuple):
    """The fields of a `Track` that come from the range estimator."""

    position: Array
    velocity: Array
    position_covariance: Array
    velocity_covariance: Array
    size: Array
    ground_velocity: Array | None
    time_to_collision_s: float
    nearer_m: float
    range_source: RangeSource


def in_metres(
    states: Array, scales: Scales, unseen_s: Array, sources: list[RangeSource], ego: EgoVehicle
) -> Iterator[Kinematics]:
    """Convert the range estimator's states to metres, and add the errors that the Kalman filter does not model."""
    view, motion, shapes, count = ego.view, ego.motion, states["shape"], len(states)
    mean, covariance, sensitivity = _condition_on_scale(states["filter"], scales.value)
    offset, own_velocity = mean[:, POSITION], mean[:, VELOCITY]  # the offset is from the camera
    outward = offset / np.maximum(np.hypot(offset[:, :1], offset[:, 1:]), 1e-3)

    # A closing speed that may be only noise must not carry a prediction towards the vehicle.
    doubtful = _doubtful_speed(own_velocity, covariance[:, VELOCITY, VELOCITY], outward, unseen_s, motion)
    offset += outward * (doubtful * unseen_s)[:, None]
    credible_velocity = own_velocity + outward * doubtful[:, None]
    own_velocity[unseen_s > 0] = credible_velocity[unseen_s > 0]

    lidar_ranged = np.isfinite(states["lidar_age_s"])
    if not motion:
        skew_m = _SCAN_SKEW_SIGMA_S * own_velocity * lidar_ranged[:, None]
        covariance[:, POSITION, POSITION] += skew_m[:, :, None] * skew_m[:, None]
    # An error in the body's height would matter less as a prediction comes nearer. It is kept at its size at the last
    # detection, so that a prediction's uncertainty only grows.
    shrinking = (sensitivity[:, VELOCITY] * outward).sum(1, keepdims=True) < 0
    sensitivity[:, POSITION] -= sensitivity[:, VELOCITY] * unseen_s[:, None] * shrinking
    filter_margin = NEAR_END_SIGMAS * np.sqrt(_variance_along(outward, covariance[:, POSITION, POSITION]))
    nearer_m = np.hypot(filter_margin, scales.near_margin * (sensitivity[:, POSITION] * outward).sum(1))
    covariance += scales.variance[:, None, None] * sensitivity[:, :, None] * sensitivity[:, None]
    centre_sigma = np.where(lidar_ranged, _LIDAR_CENTRE_SIGMA_M, _CENTRE_SIGMA_M)
    centre_sigma[shapes["side_cut"]] = _CUT_CENTRE_SIGMA_M

    position, velocity, ground_velocity = np.zeros((3, count, 3))
    position[:, :2], velocity[:, :2], ground_velocity[:, :2] = offset + view.pose[:2, 3], own_velocity, own_velocity
    if view.height_m is None:
        position[:, 2] = view.pose[2, 3] - shapes["foot_drop"] / scales.value
    if motion:
        velocity[:, :2] += motion.yaw_rate * position[:, 1::-1] * (1, -1) - motion.velocity
    ego_velocity = complex(*motion.velocity) if motion else 0j
    path = ego_velocity, ego.curvature * ego_velocity.real, float(view.pose[0, 3]), ego.width_m / 2 + _BODY_RADIUS_M
    return map(
        Kinematics,
        position,
        velocity,
        _with_height(covariance[:, POSITION, POSITION] + centre_sigma[:, None, None] ** 2 * np.eye(2)),
        _with_height(covariance[:, VELOCITY, VELOCITY]),
        (np.array([shapes["box_width"], shapes["box_height"]]) / scales.value).T,
        ground_velocity if motion and motion.has_pose else [None] * count,
        _times_to_collision(position, credible_velocity, *path).tolist(),
        np.minimum(nearer_m, np.hypot(offset[:, 0], offset[:, 1])).tolist(),
        sources,
    )


def _condition_on_scale(filters: Array, scale: Array) -> tuple[Array, Array, Array]:
    """The position and velocity in metres at this scale, their covariance, and their derivative by the log height."""
    mean, covariance = filters["mean"], filters["covariance"]
    regression = covariance[:, :SCALE, SCALE] / covariance[:, SCALE, SCALE, None]
    conditional = (mean[:, :SCALE] + regression * (scale - mean[:, SCALE])[:, None]) / scale[:, None]
    residual = covariance[:, :SCALE, :SCALE] - regression[:, :, None] * covariance[:, None, SCALE, :SCALE]
    return conditional, residual / scale[:, None, None] ** 2, conditional - regression


def _doubtful_speed(
    velocity: Array, covariance: Array, outward: Array, unseen_s: Array, motion: EgoMotion | None
) -> Array:
    """The part of each speed towards the camera that is not significant or, for a prediction, is beyond running."""
    closing = -(velocity * outward).sum(1)
    doubtful = np.maximum(closing, 0) * (closing**2 < _SIGNIFICANT_SIGMAS**2 * _variance_along(outward, covariance))
    return np.maximum(doubtful, (closing - _MAX_RUNNING_SPEED) * (unseen_s > 0)) if motion else doubtful


def _variance_along(directions: Array, covariances: Array) -> Array:
    return np.maximum(np.einsum("ni,nij,nj->n", directions, covariances, directions), 0)


def _with_height(planar: Array) -> Array:
    covariance = np.zeros((len(planar), 3, 3))
    covariance[:, :2, :2], covariance[:, 2, 2] = planar, _GROUND_SIGMA_M**2
    return covariance


@kernel
def _times_to_collision(
    positions: Array, velocities: Array, ego_velocity: complex, yaw_rate: float, camera_x: float, half_width_m: float
) -> Array:
    """The time until each track is level with the camera, if it is within the corridor then, and otherwise infinity.

    The track goes straight on, and the vehicle keeps its speed and yaw rate. Points on the ground are complex numbers.
    Newton's method starts from the solution for a straight road.
    """
    times = np.full(len(positions), np.inf)
    for i in range(len(positions)):
        start, velocity = complex(positions[i, 0], positions[i, 1]), complex(velocities[i, 0], velocities[i, 1])
        time_s = (
            (camera_x - start.real) / (velocity - ego_velocity).real if velocity.real != ego_velocity.real else -1.0
        )
        for _ in range(_NEWTON_STEPS):
            if not (time_s > 0 and abs(yaw_rate * time_s) < math.pi):
                break
            turn = yaw_rate * time_s
            travel = ego_velocity * time_s * np.sinc(turn / (2 * math.pi)) * np.exp(0.5j * turn)  # the arc's chord
            relative = (start + velocity * time_s - travel) * np.exp(-1j * turn)
            if abs(relative.real - camera_x) < _NEWTON_TOLERANCE_M:
                times[i] = time_s if abs(relative.imag) <= half_width_m else np.inf
                break
            rate = velocity * np.exp(-1j * turn) - ego_velocity - 1j * yaw_rate * relative
            time_s -= (relative.real - camera_x) / rate.real
    return times
