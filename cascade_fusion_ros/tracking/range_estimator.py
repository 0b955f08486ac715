"""Each track's position and velocity in metres, from its boxes, the vehicle's odometry and an optional lidar.

Each frame takes these steps:

1. `odometry` gives the vehicle's motion, and the Kalman filter in `position_filter` predicts.
2. `bearings` turns each box into angles, `box_height` gives the whole body's apparent height, and the filter updates.
3. If there are points, `lidar_range` gives each box's range, and the same filter updates again.
4. The body's height turns the state into metres (`kinematics`). It is the lidar's where that has measured it lately,
   and otherwise `body_height` estimates it.
"""

import math

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel_using
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking import bearings, body_height, box_height, kinematics, lidar_range, position_filter
from cascade_fusion_ros.tracking.body_height import Scales
from cascade_fusion_ros.tracking.box_filter import Drift
from cascade_fusion_ros.tracking.kinematics import Kinematics
from cascade_fusion_ros.tracking.mask import Mask
from cascade_fusion_ros.tracking.odometry import EgoMotion, Odometry
from cascade_fusion_ros.tracking.position_filter import POSITION, SCALE
from cascade_fusion_ros.tracking.track import RangeSource

RANGE_STATE = np.dtype(
    [
        ("filter", position_filter.FILTER_STATE),
        ("shape", box_height.SHAPE_STATE),
        ("log_heights", float, 2),  # of the boxes in the last two frames, or NaN; they show the detector's jitter
        ("lidar_age_s", float),  # since the lidar last measured the track; infinite if it never has
        ("lidar_support_s", float),  # for how long its ranges have agreed with the filter
    ],
    align=True,
)

_TILT_AVERAGE_S, _YAW_RATE_AVERAGE_S = 1.0, 0.25
_MIN_SPEED, _MAX_CURVATURE = 0.1, 0.5  # m/s and 1/m; a vehicle that turns on the spot has no path to follow
_MAX_JITTER_PERIOD_S = 0.15  # at lower rates, real motion would pass for the detector's jitter
_MAX_ZOOM = 2.0  # of a box, in one frame
_MIN_RANGE_M, _FAR_RANGE_M = 1.0, 1e4

# Relative standard deviations of the errors in a box's height that last from frame to frame.
_LASTING_PIXELS = 1.5
_LASTING_PER_INFERRED = 0.6  # of the part of the height that the box did not show
_LASTING_PER_JITTER = 3.5  # of the jitter beyond that of a good detector

_LIDAR_SIGMA_M = 0.15  # the middle of the points against the middle of the body
_LIDAR_GATE_SIGMAS = 4.0
_MIN_CUT_ASPECT = 0.42  # a box at the side that is wider than this still holds the whole body
_MAX_LIDAR_SUPPORT_S = 0.3  # ranges outside the gate are ignored for at most this long, and then restart the filter
_LIDAR_SCALE_DRIFT = 0.04  # the relative error that a measured height gains in a second without the lidar
_LIDAR_HOLD_S = 0.095  # `range_source` stays "lidar" between the scans of a 10 Hz lidar


