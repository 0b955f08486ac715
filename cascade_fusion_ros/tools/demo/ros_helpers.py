"""Conveniences for tools and tests that play the part of cameras."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from builtin_interfaces.msg import Time
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from cascade_fusion_ros.cameras.frames import SECOND, Payload, RawImage
from cascade_fusion_ros.nodes.context import spin_until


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


@contextmanager
def spinning(node: Node) -> Iterator[None]:
    """Spin a node on a thread of its own, and destroy it afterwards."""
    finished = threading.Event()
    thread = threading.Thread(target=spin_until, args=(node, finished.is_set))
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        node.destroy_node()
