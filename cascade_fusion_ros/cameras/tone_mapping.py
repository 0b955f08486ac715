"""Automatic gain control: from a thermal camera's counts to 8 bits, without flicker.

`tone_curve` measures a window, which is a piecewise linear curve, on each frame. `ToneMapper` smooths the windows with
a first-order low-pass filter of time constant `thermal.smoothing_s`. Its state is the last window, and the one before
a sudden change, to which it returns if the frames in between turn out to have been corrupt.
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel
from cascade_fusion_ros.base.settings import ThermalSettings
from cascade_fusion_ros.cameras.tone_curve import (
    CONTRAST,
    HUGE,
    NO_DATA,
    SIGN,
    knots,
    sample,
    sample_window,
)

_IDENTITY_WINDOW = [1, np.float32(HUGE), 1, 0, 255, 0, 255]
_CUT_GREYS = 40  # a frame that the window so far would show this wrongly starts afresh
_CUT_GAIN = 1.3  # and so does one whose contrast and spread have both changed by this factor
_STEADY_GREYS = 4  # a frame that it would show more wrongly than this may be corrupt


def cropped(thermal: Any, settings: ThermalSettings) -> Any:
    """Without the telemetry rows."""
    rows = int(thermal.shape[0])
    if settings.crop_top + settings.crop_bottom >= rows:
        raise FrameError(Cause.BAD_SIZE, f"thermal.crop_top and crop_bottom leave none of {rows} rows")
    return thermal[settings.crop_top : rows - settings.crop_bottom]


def fixed_window(settings: ThermalSettings, dtype: np.dtype[Any]) -> Array | None:
    """The window, unless it follows the scene. 8-bit images are already mapped, and pass as they are."""
    if settings.window_high <= settings.window_low and dtype != np.uint8:
        return None
    low, high = (settings.window_low, settings.window_high) if settings.window_high > settings.window_low else (0, 255)
    sign, ends = (-1, (-high, -low)) if settings.black_hot else (1, (low, high))
    return np.array([sign, HUGE, 1, *ends, 0, 255], np.float32)


@kernel
def _apply_table(pixels: Array, counts: Array, greys: Array, black: int, out: Array) -> None:
    """Fills a table of all 16-bit values from rising knots, and reads each pixel's grey from it."""
    table = np.empty(65536, np.uint8)
    start = 0
    for knot in range(len(counts)):
        stop = math.ceil(min(max(counts[knot], start), 65536.0))
        base = max(knot - 1, 0)
        slope = (greys[knot] - greys[base]) / max(counts[knot] - counts[base], 1e-6)
        grey, part = greys[base] + slope * (start - counts[base]) + 0.5, table[start:stop]
        for index in range(len(part)):
            part[index] = np.int32(grey + slope * index)
        start = stop
    table[start:].fill(np.uint8(greys[-1] + 0.5))
    if black >= 0:
        table[black] = 0
    for index in range(len(pixels)):
        out[index] = table[pixels[index]]


def tone(thermal: Array, window: Array) -> Array:
    """`curve` on the CPU, as uint8."""
    if thermal.dtype == np.uint8 and window.tolist() == _IDENTITY_WINDOW:
        return thermal
    counts, greys = knots(window.astype(np.float64))
    if window[SIGN] < 0:
        counts, greys = -counts[::-1], greys[::-1].copy()
    if thermal.dtype.kind == "u" and thermal.itemsize <= 2:
        pixels, black = thermal.astype(np.uint16, copy=False), int(window[NO_DATA]) if window[NO_DATA] < 65536 else -1
    else:
        # Other types are spread over the table, whose entry 0 stands for no data.
        scale = 65534 / max(counts[-1] - counts[0], 1e-6)
        with np.errstate(over="ignore", invalid="ignore"):
            values = thermal.astype(np.float32, copy=False)
            indices = ((values - np.float32(counts[0])) * np.float32(scale) + 1.5).clip(1, 65535)
            pixels = indices.astype(np.uint16) * ((abs(values) < HUGE) & (values != window[NO_DATA]))
        counts, black = (counts - counts[0]) * scale + 1, 0
    pixels = pixels.ravel()
    pixels.flags.writeable = False  # as a message's are, so that one compiled kernel serves all
    out = np.empty(thermal.shape, np.uint8)
    _apply_table(pixels, counts, greys, black, out.reshape(-1))
    return out


