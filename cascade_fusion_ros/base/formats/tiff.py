"""Checking a TIFF header before OpenCV decodes the file, because it silently misreads some layouts."""

import io
import struct
from typing import Any

from PIL.TiffImagePlugin import ImageFileDirectory_v2

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_KIND, _WIDTH, _HEIGHT, _BITS, _COLOURS, _CHANNELS, _PLANAR, _SAMPLE = 254, 256, 257, 258, 262, 277, 284, 339
_SAMPLES = {1: "unsigned", 2: "signed", 3: "float"}


def _pages(data: memoryview) -> list[dict[int, Any]]:
    """The first value of the tags that we need, for the first two pages."""
    file, pages = io.BytesIO(data), list[dict[int, Any]]()
    tags = ImageFileDirectory_v2(file.read(16 if data[2] == ord("+") else 8))
    while tags.next and len(pages) < 2:
        file.seek(tags.next)
        tags.load(file)
        wanted = tags.keys() & {_KIND, _WIDTH, _HEIGHT, _BITS, _COLOURS, _CHANNELS, _PLANAR, _SAMPLE}
        pages.append({tag: int(tags[tag][0] if isinstance(tags[tag], tuple) else tags[tag]) for tag in wanted})
        if not wanted:
            break
    return pages


def checked_size(data: memoryview) -> tuple[int, int]:
    """The width and height, if this is one image that OpenCV reads correctly."""
    try:
        first, *others = _pages(data)
        size = first[_WIDTH], first[_HEIGHT]
    except (ValueError, LookupError, TypeError, SyntaxError, OverflowError, struct.error) as error:
        raise FrameError(Cause.CORRUPT, "the TIFF image is truncated or damaged") from error
    # A smaller second page is a thumbnail, and an odd kind marks one too.
    if any((page.get(_WIDTH), page.get(_HEIGHT)) == size and not page.get(_KIND) for page in others):
        raise FrameError(Cause.BAD_ENCODING, "the TIFF file has several pages; save each as an image of its own")
    bits, channels, sample = first.get(_BITS, 1), first.get(_CHANNELS, 1), first.get(_SAMPLE, 1)
    planes = channels > 1 and first.get(_PLANAR) == 2
    bands = channels > 4 or (channels > 1 + (bits == 8) and first.get(_COLOURS, 1) < 2)
    if bands or (planes and bits > 8) or sample not in _SAMPLES or (sample == 3 and bits < 32) or bits in (2, 24):
        parts = "separate planes" if planes else "channels" if channels > 1 else "channel"
        raise FrameError(
            Cause.BAD_ENCODING,
            f"a TIFF image with {channels} {parts} of "
            f"{bits}-bit {_SAMPLES.get(sample, 'complex')} samples is not supported; save it as one channel or as "
            "interleaved RGB, with 8 or 16 bits or as 32-bit float",
        )
    return size
