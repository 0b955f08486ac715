"""Compiling functions with Numba.

Its cache notices changes in a kernel's own file only. So kernels that call each other share a file, and
take from others only what the model format fixes: `constants` and `formulas`.
"""

from collections.abc import Callable
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract", "arcp", "nsz"}, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled on its first use, and then kept on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # nowhere to write, as on a vehicle's read-only disk
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled as a part of each kernel that calls it, so that constant arguments are folded in."""
    return numba.njit(inline="always")(function)