class _Measurement(NamedTuple):
    window: Array
    time_s: float
    image_format: object
    level: float  # the mean and the standard deviation of the sampled counts
    spread: float


def _grey_error(past: _Measurement | None, now: _Measurement) -> tuple[float, Array]:
    """By how many grey levels a past window would show a frame wrongly, and its greys at the frame's knots.

    The error is infinite if the scene has left that window, as after a switch of gain or a cut.
    """
    counts, greys = knots(now.window)
    if past is None or past.image_format != now.image_format:
        return math.inf, greys
    past_greys = np.interp(counts, *knots(past.window))
    error = float(abs(past_greys - greys).sum()) / len(greys)
    gains = float(now.window[CONTRAST] / past.window[CONTRAST]), (now.spread + 1e-9) / (past.spread + 1e-9)
    switched = min(gains) > _CUT_GAIN or max(gains) < 1 / _CUT_GAIN
    # Between these two knots lies the scene, to which the past window may leave hardly any contrast.
    blank = 4 * (past_greys[-8] - past_greys[2]) < greys[-8] - greys[2]
    return math.inf if error > _CUT_GREYS or switched or blank else error, past_greys


class ToneMapper:
    """Follows the window of one stream."""

    def __init__(self, settings: ThermalSettings) -> None:
        self._settings = settings
        self.reset()

    def reset(self) -> None:
        self._last: _Measurement | None = None
        self._before_change: _Measurement | None = None

    def __call__(self, thermal: Array, time_s: float) -> Array:
        """A cropped frame, as uint8."""
        return tone(thermal, self.window(thermal, time_s))

    def window(self, thermal: Array, time_s: float) -> Array:
        """The float32 window for a cropped frame."""
        settings = self._settings
        if (fixed := fixed_window(settings, thermal.dtype)) is not None:
            return fixed
        past, image_format = self._last, (thermal.shape, thermal.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            grids = [grid.astype(np.float32) for grid in sample(thermal)]
            level, spread = (value.item() for value in cv2.meanStdDev(grids[1]))
            # The window would hardly move in so short a time, and measuring it is most of the work.
            if past and image_format == past.image_format and abs(time_s - past.time_s) < settings.smoothing_s / 9:
                change = math.hypot(level - past.level, spread - past.spread)
                if change < spread / 20:
                    return past.window.copy()
            own = sample_window(np, grids, counts=thermal.dtype.kind != "f", black_hot=settings.black_hot)
        if not abs(knots(own)[0][0]) < HUGE / 2:
            raise FrameError(Cause.BAD_IMAGE, "the thermal image holds only NaN or infinity")
        self._last = self._smoothed(_Measurement(own.astype(np.float32), time_s, image_format, level, spread))
        return self._last.window.copy()

    def _smoothed(self, now: _Measurement) -> _Measurement:
        """The greys are smoothed, and not the knots, since a knot leaps when the fraction of sky changes."""
        past, smoothing_s = self._last, self._settings.smoothing_s
        error, past_greys = _grey_error(past, now)
        before, self._before_change = self._before_change, None
        if before is not None:
            earlier = _grey_error(before, now)
            if earlier[0] < error / 2:  # the image is back as it was, so the frames between were corrupt
                past, (error, past_greys) = before, earlier
            elif earlier[0] > 2 * _STEADY_GREYS and abs(now.time_s - before.time_s) < smoothing_s:
                self._before_change = before
        if self._before_change is None and error > _STEADY_GREYS:
            self._before_change = past
        if past is not None and error < math.inf and smoothing_s > 0:
            greys = knots(now.window)[1]
            greys += (past_greys - greys) * math.exp(-abs(now.time_s - past.time_s) / smoothing_s)
        return now
