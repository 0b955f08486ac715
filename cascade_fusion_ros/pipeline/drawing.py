"""Draws the images that people look at: the operator's view, boxes on an image, and panels side by side."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box, is_person_class
from cascade_fusion_ros.base.images import Array, Size, resize, size_of, to_bgr, to_uint8
from cascade_fusion_ros.pipeline.annotator import HIGHLIGHT, Annotator, Colour
from cascade_fusion_ros.tracking.track import Track

_WHITE, _GREY, _RED, _AMBER = (255, 255, 255), (210, 210, 210), (30, 30, 200), (0, 120, 210)
_COVERAGE_COLOUR = (255, 200, 120)
ALARM = (70, 70, 255)

_OUTLINE_MARGIN_PX = 32
_ALARM_S = 2.5  # someone with a shorter time to collision is drawn in red
_NEAR_M, _PATH_HALF_WIDTH_M = 15.0, 1.5  # someone within either gets a label
_MAX_LABELLED = 4


class _CoverageOutline:
    """The edge of the thermal camera's view in the fused image. It is cached for as long as the map stays the same."""

    def __init__(self) -> None:
        self._cached: tuple[Array, Size, list[Array]] | None = None

    def __call__(self, coverage: Array, size: Size) -> list[Array]:
        cached = self._cached
        if cached is None or cached[0] is not coverage or cached[1] != size:
            # Where the thermal view reaches a side of the image, the margin moves the line out of sight.
            margin = _OUTLINE_MARGIN_PX
            inside = np.pad(resize(coverage, size) >= 0.5, margin, "edge").astype(np.uint8)
            lines, _ = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(-margin, -margin))
            self._cached = cached = coverage, size, list(lines)
        return cached[2]


_coverage_outline = _CoverageOutline()


def draw_boxes(image: Array, boxes: Sequence[Box], *, tagged: bool = True) -> Array:
    """A BGR copy with the boxes on it. `tagged` adds each one's class and score."""
    annotator = Annotator(to_bgr(to_uint8(image)).copy())
    for box in reversed(boxes):
        annotator.box(box, HIGHLIGHT)
    if tagged:
        annotator.labels([(box, f"{box.name} {box.score:.2f}", HIGHLIGHT) for box in boxes], boxes)
    return annotator.canvas


def is_alarming(track: Track) -> bool:
    return track.time_to_collision_s < _ALARM_S


def needs_label(tracks: Sequence[Track]) -> list[Track]:
    """The few tracks that are near or in the vehicle's path, the most urgent first. Without positions, the tallest."""

    def matters(track: Track) -> bool:
        if track.position is None or math.isfinite(track.time_to_collision_s):
            return True
        ahead, left = track.position[:2]
        return bool(math.hypot(ahead, left) < _NEAR_M or (ahead > 0 and abs(left) < _PATH_HALF_WIDTH_M))

    def urgency(track: Track) -> tuple[float, ...]:
        return track.time_to_collision_s, track.distance or math.inf, track.top - track.bottom

    return sorted(filter(matters, tracks), key=urgency)[:_MAX_LABELLED]


def _colour(track: Track) -> Colour:
    if is_alarming(track):
        return ALARM
    return HIGHLIGHT if is_person_class(track.name) else _GREY


def _label(track: Track) -> str:
    text = f"#{track.id}" if is_person_class(track.name) else f"{track.name} #{track.id}"
    if (distance := track.distance) is not None:
        text += f": {distance:.1f} m" if distance < 9.95 else f": {distance:.0f} m"
    if is_alarming(track):
        text += f", {track.time_to_collision_s:.1f} s"
    return text if track.sighted else f"{text}?"


def _draw_tracks(annotator: Annotator, tracks: Sequence[Track]) -> None:
    in_image = []
    for track in sorted(tracks, key=is_alarming):  # alarms come last, so that they lie on top
        if annotator.box(track.box, _colour(track), corners_only=not track.sighted):
            in_image.append(track)
    labels = [(track.box, _label(track), _colour(track)) for track in needs_label(in_image)]
    annotator.labels(labels, [track.box for track in in_image])


def _draw_detections(annotator: Annotator, boxes: Sequence[Box]) -> None:
    for box in boxes:
        annotator.box(box, HIGHLIGHT if is_person_class(box.name) else _GREY)
    annotator.labels([(box, box.name, _GREY) for box in boxes if not is_person_class(box.name)], boxes)


def operator_view(
    image: Array,
    detections: Sequence[Box] | None,
    tracks: Sequence[Track] | None,
    coverage: Array | None,
    failed: Mapping[str, str],
    blocked: Array | None = None,
    *,
    in_grace: bool = False,
) -> Array:
    """A BGR copy with the tracks, the edge of the thermal camera's view, and a banner for each failed camera.

    The detections are drawn only if `tracks` is None. `failed` maps a camera's name to its state, and `blocked` is a
    mask of what seems to be hidden by dirt on a lens. `in_grace` makes the banner a warning of a short outage.
    """
    annotator = Annotator(to_bgr(to_uint8(image)).copy())
    if coverage is not None and "thermal" not in failed:
        outline = _coverage_outline(coverage, size_of(image))
        cv2.polylines(annotator.canvas, outline, True, _COVERAGE_COLOUR, annotator.thickness)
    banners = [
        f"{camera.upper()} CAMERA {'INTERRUPTED' if in_grace and camera == 'thermal' else 'FAILED'}: {state}"
        for camera, state in failed.items()
    ]
    if blocked is not None and blocked.any():
        annotator.hatch(blocked, _RED)
        banners.append("A LENS SEEMS BLOCKED WHERE STRIPED")
    annotator.banners(banners, _WHITE, _AMBER if in_grace and "visible" not in failed else _RED)
    if tracks is None:
        _draw_detections(annotator, detections or ())
    else:
        _draw_tracks(annotator, tracks)
    return annotator.canvas


def side_by_side(views: Mapping[str, Array | None], size: Size) -> Array:
    """Captioned panels of one size in a row. No view is stretched, and a missing one says so."""
    width, height = size
    row = np.zeros((height, width * len(views), 3), np.uint8)
    for index, (caption, view) in enumerate(views.items()):
        panel = row[:, index * width : (index + 1) * width]
        annotator = Annotator(panel)
        if view is None:
            annotator.write_centred("NO SIGNAL", _WHITE)
        else:
            scale = min(np.divide(size, size_of(view)))
            columns, rows = (max(1, round(side * scale)) for side in size_of(view))
            left, top = (width - columns) // 2, (height - rows) // 2
            panel[top : top + rows, left : left + columns] = to_bgr(resize(to_uint8(view), (columns, rows)))
        annotator.write(caption, 0, 0, _WHITE)
    return row
