"""Image arrays, and reading and writing image files."""

import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.formats import flir, tiff
from cascade_fusion_ros.base.formats.jpeg import decode_jpeg

Array = NDArray[Any]
Size = tuple[int, int]  # width, height, as OpenCV takes it

MAX_SIDE = 8192
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "PPM")
_ORIENTATION = 274  # EXIF's tag


def size_of(image: Array) -> Size:
    return image.shape[1], image.shape[0]


def check_size(width: int, height: int) -> None:
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise FrameError(Cause.BAD_SIZE, f"{width}x{height} is outside 1 to {MAX_SIDE} pixels a side")


def decompress(data: Array) -> Array:
    """Decode an image file's bytes at full depth, as grey or BGR, and rotated as its EXIF orientation says."""
    start = data[:64].tobytes()
    if start.startswith(b"\xff\xd8\xff"):
        return _decompress_jpeg(data)
    # OpenCV cannot tell the size without allocating the image, so the header is read first.
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    if start.startswith(tiff.MAGIC):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            check_size(*tiff.checked_size(data.data))
        flags = cv2.IMREAD_UNCHANGED  # the other flags fail on 32-bit samples with alpha
    elif getattr(_header(data), "is_animated", False):
        raise FrameError(Cause.BAD_ENCODING, "the image is an animation; save each frame as an image of its own")
    with suppress(cv2.error):
        if (image := cv2.imdecode(data, flags)) is not None:
            return without_alpha(image)
    raise FrameError(Cause.CORRUPT, "the compressed image is truncated or damaged")


def _header(data: Array) -> Any:
    """Open the file with Pillow and check its size, without decoding any pixel."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            header = PIL.Image.open(io.BytesIO(data.data), formats=_FORMATS)
    except PIL.Image.DecompressionBombError as error:
        raise FrameError(Cause.BAD_SIZE, f"the image is over {MAX_SIDE} pixels a side") from error
    except (OSError, ValueError) as error:
        if not data.size:
            raise FrameError(Cause.CORRUPT, "the image is empty") from error
        if data[:3].tobytes() in (b"\xff\xd8\xff", b"\x89PN"):
            raise FrameError(
                Cause.CORRUPT, "the image's header is truncated or damaged, or it is a 12-bit JPEG"
            ) from error
        raise FrameError(Cause.CORRUPT, "not a PNG, JPEG, TIFF, BMP, WebP or PNM image") from error
    check_size(*header.size)
    return header


def _decompress_jpeg(data: Array) -> Array:
    # Only an APP1 segment holds EXIF or FLIR's counts. A live frame has none, so it skips Pillow, which is slow.
    if b"\xff\xe1" not in data[:4096].tobytes():
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data.data)
        except (ValueError, KeyError):
            pass
        else:
            check_size(width, height)
            return decode_jpeg(data.data, grey=colours == "Gray")
    header = _header(data)
    image = flir.raw_counts(header.applist, decompress)
    image = decode_jpeg(data.data, grey=header.mode == "L") if image is None else image
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        orientation = header.getexif().get(_ORIENTATION)
    return turned(
        image,
        transpose=orientation in (5, 6, 7, 8),
        flip_x=orientation in (2, 3, 6, 7),
        flip_y=orientation in (3, 4, 7, 8),
    )


def turned(image: Array, *, transpose: bool, flip_x: bool, flip_y: bool) -> Array:
    """Rotate by a multiple of 90 degrees, or mirror. The flips are applied after the transposition."""
    image = cv2.transpose(image) if transpose else image
    return cv2.flip(image, -1 if flip_x and flip_y else int(flip_x)) if flip_x or flip_y else image


def without_alpha(image: Array) -> Array:
    if image.ndim == 2 or image.shape[2] == 3:
        return image
    if image.shape[2] < 3:
        return image[..., 0]
    return cv2.cvtColor(image, cv2.COLOR_BGRA2BGR) if image.dtype in (np.uint8, np.uint16) else image[..., :3]


def read_image(path: Path) -> Array:
    try:
        return decompress(np.fromfile(path, np.uint8))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except FrameError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def compress(image: Array, suffix: str, *parameters: int) -> bytes:
    if suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot write '{suffix}' images; use one of {', '.join(SUFFIXES)}")
    done, data = cv2.imencode(suffix, image, parameters)
    if not done:
        raise InputError(f"this image cannot be written as {suffix}")
    return data.tobytes()


def write_image(path: Path, image: Array) -> None:
    """Write an image in the format that its suffix names. An existing file is replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(compress(image, path.suffix))


def to_uint8(image: Array) -> Array:
    """Convert a visible image of 8 or 16 bits to 8 bits."""
    return image if image.dtype == np.uint8 else cv2.convertScaleAbs(image, alpha=1 / 257)


def to_bgr(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def to_grey(image: Array) -> Array:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def resize(image: Array, size: Size) -> Array:
    """Scale without aliasing."""
    if size_of(image) == size:
        return image
    shrinking = size[0] < image.shape[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def fit(size: Size, long_side: int) -> Size:
    """The size that has the same aspect ratio and this long side."""
    scale = long_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
