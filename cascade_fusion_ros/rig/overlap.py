"""The part of the scene that both cameras see, and how well their edges match in it."""

from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, fit, size_of, to_grey, to_uint8
from cascade_fusion_ros.rig.edges import correlation, edge_field, energy, has_edges, spectrum
from cascade_fusion_ros.rig.geometry import grid
from cascade_fusion_ros.rig.registration import Warp

_THUMBNAIL_SIDE = 160  # pixels along the long side
_MAX_ZOOM = 2.5  # of a small overlap's thumbnail, compared with a thumbnail of the whole image
_SEARCH_RADIUS = 24  # thumbnail pixels


class Edges(NamedTuple):
    """A thumbnail's edge field, scaled to unit energy, and its Fourier transform."""

    field: Array
    spectrum: Array


def _sample_grid(warp: Warp, count: int) -> Array:
    """count x count visible pixels, spread evenly."""
    return grid(*((np.arange(count) + 0.5) * side / count - 0.5 for side in warp.size))


class Overlap:
    """The region that both cameras see. `of_visible` and `of_thermal` are its fraction of each image."""

    def __init__(self, warp: Warp) -> None:
        self._warp, pixels = warp, _sample_grid(warp, 48)
        mapped = warp.to_thermal(pixels)
        shared = ((mapped > -0.5) & (mapped < np.subtract(warp.thermal_size, 0.5))).all(axis=1)
        self.of_visible, self.of_thermal, self.usable = float(shared.mean()), 0.0, False
        self.jacobian = np.eye(2)  # of the warp, on average: thermal pixels for each visible pixel
        if shared.sum() < 16:
            return
        self.jacobian = np.linalg.lstsq(pixels[shared] - pixels[shared].mean(0), mapped[shared], rcond=None)[0].T
        self.of_thermal = (
            self.of_visible * abs(np.linalg.det(self.jacobian)) * np.prod(warp.size) / np.prod(warp.thermal_size)
        )

        half_step = np.divide(warp.size, 96)
        left, top = np.rint(pixels[shared].min(0) + 0.5 - half_step).astype(int)
        right, bottom = np.rint(pixels[shared].max(0) + 0.5 + half_step).astype(int)
        self._box, extent = np.s_[top : max(bottom, top + 1), left : max(right, left + 1)], (right - left, bottom - top)
        long_side = min(_THUMBNAIL_SIDE, round(_MAX_ZOOM * _THUMBNAIL_SIDE * max(extent) / max(warp.size)))
        self._size = width, height = fit((max(1, extent[0]), max(1, extent[1])), long_side)
        self.pixel_size = np.divide(extent, self._size)  # the size of a thumbnail pixel, in visible pixels
        self.usable = min(self._size) > _SEARCH_RADIUS
        self._shape = _fft_size(height), _fft_size(width)
        inside = np.ones((height, width), bool) if warp.coverage is None else self._downscaled(warp.coverage) > 0
        # Filters make edges along the border, which would always match.
        self._valid = cv2.erode(inside.astype(np.float32), np.ones((5, 5), np.uint8), borderValue=0)
        self._area = max(1.0, float(self._valid.sum()))

    def holds_for(self, warp: Warp) -> bool:
        """Whether this overlap also holds for that warp, which may differ a little as the vehicle pitches."""
        own = self._warp
        if warp is own or (warp.size, warp.thermal_size) != (own.size, own.thermal_size):
            return warp is own
        pixels = _sample_grid(warp, 8)
        differences = warp.to_thermal(pixels) - own.to_thermal(pixels)
        return bool(np.median(np.hypot(*differences.T)) < max(own.thermal_size) / 640)

    def thumbnail(self, image: Array) -> Array:
        return to_grey(to_uint8(self._downscaled(image)))

    def _downscaled(self, image: Array) -> Array:
        return cv2.resize(cv2.resize(image[self._box], (2 * self._size[0], 2 * self._size[1])), self._size)

    def edges(self, thumbnail: Array) -> Edges | None:
        """None if the thumbnail is featureless."""
        field = edge_field(thumbnail, self._valid)
        total = energy(field)
        if not has_edges(thumbnail, total / self._area):
            return None
        field *= np.float32(total**-0.5)
        return Edges(field, spectrum(field, self._shape))


def match(first: Edges, second: Edges) -> Array:
    """The correlation for each shift of the second thumbnail."""
    return correlation(first.spectrum * second.spectrum.conj(), (_SEARCH_RADIUS, _SEARCH_RADIUS))


def transformed(image: Array, shift: Array, matrix: Array | None = None) -> Array:
    """The image, transformed by a 2x2 matrix about its centre and then shifted."""
    matrix = np.eye(2) if matrix is None else matrix
    centre = np.subtract(size_of(image), 1) / 2
    affine = np.column_stack([matrix, centre - matrix @ centre + shift])
    return cv2.warpAffine(image, affine, size_of(image), borderMode=cv2.BORDER_REPLICATE)


def _fft_size(side: int) -> int:
    """A length that is quick to transform. What wraps around at the larger shifts adds only a little noise."""
    return cv2.getOptimalDFTSize(max(-(-side // 32) * 32, 2 * _SEARCH_RADIUS + 16))
