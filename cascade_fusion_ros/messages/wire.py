"""Reading and writing messages in CDR, the wire format that travels between nodes and that a bag stores.

The nodes publish and receive these bytes directly. rclpy would build each message twice, in C and in Python, which
costs about 0.3 ms for an image, and as much for a few detections.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, one_line
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import Level
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, OK, SECOND, Degradation, States, stamp_of
from cascade_fusion_ros.messages.definitions import (
    AUTOWARE_DEFINITIONS,
    DETECTIONS,
    VIDEO_DEFINITIONS,
    VISION_DEFINITIONS,
)
from cascade_fusion_ros.rig.intrinsics import Intrinsics

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"
TRANSFORMS = "tf2_msgs/msg/TFMessage"
STRING = "std_msgs/msg/String"
HEADER = "std_msgs/msg/Header"
_NO_PIXELS = np.empty(0, np.uint8)


@cache
def standard_types() -> Typestore:
    """ROS's common interfaces, and the types in `definitions`."""
    store = get_typestore(Stores.ROS2_HUMBLE)
    for package, definitions in {
        "vision_msgs": VISION_DEFINITIONS,
        "autoware_perception_msgs": AUTOWARE_DEFINITIONS,
    }.items():
        for name, text in definitions.items():
            store.register(get_types_from_msg(text, f"{package}/msg/{name}"))
    for name, text in VIDEO_DEFINITIONS.items():
        store.register(get_types_from_msg(text, name))
    return store


def read_message(data: bytes, type_name: str) -> Any:
    """An object with the fields of the ROS message. Its arrays are views of `data`, not copies."""
    try:
        return standard_types().deserialize_cdr(memoryview(data), type_name)
    except SerdeError as error:
        raise FrameError(Cause.CORRUPT, f"the message is truncated or damaged: {one_line(error)}") from error


def new_message(type_name: str, *fields: object) -> Any:
    """A message for `message_bytes` to nest in another, from its fields in the order of its definition."""
    message_class: Any = standard_types().types[type_name]
    return message_class(*fields)


def message_bytes(type_name: str, *fields: object) -> bytes:
    """A serialised message, from its fields in the order of its definition."""
    return bytes(standard_types().serialize_cdr(new_message(type_name, *fields), type_name, little_endian=True))


def stored_header(stamp_ns: int, frame_id: str) -> Any:
    """A std_msgs/Header for `new_message` and `message_bytes`."""
    return new_message(HEADER, new_message("builtin_interfaces/msg/Time", *divmod(stamp_ns, SECOND)), frame_id)


def image_bytes(image: Array, stamp_ns: int, frame_id: str) -> bytes:
    """An Image, in the encoding that fits the array's shape and number type."""
    raw, header = encode(image), stored_header(stamp_ns, frame_id)
    empty = message_bytes(
        IMAGE, header, raw.height, raw.width, raw.encoding, int(raw.is_bigendian), raw.step, _NO_PIXELS
    )
    # An Image ends with the length of its data and then the data. Appending it here copies the pixels only once.
    return b"".join((empty[:-4], raw.data.size.to_bytes(4, "little"), raw.data.data))


def new_pose(position: Sequence[float], yaw: float = 0.0) -> Any:
    orientation = new_message("geometry_msgs/msg/Quaternion", 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))
    return new_message("geometry_msgs/msg/Pose", new_message("geometry_msgs/msg/Point", *position), orientation)


def detections_bytes(boxes: Sequence[Box], stamp_ns: int, frame_id: str) -> bytes:
    """A Detection2DArray. Each detection's `id` is that of its track."""

    def vision(name: str, *fields: object) -> Any:
        return new_message(f"vision_msgs/msg/{name}", *fields)

    header, detections = stored_header(stamp_ns, frame_id), []
    no_pose = new_message("geometry_msgs/msg/PoseWithCovariance", new_pose((0, 0, 0)), np.zeros(36))
    for box in boxes:
        left, top, width, height = box.xywh
        centre = vision("Pose2D", vision("Point2D", left + width / 2, top + height / 2), 0)
        result = vision("ObjectHypothesisWithPose", vision("ObjectHypothesis", box.name, box.score), no_pose)
        track_id = "" if box.id is None else str(box.id)
        detections.append(
            vision("Detection2D", header, [result], vision("BoundingBox2D", centre, width, height), track_id)
        )
    return message_bytes(DETECTIONS, header, detections)


def read_boxes(message: Any) -> list[Box]:
    """The boxes of a Detection2DArray, each with its best hypothesis. One that has none has no name and no score."""
    boxes = []
    for detection in message.detections:
        centre, width, height = detection.bbox.center.position, detection.bbox.size_x, detection.bbox.size_y
        left, top = centre.x - width / 2, centre.y - height / 2
        hypotheses = [(result.hypothesis.score, result.hypothesis.class_id) for result in detection.results]
        score, name = max(hypotheses, default=(0.0, ""))
        boxes.append(Box(name, left, top, centre.x + width / 2, centre.y + height / 2, score))
    return boxes


def camera_info_bytes(info: Intrinsics, stamp_ns: int, frame_id: str) -> bytes:
    (width, height), (left, top, columns, rows) = info.size, info.roi
    roi = new_message("sensor_msgs/msg/RegionOfInterest", left, top, rows, columns, info.rectify_roi)
    matrices = (np.array(values, float) for values in (info.d, info.k, info.r, info.p))
    header = stored_header(stamp_ns, frame_id)
    return message_bytes(CAMERA_INFO, header, height, width, info.model, *matrices, *info.binning, roi)


class CameraStatus(NamedTuple):
    """The content of `fused/cameras`: the state of each camera at one stamp."""

    stamp_ns: int
    states: States
    degradation: Degradation = Degradation.NONE
    has_image: bool = True


def camera_status_bytes(status: CameraStatus, frame_id: str) -> bytes:
    """A DiagnosticArray with a status for each camera: OK if it was used, WARN in its grace period, and else ERROR."""
    texts = {"degradation": status.degradation.value, "has_image": str(status.has_image).lower()}
    values = [new_message("diagnostic_msgs/msg/KeyValue", *item) for item in texts.items()]
    statuses = []
    for camera, state in status.states.items():
        in_grace = camera == "thermal" and status.degradation is Degradation.GRACE
        level = Level.OK if state == OK else Level.WARN if in_grace else Level.ERROR
        statuses.append(new_message("diagnostic_msgs/msg/DiagnosticStatus", int(level), camera, state, camera, values))
    return message_bytes(DIAGNOSTICS, stored_header(status.stamp_ns, frame_id), statuses)


def read_camera_status(message: Any) -> CameraStatus:
    """Where the message states no degradation, a failed thermal camera stops the cloud."""
    states = {status.name: status.message for status in message.status if status.name in CAMERAS}
    values = {item.key: item.value for status in message.status for item in status.values}
    unstated = Degradation.NONE if states.get("thermal", OK) == OK else Degradation.STOP
    degradation = next((known for known in Degradation if known.value == values.get("degradation")), unstated)
    return CameraStatus(stamp_of(message), states, degradation, values.get("has_image") != "false")
