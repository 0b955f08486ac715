"""Tracks on the ground: their places and velocities in metres, and when they would meet the vehicle."""

import math
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.view import View
from cascade_fusion_ros.tracking import angles, motion, stature
from cascade_fusion_ros.tracking.box_filter import Drift
from cascade_fusion_ros.tracking.mask import Mask
from cascade_fusion_ros.tracking.motion import MOTION, PLACE, SCALE, VELOCITY
from cascade_fusion_ros.tracking.odometry import Odometry, Step
from cascade_fusion_ros.tracking.outline import OUTLINE, PITCHING, Outlines

BODY = np.dtype([("motion", MOTION), ("outline", OUTLINE), ("person", bool), ("box_size", float, 2)])

# Standard deviations of errors that last, so that no filtering lessens them.
_GROUND_M, _BODY_M = 0.1, 0.07  # the second is between the middles of the box and of the body
_LOOSE_PIXELS = 1.5  # in a box's height
_LIKELY = 1.645  # the truth is nearer than this once in twenty
_SURE_SPEED = 2.0  # a prediction closes in by itself only at the speed that is this sure

_RUNNING = 3.0  # m/s; nor does it close in faster than this over the ground
_RADIUS_M = 0.25  # of a body
_TILT_S = 1.0
_FAR_M = 1e4


class Metres:
    """Follows the vehicle and the road, and moves the tracks' bodies with them."""

    def __init__(self) -> None:
        self.tilt_rad = 0.0
        self._odometry, self._outlines = Odometry(), Outlines()
        self._step: Step | None = None
        self._view: View | None = None
        self._turned: Array | None = None  # the camera's last pose in its present frame, if that is known
        self._posed = False

    def predict(self, bodies: Array, view: View | None, pose: Array | None, seconds: float) -> None:
        before, last_step = self._view, self._step
        self._view, self._step, self._posed = view, self._odometry.step(pose, seconds), pose is not None
        step, motions, self._turned = self._step, bodies["motion"], None
        if view is None or before is None or _grounds(view) != _grounds(before):
            motion.start(motions, step)
            return
        if step is not None and last_step is None:
            motion.add_velocity(motions, step, 1)
        elif step is None and last_step is not None:
            motion.add_velocity(motions, last_step, -1)
        was = before.pose if step is None else step.now_from_before @ before.pose
        motion.predict(motions, seconds, step, view.pose[:2, 3] - was[:2, 3])
        if step is not None or not np.array_equal(was, view.pose):
            self._turned = np.linalg.solve(view.pose, was)

    def drift(self, bodies: Array, centres: Array, shift: Array | None) -> Drift | None:
        """How the camera's motion has moved boxes. `shift` is that of the whole picture, which also shows pitching."""
        if self._view is None or self._turned is None:
            return None if shift is None else Drift(shift, np.ones(1))
        camera, motions = self._view.camera, bodies["motion"]
        metres = stature.ADULT_M / motion.expected(motions).height
        metres = np.append(np.where(motion.is_placed(motions), np.maximum(metres, 1), _FAR_M), _FAR_M)
        pixels = np.vstack([centres, camera.centre])
        before = camera.rays(pixels) * metres[:, None]
        now = before @ self._turned[:3, :3].T + self._turned[:3, 3]
        moves = camera.project(now) - pixels
        # Towards the side of a flat image, the same angle takes more pixels.
        zoom = np.clip(before[:-1, 2:] / np.maximum(now[:-1, 2:], 1e-3), 0.5, 2)
        return Drift(moves[:-1] if shift is None else moves[:-1] + shift - moves[-1], zoom)

    def start(self, bodies: Array, people: list[bool]) -> None:
        motion.start(bodies["motion"], self._step)
        bodies["person"] = people

    def correct(
        self, bodies: Array, values: Array, sighted: Array, believed: Array, mask: Mask, seconds: float
    ) -> None:
        """`values` has a box for each track, which counts if it was `sighted`."""
        if self._view is None or not sighted.any():
            return
        seen, motions = angles.measure(values, self._view, mask), bodies["motion"]
        self._outlines.learn(seen, sighted & believed & bodies["person"], seconds)
        expected = motion.expected(motions)
        looks = self._outlines.judge(bodies["outline"], seen, sighted, bodies["person"], expected, seconds)
        motion.correct(motions, seen, looks, sighted)
        size = np.column_stack([seen.width, np.maximum(seen.height, looks.height)]) / looks.height[:, None]
        bodies["box_size"][sighted] = size[sighted]

    def describe(self, bodies: Array, unseen_s: Array, vehicle_width_m: float, seconds: float) -> list[dict[str, Any]]:
        """For each, the fields of its `Track` that are in metres."""
        fields: list[dict[str, Any]] = [{}] * len(bodies)
        view, tilt = self._view, 0.0
        if view is not None and len(ranged := np.flatnonzero(_has_range(bodies, view))):
            bodies = bodies.take(ranged)
            scales = stature.estimate(
                bodies["outline"], bodies["motion"], bodies["person"], self._outlines.usual_aspect, view.height_m
            )
            columns, tilt = self._columns(bodies, scales, unseen_s[ranged], view, vehicle_width_m), scales.tilt_rad
            for index, row in zip(ranged.tolist(), zip(*columns.values(), strict=True), strict=True):
                fields[index] = dict(zip(columns, row, strict=True))
        self.tilt_rad += (tilt - self.tilt_rad) * -math.expm1(-seconds / _TILT_S)
        return fields

    def _columns(
        self, bodies: Array, scales: stature.Scales, unseen_s: Array, view: View, vehicle_width_m: float
    ) -> dict[str, Any]:
        state, covariance, with_scale = _in_metres(bodies["motion"], scales.value)
        place, own_velocity, step = state[:, PLACE], state[:, VELOCITY], self._step
        metres = np.maximum(np.hypot(place[:, 0], place[:, 1]), 1e-3)
        outward = place / metres[:, None]
        if unseen_s.any():
            rush = _rush(own_velocity, covariance[:, VELOCITY, VELOCITY], outward, _RUNNING if step else math.inf)
            place += outward * (rush * unseen_s)[:, None]
            own_velocity += outward * (rush * (unseen_s > 0))[:, None]
        loose = (
            _LOOSE_PIXELS * max(1, max(view.camera.size) / 640) / view.camera.focal[1] * metres * scales.value
        ) ** 2
        radial = np.einsum("ni,nij,nj->n", outward, covariance[:, PLACE, PLACE], outward) / metres**2
        nearest_share = 1 / (1 + _LIKELY * np.sqrt(scales.nearer_variance + loose + radial))
        covariance += (scales.variance + loose)[:, None, None] * with_scale[:, :, None] * with_scale[:, None]

        vectors, covariances = np.zeros((3, len(bodies), 3)), np.zeros((2, len(bodies), 3, 3))
        position, velocity, ground_velocity = vectors
        position[:, :2], ground_velocity[:, :2] = place + view.pose[:2, 3], own_velocity
        if view.height_m is None:
            position[:, 2] = view.pose[2, 3] - bodies["outline"]["depth"] / scales.value
        velocity[:, :2] = closing = own_velocity if step is None else own_velocity - step.velocity
        if step is not None:
            velocity[:, :2] += step.yaw_rate * position[:, 1::-1] * (1, -1)
        covariances[0, :, :2, :2] = covariance[:, PLACE, PLACE] + _BODY_M**2 * np.eye(2)
        covariances[1, :, :2, :2] = covariance[:, VELOCITY, VELOCITY]
        covariances[..., 2, 2] = _GROUND_M**2
        return {
            "position": position,
            "velocity": velocity,
            "position_covariance": covariances[0],
            "velocity_covariance": covariances[1],
            "size": bodies["box_size"] / scales.value[:, None],
            "ground_velocity": ground_velocity if step and self._posed else [None] * len(bodies),
            "time_to_collision_s": _time_to_collision(place[:, 0], position[:, 1], closing, vehicle_width_m).tolist(),
            "nearer_m": (metres * (1 - nearest_share)).tolist(),
        }


