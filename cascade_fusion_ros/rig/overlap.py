"""The part of the scene that both cameras see, and how well their edges match in it."""

from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, fit, size_of, to_grey, to_uint8
from cascade_fusion_ros.rig.edges import correlation, edge_field, energy, has_edges, spectrum
from cascade_fusion_ros.rig.geometry import grid
from cascade_fusion_ros.rig.registration import Warp

_LONG_SIDE = 160
_MOST_DETAIL = 2.5  # times that of a thumbnail of the whole image
_REACH = 24


class Edges(NamedTuple):
    """A thumbnail's edges, at unit energy."""

    field: Array
    spectrum: Array


def _spread(warp: Warp, count: int) -> Array:
    """count x count visible pixels, spread evenly."""
    return grid(*((np.arange(count) + 0.5) * side / count - 0.5 for side in warp.size))


class Overlap:
    def __init__(self, warp: Warp) -> None:
        self._warp, pixels = warp, _spread(warp, 48)
        places = warp.at(pixels)
        seen = ((places > -0.5) & (places < np.subtract(warp.thermal_size, 0.5))).all(axis=1)
        self.of_visible, self.of_thermal, self.usable = float(seen.mean()), 0.0, False
        self.steps = np.eye(2)  # thermal pixels for each visible one, as a matrix that also knows of mirroring
        if seen.sum() < 16:
            return
        self.steps = np.linalg.lstsq(pixels[seen] - pixels[seen].mean(0), places[seen], rcond=None)[0].T
        self.of_thermal = (
            self.of_visible * abs(np.linalg.det(self.steps)) * np.prod(warp.size) / np.prod(warp.thermal_size)
        )

        half_step = np.divide(warp.size, 96)
        left, top = np.rint(pixels[seen].min(0) + 0.5 - half_step).astype(int)
        right, bottom = np.rint(pixels[seen].max(0) + 0.5 + half_step).astype(int)
        self._box, extent = np.s_[top : max(bottom, top + 1), left : max(right, left + 1)], (right - left, bottom - top)
        long_side = min(_LONG_SIDE, round(_MOST_DETAIL * _LONG_SIDE * max(extent) / max(warp.size)))
        self._size = width, height = fit((max(1, extent[0]), max(1, extent[1])), long_side)
        self.pixel = np.divide(extent, self._size)  # of a thumbnail, in visible pixels
        self.usable = min(self._size) > _REACH
        self._shape = _padded(height), _padded(width)
        inside = np.ones((height, width), bool) if warp.coverage is None else self._shrunk(warp.coverage) > 0
        # Filters make edges along the border, which would always match.
        self._valid = cv2.erode(inside.astype(np.float32), np.ones((5, 5), np.uint8), borderValue=0)
        self._area = max(1.0, float(self._valid.sum()))

    def serves(self, warp: Warp) -> bool:
        """Whether a warp is this one's, give or take the pitching of the vehicle."""
        own = self._warp
        if warp is own or (warp.size, warp.thermal_size) != (own.size, own.thermal_size):
            return warp is own
        pixels = _spread(warp, 8)
        return bool(np.median(np.hypot(*(warp.at(pixels) - own.at(pixels)).T)) < max(own.thermal_size) / 640)

    def thumbnail(self, image: Array) -> Array:
        return to_grey(to_uint8(self._shrunk(image)))

    def _shrunk(self, image: Array) -> Array:
        return cv2.resize(cv2.resize(image[self._box], (2 * self._size[0], 2 * self._size[1])), self._size)

    def edges(self, thumbnail: Array) -> Edges | None:
        """None if it has too few."""
        field = edge_field(thumbnail, self._valid)
        total = energy(field)
        if not has_edges(thumbnail, total / self._area):
            return None
        field *= np.float32(total**-0.5)
        return Edges(field, spectrum(field, self._shape))


def match(first: Edges, second: Edges) -> Array:
    """The correlation for each shift of the second thumbnail."""
    return correlation(first.spectrum * second.spectrum.conj(), (_REACH, _REACH))


def moved(image: Array, shift: Array, matrix: Array | None = None) -> Array:
    """Transformed about its centre, then shifted."""
    matrix = np.eye(2) if matrix is None else matrix
    centre = np.subtract(size_of(image), 1) / 2
    affine = np.column_stack([matrix, centre - matrix @ centre + shift])
    return cv2.warpAffine(image, affine, size_of(image), borderMode=cv2.BORDER_REPLICATE)


def _padded(side: int) -> int:
    """A length that is quick to transform. What wraps around at the larger shifts adds only a little noise."""
    return cv2.getOptimalDFTSize(max(-(-side // 32) * 32, 2 * _REACH + 16))
