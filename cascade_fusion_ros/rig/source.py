"""The one source of the rig: a calibration file, or else what CameraInfo and TF say."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import read_yaml
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import GroundSettings, Settings
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, cameras_of
from cascade_fusion_ros.rig.calibration_formats import lower_keys, read_camera_file
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.discovery import Discovery, Published
from cascade_fusion_ros.rig.geometry import CameraPair
from cascade_fusion_ros.rig.intrinsics import Intrinsics
from cascade_fusion_ros.rig.poses import LEAST_HEIGHT_M, Pose
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.rig import Base, Rig
from cascade_fusion_ros.rig.transforms import TransformBuffer, frame_name
from cascade_fusion_ros.rig.view import camera_pose

# Smaller changes, in metres and radians, move the map by a fraction of a pixel and are not worth a new one.
_POSE_TOLERANCE, _GROUND_TOLERANCE = 5e-4, 0.02


class Mounting(Settings):
    """What one node was told of where the camera stands, for the nodes that read its picture."""

    ground: GroundSettings = GroundSettings()
    road_from_camera: Pose | None = None  # its calibration's
    picture_camera: Camera = "visible"  # on whose pixels its picture is


def _read_file(parameters: Parameters) -> Calibration | Intrinsics | None:
    """A rig of one camera may be given that camera's own file."""
    if not parameters.ground.calibration:
        return None
    path = Path(parameters.ground.calibration).expanduser()
    if parameters.fusion.cameras != "both" and "camera_matrix" in lower_keys(read_yaml(path)):
        return read_camera_file(path)
    return Calibration.load(parameters.ground.calibration)


