"""A recording as one stream of frames, in the order in which they came."""

from collections.abc import Iterator
from typing import Any, NamedTuple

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


RigMessage = InfoMessage | TransformMessage


class Source:
    names: dict[Camera, str]  # of the one or two cameras that it holds
    frames: int | None = None  # of all cameras, if known
    period_ns = SECOND // 30  # the pause between the last frame and a repeat of the first
    stamped = False  # whether its stamps are a camera's own
    damage: str | None = None  # after reading: what could not be read

    def items(self) -> Iterator[Frame | RigMessage]:
        """From the start, each time that it is called."""
        raise NotImplementedError

    def rig_messages(self) -> list[RigMessage]:
        """What a running vehicle would know before the first frame, though a recorder may log it later."""
        return []

    def close(self) -> None:
        """Release what reading holds."""
