"""How many bits of a 16-bit visible image the camera uses. Most drivers do not say."""

from collections import deque

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array

_FULL = 65535
_WHITES = (1023, 4095, 16383, _FULL)
_ROWS = 48  # whole rows are quick to read
_MEMORY = 15  # frames for which a rise lasts unless it is confirmed
_WITNESSES = 3  # frames among those that confirm it


def least_white(top: float) -> int:
    """The white of the least depth over 8 bits that holds this value."""
    return next(white for white in _WHITES if white >= top)


def _frame_white(rows: Array, top: int) -> int:
    """The value that means white, judged by one frame that is not flat."""
    fitting = least_white(top)
    some = rows[::4]
    used = int(np.bitwise_or.reduce(some, axis=None)) | top
    step = used & -used
    if step == 1:
        # Eight bits are widened to 16 by repeating the byte.
        return _FULL if top % 257 == 0 and not (some % 257).any() else fitting
    # Unused low bits mean that the data was shifted to the top, unless it clips lower down or could be 8 bits widened
    # to a lesser depth. In doubt the lesser depth is safer: a dark frame shown brighter loses nobody.
    widened = 256 * step - 1
    if widened in _WHITES and top <= widened:
        return widened
    return fitting if widened < fitting < top + step else _FULL


class BitDepth:
    """Serves one stream."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._sure = _WHITES[0]
        self._recent: deque[int] = deque(maxlen=_MEMORY)

    def white(self, image: Array) -> int:
        """The value that means white. Only some rows are read, so a few pixels may exceed it and must be clipped."""
        if image.dtype == np.uint8:
            return 255
        if self._sure == _FULL:
            return _FULL
        rows = image[:: max(1, len(image) // _ROWS)]
        rows = rows.reshape(len(rows), -1)
        top = int(rows.max())
        if (rows[:, ::16] == top).all():
            return max(self._sure, *self._recent, least_white(top))
        white = _frame_white(rows, top)
        if white <= self._sure or not _is_garbage(rows, image[0, 0].size, white):
            self._recent.append(white)
        if len(self._recent) >= _WITNESSES:
            self._sure = max(self._sure, sorted(self._recent)[-_WITNESSES])
        return max(self._sure, *self._recent, white)


def _is_garbage(rows: Array, channels: int, white: int) -> bool:
    """Whether far more neighbours differ by a quarter of the range than in any scene."""
    return rows.shape[1] > channels and bool(
        np.mean(cv2.absdiff(rows[:, channels:], rows[:, :-channels]) > white // 4) > 0.1
    )
