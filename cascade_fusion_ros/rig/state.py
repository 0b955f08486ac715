"""The rig that a pipeline uses: a calibration file, or else what CameraInfo and TF say."""

import math
from collections.abc import Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from cascade_fusion_ros.base.images import Size
from cascade_fusion_ros.base.settings import PipelineSettings
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.rig.discovery import RigFinder
from cascade_fusion_ros.rig.registration import Calibration, Warp, same_shape
from cascade_fusion_ros.rig.transforms import frame_name
from cascade_fusion_ros.rig.view import View, camera_pose

_KEPT_SIZES = 4
_MOST_LINKS = 10_000


class Base(NamedTuple):
    """The frame that metres are given in."""

    frame: str = ""
    height_m: float = 0.0  # over the road


class RigState:
    """Messages go to `finder`, and take effect with `refresh`. The other methods may be called on another thread."""

    def __init__(
        self,
        settings: PipelineSettings,
        calibration: Calibration | None = None,
        topics: Mapping[Camera, str] | None = None,
    ) -> None:
        self._settings, self.base = settings, Base(frame_name(settings.base_frame), settings.base_height_m)
        self._file = calibration or (Calibration.load(settings.calibration) if settings.calibration else None)
        lenses = {camera: getattr(settings, camera).lens for camera in CAMERAS}
        self.finder = RigFinder(
            settings.base_frame,
            settings.rig.distance_m,
            {
                x: lens == "rectified" or (lens == "auto" and "_rect" in (topics or {}).get(x, ""))
                for x, lens in lenses.items()
            },
            settings.base_height_m,
            (settings.thermal.crop_top, settings.thermal.crop_bottom),
            camera_pose(height, math.radians(settings.camera_pitch_deg))
            if (height := settings.camera_height_m)
            else None,
        )
        self._parts: tuple[Any, ...] = ()
        self.refresh()

    def refresh(self) -> None:
        file, finder = self._file, self.finder
        calibration = file or finder.calibration
        camera = (file and file.visible_camera) or finder.visible_camera
        # The ground that the running system gives comes first, since it knows where on the vehicle the camera is.
        ground = file.base_from_visible if file and finder.base_from_visible is None else finder.base_from_visible
        if not self._parts or calibration is not self._parts[0]:
            self.calibration = calibration
            self.warp = lru_cache(_KEPT_SIZES)(lambda thermal, visible: Warp(calibration, thermal, visible))
        if not self._parts or camera is not self._parts[1] or ground is not self._parts[2]:

            def view(size: Size) -> View | None:
                return View(camera.resized(size), ground) if camera and same_shape(camera.size, size) else None

            self.view = lru_cache(_KEPT_SIZES)(view)
        self._parts = calibration, camera, ground

    @property
    def description(self) -> str:
        """Which source is in use, or what is missing."""
        return f"rig from the calibration {self._settings.calibration}" if self._file else self.finder.description

    @property
    def metres(self) -> str:
        """Whether tracks get positions, or what is missing."""
        _, camera, ground = self._parts
        if camera is None:
            return "no metres: the visible camera's intrinsics are missing; publish its real CameraInfo"
        if ground is None:
            return f"no tracks in metres: the camera's pose in {self.base.frame} is missing; give TF or camera_height_m"
        return f"tracks are in metres, in {self.base.frame}"

    @property
    def lacks_transforms(self) -> bool:
        """Whether more of TF could tell anything."""
        return self._parts[1] is not None and (self.calibration is None or self.finder.base_from_visible is None)


class RigMessages:
    """Passes CameraInfo and TF on to a rig, and remembers them for the next: they are often sent only once."""

    def __init__(self) -> None:
        self._infos: dict[Camera, Any] = {}
        self._frames: dict[Camera, str] = {}
        self._links: dict[str, Any] = {}
        self._rig: RigState | None = None

    def serve(self, rig: RigState) -> RigState:
        self._rig = rig
        for camera, info in list(self._infos.items()):
            rig.finder.add_info(camera, info)
        for camera, frame_id in list(self._frames.items()):
            rig.finder.add_frame_id(camera, frame_id)
        rig.finder.add_transforms(SimpleNamespace(transforms=list(self._links.values())))
        rig.refresh()
        return rig

    def info(self, camera: Camera) -> Any:
        return self._infos.get(camera)

    def add_info(self, camera: Camera, info: Any) -> None:
        assert self._rig
        self._infos[camera] = info
        self._rig.finder.add_info(camera, info)

    def add_frame_id(self, camera: Camera, frame_id: str) -> None:
        assert self._rig
        self._frames[camera] = frame_id
        self._rig.finder.add_frame_id(camera, frame_id)

    def add_transforms(self, message: Any) -> None:
        assert self._rig
        self._links |= {x.child_frame_id: x for x in message.transforms if len(self._links) < _MOST_LINKS}
        self._rig.finder.add_transforms(message)
