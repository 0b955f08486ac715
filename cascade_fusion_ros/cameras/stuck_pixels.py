"""Replacing a thermal core's stuck pixels by the median of their 3x3 neighbourhood.

A pixel is stuck if it lies far from that median, and keeps exactly its value while the image changes. It is replaced
only for as long as it reads that value. The state is the stuck pixels' indices and values, and one earlier image.
"""

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array

_SEARCH_PERIOD_FRAMES = 30
_MIN_FRACTION = 1e-3  # of the pixels; fewer may be fine detail that a video codec repeats in a still scene
_SCENE_SPANS = 0.25  # a stuck pixel lies this far from its median, in spans of the scene's counts
_TEXTURE_MULTIPLE = 8  # and this many times as far as nine pixels in ten do
_MIN_COUNTS = 16  # and at least this far, in an image of integers
_FILTERABLE = (np.uint8, np.uint16, np.int16, np.float32)  # by OpenCV's median


class StuckPixels:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._indices, self._values = np.zeros(0, np.intp), np.zeros(0)
        self._earlier: Array | None = None
        self._frames_to_search = 0

    def corrected(self, thermal: Array) -> tuple[Array, int]:
        """The image, which is a copy if anything was replaced, and how many pixels were."""
        if thermal.dtype not in _FILTERABLE:
            return thermal, 0
        if self._earlier is None or (self._earlier.shape, self._earlier.dtype) != (thermal.shape, thermal.dtype):
            self.reset()
            self._earlier = thermal.copy()
            return thermal, 0
        self._frames_to_search -= 1
        if self._frames_to_search <= 0 and not np.array_equal(thermal, self._earlier):
            self._search(thermal, self._earlier)
        stuck = self._indices[thermal.take(self._indices) == self._values]
        if not len(stuck):
            return thermal, 0
        corrected = thermal.copy()
        corrected.put(stuck, cv2.medianBlur(thermal, 3).take(stuck))
        return corrected, len(stuck)

    def _search(self, thermal: Array, earlier: Array) -> None:
        median = cv2.medianBlur(thermal, 3)
        distance = cv2.absdiff(thermal, median)
        sample = np.s_[:: 1 + len(thermal) // 48, :: 1 + thermal.shape[1] // 48]
        with np.errstate(invalid="ignore"):  # an image with NaN or infinity has no threshold, and no stuck pixel
            low, high = np.percentile(median[sample], (1, 99))
            texture = np.percentile(distance[sample], 90)
            least = 0 if thermal.dtype.kind == "f" else _MIN_COUNTS
            threshold = np.max([_SCENE_SPANS * (high - low), _TEXTURE_MULTIPLE * texture, least])
        outliers = np.flatnonzero(distance > threshold)
        indices = outliers[thermal.take(outliers) == earlier.take(outliers)]
        self._indices = indices if len(indices) >= _MIN_FRACTION * thermal.size else indices[:0]
        self._values = thermal.take(self._indices)
        self._earlier, self._frames_to_search = thermal.copy(), _SEARCH_PERIOD_FRAMES
