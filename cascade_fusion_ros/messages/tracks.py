"""Tracks as messages for a planner: vision_msgs' Detection3DArray, a cloud for Nav2, and Autoware's DetectedObjects.

Everything is in the base frame, in metres, seconds and radians. A track without a position is in none of them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cascade_fusion_ros.base.boxes import class_key
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.messages.definitions import DETECTED_OBJECTS, DETECTIONS_3D
from cascade_fusion_ros.messages.point_cloud import point_cloud_bytes
from cascade_fusion_ros.messages.wire import message_bytes, new_message, new_pose, stored_header
from cascade_fusion_ros.tracking.track import Track

MIN_SIZE_M = 0.05  # RViz warns about a marker without a size
_UNKNOWN_ANGLE_VARIANCE = math.pi**2 / 3  # of a uniform distribution over a full turn

_CLOUD_POINT = np.dtype(
    [
        *((name, "<f4") for name in ("x", "y", "z", "vx", "vy", "unseen_s", "sighted")),
        ("id", "<u4"),
        *((name, "<f4") for name in ("ground_vx", "ground_vy", "time_to_collision_s", "probability", "range_sigma_m")),
    ]
)
# A track becomes vertical lines of points, on a ring and at its centre. By default, Nav2's collision monitor counts
# points up to 0.5 m high, and its sample file wants six of them. So one line that enters a zone is enough to stop.
_RING = np.array([(0, 0), *((math.cos(angle), math.sin(angle)) for angle in np.arange(12) * math.pi / 6)])
_MIN_RING_RADIUS_M = 0.25
_LOW_HEIGHTS_M = np.array([0.2, 0.25, 0.3, 0.35, 0.4, 0.45])
_HEIGHTS_M = np.array([*_LOW_HEIGHTS_M, 1.0, 1.6])

# The constants of autoware_perception_msgs. A class that is not listed has the label 0, UNKNOWN.
_AUTOWARE_LABELS = {"car": 1, "truck": 2, "bus": 3, "trailer": 4, "motorcycle": 5, "bicycle": 6, "person": 7}
_AUTOWARE_CYLINDER = 1
_ORIENTATION_UNAVAILABLE, _ORIENTATION_AVAILABLE = 0, 2
_MIN_SPEED_FOR_HEADING_MPS = 0.5
_UNKNOWN_YAW_RATE_VARIANCE = 0.5**2  # in (rad/s)²: about as fast as people turn while walking


class LocatedTrack(NamedTuple):
    """A track that has a position, with the fields that are then not None."""

    track: Track
    position: list[float]  # of the feet
    velocity: list[float]  # relative to the ego vehicle
    covariance: Array  # 3x3, of the position
    width: float
    height: float

    @property
    def centre(self) -> tuple[float, float, float]:
        x, y, z = self.position
        return x, y, z + self.height / 2


def located(tracks: Sequence[Track]) -> Iterator[LocatedTrack]:
    for track in tracks:
        position, velocity, covariance, size = track.position, track.velocity, track.position_covariance, track.size
        if position is not None and velocity is not None and covariance is not None and size is not None:
            width, height = np.maximum(size, MIN_SIZE_M).tolist()
            yield LocatedTrack(track, position.tolist(), velocity.tolist(), covariance, width, height)


def _pose_with_covariance(pose: Any, position_covariance: Array, yaw_variance: float = _UNKNOWN_ANGLE_VARIANCE) -> Any:
    covariance = np.diag([0, 0, 0, _UNKNOWN_ANGLE_VARIANCE, _UNKNOWN_ANGLE_VARIANCE, yaw_variance])
    covariance[:3, :3] = position_covariance
    return new_message("geometry_msgs/msg/PoseWithCovariance", pose, covariance.ravel())


def _vector(x: float, y: float, z: float) -> Any:
    return new_message("geometry_msgs/msg/Vector3", x, y, z)


def tracks_bytes(tracks: Sequence[Track], stamp_ns: int, frame_id: str) -> bytes:
    """A Detection3DArray. Each result's pose is at the feet, and a predicted track has a score of zero."""
    header, detections = stored_header(stamp_ns, frame_id), []
    for one in located(tracks):
        track = one.track
        hypothesis = new_message("vision_msgs/msg/ObjectHypothesis", track.name, track.score if track.sighted else 0.0)
        pose = _pose_with_covariance(new_pose(one.position), one.covariance)
        result = new_message("vision_msgs/msg/ObjectHypothesisWithPose", hypothesis, pose)
        size = _vector(one.width, one.width, one.height)
        box = new_message("vision_msgs/msg/BoundingBox3D", new_pose(one.centre), size)
        detections.append(new_message("vision_msgs/msg/Detection3D", header, [result], box, str(track.id)))
    return message_bytes(DETECTIONS_3D, header, detections)


