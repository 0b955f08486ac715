"""The steps around a YOLOv5 network: letterboxing and non-maximum suppression."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, Size, fit, resize

MAX_CANDIDATES = 3000
MAX_BOXES = 300
PADDING_GREY = 114  # what YOLOv5 was trained with


def canvas_for(image: Size, long_side: int, stride: int) -> Size:
    """The least input with sides that `stride` divides, for an image scaled to `long_side`."""
    width, height = (-(-side // stride) * stride for side in fit(image, long_side))
    return width, height


@dataclass(unsafe_hash=True)
class Letterbox:
    """Scales an image to fit a canvas, and maps what is found there back."""

    image: Size
    canvas: Size
    long_side: int
    heights: tuple[float, float] = 0, math.inf  # of the objects that it answers for, in the image's pixels

    def __post_init__(self) -> None:
        (width, height), canvas = self.image, self.canvas
        zoom = min(canvas[0] / width, canvas[1] / height, self.long_side / max(self.image))
        self.inner = max(1, round(width * zoom)), max(1, round(height * zoom))
        spare_x, spare_y = canvas[0] - self.inner[0], canvas[1] - self.inner[1]
        self.margins = spare_y // 2, spare_y - spare_y // 2, spare_x // 2, spare_x - spare_x // 2
        # For a row's centre and size.
        self.scale = np.tile(np.divide(self.image, self.inner, dtype=np.float32), 2)
        self.offset = -self.scale * np.array([spare_x // 2, spare_y // 2, 0, 0], np.float32)

    def pad(self, image: Array, value: float) -> Array:
        if self.inner == self.canvas:
            return image
        return cv2.copyMakeBorder(image, *self.margins, cv2.BORDER_CONSTANT, value=(value,) * 3)

    def apply(self, bgr: Array) -> Array:
        return self.pad(resize(bgr, self.inner), PADDING_GREY)

    def answers_for(self, heights: Any) -> Any:
        return (heights > self.heights[0]) & (heights < self.heights[1])

    def undo(self, rows: Array) -> Array:
        """The head's rows in the image's pixels."""
        boxes = rows[:, :4] * self.scale + self.offset
        return np.hstack([boxes, rows[:, 4:5] * self.answers_for(boxes[:, 3:]), rows[:, 5:]])


def suppress(rows: Array, classes: Mapping[int, str], size: Size, score: float, overlap: float) -> list[Box]:
    """The best boxes of the head's rows, best first. `classes` maps a score column to its name."""
    rows = rows[rows[:, 4] > score]
    boxes = []
    for column, name in classes.items():
        scores = rows[:, 4] * rows[:, 5 + column]
        best = np.argsort(-scores, kind="stable")[: min(MAX_CANDIDATES, int((scores > score).sum()))]
        xywh = rows[best, :4]
        xywh[:, :2] -= xywh[:, 2:] / 2
        kept = np.array(cv2.dnn.NMSBoxes(xywh.tolist(), scores[best].tolist(), score, overlap), int).ravel()
        corners = np.hstack([xywh[kept, :2], xywh[kept, :2] + xywh[kept, 2:]]).clip(0, size * 2)
        for (left, top, right, bottom), value in zip(corners.tolist(), scores[best][kept].tolist(), strict=True):
            if right > left and bottom > top:
                boxes.append(Box(name, left, top, right, bottom, value))
    return sorted(boxes, key=lambda box: -box.score)[:MAX_BOXES]
