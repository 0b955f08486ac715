"""How the whole picture moves when the vehicle turns and pitches."""

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, size_of, to_grey

_SIZE = (80, 60)
_CORNERS, _LEAST_AGREEING = 20, 6
_CORNER_FRAMES = 4  # finding corners costs as much as following them
_AGREEMENT = 1.5  # in the small picture's pixels; driving on moves near things differently from far ones
_FLOW = {"winSize": (8, 8), "maxLevel": 2, "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.03)}


class CameraMotion:
    def __init__(self) -> None:
        self._last: Array | None = None
        self._corners: tuple[int, Array] | None = None  # followed for this many frames

    def shift(self, image: Array) -> Array | None:
        """The pixels by which the picture has moved since the last one, or None where that cannot be told."""
        # Averaging every pixel would take longer than all the tracking, so four stand for each cell.
        sampled = to_grey(cv2.resize(image, (2 * _SIZE[0], 2 * _SIZE[1]), interpolation=cv2.INTER_NEAREST))
        last, self._last = self._last, cv2.resize(sampled, _SIZE, interpolation=cv2.INTER_AREA)
        if last is None:
            return None
        age, before = self._corners or (0, cv2.goodFeaturesToTrack(last, _CORNERS, 0.01, _SIZE[0] / 12))
        self._corners = None
        if before is None:
            return None
        after, found, _ = cv2.calcOpticalFlowPyrLK(last, self._last, before, None, **_FLOW)
        moves = (after - before)[found > 0]
        if age < _CORNER_FRAMES and found.all():
            self._corners = age + 1, after
        if len(moves) < _LEAST_AGREEING:
            return None
        ordered = np.sort(moves, axis=0)
        median = (ordered[len(moves) // 2] + ordered[(len(moves) - 1) // 2]) / 2
        agreeing = np.count_nonzero(np.abs(moves - median).max(1) < _AGREEMENT)
        return median * size_of(image) / _SIZE if agreeing >= max(_LEAST_AGREEING, len(before) / 2) else None
