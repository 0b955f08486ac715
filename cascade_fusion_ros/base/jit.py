"""Decorators that compile functions with Numba, and cache them on disk."""

import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba

Function = Callable[..., Any]
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract", "arcp", "nsz"}, "error_model": "numpy"}


def kernel_using(*modules: ModuleType) -> Callable[[Function], Function]:
    """Like `kernel`, for a function that must be compiled again when one of these modules changes."""
    files = [__file__, *(module.__file__ or "" for module in modules)]
    checksum = zlib.crc32(b"".join(Path(file).read_bytes() for file in files))

    def compiled(function: Function) -> Function:
        # Numba notices changes in a kernel's own file only. The name makes it notice those in the others.
        function.__qualname__ += f"_{checksum:08x}"
        try:
            return numba.njit(cache=True, **_OPTIONS)(function)
        except RuntimeError:  # nowhere to write, as on a vehicle's read-only disk
            return numba.njit(**_OPTIONS)(function)

    return compiled


kernel = kernel_using()  # compiled on its first use, and then kept on disk


def inlined(function: Function) -> Function:
    """Compiled as a part of each kernel that calls it, so that constant arguments are folded in."""
    return numba.njit(inline="always")(function)
