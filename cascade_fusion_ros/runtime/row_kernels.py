"""Compiling with Numba, and bilinear scaling one row at a time, with the pixel centres of OpenCV and ONNX."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from cascade_fusion_ros.images import Array

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract", "arcp", "nsz"}, "error_model": "numpy"}
_HALF = np.float32(0.5)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled on its first use, and then kept on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # nowhere to write, as on a vehicle's read-only disk
        return numba.njit(**_OPTIONS)(function)


@kernel
def between(row: int, rows: int, source_rows: int) -> tuple[int, int, np.float32]:
    """The two source rows of a scaled row, and the second one's share."""
    place = max((row + 0.5) * source_rows / rows - 0.5, 0.0)
    above = int(place)
    return above, min(above + 1, source_rows - 1), np.float32(place - above)


@numba.njit(inline="always")
def _widen(source: Array, target: Array, factor: int) -> None:
    for x in range(source.size - 1):
        left, step = source[x], source[x + 1] - source[x]
        for phase in range(factor):
            target[factor * x + factor // 2 + phase] = left + step * np.float32((phase + 0.5) / factor)
    for x in range(factor // 2):
        target[x], target[target.size - 1 - x] = source[0], source[source.size - 1]


@kernel
def scale_row(source: Array, target: Array) -> None:
    """The factors of a 640-pixel image have loops of their own, which need no look-ups."""
    if target.size == 2 * source.size:
        _widen(source, target, 2)
    elif target.size == 4 * source.size:
        _widen(source, target, 4)
    elif source.size == 2 * target.size:
        for x in range(target.size):
            target[x] = _HALF * (source[2 * x] + source[2 * x + 1])
    else:
        step, last = np.float32(source.size / target.size), np.int32(source.size - 1)
        for x in range(target.size):
            place = max((np.float32(np.int32(x)) + _HALF) * step - _HALF, np.float32(0))
            left = np.int32(place)
            a, b = source[np.uint32(left)], source[np.uint32(min(np.int32(left + 1), last))]
            target[x] = a + (b - a) * (place - np.float32(left))


@kernel
def blend_rows(plane: Array, row: int, rows: int, target: Array) -> None:
    """One row of the plane, scaled to a height of `rows`."""
    a, b, t = between(row, rows, len(plane))
    for x in range(target.size):
        target[x] = plane[a, x] + t * (plane[b, x] - plane[a, x])