def _grounds(view: View) -> tuple[bool, bool]:
    """What the metres rest on. They start afresh when that changes."""
    return view.base_from_camera is None, view.height_m is None


def _has_range(bodies: Array, view: View) -> Array:
    """Only people have a usual height. Other things need the ground, and nothing stands on the horizon."""
    outlines = bodies["outline"]
    standing = (outlines["depth"] > PITCHING * outlines["reach"]) & (view.height_m is not None)
    return motion.is_placed(bodies["motion"]) & (bodies["person"] | standing)


def _in_metres(motions: Array, scale: Array) -> tuple[Array, Array, Array]:
    """The place and the velocity at this scale, their covariance, and their change as the range's logarithm grows."""
    mean, covariance = motions["mean"], motions["covariance"]
    slope = covariance[:, :SCALE, SCALE] / covariance[:, SCALE, SCALE, None]
    state = (mean[:, :SCALE] + slope * (scale - mean[:, SCALE])[:, None]) / scale[:, None]
    rest = covariance[:, :SCALE, :SCALE] - slope[:, :, None] * covariance[:, None, SCALE, :SCALE]
    return state, rest / scale[:, None, None] ** 2, state - slope


def _rush(velocity: Array, covariance: Array, outward: Array, fastest: float) -> Array:
    """The part of the speed towards the camera that a prediction must not go on with."""
    inward = -np.einsum("ni,ni->n", velocity, outward)
    doubt = _SURE_SPEED**2 * np.einsum("ni,nij,nj->n", outward, covariance, outward)
    sure = np.sqrt(np.maximum(inward**2 - doubt, 0))
    return np.maximum(inward - np.minimum(sure, fastest), 0)


def _time_to_collision(ahead: Array, aside: Array, velocity: Array, vehicle_width_m: float) -> Array:
    """Until each is level with the camera, if they are in the corridor then and both go straight on."""
    closing = ahead * velocity[:, 0] < 0
    seconds = -ahead / np.where(closing, velocity[:, 0], 1)
    meets = closing & (np.abs(aside + velocity[:, 1] * seconds) <= vehicle_width_m / 2 + _RADIUS_M)
    return np.where(meets, seconds, math.inf)
