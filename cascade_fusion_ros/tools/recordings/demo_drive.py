"""The synthetic drive as a recording, with odometry and a camera that fails and returns."""

import math
from collections.abc import Iterator

import numpy as np

from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Frame
from cascade_fusion_ros.messages.wire import TRANSFORMS, new_message, stored_header
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.recordings.source import RigMessage, Source, TransformMessage
from cascade_fusion_ros.tools.recordings.synthetic import FPS, FRAMES, drive_view, night_drive, pose_at

_FAILURE = 0.34, 0.44  # as shares of the length; in the whole drive, that lies between the glare and the fog
_START_NS = SECOND  # to TF, a stamp of zero means the latest


def _odometry(frame: int, time_ns: int) -> TransformMessage:
    pose = pose_at(frame)
    yaw = math.atan2(pose[1, 0], pose[0, 0])
    place = new_message("geometry_msgs/msg/Vector3", *pose[:3, 3])
    turn = new_message("geometry_msgs/msg/Quaternion", 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))
    transform = new_message("geometry_msgs/msg/Transform", place, turn)
    link = new_message("geometry_msgs/msg/TransformStamped", stored_header(time_ns, "odom"), "base_link", transform)
    return TransformMessage(new_message(TRANSFORMS, [link]), time_ns, static=False)


class DemoDrive(Source):
    """The visible camera fails by going black. That shows in its first frame, so no output is lost."""

    period_ns = SECOND // FPS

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
        return [_odometry(0, _START_NS)]

    def items(self) -> Iterator[Frame | RigMessage]:
        for index, (visible, thermal) in enumerate(night_drive(self._pairs)):
            if _FAILURE[0] <= index / self._pairs < _FAILURE[1]:
                visible[:] = 0
            time_ns = _START_NS + index * self.period_ns
            yield _odometry(index, time_ns)
            for camera, image in zip(CAMERAS, (visible, thermal), strict=True):
                yield Frame(camera, encode(image), time_ns, time_ns, camera)
