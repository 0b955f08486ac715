"""JPEG, decoded only if none of the picture is missing. OpenCV paints over a hole, and tells its caller nothing."""

import io
import re
from contextlib import suppress
from typing import Any

import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError

_START = re.compile(rb"\xff\xd8\xff")
_HEADER_PART = re.compile(rb"JFIF\0|AVI1|Exif\0|\xff\xdb\0[\x43\x84]")
_PROGRESSIVE = re.compile(rb"\xff\xc2\0[\x0b\x11]\x08")
_SEGMENT = re.compile(rb"\xff([\xc0-\xfe])(..)", re.DOTALL)
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_FILLER = b"\x5a\xa5" * 16
_NO_END = "Premature end of JPEG file"
_DAMAGE = re.compile(
    f"{_NO_END}|premature end of data|bad Huffman|bad arithmetic|instead of RST|Inconsistent progression"
)


def is_jpeg(data: memoryview) -> bool:
    """Bright raw pixels can spell the first three bytes, so a part of the header must follow."""
    return bool(_START.match(data) and _HEADER_PART.search(data))


def decode_jpeg(data: memoryview, *, grey: bool) -> NDArray[Any]:
    try:
        return _decode(data, grey=grey, strict=True)
    except ValueError as error:
        complaint = str(error)
    # Only the end marker tells that a progressive image has all its scans.
    if _NO_END in complaint and not _PROGRESSIVE.search(data):
        # Some cameras leave out the end marker. The zeros that fill a buffer would pass for picture.
        data = memoryview(bytes(data).rstrip(b"\0") + b"\0\xff\xd9")
        try:
            return _decode(data, grey=grey, strict=True)
        except ValueError as error:
            complaint = str(error)
    # libjpeg tells only its first complaint, and sound cameras cause some, such as by stray bytes before a marker.
    if not _DAMAGE.search(complaint) and _is_whole(data):
        with suppress(ValueError):
            return _decode(data, grey=grey, strict=False)
        # simplejpeg takes no header with a flaw, and no unusual subsampling.
        with suppress(OSError):
            picture = PIL.Image.open(io.BytesIO(bytes(data) + b"\xff\xd9"), formats=["JPEG"])
            return np.array(picture) if grey else np.array(picture.convert("RGB"))[..., ::-1].copy()
    raise FrameError(Cause.CORRUPT, f"the JPEG image is truncated or damaged ({complaint})")


def _decode(data: memoryview, *, grey: bool, strict: bool) -> NDArray[Any]:
    image: NDArray[Any] = simplejpeg.decode_jpeg(data, "gray" if grey else "bgr", strict=strict)
    return image[..., 0] if grey else image


def _is_whole(data: memoryview) -> bool:
    whole = bytes(data)
    start = 2
    # Segment by segment, since EXIF may hold a thumbnail with a scan of its own.
    while (segment := _SEGMENT.search(whole, start)) and segment[1] != b"\xda":
        start = segment.start(2) + max(2, int.from_bytes(segment[2], "big"))
    end = whole.find(b"\xff\xd9", start) % (len(whole) + 1)
    header, scan = whole[:start], whole[start:end]
    numbers = b"".join(_RESTART.findall(scan))
    if not numbers or _PROGRESSIVE.search(header):
        return _passes_ffmpeg(whole)
    # Older FFmpeg trips over stray bytes before a restart marker. But where no data is missing, the markers
    # count on, and more stray bytes or one more interval change nothing.
    if numbers != bytes(0xD0 + index % 8 for index in range(len(numbers))):
        return False
    filled = _RESTART.sub(_FILLER + rb"\g<0>", scan + bytes([0xFF, 0xD0 + len(numbers) % 8])) + _FILLER
    try:
        return _thumbnail(header + scan) == _thumbnail(header + filled)
    except OSError:
        return False


def _thumbnail(data: bytes) -> bytes:
    picture = PIL.Image.open(io.BytesIO(data + b"\xff\xd9"), formats=["JPEG"])
    picture.draft("L", (1, 1))
    return picture.tobytes()


def _passes_ffmpeg(data: bytes) -> bool:
    """FFmpeg passes over stray bytes at the end, and fails on broken blocks. An eighth of the size is enough."""
    import av  # it is slow to import and seldom needed

    decoder: Any = av.CodecContext.create("mjpeg", "r")
    decoder.options, decoder.thread_count = {"err_detect": "explode", "lowres": "3"}, 1
    try:
        return bool(decoder.decode(av.Packet(data)))
    except av.FFmpegError:
        return False
