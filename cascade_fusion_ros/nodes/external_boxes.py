"""Converting another detector's boxes to the camera's pixels and our class names, and checking that they can be right.

A box that is impossible is dropped with a fault. Boxes that only look wrong cause a warning, and are still tracked.
"""

import math
from collections.abc import Sequence

import numpy as np

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.images import Size
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor
from cascade_fusion_ros.base.settings import BoxSettings
from cascade_fusion_ros.rig.view import CameraView

_COCO_PERSON = "0"
_MIN_SIDE_PX = 2.0  # a box with no longer side is in normalised coordinates
_SIZE_REMEDY = "set boxes.width, boxes.height and boxes.resize to the detector's input"
# Boxes in the pixels of a smaller network input stay in the left part of the image, and float above the road.
_SMALLER_INPUT_FRACTION = 0.6  # of the image's width
_BODY_HEIGHT_M, _MAX_BODY_ASPECT = 1.72, 0.5  # a box that is wider for its height does not show a whole person
_MAX_CHECKED_RANGE_M = 15.0  # further away, a slope of the road lifts people as much
_MIN_FLOATING_M, _MIN_FLOATING_FRACTION = 0.3, 0.25  # above the road, and of the camera's height
_FLOATING_BOXES_TO_WARN = 20  # in a row


def to_camera_pixels(box: Box, settings: BoxSettings, size: Size) -> Box:
    """Undo the way in which an image of `size` was fitted to the network's input."""
    network, camera = np.array([settings.width or size[0], settings.height or size[1]]), np.array(size)
    scale = network / camera
    if settings.resize != "stretched":
        scale[:] = scale.max() if settings.resize == "cropped" else scale.min()
    offset = np.zeros(2) if settings.resize == "padded_top_left" else (network - scale * camera) / 2
    (left, top), (right, bottom) = (([[box.left, box.top], [box.right, box.bottom]] - offset) / scale).tolist()
    return box._replace(left=left, top=top, right=right, bottom=bottom)


def _why_impossible(box: Box, size: Size) -> str | None:
    left, top, width, height = box.xywh
    if not math.isfinite(sum(box.xywh)) or min(width, height) < 0:
        return "a box's size is negative or not a number; check the detector"
    if not box.score:
        return "a box has no score; set boxes.default_score"
    if not 0 < box.score <= 1:
        return f"a box has the score {box.score:g}, which is not between 0 and 1; check the detector"
    if max(width, height) < _MIN_SIDE_PX:
        return "a box is about one pixel large; for normalised coordinates, set boxes.width and boxes.height to 1"
    if not (0 <= left + width / 2 <= size[0] and 0 <= top + height / 2 <= size[1]):
        return f"a box lies outside the CameraInfo's {size[0]}x{size[1]} pixels; {_SIZE_REMEDY}"
    return None


def _floats(box: Box, view: CameraView) -> bool | None:
    """Whether a person of usual height in this box would be well above the road. None if the box cannot tell."""
    assert view.base_from_camera is not None
    left, top, width, height = box.xywh
    is_whole = top > 1 and box.bottom < view.camera.size[1] - 1 and width < _MAX_BODY_ASPECT * height
    if box.name != "person" or not is_whole:
        return None
    head_and_feet = np.array([[left + width / 2, top], [left + width / 2, box.bottom]])
    rays = view.camera.rays(head_and_feet) @ view.base_from_camera[:3, :3].T
    head_slope, feet_slope = rays[:, 2] / np.hypot(rays[:, 0], rays[:, 1])
    if not head_slope - feet_slope > _BODY_HEIGHT_M / _MAX_CHECKED_RANGE_M:
        return None
    camera_height_m, range_m = view.base_from_camera[2, 3], _BODY_HEIGHT_M / (head_slope - feet_slope)
    return bool(camera_height_m + range_m * feet_slope > max(_MIN_FLOATING_M, _MIN_FLOATING_FRACTION * camera_height_m))


class BoxConverter:
    """Serves one stream of detections, and reports its faults to the monitor."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._has_seen_class_0 = False
        self._floating_boxes = 0

    def convert(self, boxes: Sequence[Box], settings: BoxSettings, view: CameraView) -> list[Box] | None:
        """Returns None if no box can be right, because the frame then says nothing about the road."""
        if bool(settings.width) != bool(settings.height):
            self._monitor.drop(Fault(Cause.BAD_BOXES, Level.ERROR, "set both boxes.width and boxes.height, or neither"))
            return None
        person_classes = {"person", "", class_key(settings.person_class or _COCO_PERSON)}
        converted, problem = [], None
        for box in boxes:
            name = "person" if class_key(box.name) in person_classes else box.name
            box = box._replace(name=name, score=box.score or settings.default_score)
            box = to_camera_pixels(box, settings, view.camera.size) if settings.width else box
            if reason := _why_impossible(box, view.camera.size):
                problem = f"bad boxes: {reason}"
            else:
                converted.append(box)
        if problem and not converted:
            self._monitor.drop(Fault(Cause.BAD_BOXES, Level.ERROR, f"{problem}; tracks/points is withheld"))
            return None
        if problem:
            self._monitor.warn(Fault(Cause.BAD_BOXES, Level.WARN, problem))
        if not settings.person_class:
            self._check_classes(boxes)
        if not settings.width:
            self._check_geometry(converted, view)
        return converted

    def _check_classes(self, boxes: Sequence[Box]) -> None:
        self._has_seen_class_0 |= any(box.name == _COCO_PERSON for box in boxes)
        if not self._has_seen_class_0 and (numbers := sorted({box.name for box in boxes if box.name.isdigit()})):
            message = f"no person of class 0 so far, only {', '.join(numbers[:8])}; set boxes.person_class"
            self._monitor.warn(Fault(Cause.BAD_BOXES, Level.WARN, message, "class"))

    def _check_geometry(self, boxes: Sequence[Box], view: CameraView) -> None:
        verdicts = [_floats(box, view) for box in boxes]
        if False in verdicts or any(box.right > _SMALLER_INPUT_FRACTION * view.camera.size[0] for box in boxes):
            self._floating_boxes = 0
        elif True in verdicts:
            self._floating_boxes += 1
            if self._floating_boxes >= _FLOATING_BOXES_TO_WARN:
                message = f"people's boxes do not reach down to the road; check the camera's pose, and {_SIZE_REMEDY}"
                self._monitor.warn(Fault(Cause.BAD_BOXES, Level.WARN, message, "suspect"))