def _cloud_point(one: LocatedTrack) -> tuple[Any, ...]:
    """The values of _CLOUD_POINT's fields, at the feet."""
    track, nearest = one.track, one.track.nearest_position
    assert nearest is not None
    ground_velocity = (math.nan, math.nan) if track.ground_velocity is None else track.ground_velocity[:2]
    identity = track.unseen_s, track.sighted, track.id % 2**32
    risk = track.time_to_collision_s, track.probability, track.range_sigma_m
    return *nearest, *one.velocity[:2], *identity, *ground_velocity, *risk


def points_bytes(tracks: Sequence[Track], stamp_ns: int, frame_id: str) -> bytes:
    """A PointCloud2 with a column of points at each track's nearest likely position."""
    people = list(located(tracks))
    feet = np.array([_cloud_point(one) for one in people], _CLOUD_POINT)
    widths, heights = np.array([(one.width, one.height) for one in people]).reshape(-1, 2).T
    z = feet["z"][:, None] + np.minimum(_HEIGHTS_M, np.maximum(heights, _HEIGHTS_M[0])[:, None])
    if (feet["z"] < 0).any():
        # Nav2 measures its height limits from the base frame, which here lies above the road. Someone who is
        # lying down would be below them, so each column also reaches above that frame.
        z = np.hstack([z, np.tile(_LOW_HEIGHTS_M, (len(people), 1))])
    points = np.tile(feet[:, None, None], (1, len(_RING), z.shape[1]))
    radius = np.maximum(widths / 2, _MIN_RING_RADIUS_M)[:, None, None]
    points["x"] += radius * _RING[:, :1]
    points["y"] += radius * _RING[:, 1:]
    points["z"] = z[:, None]
    return point_cloud_bytes(points, stamp_ns, frame_id)


def _autoware(name: str, *fields: object) -> Any:
    return new_message(f"autoware_perception_msgs/msg/{name}", *fields)


def _autoware_kinematics(one: LocatedTrack) -> Any:
    """Autoware's twist is over the ground and in the object's own axes, so the yaw points along the motion.

    Without odometry, the velocity is only known relative to the ego vehicle, and no twist is given.
    """
    velocity, velocity_covariance = one.track.ground_velocity, one.track.velocity_covariance
    yaw, yaw_variance, speed, twist_covariance = 0.0, _UNKNOWN_ANGLE_VARIANCE, 0.0, np.zeros((6, 6))
    has_twist = has_heading = False
    if velocity is not None and velocity_covariance is not None:
        has_twist, yaw, speed = True, math.atan2(velocity[1], velocity[0]), math.hypot(velocity[0], velocity[1])
        object_from_base = np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])
        twist_covariance[:2, :2] = object_from_base @ velocity_covariance[:2, :2] @ object_from_base.T
        twist_covariance[5, 5] = _UNKNOWN_YAW_RATE_VARIANCE
        has_heading = speed > max(_MIN_SPEED_FOR_HEADING_MPS, math.sqrt(twist_covariance[0, 0]))
        if has_heading:
            yaw_variance = min(twist_covariance[1, 1] / speed**2, _UNKNOWN_ANGLE_VARIANCE)
    twist = new_message("geometry_msgs/msg/Twist", _vector(speed, 0, 0), _vector(0, 0, 0))
    return _autoware(
        "DetectedObjectKinematics",
        _pose_with_covariance(new_pose(one.centre, yaw), one.covariance, yaw_variance),
        True,  # has_position_covariance
        _ORIENTATION_AVAILABLE if has_heading else _ORIENTATION_UNAVAILABLE,
        new_message("geometry_msgs/msg/TwistWithCovariance", twist, twist_covariance.ravel()),
        has_twist,
        has_twist,  # has_twist_covariance
    )


def objects_bytes(tracks: Sequence[Track], stamp_ns: int, frame_id: str) -> bytes:
    """Autoware's DetectedObjects, with a cylinder around each track."""
    objects, no_footprint = [], new_message("geometry_msgs/msg/Polygon", [])
    for one in located(tracks):
        classification = _autoware("ObjectClassification", _AUTOWARE_LABELS.get(class_key(one.track.name), 0), 1.0)
        shape = _autoware("Shape", _AUTOWARE_CYLINDER, no_footprint, _vector(one.width, one.width, one.height))
        kinematics = _autoware_kinematics(one)
        objects.append(_autoware("DetectedObject", one.track.probability, [classification], kinematics, shape))
    return message_bytes(DETECTED_OBJECTS, stored_header(stamp_ns, frame_id), objects)
