"""From a thermal camera's counts to 8 bits, steadily over time."""

import math

import cv2
import numpy as np

from cascade_fusion_ros.errors import FrameError
from cascade_fusion_ros.images import Array
from cascade_fusion_ros.settings import ThermalSettings

_SAMPLES = 6000
_QUANTILES = (0.01, 0.25, 0.5, 0.75)
_COLD_REACH = 3.0  # at most this many interquartile ranges below the median
_WARM_REACH = 5.0  # times the step from the median to the upper quartile, which the sky does not widen
_NOISE_SPANS = 160.0  # noise deviations in the whole grey scale, at the least: so under 2 grey levels
_MIN_COUNTS = 32.0
_HEADROOM = 16.0  # windows above the knee before white is reached
_KNEE = 0.66  # the window fills this share of the grey scale, and all that is hotter the rest


class ToneMapper:
    """Serves one stream. 8-bit images are already mapped, and pass as they are."""

    def __init__(self, settings: ThermalSettings) -> None:
        self._settings = settings
        self.reset()

    def reset(self) -> None:
        self._window: Array | None = None
        self._time_s = 0.0
        self._format: object = None

    def __call__(self, thermal: Array, time_s: float) -> Array:
        settings = self._settings
        thermal = self._cropped(thermal)
        if settings.window_high > settings.window_low:
            unit = _within(thermal, settings.window_low, settings.window_high)
            mapped = cv2.convertScaleAbs(np.clip(unit, 0, 1), alpha=255)
        elif thermal.dtype == np.uint8:
            mapped = thermal
        else:
            # Black-hot counts are turned over first, so that the knee lies at the hot end.
            heat = np.negative(thermal, dtype=np.float32) if settings.black_hot else thermal
            return _knee(_within(heat, *self._follow(heat, thermal.dtype.kind != "f", time_s)))
        return cv2.bitwise_not(mapped) if settings.black_hot else mapped

    def _cropped(self, thermal: Array) -> Array:
        top, bottom = self._settings.crop_top, self._settings.crop_bottom
        if top + bottom >= len(thermal):
            raise FrameError("bad_size", f"thermal.crop_top and crop_bottom leave none of {len(thermal)} rows")
        return thermal[top : len(thermal) - bottom]

    def _follow(self, thermal: Array, counts: bool, time_s: float) -> list[float]:
        window = _measure_window(thermal, counts)
        elapsed_s, self._time_s = time_s - self._time_s, time_s
        form = (thermal.shape, thermal.dtype)
        if self._window is not None and form == self._format:
            # A window that the scene has left (a gain switch, a cut) would show a blank image.
            overlaps = window[0] < self._window[1] and window[1] > self._window[0]
            if overlaps and self._settings.smoothing_s > 0:
                window += (self._window - window) * math.exp(-abs(elapsed_s) / self._settings.smoothing_s)
        self._window, self._format = window, form
        return [float(limit) for limit in window]


def _measure_window(thermal: Array, counts: bool) -> Array:
    stride = max(1, int(math.sqrt(thermal.size / _SAMPLES)))
    sample = thermal[::stride, ::stride].astype(np.float64)
    values = np.sort(sample[np.isfinite(sample)])
    if not values.size:
        raise FrameError("bad_image", "the thermal image holds only NaN or infinity")
    low, lower, median, upper = values[(np.array(_QUANTILES) * values.size).astype(int)]

    with np.errstate(invalid="ignore"):
        beside = thermal[::stride, 1::stride].astype(np.float64)
        steps = np.abs(beside - sample[:, : beside.shape[1]])
    steps = steps[np.isfinite(steps)]
    noise = float(np.median(steps)) if steps.size else 0.0
    least = max(_NOISE_SPANS * noise * _KNEE, _MIN_COUNTS if counts else 1e-5 * max(abs(median), 1))

    # Quartiles hardly move when an exhaust or the sky enters, as the outer percentiles do.
    reach = max(_COLD_REACH * (upper - lower), least)
    low, high = max(low, median - reach), median + max(_WARM_REACH * (upper - median), least / 2)
    missing = max(0, least - (high - low))
    # What a flat scene leaves over goes mostly to the warm side, where the people are.
    return np.array([low - 0.2 * missing, high + 0.8 * missing])


def _within(thermal: Array, low: float, high: float) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        unit = np.subtract(thermal, low, dtype=np.float32)
        unit *= 1 / (high - low)
    if thermal.dtype.kind == "f":
        unit[~np.isfinite(unit)] = 0
    return unit


def _knee(unit: Array) -> Array:
    """Linear up to 1, then ever flatter, so that warm people keep their shape."""
    excess = cv2.log(4 * np.clip(unit, 1, 1 + _HEADROOM) - 3)
    return cv2.addWeighted(
        np.clip(unit, 0, 1), 255 * _KNEE, excess, 255 * (1 - _KNEE) / math.log(1 + 4 * _HEADROOM), 0, dtype=cv2.CV_8U
    )
