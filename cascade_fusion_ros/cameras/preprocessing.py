"""From a decoded image to the form that fusion takes: visible as BGR, and thermal as one channel in native order."""

from itertools import permutations

import cv2
import numpy as np

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import Array, check_size, to_bgr, to_grey, without_alpha
from cascade_fusion_ros.base.settings import ThermalSettings
from cascade_fusion_ros.cameras.bit_depth import BitDepth
from cascade_fusion_ros.cameras.frames import Camera
from cascade_fusion_ros.cameras.tone_mapping import ToneMapper, cropped

_PALETTE_LEVELS = 24  # of 255: lossy compression leaves the channels of a grey image a few levels apart
_PALETTE_FRACTION = 0.02  # of the pixels: an image with more coloured ones than this is a palette
_SAMPLE_SIDE = 48  # pixels


def validated(camera: Camera, image: Array, settings: ThermalSettings) -> Array:
    """The image at full depth. The crop comes first, because telemetry can look like colour."""
    if camera == "visible":
        return as_visible(image)
    return as_thermal(cropped(image, settings) if getattr(image, "ndim", 0) > 1 and len(image) else image)


def to_uint8(camera: Camera, image: Array, settings: ThermalSettings) -> Array:
    """One still image in 8 bits, as the pipeline would show it before alignment."""
    image = validated(camera, image, settings)
    if camera == "visible":
        return visible_to_uint8(image, BitDepth().white(image))
    return ToneMapper(settings)(in_byte_order(image, settings)[0], 0)


def visible_to_uint8(visible: Array, white: int) -> Array:
    return visible if visible.dtype == np.uint8 else cv2.convertScaleAbs(visible, alpha=255 / white)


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
    if varying.sum() == 1 and not planes[~varying].min():  # the counts were stored in one channel alone
        return np.ascontiguousarray(image[..., varying.argmax()])
    white = 255 if image.dtype == np.uint8 else np.abs(planes).max()
    if np.count_nonzero(spread > white * (_PALETTE_LEVELS / 255)) <= _PALETTE_FRACTION * spread.size:
        return to_grey(image) if image.dtype == np.uint8 else np.ascontiguousarray(image[..., 1])
    if image.dtype == np.uint8 and (counts := _from_two_bytes(image)) is not None:
        return counts
    raise FrameError(
        Cause.PALETTE,
        "the thermal image is in colour, and a palette is no measure of temperature; use the camera's "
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


def in_byte_order(thermal: Array, settings: ThermalSettings) -> tuple[Array, bool]:
    """The thermal image with its bytes the right way round, and whether that goes against `thermal.swap_bytes`."""
    if settings.swap_bytes and thermal.itemsize == 2:
        thermal = thermal.byteswap()
    return (thermal.byteswap(), True) if byte_swapped(thermal) else (thermal, False)


def byte_swapped(thermal: Array) -> bool:
    """Whether a 16-bit thermal image is evidently in the wrong byte order: swapped, it would be far smoother."""
    if thermal.dtype.kind not in "ui" or thermal.itemsize != 2 or thermal.ndim != 2 or thermal.shape[1] < 2:
        return False
    # A coarse grid of neighbouring pixels settles nearly every frame.
    height, width = thermal.shape
    rows, step = thermal[:: max(1, height // 12)], max(1, width // 12)
    left, right = rows[:, :-1:step].astype(np.uint16), rows[:, 1::step].astype(np.uint16)
    if 2 * cv2.norm(left.byteswap(), right.byteswap(), cv2.NORM_L1) >= cv2.norm(left, right, cv2.NORM_L1):
        return False
    # Eight bits in the upper byte are smoother swapped too. So only neighbours that differ in the lower byte vote.
    rows = thermal[:: max(1, height // 32)].astype(np.uint16)
    voters = (rows[:, :-1] ^ rows[:, 1:]) & 255 != 0
    left, right = rows[:, :-1][voters], rows[:, 1:][voters]
    if len(left) < 8:
        return False
    return bool(np.mean(cv2.absdiff(left.byteswap(), right.byteswap()) < cv2.absdiff(left, right) // 8) > 0.5)
