"""The cameras' intrinsics and extrinsics at one stamp, as CameraInfo and TF give them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.intrinsics import Intrinsics, stereo_pose
from cascade_fusion_ros.rig.poses import BODY_FROM_OPTICAL
from cascade_fusion_ros.rig.transforms import TransformBuffer


class PublishedCamera(NamedTuple):
    """What one camera's topics say about it."""

    info: Intrinsics | None
    frames: tuple[str, ...]  # the frame_id of its CameraInfo, then that of its images, in case TF lacks the first
    rectified: bool


@lru_cache(maxsize=8)
def _model(info: Intrinsics, rectified: bool) -> CameraModel:
    if info.is_example():
        raise InputError("it is the driver's example file, made for another camera")
    return info.camera(rectified)


class Discovery(NamedTuple):
    """Where something is missing, a method raises an InputError that says what exists and what to set."""

    cameras: Mapping[Camera, PublishedCamera]
    transforms: TransformBuffer
    base: str
    stamp_ns: int

    def model(self, camera: Camera) -> CameraModel:
        info, _, rectified = self.cameras[camera]
        if info is None:
            raise InputError(
                f"no CameraInfo of the {camera} camera has arrived; remap its camera_info topic, or set calibration"
            )
        try:
            return _model(info, rectified)
        except InputError as error:
            raise InputError(
                f"the {camera} CameraInfo is of no use: {error}; correct it, or set calibration"
            ) from error

    def base_from(self, camera: Camera) -> Array:
        """The pose of the camera's optical frame in the base frame."""
        frames = self.cameras[camera].frames
        for frame in frames:
            if frame != self.base and (pose := self._lookup(self.base, frame)) is not None:
                return pose @ self._frame_from_optical(camera, frame)
        raise InputError(
            f"TF has no pose of {_quoted(frames) or f'the {camera} camera'} in {self.base!r} "
            f"({self.transforms.list_frames(self.base, *frames, 'optical')}); "
            "set base_frame, correct the camera's frame_id, or set camera_height_m"
        )

    def why_no_odometry(self, odom_frame: str) -> str:
        """Empty if TF is not in use at all."""
        if self.transforms.is_empty:
            return ""
        if self._lookup(odom_frame, self.base) is not None:
            return f"the pose of {self.base!r} in {odom_frame!r} is static or out of date"
        frames = self.transforms.list_frames(odom_frame, "map", "world")
        return f"{odom_frame!r} is not connected to {self.base!r}; {frames}; set odom_frame"

    def thermal_from_visible(self) -> tuple[Array, str]:
        """The stereo extrinsics, and their source."""
        frames = {camera: self.cameras[camera].frames for camera in CAMERAS}
        for visible in frames["visible"]:
            for thermal in frames["thermal"]:
                if visible != thermal and (pose := self._lookup(thermal, visible)) is not None:
                    pose = np.linalg.solve(self._frame_from_optical("thermal", thermal), pose)
                    names = (f"{x!r} as a body frame" if self._is_body(x) else repr(x) for x in (visible, thermal))
                    return pose @ self._frame_from_optical("visible", visible), f"TF ({', '.join(names)})"
        if shared := [name for name in frames["visible"] if name in frames["thermal"]]:
            infos = {camera: published.info for camera, published in self.cameras.items() if published.info}
            if not any(info.stereo_offset().any() for info in infos.values()):
                raise InputError(f"both cameras name the frame {shared[0]!r}; give each its own frame_id")
            rectified = {camera: published.rectified for camera, published in self.cameras.items()}
            return stereo_pose(infos, rectified), "its stereo baseline"
        if unnamed := [camera for camera in CAMERAS if not frames[camera]]:
            raise InputError(f"the {unnamed[0]} camera's frame_id is empty")
        raise InputError(
            f"TF does not connect {_quoted(frames['visible'])} and {_quoted(frames['thermal'])} "
            f"({self.transforms.list_frames(*frames['visible'], *frames['thermal'], 'optical')}); "
            "correct the cameras' frame_id, or set calibration"
        )

    def _lookup(self, target: str, source: str) -> Array | None:
        return self.transforms.lookup(target, source, self.stamp_ns)

    def _frame_from_optical(self, camera: Camera, frame: str) -> Array:
        """The pose, in the named frame, of the optical frame of the images as they arrive."""
        optical = BODY_FROM_OPTICAL if self._is_body(frame) else np.eye(4)
        info, _, rectified = self.cameras[camera]
        return optical @ info.rectified_from_raw().T if info and rectified else optical

    def _is_body(self, frame: str) -> bool:
        """Whether this is a body frame, with z up. Drivers are often given that in place of the optical frame."""
        if "optical" in frame.lower():
            return False
        named_as_link = frame.lower().endswith("link")
        pose = self._lookup(self.base, frame)
        # With z down, it is either a body frame upside down or an optical frame that looks at the ground.
        return named_as_link if pose is None else bool(pose[2, 2] > 0.7 or (pose[2, 2] < -0.7 and named_as_link))


def _quoted(frames: tuple[str, ...]) -> str:
    return " or ".join(map(repr, frames))
