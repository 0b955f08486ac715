"""Decoding ROS's Image and CompressedImage messages to arrays, and encoding arrays as Images."""

import re
import struct
import zlib
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.formats.jpeg import is_jpeg
from cascade_fusion_ros.base.images import Array, check_size, decompress
from cascade_fusion_ros.cameras.frames import CompressedImage, Payload, RawImage


class _Layout(NamedTuple):
    dtype: str
    channels: int
    conversion: int | None = None  # OpenCV's code for the conversion to BGR
    cell: tuple[int, int] = (1, 1)  # pixels that share their colour: width, height
    least_side: int = 1
    planes: float = 1  # its rows in the buffer, for each row of pixels


# OpenCV names a Bayer pattern by its second row, so ROS's rggb is its BG.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2BGR,
    "bggr": cv2.COLOR_BayerRG2BGR,
    "gbrg": cv2.COLOR_BayerGR2BGR,
    "grbg": cv2.COLOR_BayerGB2BGR,
}
_ORDERS = {
    "mono": (1, None),
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
}
_DEPTHS = {"8": "u1", "16": "u2"}
_GENERIC = {f"{8 * size}{name}": f"{kind}{size}" for name, kind in (("u", "u"), ("s", "i")) for size in (1, 2, 4, 8)}
_GENERIC |= {"32f": "f4", "64f": "f8"}
_LAYOUTS = {
    **{name + bits: _Layout(dtype, *order) for name, order in _ORDERS.items() for bits, dtype in _DEPTHS.items()},
    **{
        f"bayer_{name}{bits}": _Layout(dtype, 1, code, least_side=3)
        for name, code in _BAYER.items()
        for bits, dtype in _DEPTHS.items()
    },
    **{f"{name}c{count}": _Layout(dtype, count) for name, dtype in _GENERIC.items() for count in (1, 3, 4)},
    **{f"{name}c": _Layout(dtype, 1) for name, dtype in _GENERIC.items()},
    **dict.fromkeys(("yuv422", "uyvy"), _Layout("u1", 2, cv2.COLOR_YUV2BGR_UYVY, (2, 1))),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), _Layout("u1", 2, cv2.COLOR_YUV2BGR_YUY2, (2, 1))),
    "nv12": _Layout("u1", 1, cv2.COLOR_YUV2BGR_NV12, (2, 2), planes=1.5),
    "nv21": _Layout("u1", 1, cv2.COLOR_YUV2BGR_NV21, (2, 2), planes=1.5),
    "nv24": _Layout("u1", 1, planes=3),
}
# BT.601 with video levels, as OpenCV takes the other YUV encodings. It has no such conversion for 4:4:4.
_YUV_TO_BGR = np.array([[1.164, 2.018, 0, -276.928], [1.164, -0.391, -0.813, 135.488], [1.164, 0, 1.596, -222.912]])
# image_transport writes "ORIGINAL; CODEC compressed STORED", and leaves out STORED if it has converted nothing.
_FORMAT = re.compile(r"\s*(\w*)\s*;\s*(\w*)(?:\s+compressed)?\s*(\w*)")
VIDEO = re.compile(r"[hx]\.?26[45]|hevc|av1|vp[89x]|theora")  # in a codec's name, or an encoder's
NO_IMAGE = "no_image"  # the encoding of the message that stands in for a packet that could not be decoded
_ZSTD_HEADER = struct.Struct("<II?II")  # height, width, is_bigendian, step, the length of the encoding's name
_MAX_PADDING = 4096  # bytes a row


def _refuse_video(codec: str) -> None:
    if codec == NO_IMAGE:
        raise FrameError(
            Cause.CORRUPT,
            "the video has lost packets, and has no image until its next key frame; "
            "publish it reliably, and with a key frame every second",
        )
    if VIDEO.search(codec):
        raise FrameError(
            Cause.BAD_ENCODING,
            f"the topic carries {codec[:20]} video; use a raw, JPEG, PNG or H.264 topic, or HEVC with PyAV 16 or later",
        )


