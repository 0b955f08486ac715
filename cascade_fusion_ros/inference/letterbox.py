"""The steps around a YOLOv5 network: letterboxing and non-maximum suppression."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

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


@dataclass(frozen=True)
class Letterbox:
    """Scales an image to fit a canvas, and maps what is found there back."""

    image: Size
    canvas: Size
    long_side: int

    @property
    def zoom(self) -> float:
        return min(self.canvas[0] / self.image[0], self.canvas[1] / self.image[1], self.long_side / max(self.image))

    @cached_property
    def inner(self) -> Size:
        return max(1, round(self.image[0] * self.zoom)), max(1, round(self.image[1] * self.zoom))

    @property
    def margins(self) -> tuple[int, int, int, int]:
        """Top, bottom, left and right."""
        spare_x, spare_y = self.canvas[0] - self.inner[0], self.canvas[1] - self.inner[1]
        return spare_y // 2, spare_y - spare_y // 2, spare_x // 2, spare_x - spare_x // 2

    @property
    def scale(self) -> Array:
        """With `offset`, it takes a row's centre and size to the image's pixels."""
        return np.tile(np.divide(self.image, self.inner, dtype=np.float32), 2)

    @property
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
        """The head's rows in the image's pixels."""
        return np.hstack([rows[:, :4] * self.scale + self.offset, rows[:, 4:]])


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
