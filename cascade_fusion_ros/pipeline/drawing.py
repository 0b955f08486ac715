"""Pictures for people: the operator's view, boxes on an image, and views side by side."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.images import Array, Size, resize, size_of, to_bgr, to_uint8
from cascade_fusion_ros.pipeline.pen import HIGHLIGHT, Pen
from cascade_fusion_ros.tracking.tracks import Track

_WHITE, _GREY, _RED = (255, 255, 255), (210, 210, 210), (30, 30, 200)
_COVERAGE_COLOUR = (255, 200, 120)
_MARGIN = 32


class _Outline:
    """The edge of a coverage map, kept for as long as the same map is shown."""

    def __init__(self) -> None:
        self._kept: tuple[Array, Size, list[Array]] | None = None

    def __call__(self, coverage: Array, size: Size) -> list[Array]:
        kept = self._kept
        if kept is None or kept[0] is not coverage or kept[1] != size:
            # Thermal fades out towards its edge. The margin keeps the line off the sides that it covers.
            inside = np.pad(resize(coverage, size) >= 0.5, _MARGIN, "edge").astype(np.uint8)
            lines = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(-_MARGIN, -_MARGIN))[0]
            self._kept = kept = coverage, size, list(lines)
        return kept[2]


_outline = _Outline()


def draw_boxes(image: Array, boxes: Sequence[Box], *, tagged: bool = True) -> Array:
    """A BGR copy with the boxes on it."""
    pen = Pen(to_bgr(to_uint8(image)).copy())
    for box in reversed(boxes):
        pen.frame(box, HIGHLIGHT)
    if tagged:
        pen.labels([(box, f"{box.name} {box.score:.2f}", HIGHLIGHT) for box in boxes])
    return pen.canvas


def operator_view(
    image: Array,
    detections: Sequence[Box] | None,
    tracks: Sequence[Track] | None,
    coverage: Array | None,
    failed: Mapping[str, str],
) -> Array:
    """A BGR copy with the people, the edge of the thermal camera's view, and a banner for each failed camera.

    `failed` maps a camera's name to its state. A prediction has only the corners of its box, and a question mark.
    """
    pen = Pen(to_bgr(to_uint8(image)).copy())
    if coverage is not None and "thermal" not in failed:
        cv2.polylines(pen.canvas, _outline(coverage, size_of(image)), True, _COVERAGE_COLOUR, pen.thickness)
    followed = {track.id for track in tracks or ()}
    shown = [(track.box, track.sighted, track.distance) for track in tracks or ()]
    shown += [(box, True, None) for box in detections or () if box.id not in followed]
    # Where labels run out of room, the nearest people keep theirs.
    shown.sort(key=lambda item: (item[2] or math.inf, item[0].top - item[0].bottom))
    labels = []
    for box, sighted, distance in shown:
        person = class_key(box.name) == "person"
        words = [] if person else [box.name]
        words += [] if box.id is None else [f"#{box.id}" + ":" * (distance is not None)]
        words += [] if distance is None else [f"{distance:.{int(distance < 9.95)}f} m"]
        colour = HIGHLIGHT if person else _GREY
        if pen.frame(box, colour, whole=sighted):
            labels.append((box, (" ".join(words) or box.name) + "?" * (not sighted), colour))
    banners = [f"{camera.upper()} CAMERA FAILED: {state.replace('_', ' ')}" for camera, state in failed.items()]
    pen.banners(banners, _WHITE, _RED)
    pen.labels(labels)
    return pen.canvas


def side_by_side(views: Mapping[str, Array | None], size: Size) -> Array:
    """Captioned panels of one size in a row. No view is stretched, and a missing one says so."""
    width, height = size
    row = np.zeros((height, width * len(views), 3), np.uint8)
    for index, (caption, view) in enumerate(views.items()):
        panel = row[:, index * width : (index + 1) * width]
        if view is not None:
            scale = min(np.divide(size, size_of(view)))
            w, h = (max(1, round(side * scale)) for side in size_of(view))
            left, top = (width - w) // 2, (height - h) // 2
            panel[top : top + h, left : left + w] = to_bgr(resize(to_uint8(view), (w, h)))
        Pen(panel).write(caption if view is not None else f"{caption}: NO SIGNAL", 0, 0, _WHITE)
    return row