def raw_encoding(setting: str) -> str:
    """The encoding that a camera's setting forces on raw pixels. A video codec forces none."""
    return "" if VIDEO.search(setting.lower()) else setting


def find_layout(encoding: str) -> _Layout:
    if layout := _LAYOUTS.get(encoding.lower()):
        return layout
    if generic := re.fullmatch(rf"(?:{'|'.join(_GENERIC)})c(\d{{1,3}})", encoding.lower()):
        raise FrameError(
            Cause.BAD_ENCODING,
            f"{encoding} does not say what its {generic[1]} channels mean; give the true encoding, "
            "such as yuyv, uyvy or mono16, in visible.encoding or thermal.encoding",
        )
    raise FrameError(
        Cause.BAD_ENCODING,
        f"unknown encoding {encoding[:40]!r}; use mono, bgr, rgb, bayer, yuv422, nv12 or a type such as 16UC1",
    )


def pixel_rows(image: RawImage, encoding: str = "") -> Array:
    """A view of the bytes, row by row and without padding. This checks all that can be wrong with raw pixels.

    JPEG bytes have no rows. They are dealt out in turn, so that any band of rows changes with the image.
    """
    if is_jpeg(image.data.data):
        rows = max(1, min(image.height, image.data.size))
        return image.data[: image.data.size // rows * rows].reshape(-1, rows).T
    _refuse_video(image.encoding)  # whatever the setting says
    encoding = raw_encoding(encoding) or image.encoding
    layout, size = find_layout(encoding), f"{image.width}x{image.height}"
    check_size(image.width, image.height)
    if (
        image.width % layout.cell[0]
        or image.height % layout.cell[1]
        or min(image.width, image.height) < layout.least_side
    ):
        raise FrameError(Cause.BAD_SIZE, f"{encoding} cannot have the size {size}")
    row_bytes = image.width * layout.channels * np.dtype(layout.dtype).itemsize
    rows, step = int(image.height * layout.planes), image.step
    if layout.planes > 1 and image.data.size == step * image.height >= rows * row_bytes:
        step = image.data.size // rows  # the driver has made step times height the size of all planes
    if step < row_bytes:
        raise FrameError(Cause.BAD_STEP, f"step is {step}, but a row of {size} {encoding} takes {row_bytes} bytes")
    needed = rows * step
    if image.data.size < needed:
        raise FrameError(
            Cause.TRUNCATED, f"the buffer holds {image.data.size} bytes, but {size} {encoding} needs {needed}"
        )
    return image.data[:needed].reshape(rows, step)[:, :row_bytes]


def decode(payload: Payload, encoding: str = "") -> Array:
    """Grey or BGR, at full depth. `encoding` overrides a raw image's own. The result may be a view of the payload."""
    if isinstance(payload, CompressedImage):
        return decode(_inflated(payload.data), encoding) if payload.format == "zstd" else _decompressed(payload)
    if is_jpeg(payload.data.data):  # usb_cam's raw_mjpeg labels these bytes yuv422
        return decompress(payload.data)
    rows, layout = pixel_rows(payload, encoding), find_layout(raw_encoding(encoding) or payload.encoding)
    if layout.planes == 3:
        return _from_nv24(payload, rows)
    dtype = np.dtype((">" if payload.is_bigendian else "<") + layout.dtype)
    # OpenCV reads padded rows in place, if each starts on a whole sample.
    rows = np.ascontiguousarray(rows) if rows.strides[0] % dtype.itemsize else rows
    image = rows.view(dtype).astype(layout.dtype, copy=False)
    if layout.channels > 1:
        image = image.reshape(payload.height, payload.width, layout.channels)
    return image if layout.conversion is None else cv2.cvtColor(image, layout.conversion)


def _from_nv24(image: RawImage, rows: Array) -> Array:
    """A plane of Y, and then one of U and V in turn, whose rows are twice as long."""
    height, step = image.height, rows.strides[0]
    colour = image.data[height * step : 3 * height * step].reshape(height, step, 2)[:, : image.width]
    yuv = np.empty((height, image.width, 3), np.uint8)
    cv2.mixChannels([rows[:height], colour], [yuv], [0, 0, 1, 1, 2, 2])
    return cv2.transform(yuv, _YUV_TO_BGR)


def _format_of(payload: CompressedImage) -> tuple[str, ...]:
    """The original encoding, the codec and the stored encoding. Each may be empty."""
    match = _FORMAT.match(payload.format.lower())
    return match.groups() if match else ("", payload.format.lower().strip(), "")


def _decompressed(payload: CompressedImage) -> Array:
    original, codec, stored = _format_of(payload)
    if codec == "compresseddepth":
        raise FrameError(
            Cause.BAD_ENCODING,
            "compressedDepth is a transport for distances, and erases values past its depth_max; "
            "use the raw topic, or the compressed one as png",
        )
    _refuse_video(codec)
    if original and not payload.data.size:
        raise FrameError(
            Cause.BAD_ENCODING,
            f"the image is empty, as when image_transport cannot compress {original[:40]} as {codec[:20]}; "
            "use the raw topic, or set the publisher's format parameter to png or tiff",
        )
    image = decompress(payload.data)
    if image.ndim == 3:
        # The plugin stores TIFF unconverted, through an encoder that takes any colour image for BGR.
        swapped = (stored or (original if codec == "tiff" else "")).startswith("rgb")
        return cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if swapped and image.dtype in (np.uint8, np.uint16) else image
    mosaic = re.match(r"bayer_(rggb|bggr|gbrg|grbg)", stored or original or codec)
    if mosaic and image.dtype in (np.uint8, np.uint16) and min(image.shape) > 2:
        return cv2.cvtColor(image, _BAYER[mosaic[1]])
    return np.multiply(image, 257, dtype=np.uint16) if image.dtype == np.uint8 and caveat(payload) else image


def _inflated(data: Array) -> RawImage:
    """image_transport's zstd plugin sends an Image's fields, and then its pixels in gzip, despite the name."""
    try:
        height, width, big, step, length = _ZSTD_HEADER.unpack_from(data.data)
        start = _ZSTD_HEADER.size + length
        encoding = data[_ZSTD_HEADER.size : start].tobytes().decode()
        layout = find_layout(encoding)
        check_size(width, height)
        longest = width * layout.channels * np.dtype(layout.dtype).itemsize + _MAX_PADDING
        stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
        pixels = stream.decompress(data[start:].data, int(min(step, longest) * height * layout.planes) + 1)
    except (struct.error, UnicodeDecodeError, zlib.error) as error:
        raise FrameError(
            Cause.CORRUPT, "the image is damaged, or not as image_transport's zstd plugin sends it"
        ) from error
    if not stream.eof:
        raise FrameError(Cause.CORRUPT, "the zstd image is truncated, or holds more than its size allows")
    return RawImage(encoding, width, height, step, big, np.frombuffer(pixels, np.uint8))


def encode(image: Array) -> RawImage:
    """A grey or BGR array as the fields of an Image."""
    height, width = image.shape[:2]
    dtype = image.dtype.newbyteorder("<")
    code, channels = dtype.str[1:], image.size // (height * width)
    if code in _DEPTHS.values() and channels in (1, 3):
        encoding = f"{'mono' if channels == 1 else 'bgr'}{8 * dtype.itemsize}"
    else:
        encoding = f"{8 * dtype.itemsize}{dtype.kind.replace('i', 's')}c{channels}".upper()
    data = np.ascontiguousarray(image, dtype).reshape(-1).view(np.uint8)
    return RawImage(encoding, width, height, data.size // height, False, data)


def caveat(payload: Payload) -> str | None:
    """What a usable frame has lost on its way, with the remedy. It reads no pixels."""
    if not isinstance(payload, CompressedImage):
        return None
    original, codec, _ = _format_of(payload)
    if original in ("mono16", "16uc1") and codec in ("jpeg", "jpg"):
        return (
            f"16-bit {original} is sent as JPEG, which keeps only the upper 8 bits, so raw thermal has a few grey "
            "levels left; use the raw topic, or set the publisher's image_transport format parameter to png"
        )
    return None
