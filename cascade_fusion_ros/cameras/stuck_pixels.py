"""Replacing a thermal core's stuck pixels by the median of their 3x3 neighbourhood.

A pixel is stuck if it stands out alone from its neighbours, and keeps exactly its value while the image changes. It is
replaced only for as long as it reads that value. The state is the indices and values of the stuck pixels, and of the
candidates that the latest search has found.
"""

from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array

_SEARCH_PERIOD_FRAMES = 30
_CONFIRMING_FRAMES = 3  # after a search, through which a candidate must keep its value
_MIN_CHANGED_FRACTION = 0.4  # of the pixels, for a frame to count; a sensor's noise changes more than this
_MIN_STUCK_FRACTION = 1e-3  # of the pixels; fewer may be distant lamps that saturate
_SCENE_SPANS = 0.25  # a stuck pixel lies this far from its neighbours, in spans of the scene's counts,
_TEXTURE_MULTIPLE = 8  # and this many times as far as nine pixels in ten lie from their median,
_MIN_COUNTS = 16  # and at least this far in an image of integers
_MAX_SIMILAR_NEIGHBOURS = 1  # two stuck pixels may touch, but a corner or a line has more neighbours like itself
_FILTERABLE = (np.uint8, np.uint16, np.int16, np.float32)  # by OpenCV's median


class _Pixels(NamedTuple):
    indices: Array = np.zeros(0, np.intp)  # into the flattened image
    values: Array = np.zeros(0)

    def unchanged_in(self, image: Array) -> "_Pixels":
        same = image.take(self.indices) == self.values
        return _Pixels(self.indices[same], self.values[same])


class StuckPixels:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._stuck = self._candidates = _Pixels()
        self._shape: tuple[int, ...] = ()
        self._frames = 0  # that have changed
        self._rows: Array | None = None  # a sample of the last of those

    def corrected(self, thermal: Array) -> tuple[Array, int]:
        """The image, which is a copy if anything was replaced, and how many pixels were."""
        if thermal.dtype not in _FILTERABLE:
            return thermal, 0
        if thermal.shape != self._shape:
            self.reset()
            self._shape = thermal.shape
        rows = thermal[:: 1 + len(thermal) // 8]
        if self._rows is None or np.count_nonzero(rows != self._rows) > _MIN_CHANGED_FRACTION * rows.size:
            self._update(thermal, self._frames % _SEARCH_PERIOD_FRAMES)
            self._frames, self._rows = self._frames + 1, rows.copy()
        if not len(indices := self._stuck.unchanged_in(thermal).indices):
            return thermal, 0
        corrected = thermal.copy()
        corrected.put(indices, cv2.medianBlur(thermal, 3).take(indices))
        return corrected, len(indices)

    def _update(self, thermal: Array, frames_since_search: int) -> None:
        if frames_since_search == 0:
            self._candidates = _isolated_outliers(thermal)
        elif frames_since_search <= _CONFIRMING_FRAMES:
            self._candidates = self._candidates.unchanged_in(thermal)
        if frames_since_search == _CONFIRMING_FRAMES:
            enough = len(self._candidates.indices) >= _MIN_STUCK_FRACTION * thermal.size
            self._stuck = self._candidates if enough else _Pixels()


def _isolated_outliers(thermal: Array) -> _Pixels:
    median = cv2.medianBlur(thermal, 3)
    distance, sample = cv2.absdiff(thermal, median), np.s_[:: 1 + len(thermal) // 48, :: 1 + thermal.shape[1] // 48]
    with np.errstate(invalid="ignore"):  # where the sample holds NaN, there is no threshold and no outlier
        low, high = np.percentile(median[sample], (1, 99))
        texture, floor = np.percentile(distance[sample], 90), 0 if thermal.dtype.kind == "f" else _MIN_COUNTS
        threshold = np.max([_SCENE_SPANS * (high - low), _TEXTURE_MULTIPLE * texture, floor])
        indices = np.flatnonzero(distance > threshold)
        values, width = thermal.take(indices), thermal.shape[1]
        offsets = np.add.outer((-width, 0, width), (-1, 0, 1)).ravel()
        neighbourhoods = thermal.take(indices[:, None] + offsets, mode="wrap").astype(np.float32)
        similar = (abs(neighbourhoods - values[:, None]) < threshold / 2).sum(1) - 1
    isolated = similar <= _MAX_SIMILAR_NEIGHBOURS
    return _Pixels(indices[isolated], values[isolated])
