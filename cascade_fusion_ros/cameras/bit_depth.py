"""How many bits of a 16-bit visible image the camera uses. Most drivers do not say.

The white level is that of the least depth, of 10, 12, 14 or 16 bits, which holds the brightest sample. Once a few
frames have confirmed a depth, it never falls again.
"""

from collections import deque

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array

_FULL = 65535
_WHITE_LEVELS = (1023, 4095, 16383, _FULL)
_ROWS = 48  # that are sampled; whole rows are quick to read
_RECENT_FRAMES = 15  # for which a rise lasts unless it is confirmed
_CONFIRMING_FRAMES = 3  # among the recent ones


def least_white(top: float) -> int:
    """The white level of the least depth over 8 bits that holds this value."""
    return next(white for white in _WHITE_LEVELS if white >= top)


def _frame_white(rows: Array, top: int) -> int:
    """The value that means white, judged by one frame that is not flat."""
    fitting = least_white(top)
    sample = rows[::4]
    used = int(np.bitwise_or.reduce(sample, axis=None)) | top
    step = used & -used
    if step == 1:
        # Eight bits are widened to 16 by repeating the byte.
        return _FULL if top % 257 == 0 and not (sample % 257).any() else fitting
    # Unused low bits mean that the data was shifted to the top, unless it clips lower down or could be 8 bits widened
    # to a lesser depth. In doubt the lesser depth is safer: a dark frame shown brighter loses nobody.
    widened = 256 * step - 1
    if widened in _WHITE_LEVELS and top <= widened:
        return widened
    return fitting if widened < fitting < top + step else _FULL


class BitDepth:
    """Follows the white level of one stream."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._confirmed = _WHITE_LEVELS[0]
        self._recent: deque[int] = deque(maxlen=_RECENT_FRAMES)

    def white(self, image: Array) -> int:
        """The value that means white. Only some rows are read, so a few pixels may exceed it and must be clipped."""
        if image.dtype == np.uint8:
            return 255
        if self._confirmed == _FULL:
            return _FULL
        rows = image[:: max(1, len(image) // _ROWS)]
        rows = rows.reshape(len(rows), -1)
        top = int(rows.max())
        if (rows[:, ::16] == top).all():
            return max(self._confirmed, *self._recent, least_white(top))
        white = _frame_white(rows, top)
        if white <= self._confirmed or not _is_corrupt(rows, image[0, 0].size, white):
            self._recent.append(white)
        if len(self._recent) >= _CONFIRMING_FRAMES:
            self._confirmed = max(self._confirmed, sorted(self._recent)[-_CONFIRMING_FRAMES])
        return max(self._confirmed, *self._recent, white)


def _is_corrupt(rows: Array, channels: int, white: int) -> bool:
    """Whether far more neighbours differ by a quarter of the range than in any scene."""
    return rows.shape[1] > channels and bool(
        np.mean(cv2.absdiff(rows[:, channels:], rows[:, :-channels]) > white // 4) > 0.1
    )
