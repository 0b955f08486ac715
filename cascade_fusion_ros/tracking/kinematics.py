"""What a planner is told of each one: their place and velocity in metres, and when they would meet the vehicle."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking.bearings import detector_pixel
from cascade_fusion_ros.tracking.body_height import Scales
from cascade_fusion_ros.tracking.odometry import EgoMotion
from cascade_fusion_ros.tracking.position_filter import PLACE, SCALE, VELOCITY
from cascade_fusion_ros.tracking.track import RangeSource

# Standard deviations of errors that last, so that no filtering lessens them.
_GROUND_M, _BODY_M = 0.1, 0.07  # the second is between the middles of the box and of the body
_LOOSE_PIXELS = 1.5  # in a box's height
_MENDING = 0.6  # of the part of the height that was not seen

_LIKELY = 1.645  # standard deviations: the truth is nearer than this once in twenty
_SURE_SPEED = 2.0  # likewise: a less sure speed towards the camera moves no prediction, and raises no alarm
_RUNNING = 3.0  # m/s; over the ground, no prediction closes in faster
_RADIUS_M = 0.25  # of a body


class EgoVehicle(NamedTuple):
    view: CameraView
    step: EgoMotion | None
    width_m: float


class Kinematics(NamedTuple):
    """The fields of a `Track` that are in metres, in its order."""

    position: Array | None = None
    velocity: Array | None = None
    position_covariance: Array | None = None
    velocity_covariance: Array | None = None
    size: Array | None = None
    ground_velocity: Array | None = None
    time_to_collision_s: float = math.inf
    nearer_m: float = 0.0
    range_source: RangeSource = "camera"


def of(motions: Array, outlines: Array, scales: Scales, unseen_s: Array, vehicle: EgoVehicle) -> Iterator[Kinematics]:
    view, step, count = vehicle.view, vehicle.step, len(motions)
    state, covariance, with_range = _in_metres(motions, scales.value)
    place, own_velocity = state[:, PLACE], state[:, VELOCITY]
    ranges = np.maximum(np.hypot(place[:, 0], place[:, 1]), 1e-3)
    outward = place / ranges[:, None]
    rush = _rush(own_velocity, covariance[:, VELOCITY, VELOCITY], outward)
    if step:
        rush = np.maximum(rush, (-(own_velocity * outward).sum(1) - _RUNNING) * (unseen_s > 0))
    place += outward * (rush * unseen_s)[:, None]
    sure_velocity = own_velocity + outward * rush[:, None]
    own_velocity[unseen_s > 0] = sure_velocity[unseen_s > 0]

    pixel_rad = detector_pixel(view.camera.size) / view.camera.focal[1]
    loose = (_LOOSE_PIXELS * pixel_rad * ranges * scales.value) ** 2 + (_MENDING * outlines["mended"]) ** 2
    passing = _variance_along(outward, covariance[:, PLACE, PLACE]) / ranges**2
    nearest = ranges / (1 + _LIKELY * np.sqrt(scales.nearer_variance + loose + passing))
    covariance += (scales.variance + loose)[:, None, None] * with_range[:, :, None] * with_range[:, None]

    position, velocity, ground_velocity = np.zeros((3, count, 3))
    position[:, :2], ground_velocity[:, :2] = place + view.pose[:2, 3], own_velocity
    if view.height_m is None:
        position[:, 2] = view.pose[2, 3] - outlines["depth"] / scales.value
    velocity[:, :2], closing = own_velocity, sure_velocity
    if step:
        velocity[:, :2] += step.yaw_rate * position[:, 1::-1] * (1, -1) - step.velocity
        closing = closing - step.velocity
    return map(
        Kinematics,
        position,
        velocity,
        _in_space(covariance[:, PLACE, PLACE] + _BODY_M**2 * np.eye(2)),
        _in_space(covariance[:, VELOCITY, VELOCITY]),
        (np.array([outlines["box_width"], outlines["box_height"]]) / scales.value).T,
        ground_velocity if step and step.has_pose else [None] * count,
        _time_to_collision(place[:, 0], position[:, 1], closing, vehicle.width_m).tolist(),
        (ranges - nearest).tolist(),
    )


def _in_metres(motions: Array, scale: Array) -> tuple[Array, Array, Array]:
    """The place and the velocity at this scale, their covariance, and their change as the range's logarithm grows."""
    mean, covariance = motions["mean"], motions["covariance"]
    slope = covariance[:, :SCALE, SCALE] / covariance[:, SCALE, SCALE, None]
    state = (mean[:, :SCALE] + slope * (scale - mean[:, SCALE])[:, None]) / scale[:, None]
    rest = covariance[:, :SCALE, :SCALE] - slope[:, :, None] * covariance[:, None, SCALE, :SCALE]
    return state, rest / scale[:, None, None] ** 2, state - slope


def _variance_along(directions: Array, covariances: Array) -> Array:
    return np.einsum("ni,nij,nj->n", directions, covariances, directions)


def _in_space(on_the_ground: Array) -> Array:
    covariance = np.zeros((len(on_the_ground), 3, 3))
    covariance[:, :2, :2], covariance[:, 2, 2] = on_the_ground, _GROUND_M**2
    return covariance


def _rush(velocity: Array, covariance: Array, outward: Array) -> Array:
    """The part of the speed towards the camera that may be only noise: all of it or none."""
    inward = -(velocity * outward).sum(1)
    return np.maximum(inward, 0) * (inward**2 < _SURE_SPEED**2 * _variance_along(outward, covariance))


def _time_to_collision(ahead: Array, aside: Array, velocity: Array, vehicle_width_m: float) -> Array:
    """Until each is level with the camera, if they are in the corridor then and both go straight on."""
    closing = ahead * velocity[:, 0] < 0
    seconds = -ahead / np.where(closing, velocity[:, 0], 1)
    meets = closing & (np.abs(aside + velocity[:, 1] * seconds) <= vehicle_width_m / 2 + _RADIUS_M)
    return np.where(meets, seconds, math.inf)
