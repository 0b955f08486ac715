"""Frames, labels and banners whose size follows the picture's, and which survive a viewer that halves it."""

from collections.abc import Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, size_of

Colour = tuple[int, int, int]

HIGHLIGHT, _BLACK = (0, 220, 255), (0, 0, 0)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_PLAIN_SIDE = 640  # smaller pictures keep this one's letters, which are the least that can be read
_MOST_LABELS, _ROWS = 40, 4
_LETTER_SIZE = 0.6


class Annotator:
    """Draws on `canvas` itself."""

    def __init__(self, canvas: Array) -> None:
        self.canvas = canvas
        self._width, self._height = size_of(canvas)
        self._scale = max(1.0, max(size_of(canvas)) / _PLAIN_SIDE)
        self.thickness = round(2 * self._scale)
        self._gap = self.thickness + 1
        self._row = round(20 * self._scale)
        self._taken: list[tuple[int, int, int, int]] = []

    def _around(self, box: Box) -> tuple[int, int, int, int]:
        """Just outside the box, so that a line covers nothing of a small person."""
        left, top, right, bottom = (round(value) for value in box[1:5])
        return left - self._gap, top - self._gap, right + self._gap - 1, bottom + self._gap - 1

    def frame(self, box: Box, colour: Colour, *, whole: bool = True) -> bool:
        """All of it or only its corners. Returns whether the box is in the picture."""
        if not (box.right > 0 and box.bottom > 0 and box.left < self._width and box.top < self._height):
            return False
        left, top, right, bottom = self._around(box)
        if whole:
            lines = [[(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]]
        else:
            arm = max(2, min(right - left, bottom - top) // 4)
            ends = [(left, left + arm), (right, right - arm)], [(top, top + arm), (bottom, bottom - arm)]
            lines = [[(x, inner_y), (x, y), (inner_x, y)] for x, inner_x in ends[0] for y, inner_y in ends[1]]
        cv2.polylines(self.canvas, np.array(lines, np.int32), False, colour, self.thickness)
        return True

    def hatch(self, mask: Array, colour: Colour) -> None:
        """Thin stripes over a mask's pixels, which leave the picture to be seen."""
        stripes = np.zeros_like(mask)
        for left in range(-self._height, self._width, 2 * self._row):
            cv2.line(stripes, (left, self._height), (left + self._height, 0), (1,), self.thickness)
        self.canvas[np.logical_and(stripes, mask)] = colour

    def _length(self, text: str, size: float = 1.0) -> int:
        return cv2.getTextSize(text, _FONT, _LETTER_SIZE * size * self._scale, self.thickness)[0][0] + 2 * self._gap

    def write(self, text: str, left: int, top: int, colour: Colour) -> None:
        """On a dark strip."""
        corner = left + self._length(text) - 1, top + self._row - 1
        cv2.rectangle(self.canvas, (left, top), corner, _BLACK, cv2.FILLED)
        self._letters(text, left + self._gap, top, colour, 1.0)

    def _letters(self, text: str, left: int, top: int, colour: Colour, size: float) -> None:
        origin = left, top + round(0.78 * size * self._row)
        scale = _LETTER_SIZE * size * self._scale
        cv2.putText(self.canvas, text, origin, _FONT, scale, colour, self.thickness, cv2.LINE_AA)

    def notice(self, text: str, colour: Colour) -> None:
        """Across the middle, as large as fits."""
        size = min(0.7 * self._width / self._length(text), self._height / self._row / 2)
        left, top = (self._width - self._length(text, size)) // 2, round(self._height - size * self._row) // 2
        self._letters(text, left, top, colour, size)

    def banners(self, texts: Sequence[str], colour: Colour, ground: Colour) -> None:
        """Along the top, where no one walks, and below the row that a panel's caption takes."""
        top = self._row
        for text in texts:
            size = min(1.2, 0.9 * self._width / self._length(text))
            bottom = top + round(size * self._row) + 2 * self._gap
            cv2.rectangle(self.canvas, (0, top), (self._width, bottom), ground, cv2.FILLED)
            self._letters(text, (self._width - self._length(text, size)) // 2, top + self._gap, colour, size)
            self._taken.append((0, top, self._width, bottom))
            top = bottom

    def labels(self, labels: Sequence[tuple[Box, str, Colour]], boxes: Sequence[Box]) -> None:
        """Above or below its box, each covers no other label and none of `boxes`. One without room is left out."""
        taken = np.array(self._taken + [self._around(box) for box in boxes], int).reshape(-1, 4)
        placed = []
        for box, text, colour in labels[:_MOST_LABELS]:
            left, top, right, bottom = self._around(box)
            length, middle = self._length(text), (left + right) // 2
            x = max(0, min(middle - length // 2, self._width - length))
            column = taken[(taken[:, 0] < x + length) & (taken[:, 2] > x)][:, 1::2].tolist()
            steps = range(0, _ROWS * (self._row + 1), self._row // 2 + 1)
            places = [y for step in steps for y in (top - self._row - step, bottom + 1 + step)]
            if bottom - top > self._height / 2:  # someone so near leaves little room, and a label hides little
                column = [rows for rows in column if rows != [top, bottom]]
                places.append(self._height - self._row)
            for y in places:
                if 0 <= y <= self._height - self._row and all(b < y or a >= y + self._row for a, b in column):
                    cv2.line(self.canvas, (middle, y), (middle, top if y < top else bottom), colour, self.thickness)
                    placed.append((text, x, y, colour))
                    taken = np.vstack([taken, (x, y, x + length, y + self._row)])
                    break
        for label in placed:  # after the lines, so that none crosses out a label
            self.write(*label)
