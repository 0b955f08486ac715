"""The image pairs to calibrate from, and their edge fields in the overlap of the two views."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, Size, fit, resize, size_of, to_grey
from cascade_fusion_ros.rig.camera import scaling
from cascade_fusion_ros.rig.edges import edge_field, energy
from cascade_fusion_ros.rig.geometry import grid, to_thermal, transform

WORKING_SIDE = 640
ADVICE = "give 30 or more pairs of different, well-lit scenes with clear outlines, or use --points"


class Registration(NamedTuple):
    """A mapping from visible to thermal pixels, both at the working size."""

    inverse: Array  # the homography from visible to thermal
    radial: float = 0.0


def common_sizes(pairs: Sequence[tuple[Array, Array]]) -> tuple[Size, Size]:
    sizes = list(dict.fromkeys((size_of(visible), size_of(thermal)) for visible, thermal in pairs))
    if len(sizes) > 1:
        raise InputError(f"the image sizes change from {sizes[0]} to {sizes[1]}; calibrate one rig at a time")
    return sizes[0]


class Footage:
    """Pairs at the working size."""

    def __init__(self, pairs: Sequence[tuple[Array, Array]]) -> None:
        self.recorded = visible, thermal = common_sizes(pairs)
        self.visible_size = fit(visible, WORKING_SIDE)
        self.thermal_size = fit(thermal, min(WORKING_SIDE, max(thermal)))
        # The square root brings out edges in the dark.
        self.visible = [16 * np.sqrt(resize(to_grey(x), self.visible_size), dtype=np.float32) for x, _ in pairs]
        self.thermal = [resize(image, self.thermal_size).astype(np.float32) for _, image in pairs]
        self.stationary = max(_static_fraction(self.visible), _static_fraction(self.thermal)) > 0.5

    def edges(self, images: Iterable[Array], valid: Array | None = None) -> Array:
        """Edge fields (N, H, W), with static edges suppressed: a bonnet, an overlay or a black border.

        For a stationary camera the whole scene is static, so nothing is suppressed.
        """
        fields = np.array([edge_field(image, valid) for image in images])
        return fields if self.stationary else fields - np.float32(0.9) * fields.mean(axis=0)

    def thermal_pixels(self, estimate: Registration, pixels: Array) -> Array:
        return to_thermal(pixels, *estimate, self.thermal_size)

    def inside(self, thermal_pixels: Array) -> Array:
        return np.all((thermal_pixels >= 0) & (thermal_pixels <= np.subtract(self.thermal_size, 1)), axis=1)

    def overlap(self, estimate: Registration) -> Array:
        """Visible pixels (N, 2) spread over the overlap."""
        pixels = grid(*(np.linspace(0, side - 1, 65) for side in self.visible_size))
        return pixels[self.inside(self.thermal_pixels(estimate, pixels))]


class OverlapEdges:
    """The visible edges in the bounding box of the overlap, at a chosen resolution."""

    def __init__(self, footage: Footage, estimate: Registration, long_side: int) -> None:
        self._footage, overlap = footage, footage.overlap(estimate)
        if len(overlap) < 40:
            raise InputError("cannot calibrate: the two views barely overlap; aim both cameras alike")
        (left, top), (right, bottom) = overlap.min(0).astype(int), overlap.max(0).astype(int) + 1
        extent = int(right - left), int(bottom - top)
        self.size = fit(extent, min(long_side, 2 * max(extent)))
        self.to_visible = np.array([[1, 0, left], [0, 1, top], [0, 0, 1]]) @ scaling(self.size, extent)
        self.visible = footage.edges(resize(image[top:bottom, left:right], self.size) for image in footage.visible)
        # Thermal is shrunk first, because a warp does not filter.
        step = _scale(estimate.inverse @ self.to_visible, self.size)
        self._small = fit(footage.thermal_size, max(8, round(max(footage.thermal_size) / max(1, step))))
        self._thermal = [resize(image, self._small) for image in footage.thermal]

    def thermal(self, estimate: Registration) -> tuple[Array, Array]:
        """The thermal edges (N, H, W), and the mask (H, W) of where they are valid."""
        footage, shape = self._footage, self.size[::-1]
        thermal_pixels = footage.thermal_pixels(estimate, transform(self.to_visible, grid(*map(np.arange, self.size))))
        valid = cv2.erode(
            footage.inside(thermal_pixels).reshape(shape).astype(np.float32), np.ones((5, 5)), borderValue=0
        )
        where = (
            transform(scaling(footage.thermal_size, self._small), thermal_pixels).astype(np.float32).reshape(*shape, 2)
        )
        warped = (cv2.remap(x, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for x in self._thermal)
        return footage.edges(warped, valid), valid


def _scale(matrix: Array, size: Size) -> float:
    """By how much a homography enlarges the middle of an image."""
    points = transform(matrix, np.divide(size, 2) + np.array([[0, 0], [1, 0], [0, 1]]))
    return float(np.sqrt(abs(np.linalg.det(points[1:] - points[0]))))


def _static_fraction(images: Sequence[Array]) -> float:
    """How much of the edges' energy is the same in all frames, beyond what chance gives."""
    fields = np.array([edge_field(resize(image, fit(size_of(image), 80))) for image in images])
    return energy(fields.mean(axis=0)) * len(fields) / (energy(fields) + 1e-9) - 1 / len(fields)
