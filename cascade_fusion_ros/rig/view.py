"""A camera's intrinsics, together with its extrinsics above the ground."""

import math
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.poses import MIN_CAMERA_HEIGHT_M

_MIN_UP_IN_IMAGE = 0.3  # of the unit up vector, in the image plane: a camera that looks straight down has no upright


def camera_pose(height_m: float, pitch_rad: float = 0.0) -> Array:
    """`base_from_camera` of a camera above the origin that looks along x. A positive pitch looks down, as in ROS."""
    sin, cos = math.sin(pitch_rad), math.cos(pitch_rad)
    return np.array([[0, -sin, cos, 0], [-1, 0, 0, 0], [0, -cos, -sin, height_m], [0, 0, 0, 1]], float)


_LEVEL_AT_ORIGIN = camera_pose(0)


class CameraView(NamedTuple):
    """A camera, and the 4x4 pose of its optical frame in a base frame whose plane z = 0 is the ground.

    Without a pose, range comes from people's height alone, as seen by a level camera at the origin.
    """

    camera: CameraModel
    base_from_camera: Array | None = None

    @property
    def pose(self) -> Array:
        return _LEVEL_AT_ORIGIN if self.base_from_camera is None else self.base_from_camera

    @property
    def height_m(self) -> float | None:
        """The height above the ground, which is unknown if the base frame is not below the camera."""
        height = float(self.pose[2, 3])
        return height if height >= MIN_CAMERA_HEIGHT_M else None

    @property
    def quarter_turns(self) -> int:
        """How often `np.rot90` must turn the image for people to stand upright in it."""
        right, down, _ = self.pose[2, :3].tolist()
        if math.hypot(right, down) <= _MIN_UP_IN_IMAGE:
            return 0
        return round(math.atan2(right, -down) / (math.pi / 2)) % 4
