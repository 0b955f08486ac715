"""The pixel arithmetic of networks/drive.py, compiled so that each image is passed over once.

A chain of OpenCV or ONNX operations spends its time moving whole planes through memory. Numba
compiles these on their first use, and keeps the result on disk.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from cascade_fusion_ros.constants import BGR_TO_YCRCB, YCRCB_TO_BGR
from cascade_fusion_ros.images import Array

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract", "arcp", "nsz"}, "error_model": "numpy"}
_ZERO, _HALF, _ONE, _WHITE = (np.float32(value) for value in (0, 0.5, 1, 255))


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # nowhere to write, as on a vehicle's read-only disk
        return numba.njit(**_OPTIONS)(function)


@_kernel
def to_ycrcb(bgr: Array, unit: np.float32, y: Array, cr: Array, cb: Array) -> None:
    """All arrays are flat."""
    m = BGR_TO_YCRCB
    for i in range(y.size):
        b, g, r = np.float32(bgr[3 * i]) * unit, np.float32(bgr[3 * i + 1]) * unit, np.float32(bgr[3 * i + 2]) * unit
        y[i] = m[0, 0] * b + m[0, 1] * g + m[0, 2] * r
        cr[i] = m[1, 0] * b + m[1, 1] * g + m[1, 2] * r
        cb[i] = m[2, 0] * b + m[2, 1] * g + m[2, 2] * r


@_kernel
def _between(row: int, rows: int, source_rows: int) -> tuple[int, int, np.float32]:
    """The two source rows of a bilinear scaling, and the second one's share."""
    place = max((row + 0.5) * source_rows / rows - 0.5, 0.0)
    above = int(place)
    return above, min(above + 1, source_rows - 1), np.float32(place - above)


@_kernel
def fuse_luma(y: Array, warm: Array, maps: Array) -> None:
    """Turns `y` into enhanced Y, and `warm` into fused Y. The plan's maps are already at full width."""
    for row in range(y.shape[0]):
        a, b, t = _between(row, y.shape[0], maps.shape[1])
        s = _ONE - t
        light, heat = y[row], warm[row]
        for x in range(y.shape[1]):
            darkness = s * maps[0, a, x] + t * maps[0, b, x]
            light[x] /= darkness + (_ONE - darkness) * light[x]
        for x in range(y.shape[1]):
            excess = max(heat[x] - (s * maps[5, a, x] + t * maps[5, b, x]), _ZERO)
            heat[x] = (
                (s * maps[1, a, x] + t * maps[1, b, x]) * light[x]
                + (s * maps[2, a, x] + t * maps[2, b, x]) * heat[x]
                + (s * maps[3, a, x] + t * maps[3, b, x])
                + (s * maps[4, a, x] + t * maps[4, b, x]) * excess
            )


@_kernel
def to_bgr(y: Array, crcb: Array, bgr: Array) -> None:
    """`crcb` is already at full width, and `bgr` is (H, 3 * W)."""
    m = YCRCB_TO_BGR
    for row in range(y.shape[0]):
        a, b, t = _between(row, y.shape[0], crcb.shape[1])
        s = _ONE - t
        light, pixels = y[row], bgr[row]
        for x in range(y.shape[1]):
            cr, cb = s * crcb[0, a, x] + t * crcb[0, b, x], s * crcb[1, a, x] + t * crcb[1, b, x]
            for channel in range(3):
                value = (light[x] + m[channel, 1] * cr + m[channel, 2] * cb) * _WHITE + _HALF
                pixels[3 * x + channel] = np.int32(min(max(value, _ZERO), _WHITE))


@numba.njit(inline="always")
def _widen_row(source: Array, target: Array, factor: int) -> None:
    for x in range(source.size - 1):
        left, step = source[x], source[x + 1] - source[x]
        for phase in range(factor):
            target[factor * x + factor // 2 + phase] = left + step * np.float32((phase + 0.5) / factor)
    for x in range(factor // 2):
        target[x], target[target.size - 1 - x] = source[0], source[source.size - 1]


@_kernel
def widen(plane: Array, wide: Array) -> None:
    """Bilinear scaling of each row to exactly 2 or 4 times its width, which OpenCV does not vectorise."""
    for row in range(len(plane)):
        if wide.shape[1] == 2 * plane.shape[1]:
            _widen_row(plane[row], wide[row], 2)
        else:
            _widen_row(plane[row], wide[row], 4)
