"""The rig at one stamp: how its views lie on each other, and where it stands."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.rig.camera import CameraModel, same_shape
from cascade_fusion_ros.rig.intrinsics import Intrinsics
from cascade_fusion_ros.rig.poses import pose as make_pose
from cascade_fusion_ros.rig.poses import rigid
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.view import CameraView


@lru_cache(maxsize=8)
def _fitted(camera: CameraModel, telemetry_rows: tuple[int, int], size: Size) -> CameraModel | None:
    camera = camera.without_rows(*telemetry_rows, size)
    return camera.resized(size) if same_shape(camera.size, size) else None


class Base(NamedTuple):
    """The frame that metres are given in."""

    frame: str = ""
    height_m: float = 0.0  # over the road

    @property
    def from_road(self) -> Array:
        """The pose in it of the same frame, lowered onto the road."""
        return make_pose(np.eye(3), (0, 0, -self.height_m))


@dataclass(frozen=True, eq=False)
class Rig:
    """The picture is on the visible camera's pixels, or on those of the rig's only camera."""

    calibration: Calibration | None = None  # how thermal lies on the picture; without it, it is only scaled
    camera: CameraModel | None = None  # the picture's
    info: Intrinsics | None = None  # the same, as a CameraInfo has it
    telemetry_rows: tuple[int, int] = (0, 0)  # cut from the picture's top and bottom, which `camera` may count
    road_from_camera: Array | None = None  # its pose in the base frame, lowered onto the road
    pose: Array | None = None  # of that lowered frame in a fixed one
    base: Base = Base()  # noqa: RUF009
    description: str = ""  # which source is in use, or what is missing

    def at_pose(self, pose: Any) -> "Rig":
        """With the base frame at this pose in a fixed one."""
        try:
            return replace(self, pose=rigid(pose) @ self.base.from_road)
        except (ValueError, TypeError) as error:
            raise InputError(f"bad pose: {error}") from error

    def view(self, size: Size) -> CameraView | None:
        """For a picture of this size, if the camera is known."""
        camera = self.camera and _fitted(self.camera, self.telemetry_rows, size)
        return CameraView(camera, self.road_from_camera) if camera else None

    @property
    def quarter_turns(self) -> int:
        """How often `np.rot90` must turn the picture for people to stand upright in it."""
        return CameraView(self.camera, self.road_from_camera).quarter_turns if self.camera else 0

    def camera_info(self, size: Size) -> Intrinsics | None:
        """The same, to be passed on with the picture."""
        if any(self.telemetry_rows) and (view := self.view(size)):
            return Intrinsics.of_model(view.camera)
        return self.info and self.info.resized(size)

    def misfit(self, size: Size | None) -> str | None:
        """Why the intrinsics cannot be those of a picture of this size."""
        if self.camera is None or size is None or self.view(size):
            return None
        shapes = "{}x{}, which does not fit images of {}x{}".format(*self.camera.size, *size)
        return f"no metres: the camera's intrinsics are for {shapes}; correct its CameraInfo or the calibration"

    def metres(self, size: Size | None) -> str:
        """Whether tracks get positions, or what is missing."""
        if self.camera is None:
            return "no metres: the camera's intrinsics are missing; publish its real CameraInfo"
        if self.road_from_camera is None:
            return f"no tracks in metres: the camera's pose in {self.base.frame} is missing; give TF or camera_height_m"
        odometry = "without odometry" if self.pose is None else "with odometry"
        return self.misfit(size) or f"tracks are in metres, in {self.base.frame}, {odometry}"
