"""FLIR's radiometric JPEG, which shows a false-colour image and holds the sensor's counts in its header."""

import struct
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError

_RAW_DATA = 1


def raw_counts(
    segments: Iterable[tuple[str, bytes]], decompress: Callable[[NDArray[Any]], NDArray[Any]]
) -> NDArray[Any] | None:
    """The counts in a JPEG file's application segments, or None if it has none."""
    block = b"".join(data[8:] for name, data in segments if name == "APP1" and data.startswith(b"FLIR\0"))
    if not block.startswith(b"FFF\0"):
        return None
    try:
        order = ">" if 100 <= struct.unpack_from(">I", block, 20)[0] < 200 else "<"  # by the format's version
        start, count = struct.unpack_from(order + "II", block, 24)
        for kind, offset, length in struct.iter_unpack(order + "H10xII12x", block[start : start + 32 * count]):
            if kind == _RAW_DATA:
                return _counts(block[offset : offset + length], decompress)
    except (struct.error, ValueError) as error:
        raise FrameError(
            Cause.CORRUPT, "the counts in this FLIR radiometric JPEG are damaged or of an unknown kind"
        ) from error
    return None


def _counts(record: bytes, decompress: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[Any]:
    order = "<" if record.startswith(b"\2") else ">"
    width, height = struct.unpack_from(order + "HH", record, 2)
    if not record.startswith(b"\x89PNG", 32):
        return np.frombuffer(record, order + "u2", offset=32).reshape(height, width).astype(np.uint16)
    counts = decompress(np.frombuffer(record, np.uint8, offset=32))
    # Most models write the PNG in the wrong byte order, and some do not. The right one is far smoother.
    return min(counts, counts.byteswap(), key=lambda image: np.abs(np.diff(image.astype(np.int32))).sum())
