"""Decoding JPEG strictly, so that a damaged frame is dropped. OpenCV paints over missing data without saying so."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError

_START = re.compile(rb"\xff\xd8\xff")
_HEADER_PART = re.compile(rb"JFIF\0|AVI1|Exif\0|\xff\xdb\0[\x43\x84]")
_END = b"\xff\xd9"


def is_jpeg(data: memoryview) -> bool:
    """Bright raw pixels can spell the first three bytes, so a part of the header must follow."""
    return bool(_START.match(data) and _HEADER_PART.search(data))


def decode_jpeg(data: memoryview, *, grey: bool) -> NDArray[Any]:
    """Return a grey or BGR image, or raise if any of it is missing."""
    try:
        image = np.asarray(simplejpeg.decode_jpeg(data, "gray" if grey else "bgr", strict=True))
    except ValueError:
        return _decode_mjpeg(data, grey=grey)
    return image[..., 0] if grey else image


def _decode_mjpeg(data: memoryview, *, grey: bool) -> NDArray[Any]:
    """Many USB cameras put stray bytes in every frame. Strict libjpeg rejects those; strict FFmpeg only lost data."""
    import av  # It is slow to import and seldom needed.

    decoder: Any = av.CodecContext.create("mjpeg", "r")
    decoder.options, decoder.thread_count = {"err_detect": "explode"}, 1
    # The zeros that pad a driver's buffer would be decoded as image data.
    packet = av.Packet(bytes(data).removesuffix(_END).rstrip(b"\0") + _END)
    with suppress(av.FFmpegError):
        for frame in decoder.decode(packet):
            if decoder.profile != "Progressive":  # FFmpeg does not notice that later scans are missing.
                return frame.to_ndarray(format="gray" if grey else "bgr24")
    raise FrameError(Cause.CORRUPT, "the JPEG image is truncated or damaged")
