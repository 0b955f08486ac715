"""Tracks as messages: for a planner, for RViz, and for Nav2. A track without a position is in none of them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.messages.definitions import DETECTIONS_3D
from cascade_fusion_ros.messages.wire import message_bytes, new_message, stored_header
from cascade_fusion_ros.tracking.tracks import EXPIRY_S, Track

MARKERS = "visualization_msgs/msg/MarkerArray"
POINTS = "sensor_msgs/msg/PointCloud2"

_ANY_ANGLE = math.pi**2 / 3  # the variance of an angle that is not known
_ARROW, _CYLINDER, _TEXT, _ADD, _DELETE_ALL = 0, 3, 9, 0, 3
_YELLOW, _WHITE = (1.0, 0.86, 0.0), (1.0, 1.0, 1.0)
_NINETY_FIVE = math.sqrt(-2 * math.log(0.05))  # standard deviations, in two dimensions
_LEAST_M = 0.05  # RViz warns of a marker without a size

_POINT = np.dtype([*((name, "<f4") for name in ("x", "y", "z", "vx", "vy", "unseen_s", "sighted")), ("id", "<u4")])
_FIELD_TYPES = {"<f4": 7, "<u4": 6}
# Upright lines of points stand in a ring and at its middle. Nav2's collision monitor counts points up to 0.5 m high
# unless told otherwise, and its sample file wants six of them, so a single line that enters a zone is enough.
_RING = np.array([(0, 0), *((math.cos(turn), math.sin(turn)) for turn in np.arange(12) * math.pi / 6)])
_LEVELS_M = np.array([0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 1.0, 1.6])
_LEAST_RADIUS_M = 0.25


def _pose(position: Sequence[float], yaw: float = 0.0) -> Any:
    turn = new_message("geometry_msgs/msg/Quaternion", 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))
    return new_message("geometry_msgs/msg/Pose", new_message("geometry_msgs/msg/Point", *position), turn)


def _placed(tracks: Sequence[Track]) -> Iterator[tuple[Track, list[float], list[float], Array, list[float]]]:
    """Each with its position, velocity, position covariance and size."""
    for track in tracks:
        position, velocity, covariance, size = track.position, track.velocity, track.position_covariance, track.size
        if position is not None and velocity is not None and covariance is not None and size is not None:
            yield track, position.tolist(), velocity.tolist(), covariance, np.maximum(size, _LEAST_M).tolist()


def tracks_bytes(tracks: Sequence[Track], stamp_ns: int, frame_id: str) -> bytes:
    """A Detection3DArray. The result's pose is at the feet, and a prediction has a score of zero."""
    header, detections = stored_header(stamp_ns, frame_id), []
    for track, (x, y, z), _, covariance, (width, height) in _placed(tracks):
        full = np.eye(6) * _ANY_ANGLE
        full[:3, :3] = covariance
        pose = new_message("geometry_msgs/msg/PoseWithCovariance", _pose((x, y, z)), full.ravel())
        hypothesis = new_message("vision_msgs/msg/ObjectHypothesis", track.name, track.score if track.sighted else 0.0)
        result = new_message("vision_msgs/msg/ObjectHypothesisWithPose", hypothesis, pose)
        size = new_message("geometry_msgs/msg/Vector3", width, width, height)
        box = new_message("vision_msgs/msg/BoundingBox3D", _pose((x, y, z + height / 2)), size)
        detections.append(new_message("vision_msgs/msg/Detection3D", header, [result], box, str(track.id)))
    return message_bytes(DETECTIONS_3D, header, detections)


def markers_bytes(tracks: Sequence[Track], stamp_ns: int, frame_id: str) -> bytes:
    """A MarkerArray that replaces the last one. If no other follows, it expires as its tracks would."""
    header, nothing = stored_header(stamp_ns, frame_id), np.empty(0, np.uint8)
    lifetime = new_message("builtin_interfaces/msg/Duration", *divmod(round(EXPIRY_S * SECOND), SECOND))
    texture = new_message("sensor_msgs/msg/CompressedImage", stored_header(0, ""), "", nothing)
    mesh = new_message("visualization_msgs/msg/MeshFile", "", nothing)

    def marker(
        name: tuple[str, int], shape: int, pose: Any, scale: Sequence[float], *rgba: float, text: str = ""
    ) -> Any:
        action, size = _ADD if name[0] else _DELETE_ALL, new_message("geometry_msgs/msg/Vector3", *scale)
        look = pose, size, new_message("std_msgs/msg/ColorRGBA", *rgba), lifetime, False
        unused = [], [], "", texture, []  # type: ignore[var-annotated]
        return new_message(
            "visualization_msgs/msg/Marker", header, *name, shape, action, *look, *unused, text, "", mesh, False
        )

    markers = [marker(("", 0), 0, _pose((0, 0, 0)), (0, 0, 0), 0, 0, 0, 0)]
    for track, (x, y, z), (vx, vy, _), covariance, (width, height) in _placed(tracks):
        number, alpha = track.id % 2**31, 0.9 if track.sighted else 0.3
        variances, axes = np.linalg.eigh(covariance[:2, :2])
        short, long = np.maximum(2 * _NINETY_FIVE * np.sqrt(variances), _LEAST_M)
        ellipse = _pose((x, y, z), math.atan2(axes[1, 1], axes[0, 1]))
        arrow, speed = _pose((x, y, z + _LEAST_M), math.atan2(vy, vx)), max(math.hypot(vx, vy), _LEAST_M)
        body, above = _pose((x, y, z + height / 2)), _pose((x, y, z + height + 0.8))
        label = f"#{track.id}\n{track.distance:.1f}m" + "?" * (not track.sighted)
        markers += [
            marker(("bodies", number), _CYLINDER, body, (width, width, height), *_YELLOW, alpha),
            marker(("labels", number), _TEXT, above, (0.2, 0.2, 0.6), *_WHITE, 1.0, text=label),
            marker(("uncertainty", number), _CYLINDER, ellipse, (long, short, _LEAST_M), *_YELLOW, 0.2),
            marker(("velocities", number), _ARROW, arrow, (speed, 0.1, 0.1), *_WHITE, alpha),
        ]
    return message_bytes(MARKERS, markers)


def points_bytes(tracks: Sequence[Track], stamp_ns: int, frame_id: str) -> bytes:
    """A PointCloud2 with a column of points for each track, which also carry its id, velocity and age."""
    placed = list(_placed(tracks))
    rows = [(*at, *speed[:2], track.unseen_s, track.sighted, track.id % 2**32) for track, at, speed, _, _ in placed]
    points = np.tile(np.array(rows, _POINT)[:, None, None], (1, len(_RING), len(_LEVELS_M)))
    width, height = np.array([size for *_, size in placed]).reshape(-1, 2).T[..., None, None]
    radius = np.maximum(width / 2, _LEAST_RADIUS_M)
    points["x"] += radius * _RING[:, :1]
    points["y"] += radius * _RING[:, 1:]
    points["z"] += np.minimum(_LEVELS_M, np.maximum(height, _LEVELS_M[0]))
    fields = [
        new_message("sensor_msgs/msg/PointField", name, offset, _FIELD_TYPES[kind.str], 1)
        for name, (kind, offset, *_) in (_POINT.fields or {}).items()
    ]
    data, header = points.ravel().view(np.uint8), stored_header(stamp_ns, frame_id)
    return message_bytes(POINTS, header, 1, points.size, fields, False, _POINT.itemsize, data.size, data, True)
