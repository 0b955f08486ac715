"""rclpy's own message classes, for creating publishers and for the few messages that are not sent as bytes."""

from functools import cache
from importlib import import_module
from typing import Any

from builtin_interfaces.msg import Time
from rosbags.interfaces import Nodetype
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from cascade_fusion_ros.base.errors import FusionError
from cascade_fusion_ros.cameras.frames import SECOND, Payload, RawImage
from cascade_fusion_ros.messages.wire import standard_types


@cache
def installed_type(name: str) -> Any:
    """The rclpy class of a type that we serialise ourselves. Raises if its fields differ from our definition."""
    package, _, class_name = name.split("/")
    installed = getattr(import_module(f"{package}.msg"), class_name)
    fields: Any = standard_types().fielddefs[name][1]
    if list(installed.get_fields_and_field_types()) != [field for field, _ in fields]:
        raise FusionError(f"the installed {name} has other fields than Humble's and Jazzy's, which this release writes")
    for _, (kind, detail) in fields:
        element_kind, element = detail[0] if kind in (Nodetype.ARRAY, Nodetype.SEQUENCE) else (kind, detail)
        if element_kind == Nodetype.NAME:
            installed_type(element)
    return installed


def make_header(stamp_ns: int, frame_id: str) -> Header:
    return Header(stamp=Time(sec=stamp_ns // SECOND, nanosec=stamp_ns % SECOND), frame_id=frame_id)


def payload_message(payload: Payload, header: Header) -> Any:
    """An Image or a CompressedImage."""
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
