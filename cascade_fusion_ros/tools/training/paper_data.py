"""Crops for `paper`, made to look like the night scenes that its losses were meant for."""

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.training.data import Batch, Scenes, Sets, from_image

_WARM_CROP_PROBABILITY = 0.5
_WARM_PERCENTILE = 99.5
_STRIDE = 4


class PaperSampler:
    """`visible` is for LLENet, which learns to turn everything white if it sees dimmed images only.

    `night` is dimmed, for IXNet: enhanced daylight is white, and leaves no room to show thermal.
    """

    def __init__(self, sets: Sets, scenes: Scenes, crop: int) -> None:
        self._pairs, self._scenes, self._crop = [files for each in sets for files in each], scenes, crop

    def __call__(self, rng: np.random.Generator, count: int) -> list[Batch]:
        return [self._draw(rng) for _ in range(count)]

    def _draw(self, rng: np.random.Generator) -> Batch:
        pair = self._scenes[self._pairs[rng.integers(len(self._pairs))]]
        sparse = pair.thermal[::_STRIDE, ::_STRIDE]
        top, left = self._corner(rng, sparse, pair.thermal.shape)
        window = np.dstack([x[top : top + self._crop, left : left + self._crop] for x in pair[:2]])
        if (blur := rng.uniform(-1, 2)) > 0:
            window[..., 3] = cv2.GaussianBlur(window[..., 3], (0, 0), blur)
        missing = [(0, self._crop - side) for side in window.shape[:2]]
        visible, thermal = from_image(np.pad(window, [*missing, (0, 0)], mode="symmetric")).split(3)

        light = max(float(pair.visible[::_STRIDE, ::_STRIDE].mean()) / 255, 1e-3)
        # A dark thermal image would hardly ever win equation 10's maximum.
        level, hottest = float(sparse.mean()) / 255, float(sparse.max()) / 255
        background, peak = rng.uniform(0.05, 0.4), rng.uniform(0.5, 1.1)
        gain = min((peak - background) / max(hottest - level, 1e-3), rng.uniform(1, 4))
        return {
            "visible": visible,
            "night": visible * min(1, rng.uniform(0.06, 0.3) / light),
            "thermal": ((thermal - level) * gain + background).clamp(0, 1),
        }

    def _corner(self, rng: np.random.Generator, sparse: Array, shape: tuple[int, ...]) -> Array:
        """People are rare in random crops, and IXNet would learn to leave thermal out."""
        last = np.maximum(0, np.subtract(shape, self._crop))
        if rng.random() >= _WARM_CROP_PROBABILITY:
            return rng.integers(last + 1)
        warm = _STRIDE * rng.choice(np.argwhere(sparse >= np.percentile(sparse, _WARM_PERCENTILE)))
        return np.clip(warm - rng.integers(self._crop, size=2), 0, last)
