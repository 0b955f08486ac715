"""An immutable snapshot of the rig at one stamp: intrinsics, extrinsics, registration and the vehicle's pose."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.rig.camera import CameraModel, same_shape
from cascade_fusion_ros.rig.intrinsics import Intrinsics
from cascade_fusion_ros.rig.poses import pose as make_pose
from cascade_fusion_ros.rig.poses import rigid
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.view import CameraView


@lru_cache(maxsize=8)
def _camera_for_size(camera: CameraModel, telemetry_rows: tuple[int, int], size: Size) -> CameraModel | None:
    camera = camera.without_rows(*telemetry_rows, size)
    return camera.resized(size) if same_shape(camera.size, size) else None


class BaseFrame(NamedTuple):
    """The vehicle's frame, in which positions are reported. The road frame is the same, lowered onto the road."""

    frame: str = ""
    height_m: float = 0.0  # above the road

    @property
    def from_road(self) -> Array:
        """The pose of the road frame in the base frame."""
        return make_pose(np.eye(3), (0, 0, -self.height_m))

    def points_on_road(self, points: Array | None) -> Array | None:
        """N x 3 points of the base frame, in the road frame."""
        return points if points is None or not self.height_m else points + np.array([0, 0, self.height_m], np.float32)


@dataclass(frozen=True, eq=False)
class Rig:
    """The reference camera is the one on whose pixels the fused image lies: the visible one, or the rig's only one."""

    calibration: Calibration | None = None  # registers the thermal image; without one, that is only scaled
    camera: CameraModel | None = None  # the reference camera's intrinsics
    info: Intrinsics | None = None  # the same, as the fields of a CameraInfo
    telemetry_rows: tuple[int, int] = (0, 0)  # cropped from the image's top and bottom; `camera` may still count them
    road_from_camera: Array | None = None  # the reference camera's extrinsics
    pose: Array | None = None  # of the road frame in the odometry frame
    base: BaseFrame = BaseFrame()  # noqa: RUF009
    description: str = ""  # where all this comes from, or what is missing
    missing: str = ""  # why there are no ranges, or else why there is no odometry, and what to do about it
    had_ranges: bool = False  # the intrinsics and extrinsics were both known at an earlier stamp
    registration_fault: Fault | None = None  # CameraInfo and TF gave a calibration earlier, and no longer do

    def at_pose(self, pose: Any) -> "Rig":
        """The same rig, with the base frame at this 4x4 pose in a fixed frame."""
        try:
            return replace(self, pose=rigid(pose) @ self.base.from_road)
        except (ValueError, TypeError) as error:
            raise InputError(f"bad pose: {error}") from error

    def view(self, size: Size) -> CameraView | None:
        """The reference camera for images of this size, if its intrinsics are known and fit them."""
        camera = self.camera and _camera_for_size(self.camera, self.telemetry_rows, size)
        return CameraView(camera, self.road_from_camera) if camera else None

    @property
    def quarter_turns(self) -> int:
        """How often `np.rot90` must turn the image for people to stand upright in it."""
        return CameraView(self.camera, self.road_from_camera).quarter_turns if self.camera else 0

    def camera_info(self, size: Size) -> Intrinsics | None:
        """The CameraInfo to publish with a fused image of this size."""
        if any(self.telemetry_rows) and (view := self.view(size)):
            return Intrinsics.of_model(view.camera)
        return self.info and self.info.resized(size)

    def range_status(self, size: Size | None) -> str:
        """One sentence on whether tracks get positions, or on what is missing."""
        if self.camera is None or self.road_from_camera is None:
            return f"no tracks in metres: {self.missing or 'the intrinsics or the extrinsics are missing'}"
        odometry = (
            "with odometry" if self.pose is not None else f"without odometry{self.missing and f' ({self.missing})'}"
        )
        return self._size_mismatch(size) or f"tracks are in metres, in {self.base.frame}, {odometry}"

    def range_fault(self, size: Size | None) -> Fault | None:
        """The fault of a rig that was set up for ranges and gives none. One that was never set up has no fault."""
        if self.had_ranges and (self.camera is None or self.road_from_camera is None):
            return Fault(Cause.NO_METRES, Level.ERROR, f"tracks/points has stopped: {self.missing}")
        camera_info_is_bad = self.camera is None and self.info is not None and self.road_from_camera is not None
        if camera_info_is_bad or self._size_mismatch(size):
            return Fault(Cause.NO_METRES, Level.WARN, self._size_mismatch(size) or self.range_status(size))
        return None

    def _size_mismatch(self, size: Size | None) -> str | None:
        if self.camera is None or size is None or self.view(size):
            return None
        shapes = "{}x{}, which does not fit images of {}x{}".format(*self.camera.size, *size)
        return f"no tracks in metres: the intrinsics are for {shapes}; correct the CameraInfo or the calibration"
