"""Camera frames as they arrive, with their stamps and not yet decoded, and the states that a camera can be in."""

import math
from dataclasses import dataclass
from enum import Enum
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.clock import SECOND as SECOND

Camera = Literal["visible", "thermal"]
CAMERAS: tuple[Camera, Camera] = ("visible", "thermal")
States = dict[Camera, str]  # each is one of the names below, or describes an image that shows no scene
OK, SILENT, FROZEN, UNREADABLE = "ok", "silent", "frozen", "unreadable"
SHUTTER = "shutter"  # frozen, but so far for no longer than the grace period


class Degradation(str, Enum):
    """How far the thermal camera's failure has gone. At night, only that camera can show that the road is free."""

    NONE = "none"
    GRACE = "grace"  # it has been out for at most faults.grace_s, and tracks are predicted meanwhile
    CONTINUE = "continue"  # for longer, and faults.without_thermal lets the visible camera take over
    STOP = "stop"  # for longer, or no camera is left: the obstacle cloud is withheld


def other_camera(camera: Camera) -> Camera:
    return "thermal" if camera == "visible" else "visible"


def cameras_of(choice: str) -> tuple[Camera, ...]:
    """The rig's cameras, from the setting `cameras`."""
    return tuple(camera for camera in CAMERAS if choice in (camera, "both"))


class Header(NamedTuple):
    """The stamp and frame that a frame's outputs carry, and when the frame arrived."""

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
    """One message of one camera."""

    camera: Camera
    payload: Payload
    stamp_ns: int  # when it was taken, by the camera's clock
    arrival_ns: int  # by a steady clock, or a recording's log time
    frame_id: str = ""
    clock_ns: int | None = None  # when it arrived by the clock that stamps should follow, if that is another one
    from_video: bool = False  # we decoded it from a video, whose codec repeats an image that does not change


class FrameSet(NamedTuple):
    """What one result is made from: a pair, one camera's frame while the other has failed, or a caller's arrays.

    The intake fills in the time, the epoch and the states.
    """

    visible: Frame | None
    thermal: Frame | None
    time_s: float | None = None  # when it counts as taken
    epoch: int = 0
    states: States | None = None  # of the cameras, as far as they show without decoding
    arrays: dict[Camera, Array] | None = None  # decoded images, in place of the frames
    stated_header: Header | None = None  # for a set without frames
    held: bool = False  # a visible frame that is only displayed, fused with the latest thermal image
    already_shown: bool = False  # a pair whose visible frame has been displayed as a held one

    @classmethod
    def of_arrays(cls, visible: Array | None, thermal: Array | None, time_s: float | None = None) -> "FrameSet":
        """Images that were taken together. A camera that sent nothing is None."""
        if time_s is not None and not (isinstance(time_s, Real) and math.isfinite(float(time_s) * SECOND)):
            raise InputError(f"time_s must be a finite number of seconds, not {time_s!r}")
        arrays = {camera: image for camera, image in zip(CAMERAS, (visible, thermal), strict=True) if image is not None}
        return cls(None, None, None if time_s is None else float(time_s), arrays=arrays)

    @property
    def frames(self) -> list[Frame]:
        return [frame for frame in (self.visible, self.thermal) if frame]

    @property
    def header(self) -> Header:
        """It has the stamp of the visible frame, if there is one, and the arrival of the later frame."""
        if not (frames := self.frames):
            return self.stated_header or Header(round((self.time_s or 0) * SECOND))
        return Header(frames[0].stamp_ns, frames[0].frame_id, max(frame.arrival_ns for frame in frames))

    @property
    def arrival_ns(self) -> int:
        """When the frame arrived whose stamp the header has."""
        return self.frames[0].arrival_ns if self.frames else self.header.arrival_ns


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
