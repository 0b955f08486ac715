"""Where a camera's picture has changed, region by region.

Only detail counts: corners and spots of about an eightieth of the picture's width. Whatever lies on a lens is too
blurred to have any. Stripes, rolling bars and shading have none either, and a change of gain changes none.
"""

from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array

GRID = (16, 12)  # regions across and down
_CLEAR = 3  # times the noise, which by itself hardly passes 2
_LONG_SIDE = 320
_CURVATURE = np.array([1, -2, 1], np.float32) / np.float32(6**0.5)  # it leaves white noise as strong as it is
_HUGE = 1e9
_ROUNDING = 0.15  # of a level: the least noise in the detail of an image of whole numbers
_BLURRED = 0.3  # the most detail that a blurred picture has, for each unit of its coarse structure


class Layers(NamedTuple):
    """A small grey copy of an image, split by scale."""

    grain: Array
    detail: Array  # at 4 times the scale of the grain
    coarse: Array  # at 8 times
    brightness: Array  # of each region, as a share of white
    least_noise: float


class Change(NamedTuple):
    """For each region, in the image's own levels."""

    amount: Array
    detail: Array
    noise: Array
    brightness: Array
    blur: Array  # as much detail as a blurred picture could show

    @property
    def changed(self) -> Array:
        return self.amount > _CLEAR * self.noise

    @property
    def strongly_changed(self) -> Array:
        return self.amount > 2 * _CLEAR * self.noise

    @property
    def detailed(self) -> Array:
        return self.detail > np.maximum(_CLEAR * self.noise, self.blur)


def layers(image: Array, white: int = 255, quarter_turns: int = 0) -> Layers:
    """From BGR whose white is given, or from thermal at its own depth. The turns put the sky at the top."""
    height, width = image.shape[:2]
    scale = min(1, _LONG_SIDE / max(height, width))
    size = max(8, int(width * scale) // 8 * 8), max(8, int(height * scale) // 8 * 8)
    usable = image
    if image.dtype not in (np.uint8, np.uint16):
        usable = np.nan_to_num(image.astype(np.float32).clip(-_HUGE, _HUGE), copy=False)
    small = cv2.resize(usable, size)
    small = np.rot90(small[..., 1] if small.ndim == 3 else small, quarter_turns).astype(np.float32, order="C")
    medium = _halved(_halved(small))
    grain, detail, coarse = (cv2.sepFilter2D(x, -1, _CURVATURE, _CURVATURE) for x in (small, medium, _halved(medium)))
    brightness = _by_region(medium)
    least_noise = 1e-6 * (1e-6 + abs(float(brightness.mean()))) if image.dtype.kind == "f" else _ROUNDING
    return Layers(grain, detail, coarse, brightness / white, least_noise)


def change(now: Layers, before: Layers | None) -> Change:
    """With nothing to compare with, all detail is new."""
    if before is None or before.grain.shape != now.grain.shape:
        before = now._replace(grain=0 * now.grain, detail=0 * now.detail, coarse=0 * now.coarse)
    new, old, shared = _by_region(now.detail**2), _by_region(before.detail**2), _by_region(now.detail * before.detail)
    gain = np.clip(shared / (old + 1e-20), 0.5, 2)
    amount = np.sqrt(np.maximum(new - 2 * gain * shared + gain**2 * old, 0) / (1 + gain**2))
    detail = np.sqrt(np.maximum(new, 0))
    grain = np.sqrt(abs(_by_region(_halved(_halved((now.grain - before.grain) ** 2)))) / 2)
    coarse = np.sqrt(abs(_by_region((now.coarse - before.coarse) ** 2, 3)) / 2)

    # Noise halves with each doubling of the scale, while a scene stays as strong. So the grain tells a sensor's noise,
    # and the calmest regions tell noise that a codec or a scaler has smoothed.
    smoothed = np.sqrt(max(0, _calm(amount) ** 2 - _calm(coarse) ** 2) * 2)
    noise = np.maximum(np.maximum(grain / 4, detail / 50), max(smoothed, now.least_noise))
    blur = _BLURRED * coarse
    return Change(np.where(amount > blur, amount, np.minimum(amount, noise)), detail, noise, now.brightness, blur)


def _halved(plane: Array) -> Array:
    return cv2.resize(plane, None, fx=0.5, fy=0.5)


def _by_region(values: Array, side: int = 5) -> Array:
    """Means of side x side values. In a small image, neighbouring regions share some."""
    return cv2.resize(cv2.blur(values, (side, side)), GRID)


def _calm(regions: Array) -> float:
    rank = regions.size // 5
    return float(np.partition(regions, rank, axis=None)[rank])
