"""What CameraInfo and TF say of the cameras at one stamp."""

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


class Published(NamedTuple):
    """What is known of one camera."""

    info: Intrinsics | None
    frames: tuple[str, ...]  # its CameraInfo's, and then its images', which serves where TF does not know the first
    rectified: bool


@lru_cache(maxsize=8)
def _model(info: Intrinsics, rectified: bool) -> CameraModel:
    if info.is_example():
        raise InputError("it is the driver's example file, made for another camera")
    return info.camera(rectified)


class Discovery(NamedTuple):
    """Each method raises an InputError that says what is missing."""

    cameras: Mapping[Camera, Published]
    transforms: TransformBuffer
    base: str
    stamp_ns: int

    def model(self, camera: Camera) -> CameraModel:
        info, _, rectified = self.cameras[camera]
        if info is None:
            raise InputError(f"no CameraInfo of the {camera} camera has arrived")
        try:
            return _model(info, rectified)
        except InputError as error:
            raise InputError(f"the {camera} CameraInfo is of no use: {error}") from error

    def base_from(self, camera: Camera) -> Array:
        """The pose of the camera's optical frame."""
        frames = self.cameras[camera].frames
        for frame in frames:
            if frame != self.base and (found := self._lookup(self.base, frame)) is not None:
                return found @ self._from_image(camera, frame)
        raise InputError(f"TF has no pose of {_quoted(frames) or f'the {camera} camera'} in {self.base!r}")

    def thermal_from_visible(self) -> tuple[Array, str]:
        """With where it comes from."""
        frames = {camera: self.cameras[camera].frames for camera in CAMERAS}
        for visible in frames["visible"]:
            for thermal in frames["thermal"]:
                if visible != thermal and (found := self._lookup(thermal, visible)) is not None:
                    found = np.linalg.solve(self._from_image("thermal", thermal), found)
                    names = (f"{x!r} as a body frame" if self._is_body(x) else repr(x) for x in (visible, thermal))
                    return found @ self._from_image("visible", visible), f"TF ({', '.join(names)})"
        if shared := [name for name in frames["visible"] if name in frames["thermal"]]:
            infos = {camera: known.info for camera, known in self.cameras.items() if known.info}
            if not any(info.stereo_offset().any() for info in infos.values()):
                raise InputError(f"both cameras name the frame {shared[0]!r}; give each its own frame_id")
            return stereo_pose(infos, {x: known.rectified for x, known in self.cameras.items()}), "its stereo baseline"
        if unnamed := [camera for camera in CAMERAS if not frames[camera]]:
            raise InputError(f"the {unnamed[0]} camera's frame_id is empty")
        raise InputError(f"TF does not connect {_quoted(frames['visible'])} and {_quoted(frames['thermal'])}")

    def _lookup(self, target: str, source: str) -> Array | None:
        return self.transforms.lookup(target, source, self.stamp_ns)

    def _from_image(self, camera: Camera, frame: str) -> Array:
        """The pose, in the named frame, of the optical frame of the images as they arrive."""
        optical = BODY_FROM_OPTICAL if self._is_body(frame) else np.eye(4)
        info, _, rectified = self.cameras[camera]
        return optical @ info.rectifying().T if info and rectified else optical

    def _is_body(self, frame: str) -> bool:
        """Drivers are often given the mount's frame, whose z points up, in place of the optical one."""
        if "optical" in frame.lower():
            return False
        named_so = frame.lower().endswith("link")
        found = self._lookup(self.base, frame)
        # With z down it is a mount that hangs upside down, or a camera that looks at the ground.
        return named_so if found is None else bool(found[2, 2] > 0.7 or (found[2, 2] < -0.7 and named_so))


def _quoted(frames: tuple[str, ...]) -> str:
    return " or ".join(map(repr, frames))