class RangeEstimator:
    """The part of the state that all tracks share. Each track has a RANGE_STATE, which the caller stores."""

    def __init__(self) -> None:
        self.tilt_rad = 0.0  # how much further down the camera looks, relative to the road, than its extrinsics say
        self.curvature = 0.0  # of the vehicle's path, in 1/m; positive to the left
        self._odometry = Odometry()
        self._view: CameraView | None = None
        self._motion: EgoMotion | None = None
        self._camera_step: Array | None = None  # the camera's last pose in its present frame, if that is known
        self._dt = self._yaw_rate = self._odometry_s = 0.0
        self._jitter = box_height.DetectorJitter()

    def predict(self, states: Array, view: CameraView | None, pose: Array | None, dt: float) -> None:
        """Begin a frame, `dt` seconds after the last."""
        last_view, last_motion, motion = self._view, self._motion, self._odometry.step(pose, dt)
        self._view, self._motion, self._camera_step, self._dt = view, motion, None, dt
        self._update_curvature()
        if view is None or last_view is None or _known_extrinsics(view) != _known_extrinsics(last_view):
            self.start(states, states["shape"]["is_person"].tolist())
            return
        filters = states["filter"]
        if motion and not last_motion:
            position_filter.to_ground_velocities(filters, motion)
        elif last_motion and not motion:
            position_filter.to_relative_velocities(filters, last_motion)
        last_pose = motion.now_from_before @ last_view.pose if motion else last_view.pose
        position_filter.predict(filters, dt, motion, view.pose[:2, 3] - last_pose[:2, 3])
        states["lidar_age_s"] += dt
        if motion or not np.array_equal(last_pose, view.pose):
            self._camera_step = np.linalg.solve(view.pose, last_pose)

    def drift(self, states: Array, centres: Array, shift: Array | None) -> Drift | None:
        """How the camera's motion has moved boxes. `shift` is that of the whole image, which also shows pitching."""
        if self._view is None or self._camera_step is None:
            return None if shift is None else Drift(shift, np.ones(1))
        camera, filters = self._view.camera, states["filter"]
        # The last point lies far along the optical axis, and moves as the whole image should.
        pixels, ranges = np.concatenate([centres, [camera.centre]]), np.full(len(centres) + 1, _FAR_RANGE_M)
        as_adults = body_height.ADULT_HEIGHT_M * np.hypot(*filters["mean"][:, POSITION].T)
        np.maximum(as_adults, _MIN_RANGE_M, out=ranges[:-1], where=position_filter.has_position(filters))
        before = camera.rays(pixels) * ranges[:, None]
        now = before @ self._camera_step[:3, :3].T + self._camera_step[:3, 3]
        moves = camera.project(now) - pixels
        depth = np.maximum(before[:-1, 2:], 1e-3)
        zoom = depth / np.maximum(now[:-1, 2:], depth / _MAX_ZOOM)
        if shift is None:
            return Drift(moves[:-1], zoom, with_pitching=False)
        return Drift(moves[:-1] + shift - moves[-1], zoom)

    def start(self, states: Array, is_person: list[bool]) -> None:
        """Initialise the states of new tracks."""
        position_filter.initialise(states["filter"], self._motion)
        states["shape"]["is_person"], states["log_heights"] = is_person, math.nan
        states["lidar_age_s"], states["lidar_support_s"] = math.inf, 0

    def correct(
        self, states: Array, boxes: Array, confidences: Array, confirmed: Array, mask: Mask, points: Array | None = None
    ) -> None:
        """Update each track with its box, and with the lidar's `points`. A missed track has a confidence of 0."""
        if self._view is None or not (detected := confidences > 0).any():
            states["log_heights"] = math.nan
            return
        angles, ranges_m = bearings.box_angles(boxes, self._view, mask), np.zeros(len(states))
        self._jitter.learn(states["log_heights"], angles, detected & confirmed & (self._dt < _MAX_JITTER_PERIOD_S))
        if points is not None:
            # A narrow box at the image's side holds an arm or a leg, and mostly background.
            usable = detected & ~(angles["side_cut"] & (angles["width"] < _MIN_CUT_ASPECT * angles["height"]))
            is_person = states["shape"]["is_person"][usable]
            ranges_m[usable] = lidar_range.box_ranges(points, angles[usable], is_person, self._view)
        # A kernel is compiled anew for each layout in memory, so it is given a contiguous copy.
        updated, prior = states.copy(), np.zeros(1, position_filter.FILTER_STATE)
        position_filter.initialise(prior, self._motion)
        _update(updated, angles, confidences, ranges_m, prior, self._jitter.sigma, self._dt)
        states[:] = updated

    def locate(self, states: Array, unseen_s: Array, vehicle_width_m: float) -> dict[int, Kinematics]:
        """The kinematics of the tracks that have a range, by their index. This also updates the road's tilt."""
        view, located, tilt_rad = self._view, {}, 0.0
        if view is not None and len(indices := np.flatnonzero(_has_range(states, view))):
            states = states.take(indices)
            box_variance, ages_s = self._box_variance(states["shape"]), states["lidar_age_s"]
            scales, tilt_rad = body_height.estimate(states["shape"], box_variance, view.height_m)
            if np.isfinite(ages_s).any():
                scales = _with_lidar(scales, states, box_variance)
            sources: list[RangeSource] = ["lidar" if age_s < _LIDAR_HOLD_S else "camera" for age_s in ages_s.tolist()]
            ego = kinematics.EgoVehicle(view, self._motion, self.curvature, vehicle_width_m)
            results = kinematics.in_metres(states, scales, unseen_s[indices], sources, ego)
            located = dict(zip(indices.tolist(), results, strict=True))
        self.tilt_rad += (tilt_rad - self.tilt_rad) * (1 - math.exp(-self._dt / _TILT_AVERAGE_S))
        return located

    def _update_curvature(self) -> None:
        if self._motion is None:
            self.curvature = self._odometry_s = 0.0
        elif self._dt:
            self._odometry_s = min(self._odometry_s + self._dt, _YAW_RATE_AVERAGE_S)
            self._yaw_rate += min(self._dt / self._odometry_s, 1) * (self._motion.yaw_rate - self._yaw_rate)
            speed = float(self._motion.velocity[0])
            curvature = self._yaw_rate / speed if abs(speed) > _MIN_SPEED else 0.0
            self.curvature = min(max(curvature, -_MAX_CURVATURE), _MAX_CURVATURE)

    def _box_variance(self, shapes: Array) -> Array:
        """The relative variance of the errors in each apparent height that last from frame to frame."""
        of_detector = (_LASTING_PER_JITTER * (self._jitter.sigma - box_height.MIN_JITTER)) ** 2
        of_inference = (_LASTING_PER_INFERRED * shapes["inferred"]) ** 2
        return (_LASTING_PIXELS * shapes["pixel"]) ** 2 + of_inference + of_detector


