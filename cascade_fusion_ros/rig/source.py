"""Building the rig from a calibration file, or else from CameraInfo and TF."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import read_yaml
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import GroundSettings, Settings
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, cameras_of
from cascade_fusion_ros.rig.calibration_formats import lower_keys, read_camera_file
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.discovery import Discovery, PublishedCamera
from cascade_fusion_ros.rig.geometry import CameraPair
from cascade_fusion_ros.rig.intrinsics import Intrinsics
from cascade_fusion_ros.rig.poses import MIN_CAMERA_HEIGHT_M, Pose
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.rig import BaseFrame, Rig
from cascade_fusion_ros.rig.transforms import TransformBuffer, frame_name
from cascade_fusion_ros.rig.view import camera_pose

# In metres and radians. Smaller changes move the registration by a fraction of a pixel, and are not worth a new map.
_STEREO_POSE_TOLERANCE, _GROUND_POSE_TOLERANCE = 5e-4, 0.02


class Mounting(Settings):
    """What the fusion node was told about the camera's mounting. It publishes this for the nodes downstream."""

    ground: GroundSettings = GroundSettings()
    road_from_camera: Pose | None = None  # from its calibration file
    picture_camera: Camera = "visible"  # the reference camera; recorded bags hold the field under this name


def _read_file(parameters: Parameters) -> Calibration | Intrinsics | None:
    """The `calibration` file. For a rig of one camera, that may be the camera's own file of intrinsics."""
    if not parameters.ground.calibration:
        return None
    path = Path(parameters.ground.calibration).expanduser()
    if parameters.fusion.cameras != "both" and "camera_matrix" in lower_keys(read_yaml(path)):
        return read_camera_file(path)
    return Calibration.load(parameters.ground.calibration)


