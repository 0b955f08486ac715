"""A YOLOv5 network's pre- and post-processing: letterboxing and non-maximum suppression."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, Size, fit, resize

MAX_CANDIDATES = 3000  # of each class, before non-maximum suppression
MAX_BOXES = 300  # after it
PADDING_GREY = 114  # what YOLOv5 was trained with


def canvas_for(image: Size, long_side: int, stride: int) -> Size:
    """The smallest network input whose sides `stride` divides, for an image scaled to `long_side`."""
    width, height = (-(-side // stride) * stride for side in fit(image, long_side))
    return width, height


@dataclass(frozen=True)
class Letterbox:
    """Scales and pads an image to fit the network's input, the canvas, and maps boxes on the canvas back."""

    image: Size
    canvas: Size
    long_side: int

    @cached_property
    def zoom(self) -> float:
        return min(self.canvas[0] / self.image[0], self.canvas[1] / self.image[1], self.long_side / max(self.image))

    @cached_property
    def inner(self) -> Size:
        """The size of the scaled image, without the padding."""
        return max(1, round(self.image[0] * self.zoom)), max(1, round(self.image[1] * self.zoom))

    @property
    def margins(self) -> tuple[int, int, int, int]:
        """Top, bottom, left and right."""
        spare_x, spare_y = self.canvas[0] - self.inner[0], self.canvas[1] - self.inner[1]
        return spare_y // 2, spare_y - spare_y // 2, spare_x // 2, spare_x - spare_x // 2

    @cached_property
    def scale(self) -> Array:
        """A box's centre and size on the canvas, times `scale` plus `offset`, are in the image's pixels."""
        return np.tile(np.divide(self.image, self.inner, dtype=np.float32), 2)

    @cached_property
    def offset(self) -> Array:
        top, _, left, _ = self.margins
        return -self.scale * np.array([left, top, 0, 0], np.float32)

    def pad(self, image: Array, value: float) -> Array:
        if self.inner == self.canvas:
            return image
        return cv2.copyMakeBorder(image, *self.margins, cv2.BORDER_CONSTANT, value=(value,) * 3)

    def apply(self, bgr: Array) -> Array:
        return self.pad(resize(bgr, self.inner), PADDING_GREY)

    def undo(self, rows: Array) -> Array:
        """Convert the network's output rows to the image's pixels."""
        return np.hstack([rows[:, :4] * self.scale + self.offset, rows[:, 4:]])


def non_max_suppression(rows: Array, classes: Mapping[int, str], size: Size, min_score: float, iou: float) -> list[Box]:
    """The detections in an image of `size`, best first.

    A row is centre x, centre y, width, height, objectness and the class scores. `classes` names the wanted scores.
    """
    rows = rows[rows[:, 4] > min_score]
    boxes = []
    for column, name in classes.items():
        scores = rows[:, 4] * rows[:, 5 + column]
        best = np.argsort(-scores, kind="stable")[: min(MAX_CANDIDATES, int((scores > min_score).sum()))]
        xywh = rows[best, :4]
        xywh[:, :2] -= xywh[:, 2:] / 2
        kept = np.array(cv2.dnn.NMSBoxes(xywh.tolist(), scores[best].tolist(), min_score, iou), int).ravel()
        corners = np.hstack([xywh[kept, :2], xywh[kept, :2] + xywh[kept, 2:]]).clip(0, size * 2)
        for (left, top, right, bottom), value in zip(corners.tolist(), scores[best][kept].tolist(), strict=True):
            if right > left and bottom > top:
                boxes.append(Box(name, left, top, right, bottom, value))
    return sorted(boxes, key=lambda box: -box.score)[:MAX_BOXES]