@kernel_using(position_filter, box_height)
def _update(
    states: Array, angles: Array, confidences: Array, ranges_m: Array, prior: Array, jitter: float, dt: float
) -> None:
    """The update step of each track that was detected. `prior` holds the filter state of a new track."""
    for i, confidence in enumerate(confidences):
        if confidence <= 0:
            continue
        state, box, range_m = states[i], angles[i], ranges_m[i]
        kalman = state["filter"]
        predicted, predicted_variance = position_filter.predicted_height(kalman)
        height, variance, restart = box_height.measure(
            state["shape"], box, confidence, jitter, predicted, predicted_variance, dt
        )
        position_filter.update_with_box(kalman, box, height, variance, jitter, restart)
        if restart:  # the box now holds more of the body, so the height that the lidar measured is another
            state["lidar_age_s"], state["lidar_support_s"] = math.inf, 0.0
        if not range_m:
            continue
        if position_filter.lidar_sigmas(kalman, box, range_m, _LIDAR_SIGMA_M) < _LIDAR_GATE_SIGMAS:
            state["lidar_support_s"] = min(state["lidar_support_s"] + dt, _MAX_LIDAR_SUPPORT_S)
        elif state["lidar_age_s"] < state["lidar_support_s"]:
            continue  # probably something in front, or the background
        else:
            kalman["mean"][:], kalman["covariance"][:] = prior[0]["mean"], prior[0]["covariance"]
            position_filter.update_with_box(kalman, box, height, variance, jitter, False)
            state["lidar_support_s"] = 0.0
        position_filter.update_with_lidar(kalman, box, range_m, _LIDAR_SIGMA_M)
        state["lidar_age_s"] = 0.0


def _with_lidar(camera: Scales, states: Array, box_variance: Array) -> Scales:
    """Fuse the camera's scales with those that the lidar left in the filter, which count for less as they age."""
    filters = states["filter"]
    measured = np.maximum(filters["mean"][:, SCALE], 1e-3)
    drift = _LIDAR_SCALE_DRIFT**2 * np.minimum(states["lidar_age_s"], 1e9)
    weight = camera.variance / (camera.variance + drift)
    of_lidar = drift + weight * (filters["covariance"][:, SCALE, SCALE] / measured**2 + box_variance)
    variance = weight * (of_lidar + (1 - weight) * np.log(camera.value / measured) ** 2)
    near_margin = weight * kinematics.NEAR_END_SIGMAS * np.sqrt(variance) + (1 - weight) * camera.near_margin
    return Scales(weight * measured + (1 - weight) * camera.value, variance, near_margin)


def _known_extrinsics(view: CameraView) -> tuple[bool, bool]:
    """Whether the camera's pose and the ground are known. Ranges start again when that changes."""
    return view.base_from_camera is not None, view.height_m is not None


def _has_range(states: Array, view: CameraView) -> Array:
    """Only people have a usual height. Other objects need the lidar, or a foot point below the horizon."""
    shapes = states["shape"]
    on_ground = (shapes["foot_drop"] > box_height.PITCH_SIGMA_RAD * shapes["foot_range"]) & (view.height_m is not None)
    measured = np.isfinite(states["lidar_age_s"])
    return position_filter.has_position(states["filter"]) & (shapes["is_person"] | on_ground | measured)
