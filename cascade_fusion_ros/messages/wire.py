"""Messages as the bytes that travel between nodes, which are also those that a bag holds.

rclpy would build each message twice, in C and in Python. That costs about 0.3 ms for an image there and back, and as
much for a few detections.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, one_line
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import OK, SECOND, States
from cascade_fusion_ros.messages.definitions import DEFINITIONS, DETECTIONS, VIDEO_DEFINITIONS
from cascade_fusion_ros.rig.intrinsics import Intrinsics

IMAGE, COMPRESSED_IMAGE, CAMERA_INFO = (
    f"sensor_msgs/msg/{name}" for name in ("Image", "CompressedImage", "CameraInfo")
)
DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"
TRANSFORMS, TEXT = "tf2_msgs/msg/TFMessage", "std_msgs/msg/String"
HEADER = "std_msgs/msg/Header"
_NO_PIXELS = np.empty(0, np.uint8)


@cache
def standard_types() -> Typestore:
    """ROS's own definitions, vision_msgs, and those of video."""
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, text in DEFINITIONS.items():
        store.register(get_types_from_msg(text, f"vision_msgs/msg/{name}"))
    for name, text in VIDEO_DEFINITIONS.items():
        store.register(get_types_from_msg(text, name))
    return store


def read_message(data: bytes, type_name: str) -> Any:
    """It has the fields of the ROS message, and shares the pixels with `data`."""
    try:
        return standard_types().deserialize_cdr(memoryview(data), type_name)
    except SerdeError as error:
        raise FrameError(Cause.CORRUPT, f"the message is truncated or damaged: {one_line(error)}") from error


def new_message(type_name: str, *fields: object) -> Any:
    kind: Any = standard_types().types[type_name]
    return kind(*fields)


def message_bytes(type_name: str, *fields: object) -> bytes:
    return bytes(standard_types().serialize_cdr(new_message(type_name, *fields), type_name, little_endian=True))


def stored_header(stamp_ns: int, frame_id: str) -> Any:
    """A header for the messages of `standard_types`."""
    return new_message(HEADER, new_message("builtin_interfaces/msg/Time", *divmod(stamp_ns, SECOND)), frame_id)


def image_bytes(image: Array, stamp_ns: int, frame_id: str) -> bytes:
    """An Image for a bag, or for a publisher in place of a message."""
    raw, header = encode(image), stored_header(stamp_ns, frame_id)
    empty = message_bytes(
        IMAGE, header, raw.height, raw.width, raw.encoding, int(raw.is_bigendian), raw.step, _NO_PIXELS
    )
    # A message ends with the count of its pixel bytes, and those. Adding them here copies them only once.
    return b"".join((empty[:-4], raw.data.size.to_bytes(4, "little"), raw.data.data))


@cache
def _no_pose() -> Any:
    point, turn = (
        new_message("geometry_msgs/msg/Point", 0, 0, 0),
        new_message("geometry_msgs/msg/Quaternion", 0, 0, 0, 1),
    )
    return new_message(
        "geometry_msgs/msg/PoseWithCovariance", new_message("geometry_msgs/msg/Pose", point, turn), np.zeros(36)
    )


def detections_bytes(boxes: Sequence[Box], stamp_ns: int, frame_id: str) -> bytes:
    """A Detection2DArray, likewise."""

    def vision(kind: str, *fields: object) -> Any:
        return new_message(f"vision_msgs/msg/{kind}", *fields)

    header, detections = stored_header(stamp_ns, frame_id), []
    for box in boxes:
        left, top, width, height = box.xywh
        centre = vision("Pose2D", vision("Point2D", left + width / 2, top + height / 2), 0)
        result = vision("ObjectHypothesisWithPose", vision("ObjectHypothesis", box.name, box.score), _no_pose())
        track = "" if box.id is None else str(box.id)
        detections.append(
            vision("Detection2D", header, [result], vision("BoundingBox2D", centre, width, height), track)
        )
    return message_bytes(DETECTIONS, header, detections)


def read_boxes(message: Any) -> list[Box]:
    """Of a Detection2DArray, each under its best hypothesis."""
    boxes = []
    for detection in message.detections:
        centre, box = detection.bbox.center.position, detection.bbox
        across, down = box.size_x / 2, box.size_y / 2
        for best in sorted((result.hypothesis for result in detection.results), key=lambda x: -x.score)[:1]:
            boxes.append(
                Box(best.class_id, centre.x - across, centre.y - down, centre.x + across, centre.y + down, best.score)
            )
    return boxes


def camera_info_bytes(info: Intrinsics, stamp_ns: int, frame_id: str) -> bytes:
    (width, height), (left, top, columns, rows) = info.size, info.roi
    roi = new_message("sensor_msgs/msg/RegionOfInterest", left, top, rows, columns, info.rectify_roi)
    matrices = (np.array(values, float) for values in (info.d, info.k, info.r, info.p))
    header = stored_header(stamp_ns, frame_id)
    return message_bytes(CAMERA_INFO, header, height, width, info.model, *matrices, *info.binning, roi)


def cameras_bytes(states: States, stamp_ns: int, frame_id: str) -> bytes:
    """A DiagnosticArray with a status for each camera: OK if the output of this stamp rests on it, and else ERROR."""
    statuses = [
        new_message("diagnostic_msgs/msg/DiagnosticStatus", 0 if state == OK else 2, camera, state, camera, [])
        for camera, state in states.items()
    ]
    return message_bytes(DIAGNOSTICS, stored_header(stamp_ns, frame_id), statuses)
