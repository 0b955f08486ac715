"""Tracks as markers for RViz, beside the ego vehicle and the corridor ahead of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.messages.tracks import MIN_SIZE_M, located
from cascade_fusion_ros.messages.wire import message_bytes, new_message, new_pose, stored_header
from cascade_fusion_ros.pipeline.drawing import is_alarming, needs_label
from cascade_fusion_ros.tracking.track import Track

MARKERS = "visualization_msgs/msg/MarkerArray"

_ARROW, _CUBE, _CYLINDER, _TEXT = 0, 1, 3, 9  # Marker's types
_ADD, _DELETE_ALL = 0, 3  # Marker's actions
_YELLOW, _RED, _WHITE, _BLUE = (1.0, 0.86, 0.0), (1.0, 0.2, 0.2), (1.0, 1.0, 1.0), (0.4, 0.6, 0.9)
_LIFETIME_S = 1
_CORRIDOR_LENGTH_M, _CORRIDOR_SEGMENTS = 30.0, 10
_MIN_CURVATURE = 1e-3  # in 1/m; a corridor that bends less is drawn straight
_MIN_LABEL_SPACING_M = 3.0
_SIGMAS_FOR_95_PERCENT = math.sqrt(-2 * math.log(0.05))  # of a normal distribution in two dimensions


def _labelled_ids(tracks: Sequence[Track]) -> set[int]:
    """Where the labels of neighbours would overlap, only the more urgent track gets one."""
    positions: dict[int, Array] = {}
    for track in needs_label(tracks):
        position = track.position
        if position is not None and all(math.dist(position, x) > _MIN_LABEL_SPACING_M for x in positions.values()):
            positions[track.id] = position
    return set(positions)


def _label(track: Track) -> str:
    """The text has no spaces, because RViz draws them far too wide."""
    text = f"{track.distance:.1f}m" if track.sighted else f"{track.distance:.1f}m?"
    return f"{track.time_to_collision_s:.1f}s\n{text}" if is_alarming(track) else text


def _corridor_segments(curvature: float) -> list[tuple[Any, float]]:
    """The pose and length of each straight piece of the corridor. `curvature` is in 1/m, and positive to the left."""
    if abs(curvature) < _MIN_CURVATURE:
        return [(new_pose((_CORRIDOR_LENGTH_M / 2, 0, -MIN_SIZE_M)), _CORRIDOR_LENGTH_M)]
    length_m = min(_CORRIDOR_LENGTH_M, math.pi / 2 / abs(curvature)) / _CORRIDOR_SEGMENTS  # at most a quarter turn
    yaws = curvature * length_m * (np.arange(_CORRIDOR_SEGMENTS) + 0.5)
    centres = zip(np.sin(yaws) / curvature, (1 - np.cos(yaws)) / curvature, yaws, strict=True)
    return [(new_pose((x, y, -MIN_SIZE_M), yaw), length_m) for x, y, yaw in centres]


def markers_bytes(
    tracks: Sequence[Track], stamp_ns: int, frame_id: str, vehicle_width_m: float, curvature: float = 0.0
) -> bytes:
    """A MarkerArray that replaces the previous one, and expires if no other follows."""
    header, no_data = stored_header(stamp_ns, frame_id), np.empty(0, np.uint8)
    lifetime = new_message("builtin_interfaces/msg/Duration", _LIFETIME_S, 0)
    texture = new_message("sensor_msgs/msg/CompressedImage", stored_header(0, ""), "", no_data)
    mesh = new_message("visualization_msgs/msg/MeshFile", "", no_data)

    def marker(
        key: tuple[str, int], shape: int, pose: Any, scale: Sequence[float], *rgba: float, text: str = ""
    ) -> Any:
        """`key` is the marker's namespace and id. Without a namespace, it deletes all earlier markers."""
        action, size = _ADD if key[0] else _DELETE_ALL, new_message("geometry_msgs/msg/Vector3", *scale)
        appearance = pose, size, new_message("std_msgs/msg/ColorRGBA", *rgba), lifetime, False
        unused: tuple[object, ...] = [], [], "", texture, []
        return new_message(
            "visualization_msgs/msg/Marker", header, *key, shape, action, *appearance, *unused, text, "", mesh, False
        )

    vehicle = 2 * vehicle_width_m, vehicle_width_m, vehicle_width_m / 2
    markers = [
        marker(("", 0), 0, new_pose((0, 0, 0)), (0, 0, 0), 0, 0, 0, 0),
        marker(("vehicle", 0), _CUBE, new_pose((-vehicle[0] / 2, 0, vehicle[2] / 2)), vehicle, *_BLUE, 1.0),
    ]
    for number, (pose, length_m) in enumerate(_corridor_segments(curvature), 1):
        markers.append(marker(("vehicle", number), _CUBE, pose, (length_m, vehicle_width_m, MIN_SIZE_M), *_BLUE, 0.25))
    labelled = _labelled_ids(tracks)
    for track, (x, y, z), velocity, covariance, width, height in located(tracks):
        number, alpha = track.id % 2**31, 0.9 if track.sighted else 0.3
        colour = _RED if is_alarming(track) else _YELLOW
        vx, vy, _ = velocity if track.ground_velocity is None else track.ground_velocity.tolist()
        variances, axes = np.linalg.eigh(covariance[:2, :2])
        minor_axis, major_axis = np.maximum(2 * _SIGMAS_FOR_95_PERCENT * np.sqrt(variances), MIN_SIZE_M)
        ellipse = new_pose((x, y, z), math.atan2(axes[1, 1], axes[0, 1]))
        arrow, speed = new_pose((x, y, z + MIN_SIZE_M), math.atan2(vy, vx)), max(math.hypot(vx, vy), MIN_SIZE_M)
        body, above = new_pose((x, y, z + height / 2)), new_pose((x, y, z + height + 1.5))
        markers += [
            marker(("bodies", number), _CYLINDER, body, (width, width, height), *colour, alpha),
            marker(("uncertainty", number), _CYLINDER, ellipse, (major_axis, minor_axis, MIN_SIZE_M), *colour, 0.2),
            marker(("velocities", number), _ARROW, arrow, (speed, 0.15, 0.15), *_WHITE, alpha),
        ]
        if track.id in labelled:
            markers.append(marker(("labels", number), _TEXT, above, (0.2, 0.2, 1.0), *_WHITE, 1.0, text=_label(track)))
    return message_bytes(MARKERS, markers)
