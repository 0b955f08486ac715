"""Bringing any camera image to the form that fusion takes."""

from itertools import permutations

import cv2
import numpy as np

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import Array, check_size, to_bgr, to_grey, without_alpha

_PALETTE_LEVELS = 24  # of 255: lossy compression leaves the channels of a grey image a few levels apart
_PALETTE_SHARE = 0.02
_SAMPLE_SIDE = 48


def _channels_checked(image: Array, camera: str) -> Array:
    if not isinstance(image, np.ndarray):
        raise FrameError(Cause.BAD_IMAGE, f"the {camera} image is {type(image).__name__}, not a NumPy array")
    if image.ndim != 2 and (image.ndim != 3 or image.shape[2] not in (1, 3, 4)):
        raise FrameError(Cause.BAD_IMAGE, f"the {camera} image has shape {image.shape}, not (H, W) or (H, W, 3)")
    check_size(image.shape[1], image.shape[0])
    image = without_alpha(image)
    return np.ascontiguousarray(image, image.dtype.newbyteorder("="))


def as_visible(image: Array) -> Array:
    """BGR of 8 or 16 bits."""
    image = _channels_checked(image, "visible")
    if image.dtype not in (np.uint8, np.uint16):
        raise FrameError(
            Cause.BAD_IMAGE,
            f"the visible image is {image.dtype}, which does not say what value is white; it must be uint8 or uint16",
        )
    return to_bgr(image)


def as_thermal(image: Array) -> Array:
    """One channel, at the camera's own depth."""
    image = _channels_checked(image, "thermal")
    if image.dtype.kind not in "uif":
        raise FrameError(Cause.BAD_IMAGE, f"the thermal image is {image.dtype}; it must hold numbers")
    if image.ndim == 2:
        return image
    sample = image[:: 1 + image.shape[0] // _SAMPLE_SIDE, :: 1 + image.shape[1] // _SAMPLE_SIDE]
    planes = np.moveaxis(sample, 2, 0).astype(np.float32, order="C").reshape(3, -1)
    if image.dtype.kind == "f":
        planes = np.nan_to_num(planes, nan=0, posinf=0, neginf=0)
    spread = planes.max(axis=0) - planes.min(axis=0)
    varying = planes.max(axis=1) > planes.min(axis=1)
    if varying.sum() == 1 and not planes[~varying].min():  # the heat was stored in one channel alone
        return np.ascontiguousarray(image[..., varying.argmax()])
    white = 255 if image.dtype == np.uint8 else np.abs(planes).max()
    if np.count_nonzero(spread > white * (_PALETTE_LEVELS / 255)) <= _PALETTE_SHARE * spread.size:
        return to_grey(image) if image.dtype == np.uint8 else np.ascontiguousarray(image[..., 1])
    if image.dtype == np.uint8 and (counts := _from_two_bytes(image)) is not None:
        return counts
    raise FrameError(
        Cause.PALETTE,
        "the thermal image is in colour, and a palette is no measure of heat; use the camera's "
        "raw or grey output, and check that the two inputs are not swapped",
    )


def _from_two_bytes(image: Array) -> Array | None:
    """16-bit counts, if two of the channels are their high and their low byte."""
    rows = np.moveaxis(image[:: 1 + image.shape[0] // 24], 2, 0).astype(np.int16, order="C")
    steps = rows[..., 1:] - rows[..., :-1]
    jumps = np.abs(steps)
    # The smoothest channel comes first, since it is the highest of three bytes.
    for high, low in permutations(np.argsort(jumps.sum(axis=(1, 2))), 2):
        # Where a high byte goes up by one, its low byte falls far. No palette or photograph does that.
        carries = jumps[high] == 1
        falls = -steps[high][carries] * steps[low][carries]
        if len(falls) >= 8 and np.mean(falls > 128) > 0.5:
            return cv2.merge([image[..., low], image[..., high]]).view("<u2")[..., 0]
    return None
