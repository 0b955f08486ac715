"""The synthetic drive as a recording, with odometry, a lidar, and a camera that fails and returns."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Frame
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD, point_cloud_bytes
from cascade_fusion_ros.messages.wire import TRANSFORMS, new_message, read_message, stored_header
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.recordings.source import RigMessage, ScanMessage, Source, TransformMessage
from cascade_fusion_ros.tools.recordings.synthetic import (
    FPS,
    FRAMES,
    drive_view,
    lidar,
    night_drive,
    points_at,
    pose_at,
)

_FAILURE = 0.34, 0.44  # as fractions of the length; in the whole drive, that lies between the glare and the fog
_START_NS = SECOND  # to TF, a stamp of zero means the latest
_FRAMES_PER_SCAN = 2


def _transform(parent: str, child: str, position: Array, yaw: float, time_ns: int) -> Any:
    translation = new_message("geometry_msgs/msg/Vector3", *position)
    rotation = new_message("geometry_msgs/msg/Quaternion", 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))
    transform = new_message("geometry_msgs/msg/Transform", translation, rotation)
    link = new_message("geometry_msgs/msg/TransformStamped", stored_header(time_ns, parent), child, transform)
    return new_message(TRANSFORMS, [link])


def _odometry(frame: int, time_ns: int) -> TransformMessage:
    pose = pose_at(frame)
    yaw = math.atan2(pose[1, 0], pose[0, 0])
    return TransformMessage(_transform("odom", "base_link", pose[:3, 3], yaw, time_ns), time_ns, static=False)


def _scan(frame: int, time_ns: int) -> ScanMessage:
    data = point_cloud_bytes(points_at(frame) - lidar.POSITION, time_ns, "lidar")
    return ScanMessage(read_message(data, POINT_CLOUD), time_ns)


class DemoDrive(Source):
    """The visible camera fails by going black. That shows in its first frame, so no output is lost."""

    period_ns, points_topic = SECOND // FPS, "points"

    def __init__(self, seconds: float | None = None) -> None:
        self._pairs = math.ceil(seconds * FPS) if seconds else FRAMES
        self.names, self.frames = {camera: camera for camera in CAMERAS}, 2 * self._pairs

    def calibration(self) -> Calibration:
        """Both cameras look through one lens."""
        view = drive_view()
        assert view.base_from_camera is not None
        poses = {"thermal_from_visible": np.eye(4).tolist(), "base_from_visible": view.base_from_camera.tolist()}
        return Calibration.build({"visible": view.camera, "thermal": view.camera} | poses)

    def rig_messages(self) -> list[RigMessage]:
        mount = _transform("base_link", "lidar", lidar.POSITION, 0.0, _START_NS)
        return [_odometry(0, _START_NS), TransformMessage(mount, _START_NS, static=True)]

    def items(self) -> Iterator[Frame | RigMessage]:
        for index, (visible, thermal) in enumerate(night_drive(self._pairs)):
            if _FAILURE[0] <= index / self._pairs < _FAILURE[1]:
                visible[:] = 0
            time_ns = _START_NS + index * self.period_ns
            yield _odometry(index, time_ns)
            if index % _FRAMES_PER_SCAN == 0:
                yield _scan(index, time_ns)
            for camera, image in zip(CAMERAS, (visible, thermal), strict=True):
                yield Frame(camera, encode(image), time_ns, time_ns, camera)
