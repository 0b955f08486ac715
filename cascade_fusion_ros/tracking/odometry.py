"""The ego vehicle's motion from frame to frame, from odometry poses that may jump or be missing.

The state is the last planar twist, in m/s and rad/s. It gates each new pose, and bridges short gaps by dead reckoning.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array

# Limits that no vehicle exceeds. Each has a linear part in metres and an angular part in radians.
_MAX_SPEED = np.array([70.0, 4.0])  # per second
_MAX_ACCELERATION = np.array([12.0, 4.0])  # per second squared
_POSE_NOISE = np.array([0.05, 0.01])  # of one pose
_MAX_GAP_S = 0.5  # without a pose, the last twist is assumed for this long


class EgoMotion(NamedTuple):
    """The base frame's motion since the last frame."""

    now_from_before: Array  # 4x4
    velocity: Array  # x and y, in its own axes
    yaw_rate: float
    has_pose: bool = True  # false while a gap in the poses is bridged


class _Twist(NamedTuple):
    """The velocity along x and y as a complex number, in m/s, and the yaw rate in rad/s."""

    velocity: complex
    yaw_rate: float

    @classmethod
    def of(cls, now_from_before: Array, seconds: float) -> "_Twist":
        """An arc's chord points halfway through its turn."""
        (cos, sin, _, x), (*_, y) = now_from_before[:2].tolist()
        yaw = math.atan2(sin, cos)
        return cls(-complex(x, y) * cmath.exp(0.5j * yaw) / seconds, yaw / seconds)

    def now_from_before(self, seconds: float) -> Array:
        yaw = self.yaw_rate * seconds
        cos, sin, back = math.cos(yaw), math.sin(yaw), -self.velocity * seconds * cmath.exp(-0.5j * yaw)
        return np.array([[cos, sin, 0, back.real], [-sin, cos, 0, back.imag], [0, 0, 1, 0], [0, 0, 0, 1]])

    def is_near(self, other: "_Twist", limits: Array) -> bool:
        return bool(
            abs(self.velocity - other.velocity) <= limits[0] and abs(self.yaw_rate - other.yaw_rate) <= limits[1]
        )


_AT_REST = _Twist(0j, 0.0)


class Odometry:
    """Only steps are used, so the fixed frame's origin does not matter, and a jump costs one step."""

    def __init__(self) -> None:
        self._pose: Array | None = None
        self._twist: _Twist | None = None
        self._rejected: _Twist | None = None  # the last step's twist, if it seemed a jump
        self._pose_age_s = self._twist_age_s = 0.0

    def step(self, pose: Array | None, seconds: float) -> EgoMotion | None:
        """None where the motion is not known."""
        if self._twist_age_s > _MAX_GAP_S:
            self._twist = None
        if self._pose_age_s > _MAX_GAP_S:
            self._pose = None
        self._pose_age_s, self._twist_age_s = self._pose_age_s + seconds, self._twist_age_s + seconds
        travel, has_pose = None, False
        if pose is not None and np.isfinite(pose).all():
            travel, has_pose = self._measure(pose, seconds), True
        if self._twist is None:
            # With no time gone by, nothing has moved. So the first frame's tracks are over the ground too.
            return EgoMotion(np.eye(4), np.zeros(2), 0.0) if has_pose and not seconds else None
        if travel is None:
            travel = self._twist.now_from_before(seconds)
        velocity, yaw_rate = self._twist
        return EgoMotion(travel, np.array([velocity.real, velocity.imag]), yaw_rate, has_pose)

    def _measure(self, pose: Array, seconds: float) -> Array | None:
        """Update the twist. Returns the step from the last frame, if that had a pose and a vehicle can make it."""
        before, age_s = self._pose, self._pose_age_s
        self._pose, self._pose_age_s = pose.copy(), 0.0
        if before is None or not age_s:
            return None
        travel = np.linalg.solve(pose, before)
        twist, max_change = _Twist.of(travel, age_s), _MAX_ACCELERATION * self._twist_age_s + _POSE_NOISE / age_s
        # Two steps that agree are no jump, whatever came before.
        agrees = any(twist.is_near(other, max_change) for other in (self._twist, self._rejected) if other is not None)
        if not twist.is_near(_AT_REST, _MAX_SPEED) or not (agrees or self._twist is None):
            self._rejected = twist
            return None
        self._twist, self._rejected, self._twist_age_s = twist, None, 0.0
        return travel if age_s == seconds else None
