"""Decompression with size limits, because a few kilobytes of a bag can expand to gigabytes."""

import bz2
import io
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import lz4.frame
import zstandard

from cascade_fusion_ros.base.errors import InputError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_BYTES = 256 << 20  # of one message or chunk
MAX_FILE_RATIO = 200  # a whole file may grow this much, or to MAX_BYTES
_READ_BYTES = 4 << 20
_MAX_BUFFERED_BYTES = 32 << 20
_READERS: dict[str, Callable[[Any], Any]] = {
    "zstd": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
    "lz4": lz4.frame.open,
    "bz2": bz2.open,
}


class TooLargeError(InputError):
    def __init__(self) -> None:
        super().__init__(f"a compressed message or chunk unpacks to more than the limit of {MAX_BYTES >> 20} MiB")


def decompress(compression: str, data: bytes) -> bytes:
    """Decompress one message or chunk, without trusting the size in its header."""
    if compression in ("", "none"):
        return data
    if compression not in _READERS:
        raise InputError(f"the compression {compression[:20]!r} is none of zstd, lz4 and bz2")
    pieces, size = [], 0
    with _READERS[compression](io.BytesIO(data)) as reader:
        while piece := reader.read(_READ_BYTES):
            size += len(piece)
            if size > MAX_BYTES:
                raise TooLargeError
            # Large data is only counted at first, so that data over the limit is refused without taking the memory.
            if size <= _MAX_BUFFERED_BYTES:
                pieces.append(piece)
    if size <= _MAX_BUFFERED_BYTES:
        return b"".join(pieces)
    with _READERS[compression](io.BytesIO(data)) as reader:
        return bytes(reader.read(size))


def decompress_file(source: Path, target: Path) -> None:
    """Decompress a zstd file. A damaged one gives the part before the damage, which then reads as a truncated bag."""
    limit = max(MAX_BYTES, MAX_FILE_RATIO * source.stat().st_size)
    with source.open("rb") as packed, target.open("wb") as plain, suppress(zstandard.ZstdError):
        reader = _READERS["zstd"](packed)
        while piece := reader.read(1 << 17):
            if plain.tell() + len(piece) > limit:
                raise InputError(
                    f"{source} unpacks to more than the limit of {MAX_FILE_RATIO} times its size or "
                    f"{MAX_BYTES >> 20} MiB; if you trust it, unpack it with zstd -d and give that file"
                )
            plain.write(piece)
