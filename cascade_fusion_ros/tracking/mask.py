"""What of the picture is the vehicle's own, such as its bonnet. Places here are shares of the width and the height."""

import re
from pathlib import Path

import cv2
import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, read_image, to_grey

_CELLS = 512  # along each side
_OWN_SHARE = 0.6  # of a box: with more in the mask it is a reflection, or a part of the vehicle
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_ONLY_NUMBERS = re.compile(r"[-+\de.,;\s()\[\]]+")


def _polygon(text: str) -> Array:
    values = np.array(re.findall(_NUMBER, text), float)
    if len(values) < 6 or len(values) % 2:
        raise InputError(f"the mask '{text}' needs three or more corners, as in '0,0.85 1,0.85 1,1 0,1'")
    if values.min() < 0 or values.max() > 1:
        raise InputError(f"the mask '{text}' must be in shares of the width and the height, from 0 to 1")
    cells = np.zeros((_CELLS, _CELLS), np.uint8)
    cv2.fillPoly(cells, [np.round(values.reshape(-1, 2) * (_CELLS - 1)).astype(np.int32)], (1,))
    return cells


def _painted(path: Path) -> Array:
    grey = cv2.resize(to_grey(read_image(path)), (_CELLS, _CELLS), interpolation=cv2.INTER_NEAREST)
    return (grey > grey.max() / 2).astype(np.uint8)


class Mask:
    """From the `mask` setting: a polygon, an image that is white on the vehicle, or nothing."""

    def __init__(self, setting: str) -> None:
        self._cells = np.zeros((_CELLS, _CELLS), np.uint8)
        self._sums: Array | None = None
        if text := setting.strip():
            self._cells = _polygon(text) if _ONLY_NUMBERS.fullmatch(text) else _painted(Path(text).expanduser())
            if self._cells.all() or not self._cells.any():
                raise InputError(f"the mask {text} must mark a part of the picture: the vehicle white, the rest black")
            self._sums = cv2.integral(self._cells)

    def holds(self, corners: Array) -> Array:
        """Which boxes lie mostly on the vehicle."""
        if self._sums is None:
            return np.zeros(len(corners), bool)
        cells = np.clip(corners * _CELLS, 0, _CELLS)
        (left, top), (right, bottom) = np.floor(cells[:, :2]).astype(int).T, np.ceil(cells[:, 2:]).astype(int).T
        own = self._sums[bottom, right] - self._sums[top, right] - self._sums[bottom, left] + self._sums[top, left]
        return own > _OWN_SHARE * (right - left) * (bottom - top)

    def hides(self, points: Array) -> Array:
        """Which points are on the vehicle or outside the picture."""
        x, y = points[..., 0], points[..., 1]
        outside = (np.minimum(x, y) <= 0) | (np.maximum(x, y) >= 1)
        if self._sums is None:
            return outside
        cells = np.clip(points * _CELLS, 0, _CELLS - 1).astype(int)
        return outside | (self._cells[cells[..., 1], cells[..., 0]] > 0)