class RigSource:
    """Collects CameraInfo and TF messages of rclpy or rosbags, and gives the `Rig` at a stamp. It is thread-safe."""

    def __init__(self, parameters: Parameters, calibration: Calibration | None = None) -> None:
        self._lock = threading.RLock()
        self._parameters, self._file = parameters, calibration or _read_file(parameters)
        self._infos: dict[Camera, tuple[Intrinsics, str]] = {}  # with the frame_id
        self._images: dict[Camera, tuple[str, str]] = {}  # the topic and the frame_id
        self._transforms, self._upstream = TransformBuffer(), Mounting()
        self._awaiting_tf = self._had_ranges = False
        self._discovered: Calibration | None = None  # the last one that CameraInfo and TF gave
        self._cached: Rig | None = None  # the last answer, until one of its inputs changes
        self._stamp_ns = 0

    @contextmanager
    def changing(self, parameters: Parameters) -> Iterator[None]:
        """Adopt these parameters after the block, unless their calibration is bad or the block raises."""
        same_file = parameters.ground.calibration == self._parameters.ground.calibration
        file = self._file if same_file else _read_file(parameters)
        yield
        with self._lock:
            self._parameters, self._file, self._cached = parameters, file, None

    def add_info(self, camera: Camera, message: Any) -> None:
        self._store(self._infos, camera, (Intrinsics.of(message), frame_name(message.header.frame_id)))

    def add_image(self, camera: Camera, topic: str, frame_id: str) -> None:
        self._store(self._images, camera, (topic, frame_name(frame_id)))

    def add_transforms(self, message: Any, *, static: bool) -> None:
        with self._lock:
            if self._transforms.add(message, static=static):
                self._cached = None

    def add_mounting(self, mounting: Mounting) -> None:
        """Take the upstream node's mounting, which applies wherever our own parameters are at their defaults."""
        with self._lock:
            self._upstream, self._cached = mounting, None

    def await_transforms(self, awaiting: bool) -> None:
        """While TF may still arrive, `camera_height_m` is not used: a rear camera would be taken to look ahead."""
        with self._lock:
            if awaiting != self._awaiting_tf:
                self._awaiting_tf, self._cached = awaiting, None

    @property
    def mounting(self) -> Mounting:
        with self._lock:
            ground, pose = self._parameters.ground.model_copy(update={"calibration": ""}), self._extrinsics_from_file()
            rows = None if pose is None else pose.tolist()
            return Mounting(ground=ground, road_from_camera=rows, picture_camera=self._reference_camera)

    @property
    def latest(self) -> Rig:
        """The rig at the last stamp that was asked for."""
        with self._lock:
            return self.at(self._stamp_ns)

    def at(self, stamp_ns: int) -> Rig:
        with self._lock:
            if self._cached is None or (stamp_ns != self._stamp_ns and self._transforms.moving):
                self._cached = self._build(stamp_ns)
            self._stamp_ns = stamp_ns
            return self._cached

    def base_from(self, frame: str, stamp_ns: int) -> Array:
        """The pose of another sensor's frame in the base frame. Raises an InputError that lists TF's frames."""
        with self._lock:
            base = frame_name(self._ground_settings.base_frame)
            if (pose := self._transforms.lookup(base, frame, stamp_ns)) is None:
                frames = self._transforms.list_frames(base, frame, "lidar")
                raise InputError(f"TF has no pose of {frame!r} in {base!r} ({frames}); publish it, or set base_frame")
            return pose

    def ego_motion(self, from_ns: int, to_ns: int) -> Array | None:
        """The pose of the base frame at `from_ns` in the base frame at `to_ns`, if odometry covers both stamps."""
        with self._lock:
            ground = self._ground_settings
            frames = frame_name(ground.odom_frame), frame_name(ground.base_frame)
            before, after = (self._transforms.odometry(*frames, stamp_ns) for stamp_ns in (from_ns, to_ns))
        return None if before is None or after is None else np.linalg.solve(after, before)

    def _store(self, known: dict[Camera, Any], camera: Camera, value: Any) -> None:
        with self._lock:
            if known.get(camera) != value:
                known[camera], self._cached = value, None

    @property
    def _ground_settings(self) -> GroundSettings:
        return self._upstream.ground.model_copy(update=self._parameters.ground.model_dump(exclude_defaults=True))

    @property
    def _reference_camera(self) -> Camera:
        return cameras_of(self._parameters.fusion.cameras)[0]

    @property
    def _reference_camera_in_file(self) -> Camera:
        """A downstream node calls its input the visible camera, even where the upstream rig is thermal alone."""
        return "thermal" if self._upstream.picture_camera == "thermal" else self._reference_camera

    def _build(self, stamp_ns: int) -> Rig:
        ground, thermal = self._ground_settings, self._parameters.fusion.thermal
        base = self._base_frame(ground, stamp_ns)
        discovery = Discovery({x: self._published(x) for x in CAMERAS}, self._transforms, base.frame, stamp_ns)
        camera, info, intrinsics_note = self._intrinsics(discovery)
        road_from_camera, extrinsics_note = self._extrinsics(discovery, ground, base)
        calibration, source, registration_fault = None, intrinsics_note, None
        if self._parameters.fusion.cameras == "both":
            calibration, source = self._calibration(discovery, road_from_camera)
            if calibration is None and self._discovered:
                registration_fault = Fault(Cause.MISALIGNED, Level.WARN, f"the thermal image is only scaled: {source}")
        odometry = self._transforms.odometry(frame_name(ground.odom_frame), base.frame, stamp_ns)
        if camera is None or road_from_camera is None:
            missing = intrinsics_note if camera is None else extrinsics_note
        else:
            missing = "" if odometry is not None else discovery.why_no_odometry(frame_name(ground.odom_frame))
            self._had_ranges = True
        return Rig(
            calibration=calibration,
            camera=camera,
            info=info,
            telemetry_rows=(thermal.crop_top, thermal.crop_bottom) if self._reference_camera == "thermal" else (0, 0),
            road_from_camera=road_from_camera,
            pose=None if odometry is None else odometry @ base.from_road,
            base=base,
            description=f"{source}; {'no ground: ' if road_from_camera is None else ''}{extrinsics_note}",
            missing=missing,
            had_ranges=self._had_ranges and not self._awaiting_tf,
            registration_fault=registration_fault,
        )

    def _base_frame(self, ground: GroundSettings, stamp_ns: int) -> BaseFrame:
        """Unless its height is stated, that comes from base_footprint, which by convention lies on the ground below."""
        frame = frame_name(ground.base_frame)
        prefix = frame.removesuffix("base_link") if frame.endswith("base_link") else frame[: frame.rfind("/") + 1]
        pose = None if ground.base_height_m else self._transforms.lookup(f"{prefix}base_footprint", frame, stamp_ns)
        return BaseFrame(frame, ground.base_height_m if pose is None else max(float(pose[2, 3]), 0.0))

    def _published(self, camera: Camera) -> PublishedCamera:
        info, info_frame = self._infos.get(camera, (None, ""))
        topic, image_frame = self._images.get(camera, ("", ""))
        if isinstance(self._file, Intrinsics):
            info = self._file
        lens = getattr(self._parameters.fusion, camera).lens
        seems_rectified = "_rect" in topic or (info is not None and info.is_rectified())
        frames = tuple(name for name in dict.fromkeys((info_frame, image_frame)) if name)
        return PublishedCamera(info, frames, lens == "rectified" or (lens == "auto" and seems_rectified))

    def _intrinsics(self, discovery: Discovery) -> tuple[CameraModel | None, Intrinsics | None, str]:
        """The reference camera's model, the same as a CameraInfo, and their source or why there is no model."""
        name = self._reference_camera
        from_file = (
            f"the {self._reference_camera_in_file} camera from the calibration {self._parameters.ground.calibration}"
        )
        if isinstance(self._file, Calibration) and isinstance(self._file.geometry, CameraPair):
            camera = getattr(self._file.geometry, self._reference_camera_in_file)
            return camera, Intrinsics.of_model(camera), from_file
        info, _, rectified = discovery.cameras[name]
        try:
            camera = discovery.model(name)
        except InputError as error:
            return None, info, str(error)
        assert info is not None
        source = from_file if isinstance(self._file, Intrinsics) else f"the {name} camera from its CameraInfo"
        return camera, info.rectified() if rectified else info, source

    def _extrinsics(self, discovery: Discovery, ground: GroundSettings, base: BaseFrame) -> tuple[Array | None, str]:
        """The reference camera's pose in the road frame, and its source or why there is none.

        TF comes first, since it also knows where on the vehicle the camera is, and which way it looks.
        """
        stated, source = self._extrinsics_from_file(), "the calibration"
        if stated is None and self._upstream.road_from_camera:
            stated = np.array(self._upstream.road_from_camera)
        if ground.camera_height_m:
            stated = camera_pose(ground.camera_height_m, math.radians(ground.camera_pitch_deg))
            source = "camera_height_m"
        try:
            pose = discovery.base_from(self._reference_camera)
        except InputError as error:
            if stated is None or self._awaiting_tf:
                return None, str(error)
            return stated, f"the ground is known from {source}"
        pose[2, 3] += base.height_m
        if pose[2, 3] >= MIN_CAMERA_HEIGHT_M:
            above = f", which is {base.height_m:.2f} m above it" if base.height_m else ""
            return pose, f"the ground is known from {base.frame}{above}"
        if stated is None:
            return None, f"the camera is not above {base.frame}; set base_height_m"
        pose[2, 3] = stated[2, 3]
        return pose, f"the ground is known from {base.frame} and {source}"

    def _extrinsics_from_file(self) -> Array | None:
        pair = self._file.geometry if isinstance(self._file, Calibration) else None
        if not isinstance(pair, CameraPair) or pair.base_from_visible is None:
            return None
        pose = np.array(pair.base_from_visible)
        return pose @ np.linalg.inv(pair.thermal_from_visible) if self._reference_camera_in_file == "thermal" else pose

    def _calibration(self, discovery: Discovery, road_from_camera: Array | None) -> tuple[Calibration | None, str]:
        """The registration of the two cameras, and its source or why there is none."""
        if isinstance(self._file, Calibration):
            return self._file, f"rig from the calibration {self._parameters.ground.calibration}".rstrip()
        fusion = self._parameters.fusion
        try:
            values: dict[str, Any] = {camera: discovery.model(camera) for camera in CAMERAS}
            thermal_from_visible, source = discovery.thermal_from_visible()
            values["distance_m"] = fusion.rig.distance_m
            values["telemetry_rows"] = fusion.thermal.crop_top, fusion.thermal.crop_bottom
            if not _still_serves(self._discovered, values, thermal_from_visible, road_from_camera):
                values["thermal_from_visible"] = thermal_from_visible.tolist()
                values["base_from_visible"] = None if road_from_camera is None else road_from_camera.tolist()
                self._discovered = Calibration.build(values, f"pose in {source}")
        except InputError as error:
            return None, f"no rig from CameraInfo and TF: {error}"
        kinds = ", ".join(f"{x} {'rectified' if discovery.cameras[x].rectified else 'raw'}" for x in CAMERAS)
        return self._discovered, f"rig from CameraInfo ({kinds}) and {source}"


def _still_serves(
    old: Calibration | None, values: dict[str, Any], thermal_from_visible: Array, road_from_camera: Array | None
) -> bool:
    """Whether an earlier calibration gives the same registration as these values would."""
    pair = old and old.geometry
    if not isinstance(pair, CameraPair) or any(getattr(pair, name) != value for name, value in values.items()):
        return False
    if np.abs(thermal_from_visible - pair.thermal_from_visible).max() > _STEREO_POSE_TOLERANCE:
        return False
    if road_from_camera is None or pair.base_from_visible is None:
        return road_from_camera is None and pair.base_from_visible is None
    # Of the pose above the road, only the height and the direction of up affect the registration.
    return bool(np.abs(road_from_camera[2] - pair.base_from_visible[2]).max() <= _GROUND_POSE_TOLERANCE)
