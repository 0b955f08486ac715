"""Tracks as messages: for a planner, for RViz, and for Nav2. A track without a position is in none of them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.messages.definitions import DETECTIONS_3D
from cascade_fusion_ros.messages.wire import message_bytes, new_message, stored_header
from cascade_fusion_ros.pipeline.drawing import is_alarming, needs_label
from cascade_fusion_ros.tracking.track import Track

MARKERS = "visualization_msgs/msg/MarkerArray"
POINTS = "sensor_msgs/msg/PointCloud2"

_ANY_ANGLE = math.pi**2 / 3  # the variance of an angle that is not known
_ARROW, _CUBE, _CYLINDER, _TEXT, _ADD, _DELETE_ALL = 0, 1, 3, 9, 0, 3
_YELLOW, _RED, _WHITE, _BLUE = (1.0, 0.86, 0.0), (1.0, 0.2, 0.2), (1.0, 1.0, 1.0), (0.4, 0.6, 0.9)
_LIFETIME_S = 1
_VEHICLE_WIDTH_M, _CORRIDOR_M = TrackingSettings().vehicle_width_m, 30.0
_LABELS_APART_M = 3.0
_NINETY_FIVE = math.sqrt(-2 * math.log(0.05))  # standard deviations, in two dimensions
_LEAST_M = 0.05  # RViz warns of a marker without a size

_POINT = np.dtype(
    [
        *((name, "<f4") for name in ("x", "y", "z", "vx", "vy", "unseen_s", "sighted")),
        ("id", "<u4"),
        *((name, "<f4") for name in ("ground_vx", "ground_vy", "time_to_collision_s", "probability", "range_sigma_m")),
    ]
)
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


def _labelled(tracks: Sequence[Track]) -> set[int]:
    """Of neighbours, whose labels would overprint, only the more urgent has one."""
    places: dict[int, Array] = {}
    for track in needs_label(tracks):
        position = track.position
        if position is not None and all(math.dist(position, other) > _LABELS_APART_M for other in places.values()):
            places[track.id] = position
    return set(places)


def _label(track: Track) -> str:
    """Without spaces, which RViz draws far too wide."""
    text = f"{track.distance:.1f}m" if track.sighted else f"{track.distance:.1f}m?"
    return f"{track.time_to_collision_s:.1f}s\n{text}" if is_alarming(track) else text


def markers_bytes(
    tracks: Sequence[Track], stamp_ns: int, frame_id: str, vehicle_width_m: float = _VEHICLE_WIDTH_M
) -> bytes:
    """A MarkerArray of the vehicle, its corridor and the tracks. It replaces the last, and expires if none follows."""
    header, nothing = stored_header(stamp_ns, frame_id), np.empty(0, np.uint8)
    lifetime = new_message("builtin_interfaces/msg/Duration", _LIFETIME_S, 0)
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

    vehicle = 2 * vehicle_width_m, vehicle_width_m, vehicle_width_m / 2
    corridor = _CORRIDOR_M, vehicle_width_m, _LEAST_M
    markers = [
        marker(("", 0), 0, _pose((0, 0, 0)), (0, 0, 0), 0, 0, 0, 0),
        marker(("vehicle", 0), _CUBE, _pose((-vehicle[0] / 2, 0, vehicle[2] / 2)), vehicle, *_BLUE, 1.0),
        marker(("vehicle", 1), _CUBE, _pose((_CORRIDOR_M / 2, 0, -_LEAST_M)), corridor, *_BLUE, 0.25),
    ]
    labelled = _labelled(tracks)
    for track, (x, y, z), velocity, covariance, (width, height) in _placed(tracks):
        number, alpha = track.id % 2**31, 0.9 if track.sighted else 0.3
        colour = _RED if is_alarming(track) else _YELLOW
        vx, vy, _ = velocity if track.ground_velocity is None else track.ground_velocity.tolist()
        variances, axes = np.linalg.eigh(covariance[:2, :2])
        short, long = np.maximum(2 * _NINETY_FIVE * np.sqrt(variances), _LEAST_M)
        ellipse = _pose((x, y, z), math.atan2(axes[1, 1], axes[0, 1]))
        arrow, speed = _pose((x, y, z + _LEAST_M), math.atan2(vy, vx)), max(math.hypot(vx, vy), _LEAST_M)
        body, above = _pose((x, y, z + height / 2)), _pose((x, y, z + height + 1.5))
        markers += [
            marker(("bodies", number), _CYLINDER, body, (width, width, height), *colour, alpha),
            marker(("uncertainty", number), _CYLINDER, ellipse, (long, short, _LEAST_M), *colour, 0.2),
            marker(("velocities", number), _ARROW, arrow, (speed, 0.15, 0.15), *_WHITE, alpha),
        ]
        if track.id in labelled:
            markers.append(marker(("labels", number), _TEXT, above, (0.2, 0.2, 1.0), *_WHITE, 1.0, text=_label(track)))
    return message_bytes(MARKERS, markers)


def _point(track: Track) -> tuple[Any, ...]:
    """The values of _POINT's fields, at the feet."""
    nearest = track.nearest_position
    assert nearest is not None
    assert track.velocity is not None
    over_ground = (math.nan, math.nan) if track.ground_velocity is None else track.ground_velocity[:2]
    seen = track.unseen_s, track.sighted, track.id % 2**32
    risk = track.time_to_collision_s, track.probability, track.range_sigma_m
    return *nearest, *track.velocity[:2], *seen, *over_ground, *risk


def points_bytes(tracks: Sequence[Track], stamp_ns: int, frame_id: str) -> bytes:
    """A PointCloud2 with a column of points at each track's nearest likely place."""
    placed = list(_placed(tracks))
    feet = np.array([_point(track) for track, *_ in placed], _POINT)
    points = np.tile(feet[:, None, None], (1, len(_RING), len(_LEVELS_M)))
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
