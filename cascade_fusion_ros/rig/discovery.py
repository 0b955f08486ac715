"""Building the rig from the CameraInfo and TF messages that a vehicle publishes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.geometry import Rig
from cascade_fusion_ros.rig.intrinsics import Info, stereo_pose
from cascade_fusion_ros.rig.poses import BODY_FROM_OPTICAL, LEAST_HEIGHT_M, pose
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.transforms import Transforms, frame_name

# Smaller changes, in metres and radians, move the map by a fraction of a pixel and are not worth a new one.
_POSE_TOLERANCE, _GROUND_TOLERANCE = 5e-4, 0.02


class _Found(NamedTuple):
    calibration: Calibration | None = None
    visible_camera: CameraModel | None = None
    base_from_visible: Array | None = None
    description: str = ""


class RigFinder:
    """Takes messages of rclpy or rosbags. Each property stays the same object until its value really changes.

    `rectified` says which cameras' images are rectified, and `base_height_m` how high `base_frame` is over the road.
    `thermal_crop` is the telemetry rows that are cut from the thermal image's top and bottom. `stated_ground`
    stands in for the camera's pose over the road where TF lacks it.
    """

    def __init__(
        self,
        base_frame: str,
        distance_m: float,
        rectified: Mapping[Camera, bool],
        base_height_m: float = 0.0,
        thermal_crop: tuple[int, int] = (0, 0),
        stated_ground: Array | None = None,
    ) -> None:
        self._base, self._base_height_m = frame_name(base_frame), base_height_m
        self._stated_ground = stated_ground
        self._rectified = {camera: rectified.get(camera, False) for camera in CAMERAS}
        self._options = {"distance_m": distance_m, "telemetry_rows": thermal_crop}
        self._infos: dict[Camera, Info] = {}
        self._info_frames: dict[Camera, str] = {}
        self._image_frames: dict[Camera, str] = {}
        self._transforms = Transforms()
        self._found, self._stale = _Found(), True

    def add_info(self, camera: Camera, camera_info: Any) -> None:
        self._note(self._infos, camera, Info.of(camera_info))
        self._note(self._info_frames, camera, frame_name(camera_info.header.frame_id))

    def add_frame_id(self, camera: Camera, frame_id: str) -> None:
        """The images' frame serves where the CameraInfo's is empty or unknown to TF."""
        self._note(self._image_frames, camera, frame_name(frame_id))

    def add_transforms(self, tf_message: Any) -> None:
        if self._transforms.add(tf_message):
            self._stale = True

    @property
    def calibration(self) -> Calibration | None:
        return self._current().calibration

    @property
    def visible_camera(self) -> CameraModel | None:
        return self._current().visible_camera

    @property
    def base_from_visible(self) -> Array | None:
        """Its frame is `base_frame`, lowered onto the road by `base_height_m`."""
        return self._current().base_from_visible

    @property
    def description(self) -> str:
        """Which source is in use, or what is missing."""
        return self._current().description

    def _note(self, known: dict[Camera, Any], camera: Camera, value: Any) -> None:
        if known.get(camera) != value:
            known[camera], self._stale = value, True

    def _current(self) -> _Found:
        if self._stale:
            self._stale = False
            old, new = self._found, self._find()
            same_ground = _close(old.base_from_visible, new.base_from_visible, 1e-6)
            self._found = _Found(
                old.calibration if _same_map(old.calibration, new.calibration) else new.calibration,
                old.visible_camera if old.visible_camera == new.visible_camera else new.visible_camera,
                old.base_from_visible if same_ground else new.base_from_visible,
                new.description,
            )
        return self._found

    def _find(self) -> _Found:
        cameras: dict[Camera, CameraModel] = {}
        missing = []
        for camera in CAMERAS:
            try:
                cameras[camera] = self._camera(camera)
            except InputError as error:
                missing.append(str(error))
        ground, remark = self._ground()
        if ground is None and self._stated_ground is not None:
            ground, remark = self._stated_ground, "the ground is known from camera_height_m"
        calibration = None
        if not missing:
            try:
                calibration, source = self._rig(cameras, ground)
            except InputError as error:
                missing.append(str(error))
        text = f"no rig from CameraInfo and TF: {'; '.join(missing)}" if missing else source
        return _Found(calibration, cameras.get("visible"), ground, f"{text}; {remark}")

    def _camera(self, camera: Camera) -> CameraModel:
        if (info := self._infos.get(camera)) is None:
            raise InputError(f"no CameraInfo of the {camera} camera has arrived")
        try:
            if info.is_example():
                raise InputError("it is the driver's example file, made for another camera")
            return info.camera(self._rectified[camera])
        except InputError as error:
            raise InputError(f"the {camera} CameraInfo is of no use: {error}") from error

    def _frames(self, camera: Camera) -> list[str]:
        names = self._info_frames.get(camera), self._image_frames.get(camera)
        return [name for name in dict.fromkeys(names) if name]

    def _ground(self) -> tuple[Array | None, str]:
        frames = self._frames("visible")
        for frame in frames:
            if frame != self._base and (found := self._transforms.lookup(self._base, frame)) is not None:
                ground = pose(np.eye(3), (0, 0, self._base_height_m)) @ found @ self._from_image("visible", frame)
                if ground[2, 3] < LEAST_HEIGHT_M:
                    return None, f"no ground: the camera is not above {self._base}; set that frame's height"
                return ground, f"the ground is known from {self._base}"
        return None, f"no ground: TF has no pose of {_quoted(frames) or 'the visible camera'} in {self._base!r}"

    def _rig(self, cameras: Mapping[Camera, CameraModel], ground: Array | None) -> tuple[Calibration, str]:
        between, source = self._between()
        values = {
            "visible": cameras["visible"],
            "thermal": cameras["thermal"],
            "thermal_from_visible": between.tolist(),
            "base_from_visible": None if ground is None else ground.tolist(),
        }
        kinds = ", ".join(f"{camera} {'rectified' if self._rectified[camera] else 'raw'}" for camera in CAMERAS)
        return Calibration.build(
            values | self._options, f"pose in {source}"
        ), f"rig from CameraInfo ({kinds}) and {source}"

    def _between(self) -> tuple[Array, str]:
        """`thermal_from_visible`, and where it comes from."""
        frames = {camera: self._frames(camera) for camera in CAMERAS}
        for visible in frames["visible"]:
            for thermal in frames["thermal"]:
                if visible != thermal and (found := self._transforms.lookup(thermal, visible)) is not None:
                    found = np.linalg.solve(self._from_image("thermal", thermal), found)
                    names = (f"{x!r}{' as a body frame' * self._is_body(x)}" for x in (visible, thermal))
                    return found @ self._from_image("visible", visible), f"TF ({', '.join(names)})"
        if shared := [name for name in frames["visible"] if name in frames["thermal"]]:
            if not any(info.stereo_offset().any() for info in self._infos.values()):
                raise InputError(f"both cameras name the frame {shared[0]!r}; give each its own frame_id")
            return stereo_pose(self._infos, self._rectified), "its stereo baseline"
        if unnamed := [camera for camera in CAMERAS if not frames[camera]]:
            raise InputError(f"the {unnamed[0]} camera's frame_id is empty")
        raise InputError(f"TF does not connect {_quoted(frames['visible'])} and {_quoted(frames['thermal'])}")

    def _from_image(self, camera: Camera, frame: str) -> Array:
        """The pose, in the named frame, of the optical frame of the images as they arrive."""
        optical = BODY_FROM_OPTICAL if self._is_body(frame) else np.eye(4)
        info = self._infos.get(camera)
        return optical @ info.rectifying().T if info and self._rectified[camera] else optical

    def _is_body(self, frame: str) -> bool:
        """Drivers are often given the mount's frame, whose z points up, in place of the optical one."""
        if "optical" in frame.lower():
            return False
        named_so = frame.lower().endswith("link")
        found = self._transforms.lookup(self._base, frame)
        # With z down it is a mount that hangs upside down, or a camera that looks at the ground.
        return named_so if found is None else bool(found[2, 2] > 0.7 or (found[2, 2] < -0.7 and named_so))


def _quoted(frames: list[str]) -> str:
    return " or ".join(map(repr, frames))


def _close(a: Any, b: Any, tolerance: float) -> bool:
    return a is b if a is None or b is None else bool(np.abs(np.subtract(a, b)).max() <= tolerance)


def _same_map(old: Calibration | None, new: Calibration | None) -> bool:
    a, b = (calibration and calibration.geometry for calibration in (old, new))
    if not (isinstance(a, Rig) and isinstance(b, Rig)):
        return False
    # Of the pose over the ground, only the height and the direction of up shape the map.
    grounds = (rig.base_from_visible and rig.base_from_visible[2] for rig in (a, b))
    return (
        (a.visible, a.thermal) == (b.visible, b.thermal)
        and _close(a.thermal_from_visible, b.thermal_from_visible, _POSE_TOLERANCE)
        and _close(next(grounds), next(grounds), _GROUND_TOLERANCE)
    )
