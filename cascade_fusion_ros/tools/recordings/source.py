"""The interface of a recording: one stream of camera frames and other messages, in the order of their arrival."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cascade_fusion_ros.base.monitor import Fault
from cascade_fusion_ros.cameras.frames import SECOND, Camera, Frame


class InfoMessage(NamedTuple):
    """A camera's CameraInfo, as rosbags reads it."""

    camera: Camera
    message: Any
    arrival_ns: int


class TransformMessage(NamedTuple):
    """A TFMessage, as rosbags reads it."""

    message: Any
    arrival_ns: int
    static: bool


class ScanMessage(NamedTuple):
    """A PointCloud2 from a lidar or a depth camera, as rosbags reads it."""

    message: Any
    arrival_ns: int


RigMessage = InfoMessage | TransformMessage | ScanMessage


class Source:
    names: dict[Camera, str]  # the topic or the path of each camera; there may be only one
    points_topic: str | None = None  # the lidar's topic, if `items` yields scans
    frames: int | None = None  # the number of frames of all cameras together, if it is known
    period_ns = SECOND // 30  # the pause before the first frame is played again in a loop
    stamped = False  # whether the stamps come from real cameras
    pairs_by_stamp = False  # whether a replay removes the delay of a video encoder before it pairs the frames
    warnings: Sequence[Fault] = ()  # what is doubtful or wrong about the topics that were selected
    unused_info_topics: Sequence[str] = ()  # if a camera has no CameraInfo: the topics that it might be on
    damage: str | None = None  # after reading: what could not be read

    def items(self) -> Iterator[Frame | RigMessage]:
        """Read the recording. Each call starts from the beginning."""
        raise NotImplementedError

    def rig_messages(self) -> list[RigMessage]:
        """The CameraInfo and TF that a running vehicle would have before the first frame, even if logged later."""
        return []

    def close(self) -> None:
        """Release the files that reading needs."""
