"""Images as the bytes that travel between nodes, which are also those that a bag holds.

rclpy would build each message twice, in C and in Python. Both ways together, that costs a frame about 0.3 ms.
"""

from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.errors import FrameError, one_line
from cascade_fusion_ros.images import Array

_STORE = get_typestore(Stores.ROS2_HUMBLE)
_IMAGE = "sensor_msgs/msg/Image"
_Image, _Header, _Time = (_STORE.types[name] for name in (_IMAGE, "std_msgs/msg/Header", "builtin_interfaces/msg/Time"))
_NO_PIXELS = np.empty(0, np.uint8)


def read_message(data: bytes, type_name: str) -> Any:
    """It has the fields of the ROS message, and shares the pixels with `data`."""
    try:
        return _STORE.deserialize_cdr(memoryview(data), type_name)
    except SerdeError as error:
        raise FrameError("corrupt", f"the message is truncated or damaged: {one_line(error)}") from error


def image_bytes(image: Array, stamp_ns: int, frame_id: str) -> bytes:
    """What a publisher of Image takes in place of a message."""
    raw, header = encode(image), _Header(_Time(*divmod(stamp_ns, SECOND)), frame_id)
    empty = _Image(header, raw.height, raw.width, raw.encoding, int(raw.is_bigendian), raw.step, _NO_PIXELS)
    # A message ends with the count of its pixel bytes, and those. Adding them here copies them only once.
    start = _STORE.serialize_cdr(empty, _IMAGE, little_endian=True)[:-4]
    return b"".join((start, raw.data.size.to_bytes(4, "little"), raw.data.data))
