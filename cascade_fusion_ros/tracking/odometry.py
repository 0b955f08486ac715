"""How the vehicle moves from frame to frame, by poses that may jump or be missing."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.poses import pose as rigid

# What no vehicle exceeds, along the ground and in turning: in metres and in radians.
_FASTEST = np.array([70.0, 4.0])  # per second
_HARDEST = np.array([12.0, 4.0])  # per second squared
_NOISE = np.array([0.05, 0.01])  # of one pose
_BRIDGED_S = 0.5  # without a pose, the vehicle is taken to go on as it did for this long


class Step(NamedTuple):
    """The base frame's motion since the last frame."""

    now_from_before: Array  # 4x4
    velocity: Array  # x and y, in its own axes
    yaw_rate: float
    posed: bool = True  # this frame has a pose


def _twist(before_from_now: Array, seconds: float) -> Array:
    """Metres along x and y and radians about z, for each second. An arc's chord points halfway through its turn."""
    yaw = math.atan2(before_from_now[1, 0], before_from_now[0, 0])
    chord = complex(*before_from_now[:2, 3]) * np.exp(-0.5j * yaw)
    return np.array([chord.real, chord.imag, yaw]) / seconds


def _travel(twist: Array, seconds: float) -> Array:
    """The reverse of `_twist`."""
    x, y, yaw = twist * seconds
    chord = complex(x, y) * np.exp(0.5j * yaw)
    return rigid(cv2.Rodrigues(np.array([0, 0, yaw]))[0], (chord.real, chord.imag, 0))


def _within(twist: Array, limits: Array) -> bool:
    return bool(math.hypot(twist[0], twist[1]) <= limits[0] and abs(twist[2]) <= limits[1])


class Odometry:
    """Only steps are used, so the fixed frame's origin does not matter, and a jump costs one step."""

    def __init__(self) -> None:
        self._pose: Array | None = None
        self._twist: Array | None = None
        self._refused: Array | None = None  # the last step's twist, if it seemed a jump
        self._pose_age_s = self._twist_age_s = 0.0

    def step(self, pose: Array | None, seconds: float) -> Step | None:
        """None where the motion is not known."""
        if self._twist_age_s > _BRIDGED_S:
            self._twist = None
        if self._pose_age_s > _BRIDGED_S:
            self._pose = None
        self._pose_age_s, self._twist_age_s = self._pose_age_s + seconds, self._twist_age_s + seconds
        travel, posed = None, False
        if pose is not None and np.isfinite(pose).all():
            travel, posed = self._measure(pose, seconds), True
        if self._twist is None:
            # With no time gone by, nothing has moved. So the first frame's tracks are over the ground too.
            return Step(np.eye(4), np.zeros(2), 0.0) if posed and not seconds else None
        if travel is None:
            travel = _travel(self._twist, seconds)
        return Step(np.linalg.inv(travel), self._twist[:2], float(self._twist[2]), posed)

    def _measure(self, pose: Array, seconds: float) -> Array | None:
        """Learn the twist. Returns the step from the last frame, if that had a pose and a vehicle can make it."""
        before, age_s = self._pose, self._pose_age_s
        self._pose, self._pose_age_s = pose.copy(), 0.0
        if before is None or not age_s:
            return None
        travel = np.linalg.solve(before, pose)
        twist, change = _twist(travel, age_s), _HARDEST * self._twist_age_s + _NOISE / age_s
        # Two steps that agree are no jump, whatever came before.
        agrees = any(_within(twist - other, change) for other in (self._twist, self._refused) if other is not None)
        if not _within(twist, _FASTEST) or not (agrees or self._twist is None):
            self._refused = twist
            return None
        self._twist, self._refused, self._twist_age_s = twist, None, 0.0
        return travel if age_s == seconds else None