class RigSource:
    """Takes messages of rclpy or rosbags, and gives the rig at a stamp. Any thread may call it."""

    def __init__(self, parameters: Parameters, calibration: Calibration | None = None) -> None:
        self._lock = threading.RLock()
        self._parameters, self._file = parameters, calibration or _read_file(parameters)
        self._infos: dict[Camera, tuple[Intrinsics, str]] = {}
        self._images: dict[Camera, tuple[str, str]] = {}
        self._transforms, self._upstream = TransformBuffer(), Mounting()
        self._awaiting_tf = False
        self._found: Calibration | None = None
        self._rig: Rig | None = None  # the last one given, for as long as nothing that it rests on has changed
        self._stamp_ns = 0

    @contextmanager
    def changing(self, parameters: Parameters) -> Iterator[None]:
        """Go on with these parameters, unless their calibration is bad or the block raises."""
        same_file = parameters.ground.calibration == self._parameters.ground.calibration
        file = self._file if same_file else _read_file(parameters)
        yield
        with self._lock:
            self._parameters, self._file, self._rig = parameters, file, None

    def add_info(self, camera: Camera, message: Any) -> None:
        self._note(self._infos, camera, (Intrinsics.of(message), frame_name(message.header.frame_id)))

    def add_image(self, camera: Camera, topic: str, frame_id: str) -> None:
        self._note(self._images, camera, (topic, frame_name(frame_id)))

    def add_transforms(self, message: Any, *, static: bool) -> None:
        with self._lock:
            if self._transforms.add(message, static=static):
                self._rig = None

    def add_mounting(self, mounting: Mounting) -> None:
        """It counts wherever our own parameters are at their defaults."""
        with self._lock:
            self._upstream, self._rig = mounting, None

    def await_transforms(self, awaiting: bool) -> None:
        """While TF may still be on its way, nothing stands in for it: a rear camera would be taken to look ahead."""
        with self._lock:
            if awaiting != self._awaiting_tf:
                self._awaiting_tf, self._rig = awaiting, None

    @property
    def mounting(self) -> Mounting:
        with self._lock:
            ground, pose = self._parameters.ground.model_copy(update={"calibration": ""}), self._filed_pose()
            rows = None if pose is None else pose.tolist()
            return Mounting(ground=ground, road_from_camera=rows, picture_camera=self._picture_camera)

    @property
    def latest(self) -> Rig:
        """At the last stamp that was asked for."""
        with self._lock:
            return self.at(self._stamp_ns)

    def at(self, stamp_ns: int) -> Rig:
        with self._lock:
            if self._rig is None or (stamp_ns != self._stamp_ns and self._transforms.moving):
                self._rig = self._find(stamp_ns)
            self._stamp_ns = stamp_ns
            return self._rig

    def _note(self, known: dict[Camera, Any], camera: Camera, value: Any) -> None:
        with self._lock:
            if known.get(camera) != value:
                known[camera], self._rig = value, None

    @property
    def _picture_camera(self) -> Camera:
        return cameras_of(self._parameters.fusion.cameras)[0]

    @property
    def _filed_camera(self) -> Camera:
        """The same in a calibration. A node that reads another's picture knows any as the visible one."""
        return "thermal" if self._upstream.picture_camera == "thermal" else self._picture_camera

    def _find(self, stamp_ns: int) -> Rig:
        ground = self._upstream.ground.model_copy(update=self._parameters.ground.model_dump(exclude_defaults=True))
        base = Base(frame_name(ground.base_frame), ground.base_height_m)
        discovery = Discovery({x: self._published(x) for x in CAMERAS}, self._transforms, base.frame, stamp_ns)
        camera, info, source = self._lens(discovery)
        road_from_camera, remark = self._ground(discovery, ground, base)
        calibration = None
        if self._parameters.fusion.cameras == "both":
            calibration, source = self._calibration(discovery, road_from_camera)
        odometry = self._transforms.odometry(frame_name(ground.odom_frame), base.frame, stamp_ns)
        pose = None if odometry is None else odometry @ base.from_road
        thermal = self._parameters.fusion.thermal
        telemetry = (thermal.crop_top, thermal.crop_bottom) if self._picture_camera == "thermal" else (0, 0)
        return Rig(calibration, camera, info, telemetry, road_from_camera, pose, base, f"{source}; {remark}")

    def _published(self, camera: Camera) -> Published:
        (info, info_frame), (topic, image_frame) = (
            self._infos.get(camera, (None, "")),
            self._images.get(camera, ("", "")),
        )
        if isinstance(self._file, Intrinsics):
            info = self._file
        lens = getattr(self._parameters.fusion, camera).lens
        evident = "_rect" in topic or (info is not None and info.is_rectified())
        frames = tuple(name for name in dict.fromkeys((info_frame, image_frame)) if name)
        return Published(info, frames, lens == "rectified" or (lens == "auto" and evident))

    def _lens(self, discovery: Discovery) -> tuple[CameraModel | None, Intrinsics | None, str]:
        """The picture's camera, the same as a CameraInfo, and where that comes from."""
        own = self._picture_camera
        filed = f"the {self._filed_camera} camera from the calibration {self._parameters.ground.calibration}"
        if isinstance(self._file, Calibration) and isinstance(self._file.geometry, CameraPair):
            camera = getattr(self._file.geometry, self._filed_camera)
            return camera, Intrinsics.of_model(camera), filed
        info, _, rectified = discovery.cameras[own]
        try:
            camera = discovery.model(own)
        except InputError as error:
            return None, info, str(error)
        assert info is not None
        info = info.rectified() if rectified else info
        return camera, info, filed if isinstance(self._file, Intrinsics) else f"the {own} camera from its CameraInfo"

    def _ground(self, discovery: Discovery, ground: GroundSettings, base: Base) -> tuple[Array | None, str]:
        """TF comes first, since it knows where on the vehicle the camera is, and which way it looks."""
        filed = self._filed_pose()
        if filed is None and self._upstream.road_from_camera:
            filed = np.array(self._upstream.road_from_camera)
        stated, source = filed, "the calibration"
        if ground.camera_height_m:
            stated, source = (
                camera_pose(ground.camera_height_m, math.radians(ground.camera_pitch_deg)),
                "camera_height_m",
            )
        try:
            pose = discovery.base_from(self._picture_camera)
        except InputError as error:
            if stated is None or self._awaiting_tf:
                return None, f"no ground: {error}"
            return stated, f"the ground is known from {source}"
        pose[2, 3] += base.height_m
        if pose[2, 3] >= LEAST_HEIGHT_M:
            return pose, f"the ground is known from {base.frame}"
        if stated is None:
            return None, f"no ground: the camera is not above {base.frame}; set base_height_m"
        pose[2, 3] = stated[2, 3]
        return pose, f"the ground is known from {base.frame} and {source}"

    def _filed_pose(self) -> Array | None:
        pair = self._file.geometry if isinstance(self._file, Calibration) else None
        if not isinstance(pair, CameraPair) or pair.base_from_visible is None:
            return None
        pose = np.array(pair.base_from_visible)
        return pose @ np.linalg.inv(pair.thermal_from_visible) if self._filed_camera == "thermal" else pose

    def _calibration(self, discovery: Discovery, ground: Array | None) -> tuple[Calibration | None, str]:
        if isinstance(self._file, Calibration):
            return self._file, f"rig from the calibration {self._parameters.ground.calibration}".rstrip()
        fusion = self._parameters.fusion
        try:
            values: dict[str, Any] = {camera: discovery.model(camera) for camera in CAMERAS}
            between, source = discovery.thermal_from_visible()
            values["distance_m"] = fusion.rig.distance_m
            values["telemetry_rows"] = fusion.thermal.crop_top, fusion.thermal.crop_bottom
            if not _same_map(self._found, values, between, ground):
                values["thermal_from_visible"] = between.tolist()
                values["base_from_visible"] = None if ground is None else ground.tolist()
                self._found = Calibration.build(values, f"pose in {source}")
        except InputError as error:
            return None, f"no rig from CameraInfo and TF: {error}"
        kinds = ", ".join(f"{x} {'rectified' if discovery.cameras[x].rectified else 'raw'}" for x in CAMERAS)
        return self._found, f"rig from CameraInfo ({kinds}) and {source}"


def _same_map(old: Calibration | None, values: dict[str, Any], between: Array, ground: Array | None) -> bool:
    pair = old and old.geometry
    if not isinstance(pair, CameraPair) or any(getattr(pair, name) != value for name, value in values.items()):
        return False
    if np.abs(between - pair.thermal_from_visible).max() > _POSE_TOLERANCE:
        return False
    if ground is None or pair.base_from_visible is None:
        return ground is None and pair.base_from_visible is None
    # Of the pose over the ground, only the height and the direction of up shape the map.
    return bool(np.abs(ground[2] - pair.base_from_visible[2]).max() <= _GROUND_TOLERANCE)
