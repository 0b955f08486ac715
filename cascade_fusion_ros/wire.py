"""Messages as the bytes that travel between nodes, which are also those that a bag holds.

rclpy would build each image twice, in C and in Python. Both ways together, that costs a frame about 0.3 ms.
"""

from functools import cache
from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.detection.interface import DEFINITIONS
from cascade_fusion_ros.errors import FrameError, one_line
from cascade_fusion_ros.images import Array

IMAGE, COMPRESSED_IMAGE, CAMERA_INFO = (
    f"sensor_msgs/msg/{name}" for name in ("Image", "CompressedImage", "CameraInfo")
)
HEADER = "std_msgs/msg/Header"
_NO_PIXELS = np.empty(0, np.uint8)


@cache
def standard_types() -> Typestore:
    """ROS's own definitions, and vision_msgs."""
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, text in DEFINITIONS.items():
        store.register(get_types_from_msg(text, f"vision_msgs/msg/{name}"))
    return store


def read_message(data: bytes, type_name: str) -> Any:
    """It has the fields of the ROS message, and shares the pixels with `data`."""
    try:
        return standard_types().deserialize_cdr(memoryview(data), type_name)
    except SerdeError as error:
        raise FrameError("corrupt", f"the message is truncated or damaged: {one_line(error)}") from error


def stored_header(stamp_ns: int, frame_id: str) -> Any:
    """A header for the messages of `standard_types`."""
    types: dict[str, Any] = standard_types().types
    return types[HEADER](types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, SECOND)), frame_id)


def image_bytes(image: Array, stamp_ns: int, frame_id: str) -> bytes:
    """An Image for a bag, or for a publisher in place of a message."""
    raw, store = encode(image), standard_types()
    kind: Any = store.types[IMAGE]
    header = stored_header(stamp_ns, frame_id)
    empty = kind(header, raw.height, raw.width, raw.encoding, int(raw.is_bigendian), raw.step, _NO_PIXELS)
    # A message ends with the count of its pixel bytes, and those. Adding them here copies them only once.
    start = store.serialize_cdr(empty, IMAGE, little_endian=True)[:-4]
    return b"".join((start, raw.data.size.to_bytes(4, "little"), raw.data.data))
