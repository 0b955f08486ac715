"""Camera motion compensation: how far the whole image shifts when the vehicle turns and pitches.

Corners are followed through a thumbnail by pyramidal Lucas-Kanade optical flow, and the shift is their median motion.
The state is the previous thumbnail and its corners. Constants are in the thumbnail's pixels.
"""

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, size_of, to_grey

_THUMBNAIL_SIZE = (80, 60)
_MAX_CORNERS, _MIN_INLIERS = 20, 6
_CORNER_QUALITY, _CORNER_SPACING_PX = 0.01, _THUMBNAIL_SIZE[0] / 12
_CORNER_REUSE_FRAMES = 4  # finding corners costs as much as following them
_INLIER_PX = 1.5  # from the median; driving forward moves near things differently from far ones
_FLOW = {"winSize": (8, 8), "maxLevel": 2, "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.03)}


def _thumbnail(image: Array) -> Array:
    """Averaging every pixel would take longer than the rest of the tracker, so four samples stand for each cell."""
    width, height = _THUMBNAIL_SIZE
    samples = to_grey(cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_NEAREST))
    return cv2.resize(samples, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)


class CameraMotion:
    def __init__(self) -> None:
        self._previous: Array | None = None
        self._corners: tuple[int, Array] | None = None  # for how many frames they have been followed, and where to

    def shift(self, image: Array) -> Array | None:
        """By how many of its pixels the image has moved since the previous one, or None if that cannot be measured."""
        previous, self._previous = self._previous, _thumbnail(image)
        if previous is None:
            return None
        age, before = self._corners or (
            0,
            cv2.goodFeaturesToTrack(previous, _MAX_CORNERS, _CORNER_QUALITY, _CORNER_SPACING_PX),
        )
        self._corners = None
        if before is None:
            return None
        after, found, _ = cv2.calcOpticalFlowPyrLK(previous, self._previous, before, None, **_FLOW)
        motions = (after - before)[found > 0]
        if age < _CORNER_REUSE_FRAMES and found.all():
            self._corners = age + 1, after
        if len(motions) < _MIN_INLIERS:
            return None
        ordered = np.sort(motions, axis=0)  # np.median takes several times as long for so few values
        median = (ordered[len(motions) // 2] + ordered[(len(motions) - 1) // 2]) / 2
        inliers = np.count_nonzero(np.abs(motions - median).max(1) < _INLIER_PX)
        return median * size_of(image) / _THUMBNAIL_SIZE if inliers >= max(_MIN_INLIERS, len(before) / 2) else None
