"""The part of the image that shows the ego vehicle, such as its bonnet. Coordinates are normalised, from 0 to 1."""

import re
from pathlib import Path

import cv2
import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, read_image, to_grey

_CELLS = 512  # the mask is kept as a square grid with this many cells along each side
_MAX_MASKED_FRACTION = 0.6  # a box with more inside the mask is a reflection, or a part of the vehicle
_GREY_RANGE = 0.06, 0.94  # fractions of an image's white; between them, a pixel is neither black nor white
_MAX_GREY_FRACTION = 0.05  # of the pixels, which allows for soft edges and JPEG's artefacts
_PATH = np.array([[0.4, 0.45, 0.6, 0.7]])  # left, top, right and bottom: where someone ahead appears in most cameras
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_ONLY_NUMBERS = re.compile(r"[-+\de.,;\s()\[\]]+")


def _from_polygon(text: str) -> Array:
    values = np.array(re.findall(_NUMBER, text), float)
    if len(values) < 6 or len(values) % 2:
        raise InputError(f"the mask '{text}' needs three or more corners, as in '0,0.85 1,0.85 1,1 0,1'")
    if values.min() < 0 or values.max() > 1:
        raise InputError(f"the mask '{text}' must be in fractions of the width and the height, from 0 to 1")
    cells = np.zeros((_CELLS, _CELLS), np.uint8)
    cv2.fillPoly(cells, [np.round(values.reshape(-1, 2) * (_CELLS - 1)).astype(np.int32)], (1,))
    return cells


def _from_image(path: Path) -> Array:
    grey = cv2.resize(to_grey(read_image(path)), (_CELLS, _CELLS), interpolation=cv2.INTER_NEAREST)
    white = float(grey.max())
    if (fraction := np.mean((grey > _GREY_RANGE[0] * white) & (grey < _GREY_RANGE[1] * white))) > _MAX_GREY_FRACTION:
        raise InputError(
            f"the mask {path} is not black and white: {fraction:.0%} of it is grey; paint the vehicle white and all "
            "the rest black, with nothing left of the camera's image"
        )
    return (grey > white / 2).astype(np.uint8)


class Mask:
    """From the `mask` setting: a polygon, an image that is white on the vehicle, or nothing."""

    def __init__(self, setting: str) -> None:
        self._cells = np.zeros((_CELLS, _CELLS), np.uint8)
        self._integral: Array | None = None
        if text := setting.strip():
            self._cells = _from_polygon(text) if _ONLY_NUMBERS.fullmatch(text) else _from_image(Path(text).expanduser())
            if self._cells.all() or not self._cells.any():
                raise InputError(f"the mask {text} must mark a part of the image: the vehicle white, the rest black")
            self._integral = cv2.integral(self._cells)
            if self.covers(_PATH)[0]:
                raise InputError(
                    f"the mask {text} hides the vehicle's path in the middle of the image, so people there would be "
                    "ignored; it must mark the vehicle's own parts, which are white in an image"
                )

    def covers(self, corners: Array) -> Array:
        """Which boxes, given as rows of left, top, right and bottom, lie mostly on the vehicle."""
        if self._integral is None:
            return np.zeros(len(corners), bool)
        cells = np.clip(corners * _CELLS, 0, _CELLS)
        (left, top), (right, bottom) = np.floor(cells[:, :2]).astype(int).T, np.ceil(cells[:, 2:]).astype(int).T
        masked = (
            self._integral[bottom, right]
            - self._integral[top, right]
            - self._integral[bottom, left]
            + self._integral[top, left]
        )
        return masked > _MAX_MASKED_FRACTION * (right - left) * (bottom - top)

    def hides(self, points: Array) -> Array:
        """Which points are on the vehicle or outside the image."""
        x, y = points[..., 0], points[..., 1]
        outside = (np.minimum(x, y) <= 0) | (np.maximum(x, y) >= 1)
        if self._integral is None:
            return outside
        cells = np.clip(points * _CELLS, 0, _CELLS - 1).astype(int)
        return outside | (self._cells[cells[..., 1], cells[..., 0]] > 0)
