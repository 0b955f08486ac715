"""JPEG, decoded only if none of the picture is missing. OpenCV paints over a hole, and tells its caller nothing."""

import io
import re
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError

_START = re.compile(rb"\xff\xd8\xff")
_HEADER_PART = re.compile(rb"JFIF\0|AVI1|Exif\0|\xff\xdb\0[\x43\x84]")
_MARKER = re.compile(rb"(?<!\xff)\xff+[^\0\xff]")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_END = b"\xff\xd9"
_FILLER = b"\x5a\xa5" * 16


def is_jpeg(data: memoryview) -> bool:
    """Bright raw pixels can spell the first three bytes, so a part of the header must follow."""
    return bool(_START.match(data) and _HEADER_PART.search(data))


def decode_jpeg(data: memoryview, *, grey: bool) -> NDArray[Any]:
    return _decode(data, "gray")[..., 0] if grey else _decode(data, "bgr")


def _decode(data: memoryview, colours: str) -> NDArray[Any]:
    try:
        return np.asarray(simplejpeg.decode_jpeg(data, colours, strict=True))
    except ValueError as complaint:
        # Sound cameras cause complaints too, such as by stray bytes before a marker.
        with suppress(OSError):
            if _is_whole(bytes(data)):
                return _lenient(bytes(data), colours)
        raise FrameError(Cause.CORRUPT, f"the JPEG image is truncated or damaged ({complaint})") from complaint


def _lenient(data: bytes, colours: str, least_side: int = 0) -> NDArray[Any]:
    try:
        return simplejpeg.decode_jpeg(data + _END, colours, min_height=least_side, min_width=least_side, strict=False)
    except ValueError:  # it takes no header with a flaw, and no unusual subsampling
        picture = PIL.Image.open(io.BytesIO(data + _END), formats=["JPEG"])
        picture.draft(None, (least_side, least_side) if least_side else None)
        return cv2.cvtColor(np.asarray(picture.convert("RGB")), cv2.COLOR_RGB2BGR)


def _is_whole(data: bytes) -> bool:
    """Where no data is missing, restart markers count on, and more data before any marker changes nothing."""
    file = io.BytesIO(data)
    progressive = "progressive" in PIL.Image.open(file, formats=["JPEG"]).info
    header, (scan, end, _) = data[: file.tell()], data[file.tell() :].partition(_END)
    numbers = b"".join(_RESTART.findall(scan))
    # Some cameras leave out the end marker. But only that tells that a progressive image has all its scans.
    if (progressive and not end) or numbers != bytes(0xD0 + index % 8 for index in range(len(numbers))):
        return False
    if not numbers and not _has_sound_blocks(data):
        return False
    scan = scan.rstrip(b"\0") + b"\0"  # the zeros that fill a buffer would pass for picture
    filled = _MARKER.sub(_FILLER + rb"\g<0>", scan + bytes([0xFF, 0xD0 + len(numbers) % 8])) + _FILLER
    least_side = 0 if progressive else 1  # a thumbnail is quicker, but does not show a progressive image's later scans
    return np.array_equal(_lenient(header + scan, "bgr", least_side), _lenient(header + filled, "bgr", least_side))


def _has_sound_blocks(data: bytes) -> bool:
    """To libjpeg, overwritten data often looks like stray bytes at the end. FFmpeg fails on the broken blocks."""
    import av  # it is slow to import and seldom needed

    decoder: Any = av.CodecContext.create("mjpeg", "r")
    decoder.options, decoder.thread_count = {"err_detect": "explode", "lowres": "3"}, 1
    try:
        return bool(decoder.decode(av.Packet(data + _END)))
    except av.FFmpegError:
        return False
