"""Filling ROS messages."""

from typing import Any

from builtin_interfaces.msg import Time
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from cascade_fusion_ros.cameras.frames import SECOND, Payload, RawImage


def make_header(stamp_ns: int, frame_id: str) -> Header:
    return Header(stamp=Time(sec=stamp_ns // SECOND, nanosec=stamp_ns % SECOND), frame_id=frame_id)


def payload_message(payload: Payload, header: Header) -> Any:
    message: Any
    if isinstance(payload, RawImage):
        message = Image(
            header=header, height=payload.height, width=payload.width, encoding=payload.encoding, step=payload.step
        )
        message.is_bigendian = int(payload.is_bigendian)
    else:
        message = CompressedImage(header=header, format=payload.format)
    # Assigning to `data` would check every byte in Python, for hundreds of milliseconds.
    message.data.frombytes(payload.data.data)
    return message
