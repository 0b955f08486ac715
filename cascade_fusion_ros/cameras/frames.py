"""Camera frames as they arrive: not yet decoded, and with their times."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array

Camera = Literal["visible", "thermal"]
CAMERAS: tuple[Camera, Camera] = ("visible", "thermal")
SECOND = 1_000_000_000
States = dict[Camera, str]  # each is one of these four, or says what a blind camera shows
OK, SILENT, FROZEN, UNREADABLE = "ok", "silent", "frozen", "unreadable"


def other_camera(camera: Camera) -> Camera:
    return "thermal" if camera == "visible" else "visible"


def cameras_of(choice: str) -> tuple[Camera, ...]:
    """The rig's cameras, from the setting `cameras`."""
    return tuple(camera for camera in CAMERAS if choice in (camera, "both"))


class Header(NamedTuple):
    """What the outputs of a frame carry, and when it came."""

    stamp_ns: int
    frame_id: str = ""
    arrival_ns: int = 0


class RawImage(NamedTuple):
    """The fields of sensor_msgs/Image."""

    encoding: str
    width: int
    height: int
    step: int
    is_bigendian: bool
    data: Array  # bytes, as uint8


class CompressedImage(NamedTuple):
    format: str
    data: Array


Payload = RawImage | CompressedImage


@dataclass(frozen=True, eq=False)
class Frame:
    camera: Camera
    payload: Payload
    stamp_ns: int  # when it was taken, by the camera's clock
    arrival_ns: int  # when it came: a steady clock, or a recording's log time
    frame_id: str = ""
    clock_ns: int | None = None  # when it came by the clock that stamps should follow, if that is another one
    from_video: bool = False  # we decoded it from a video, whose codec repeats a picture that stands still


class FrameSet(NamedTuple):
    """What one output is made from: a pair or, while a camera has failed, one frame."""

    visible: Frame | None
    thermal: Frame | None
    time_ns: int = 0  # when it counts as taken, once the intake has let it pass
    stretch: int = 0  # how often the stamps had jumped back; it puts the sets in order
    delivery: States | None = None  # each camera's state when it passed, as far as that shows without decoding

    @property
    def frames(self) -> list[Frame]:
        return [frame for frame in (self.visible, self.thermal) if frame]

    @property
    def header(self) -> Header:
        """The visible frame's, if there is one."""
        first = self.frames[0]
        return Header(first.stamp_ns, first.frame_id, max(frame.arrival_ns for frame in self.frames))


def payload_of(message: Any) -> Payload:
    """The pixels of an Image or CompressedImage, from rclpy or from a bag, without a copy."""
    data = np.frombuffer(message.data, np.uint8)
    if hasattr(message, "format"):
        return CompressedImage(message.format, data)
    return RawImage(message.encoding, message.width, message.height, message.step, bool(message.is_bigendian), data)


def stamp_of(message: Any) -> int:
    return int(message.header.stamp.sec) * SECOND + int(message.header.stamp.nanosec)


def frame_of(camera: Camera, message: Any, arrival_ns: int, clock_ns: int | None = None) -> Frame:
    frame_id, from_video = message.header.frame_id, getattr(message, "from_video", False)
    return Frame(camera, payload_of(message), stamp_of(message), arrival_ns, frame_id, clock_ns, from_video)
