"""The synthetic drive as a recording, with odometry, a lidar, and a camera that fails and returns."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.encodings import decode, encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Frame
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD, point_cloud_bytes
from cascade_fusion_ros.messages.wire import (
    CAMERA_INFO,
    IMAGE,
    TRANSFORMS,
    camera_info_bytes,
    image_bytes,
    new_message,
    read_message,
    standard_types,
    stored_header,
)
from cascade_fusion_ros.rig.intrinsics import Intrinsics
from cascade_fusion_ros.rig.poses import pose as make_pose
from cascade_fusion_ros.tools.recordings.bag_sink import bag_sink
from cascade_fusion_ros.tools.recordings.records import Record, Topic
from cascade_fusion_ros.tools.recordings.source import InfoMessage, RigMessage, ScanMessage, Source, TransformMessage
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


def _transforms(parent: str, poses: Mapping[str, Array], time_ns: int) -> Any:
    """A TFMessage with the 4x4 pose of each child frame."""
    links = []
    for child, pose in poses.items():
        translation = new_message("geometry_msgs/msg/Vector3", *pose[:3, 3])
        rotation = new_message("geometry_msgs/msg/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        transform = new_message("geometry_msgs/msg/Transform", translation, rotation)
        links.append(
            new_message("geometry_msgs/msg/TransformStamped", stored_header(time_ns, parent), child, transform)
        )
    return new_message(TRANSFORMS, links)


def _odometry(frame: int, time_ns: int) -> TransformMessage:
    return TransformMessage(_transforms("odom", {"base_link": pose_at(frame)}, time_ns), time_ns, static=False)


def _scan(frame: int, time_ns: int) -> ScanMessage:
    data = point_cloud_bytes(points_at(frame) - lidar.POSITION, time_ns, "lidar")
    return ScanMessage(read_message(data, POINT_CLOUD), time_ns)


class DemoDrive(Source):
    """The visible camera fails by going black. That shows in its first frame, so no output is lost."""

    period_ns, points_topic = SECOND // FPS, "points"

    def __init__(self, seconds: float | None = None) -> None:
        self._pairs = math.ceil(seconds * FPS) if seconds else FRAMES
        self.names, self.frames = {camera: camera for camera in CAMERAS}, 2 * self._pairs

    def rig_messages(self) -> list[RigMessage]:
        """Both cameras look through one lens."""
        view = drive_view()
        assert view.base_from_camera is not None
        mounts = {f"{camera}_optical": view.base_from_camera for camera in CAMERAS}
        mounts["lidar"] = make_pose(np.eye(3), lidar.POSITION)
        messages: list[RigMessage] = [TransformMessage(_transforms("base_link", mounts, _START_NS), _START_NS, True)]
        for camera in CAMERAS:
            data = camera_info_bytes(Intrinsics.of_model(view.camera), _START_NS, f"{camera}_optical")
            messages.append(InfoMessage(camera, read_message(data, CAMERA_INFO), _START_NS))
        return [*messages, _odometry(0, _START_NS)]

    def items(self) -> Iterator[Frame | RigMessage]:
        for index, (visible, thermal) in enumerate(night_drive(self._pairs)):
            if _FAILURE[0] <= index / self._pairs < _FAILURE[1]:
                visible[:] = 0
            time_ns = _START_NS + index * self.period_ns
            yield _odometry(index, time_ns)
            if index % _FRAMES_PER_SCAN == 0:
                yield _scan(index, time_ns)
            for camera, image in zip(CAMERAS, (visible, thermal), strict=True):
                yield Frame(camera, encode(image), time_ns, time_ns, f"{camera}_optical")

    def save(self, path: Path) -> None:
        """Write the drive as a ROS 2 bag."""
        with bag_sink(path) as bag:
            for item in chain(self.rig_messages()[:-1], self.items()):  # `items` has the first odometry too
                bag.copy(_record(item))


def _record(item: Frame | RigMessage) -> Record:
    if isinstance(item, Frame):
        data = image_bytes(decode(item.payload), item.stamp_ns, item.frame_id)
        return Record(Topic(f"/{item.camera}/image_raw", IMAGE), item.arrival_ns, data)
    kind = item.message.__msgtype__
    if isinstance(item, InfoMessage):
        topic = Topic(f"/{item.camera}/camera_info", kind, latched=True)
    elif isinstance(item, ScanMessage):
        topic = Topic("/points", kind)
    else:
        topic = Topic("/tf_static" if item.static else "/tf", kind, latched=item.static)
    return Record(topic, item.arrival_ns, bytes(standard_types().serialize_cdr(item.message, kind)))
