"""Two tests for a frozen camera: its bytes repeat, or its image stays the same while odometry says that it moves.

The first keeps checksums of the latest frames. The second is for a freeze behind a video codec or under fresh noise,
where the bytes do change. It keeps a reference thumbnail, and the pose at which that was taken.
"""

import math
import zlib
from collections import deque

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, resize
from cascade_fusion_ros.cameras.soiling_model import GRID_SIZE

_DRIVER_BUFFERS = 32  # a hung driver may cycle through this many frames
_SAMPLED_BYTES = 16384
_FROZEN_AFTER_M, _FROZEN_AFTER_RAD = 2.0, math.radians(20)
_MAX_STEP = 0.4  # of that motion, which one update can add, so that a jump in odometry convicts no camera
_CHANGE_OVER_NOISE = 2.5  # a cell has changed if it differs this many times more than the typical cell
_MIN_CHANGE, _CERTAIN_CHANGE = 0.1, 0.5  # of the image's detail: less may be a codec's doing, and more is no noise
_CAPTION_FRACTION = 0.075  # of the cells; a running clock in a frozen image changes fewer


def without_captions(image: Array) -> Array:
    """Without the top and bottom eighth, where a counter, a clock or telemetry may run on in a dead image."""
    margin = len(image) // 8
    return image[margin : len(image) - margin]


class RepeatDetector:
    """Tells whether a frame repeats a recent one byte for byte."""

    def __init__(self) -> None:
        self._checksums: deque[list[int | None]] = deque(maxlen=_DRIVER_BUFFERS)  # of some rows, and of all rows

    def is_new(self, pixels: Array) -> bool:
        pixels = without_captions(pixels)
        # Noise changes every row, so the whole frame is read only if a sample of its rows has been seen before.
        sample = zlib.crc32(np.ascontiguousarray(pixels[:: 1 + pixels.nbytes // _SAMPLED_BYTES]).data)
        candidates = [entry for entry in self._checksums if entry[0] == sample]
        whole = zlib.crc32(np.ascontiguousarray(pixels).data) if candidates else None
        for entry in candidates:
            if entry[1] in (None, whole):
                entry[1] = whole
                return False
        self._checksums.append([sample, whole])
        return True


class MotionCheck:
    """Tells whether the image stayed the same while the vehicle moved. The verdict holds until the image changes."""

    def __init__(self) -> None:
        self.frozen = False
        self.changed_s = -math.inf  # when the image last changed
        self._reference: tuple[Array, Array] | None = None  # the thumbnail's detail then, and the pose
        self._motion = self._credited_motion = 0.0  # since then, where 1 is enough to convict

    def update(self, grey: Array, view: Array, pose: Array | None, time_s: float) -> None:
        """`view` is true for the cells of the thumbnail that do not show the vehicle itself."""
        if pose is None and not self.frozen:
            self._reference = None
            return
        detail = cv2.GaussianBlur(grey - cv2.blur(grey, (7, 7)), (3, 3), 0)
        if self._reference is None or _has_changed(detail, self._reference[0], view):
            self._reference = None if pose is None else (detail, pose.copy())
            self.frozen, self.changed_s, self._motion, self._credited_motion = False, time_s, 0.0, 0.0
        elif pose is not None:
            motion = _motion_between(self._reference[1], pose)
            self._credited_motion += min(max(motion - self._motion, -_MAX_STEP), _MAX_STEP)
            self._motion = motion
            self.frozen |= min(motion, self._credited_motion) >= 1


def _motion_between(start: Array, end: Array) -> float:
    angle_rad = np.linalg.norm(cv2.Rodrigues(start[:3, :3].T @ end[:3, :3])[0])
    return float(max(np.linalg.norm(end[:3, 3] - start[:3, 3]) / _FROZEN_AFTER_M, angle_rad / _FROZEN_AFTER_RAD))


def _has_changed(detail: Array, reference: Array, view: Array) -> bool:
    """Compares two band-passed thumbnails cell by cell, allowing for a change of gain. In doubt, they differ."""
    gain = np.vdot(detail, reference) / (np.vdot(reference, reference) + 1e-20)
    cells = without_captions(view)
    if not cells.any():
        return True
    change, strength = (without_captions(resize(abs(x), GRID_SIZE))[cells] for x in (detail - gain * reference, detail))
    typical = np.median(strength)  # a mean would follow a few strong edges that never move, such as a black border's
    noise = min(_CHANGE_OVER_NOISE * np.median(change), _CERTAIN_CHANGE * typical)
    return bool(np.mean(change > np.maximum(noise, _MIN_CHANGE * (strength + typical))) > _CAPTION_FRACTION)
