"""Draws boxes, labels and banners. Their size follows the image's, and they stay visible in a viewer that halves it."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, size_of

Colour = tuple[int, int, int]  # BGR
Rectangle = tuple[int, int, int, int]  # left, top, right and bottom, in pixels

HIGHLIGHT, _BLACK = (0, 220, 255), (0, 0, 0)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_REFERENCE_SIDE_PX = 640  # the long side of the image for which the next three sizes are given
_FONT_SCALE, _LINE_HEIGHT_PX, _THICKNESS_PX = 0.6, 20, 2
_SMALLEST_SCALE = 0.5  # smaller letters cannot be read, even in a viewer that enlarges the image
_MAX_LABELS = 40
_FARTHEST_LABEL_LINES = 4  # from its box


class Annotator:
    """Draws on `canvas` in place."""

    def __init__(self, canvas: Array) -> None:
        self.canvas = canvas
        self._width, self._height = size_of(canvas)
        ratio = max(self._width, self._height) / _REFERENCE_SIDE_PX
        self._scale = max(ratio, math.sqrt(ratio), _SMALLEST_SCALE)  # letters shrink more slowly than the image
        self.thickness = round(_THICKNESS_PX * self._scale)
        self._padding = self.thickness + 1
        self._line_height = round(_LINE_HEIGHT_PX * self._scale)
        self._banners: list[Rectangle] = []

    def box(self, box: Box, colour: Colour, *, corners_only: bool = False) -> bool:
        """Outline a box, and return whether any of it is in the image."""
        if not (box.right > 0 and box.bottom > 0 and box.left < self._width and box.top < self._height):
            return False
        left, top, right, bottom = self._outline(box)
        lines = [[(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]]
        if corners_only:
            arm = max(2, min(right - left, bottom - top) // 4)
            xs, ys = [(left, left + arm), (right, right - arm)], [(top, top + arm), (bottom, bottom - arm)]
            lines = [[(x, inner_y), (x, y), (inner_x, y)] for x, inner_x in xs for y, inner_y in ys]
        cv2.polylines(self.canvas, np.array(lines, np.int32), False, colour, self.thickness)
        return True

    def hatch(self, mask: Array, colour: Colour) -> None:
        """Draw thin diagonal stripes over a mask's pixels, so that the image still shows between them."""
        stripes = np.zeros_like(mask)
        for left in range(-self._height, self._width, 2 * self._line_height):
            cv2.line(stripes, (left, self._height), (left + self._height, 0), (1,), self.thickness)
        self.canvas[np.logical_and(stripes, mask)] = colour

    def write(self, text: str, left: int, top: int, colour: Colour) -> None:
        """Write one line on a black background."""
        corner = left + self._text_width(text) - 1, top + self._line_height - 1
        cv2.rectangle(self.canvas, (left, top), corner, _BLACK, cv2.FILLED)
        self._put_text(text, left + self._padding, top, colour)

    def write_centred(self, text: str, colour: Colour) -> None:
        """Write across the middle of the image, as large as fits."""
        zoom = min(0.7 * self._width / self._text_width(text), self._height / self._line_height / 2)
        left = (self._width - self._text_width(text, zoom)) // 2
        self._put_text(text, left, round(self._height - zoom * self._line_height) // 2, colour, zoom)

    def banners(self, texts: Sequence[str], colour: Colour, background: Colour) -> None:
        """Stack banners along the top, where nobody walks. The first line stays free for a panel's caption."""
        top = self._line_height
        for text in texts:
            zoom = min(1.2, 0.9 * self._width / self._text_width(text))
            bottom = top + round(zoom * self._line_height) + 2 * self._padding
            cv2.rectangle(self.canvas, (0, top), (self._width, bottom), background, cv2.FILLED)
            self._put_text(text, (self._width - self._text_width(text, zoom)) // 2, top + self._padding, colour, zoom)
            self._banners.append((0, top, self._width, bottom))
            top = bottom

    def labels(self, labels: Sequence[tuple[Box, str, Colour]], boxes: Sequence[Box]) -> None:
        """Put each label above or below its box, clear of `boxes` and other labels. One without room is left out."""
        occupied = np.array(self._banners + [self._outline(box) for box in boxes], int).reshape(-1, 4)
        placed = []
        for box, text, colour in labels[:_MAX_LABELS]:
            left, top, right, bottom = self._outline(box)
            width, middle = self._text_width(text), (left + right) // 2
            x = max(0, min(middle - width // 2, self._width - width))
            in_the_way = occupied[(occupied[:, 0] < x + width) & (occupied[:, 2] > x)]
            if (y := self._free_row(top, bottom, in_the_way[:, 1::2].tolist())) is not None:
                cv2.line(self.canvas, (middle, y), (middle, top if y < top else bottom), colour, self.thickness)
                placed.append((text, x, y, colour))
                occupied = np.vstack([occupied, (x, y, x + width, y + self._line_height)])
        for label in placed:  # after the leader lines, so that none crosses out a label
            self.write(*label)

    def _free_row(self, top: int, bottom: int, occupied: list[list[int]]) -> int | None:
        """The top row of the free line nearest to a box. `occupied` holds the top and bottom of each obstacle."""
        line, lowest = self._line_height, self._height - self._line_height
        distances = range(0, _FARTHEST_LABEL_LINES * (line + 1), line // 2 + 1)
        candidates = [y for distance in distances for y in (top - line - distance, bottom + 1 + distance)]
        if bottom - top > self._height / 2:  # someone so near leaves little room, and a label hides little of them
            occupied = [rows for rows in occupied if rows != [top, bottom]]
            candidates.append(lowest)
        free = (y for y in candidates if all(end < y or start >= y + line for start, end in occupied))
        return next((y for y in free if 0 <= y <= lowest), None)

    def _outline(self, box: Box) -> Rectangle:
        """Just outside the box, so that the line covers nothing of a small person."""
        left, top, right, bottom = (round(value) for value in (box.left, box.top, box.right, box.bottom))
        return left - self._padding, top - self._padding, right + self._padding - 1, bottom + self._padding - 1

    def _text_width(self, text: str, zoom: float = 1.0) -> int:
        (width, _), _ = cv2.getTextSize(text, _FONT, _FONT_SCALE * zoom * self._scale, self.thickness)
        return width + 2 * self._padding

    def _put_text(self, text: str, left: int, top: int, colour: Colour, zoom: float = 1.0) -> None:
        baseline = left, top + round(0.78 * zoom * self._line_height)
        font_scale = _FONT_SCALE * zoom * self._scale
        cv2.putText(self.canvas, text, baseline, _FONT, font_scale, colour, self.thickness, cv2.LINE_AA)
