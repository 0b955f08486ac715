"""Image arrays and image files."""

import io
import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from cascade_fusion_ros.errors import FrameError, InputError
from cascade_fusion_ros.files import staged

Array = NDArray[Any]
Size = tuple[int, int]  # width, height, as OpenCV takes it

MAX_SIDE = 8192
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM")


def size_of(image: Array) -> Size:
    return image.shape[1], image.shape[0]


def check_size(width: int, height: int) -> None:
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise FrameError("bad_size", f"{width}x{height} is outside 1 to {MAX_SIDE} pixels a side")


def decompress(data: Array) -> Array:
    """Decode an image file's bytes at full depth, as grey or BGR."""
    try:
        # OpenCV cannot tell the size without allocating the image; Pillow reads the header alone.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            size = PIL.Image.open(io.BytesIO(data.data), formats=_FORMATS).size
    except PIL.Image.DecompressionBombError as error:
        raise FrameError("bad_size", f"the image is over {MAX_SIDE} pixels a side") from error
    except (OSError, ValueError) as error:
        raise FrameError("corrupt", "not a PNG, JPEG, TIFF, BMP, WebP or PNM image") from error
    check_size(*size)
    image = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise FrameError("corrupt", "the compressed image is truncated or damaged")
    return image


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
    data = compress(image, path.suffix)
    with staged(path) as draft:
        draft.write_bytes(data)


def to_uint8(image: Array) -> Array:
    """A visible image of 8 or 16 bits, in 8."""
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
    """The size of the same shape with this long side."""
    scale = long_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
