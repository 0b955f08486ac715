"""vision_msgs' Detection2DArray, the same in Humble and Jazzy: its fields, and how we fill it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from cascade_fusion_ros.detection.boxes import Box

DETECTIONS = "vision_msgs/msg/Detection2DArray"
# For bags, and for generating the package where no ROS is installed.
DEFINITIONS = {
    "Point2D": "float64 x\nfloat64 y\n",
    "Pose2D": "vision_msgs/Point2D position\nfloat64 theta\n",
    "BoundingBox2D": "vision_msgs/Pose2D center\nfloat64 size_x\nfloat64 size_y\n",
    "ObjectHypothesis": "string class_id\nfloat64 score\n",
    "ObjectHypothesisWithPose": "vision_msgs/ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose\n",
    "Detection2D": (
        "std_msgs/Header header\nvision_msgs/ObjectHypothesisWithPose[] results\n"
        "vision_msgs/BoundingBox2D bbox\nstring id\n"
    ),
    "Detection2DArray": "std_msgs/Header header\nvision_msgs/Detection2D[] detections\n",
}


@cache
def _no_pose(message_type: Callable[[str], Any]) -> Any:
    def geometry(kind: str, **fields: object) -> Any:
        return message_type(f"geometry_msgs/msg/{kind}")(**fields)

    origin = geometry(
        "Pose",
        position=geometry("Point", x=0.0, y=0.0, z=0.0),
        orientation=geometry("Quaternion", x=0.0, y=0.0, z=0.0, w=1.0),
    )
    return geometry("PoseWithCovariance", pose=origin, covariance=np.zeros(36))


def detections_message(message_type: Callable[[str], Any], header: Any, boxes: Sequence[Box]) -> Any:
    """`message_type` finds a class by name, among rclpy's or rosbags'."""

    def vision(kind: str, **fields: object) -> Any:
        return message_type(f"vision_msgs/msg/{kind}")(**fields)

    detections = []
    for box in boxes:
        left, top, width, height = box.xywh
        centre = vision("Pose2D", position=vision("Point2D", x=left + width / 2, y=top + height / 2), theta=0.0)
        hypothesis = vision("ObjectHypothesis", class_id=box.name, score=box.score)
        results = [vision("ObjectHypothesisWithPose", hypothesis=hypothesis, pose=_no_pose(message_type))]
        bbox = vision("BoundingBox2D", center=centre, size_x=width, size_y=height)
        detections.append(vision("Detection2D", header=header, results=results, bbox=bbox, id=""))
    return vision("Detection2DArray", header=header, detections=detections)
