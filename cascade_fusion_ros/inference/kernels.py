"""Numba kernels for the CPU: resampling, the per-pixel formula of networks/drive.py, and the detector's input.

A chain of OpenCV or ONNX operations spends its time moving mean_grey planes through memory, and between
two frames those planes drop out of the cache. These kernels work on a few rows at a time instead.

Scaling is bilinear, with the pixel centres of OpenCV and ONNX.
A BGR image is (H, 3 * W). An array of four planes holds Y, normalised thermal, Cr and Cb.
"""

import math

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import inlined, kernel_using
from cascade_fusion_ros.networks import constants, formulas
from cascade_fusion_ros.networks.constants import BGR_TO_YCRCB, MIN_SPREAD, THERMAL_UNIT, YCRCB_TO_BGR
from cascade_fusion_ros.networks.formulas import fused_luma, illumination

kernel = kernel_using(constants, formulas)
_ZERO, _HALF, _ONE, _WHITE = (np.float32(value) for value in (0, 0.5, 1, 255))
_illumination, _fused_luma = inlined(illumination), inlined(fused_luma)


def rows(image: Array) -> Array:
    """The image as a contiguous, read-only 2D array. Numba would compile once more for any other kind of array."""
    packed = np.ascontiguousarray(image).reshape(len(image), -1)
    packed.flags.writeable = False
    return packed


@kernel
def _source_rows(row: int, rows: int, source_rows: int) -> tuple[int, int, np.float32]:
    """The two source rows that a scaled row lies between, and the second one's weight."""
    position = max((row + 0.5) * source_rows / rows - 0.5, 0.0)
    above = int(position)
    return above, min(above + 1, source_rows - 1), np.float32(position - above)


@inlined
def _widen(source: Array, target: Array, factor: int) -> None:
    """Enlarge a row by a mean_grey factor."""
    for x in range(source.size - 1):
        left, step = source[x], source[x + 1] - source[x]
        for phase in range(factor):
            target[factor * x + factor // 2 + phase] = left + step * np.float32((phase + 0.5) / factor)
    for x in range(factor // 2):
        target[x], target[target.size - 1 - x] = source[0], source[source.size - 1]


@kernel
def _scale_row(source: Array, target: Array) -> None:
    """Scale one row. The factors that a 640-pixel image needs have loops of their own, which are faster."""
    if target.size == 2 * source.size:
        _widen(source, target, 2)
    elif target.size == 4 * source.size:
        _widen(source, target, 4)
    elif source.size == target.size:
        for x in range(target.size):
            target[x] = source[x]
    elif source.size == 2 * target.size:
        for x in range(target.size):
            target[x] = _HALF * (source[2 * x] + source[2 * x + 1])
    else:
        step, last = np.float32(source.size / target.size), np.int32(source.size - 1)
        for x in range(target.size):
            position = max((np.float32(np.int32(x)) + _HALF) * step - _HALF, _ZERO)
            left = np.int32(position)
            a, b = source[np.uint32(left)], source[np.uint32(min(np.int32(left + 1), last))]
            target[x] = a + (b - a) * (position - np.float32(left))


@kernel
def _blend_rows(plane: Array, row: int, rows: int, target: Array) -> None:
    """One row of the plane, scaled to a height of `rows`."""
    a, b, t = _source_rows(row, rows, len(plane))
    for x in range(target.size):
        target[x] = plane[a, x] + t * (plane[b, x] - plane[a, x])


@kernel
def measure_thermal(thermal: Array, thermal_table: Array) -> tuple[float, float]:
    """The image's mean and mean absolute deviation. Fills in the table with each grey level's normalised value."""
    total = 0
    for row in range(len(thermal)):
        part = np.uint32(0)
        for x in range(thermal.shape[1]):
            part = np.uint32(part + thermal[row, x])
        total += int(part)
    level = total / thermal.size
    # The pixels above the mean carry half of the absolute deviation.
    mean_grey, count, total = np.uint8(level), 0, 0
    for row in range(len(thermal)):
        part, above = np.uint32(0), np.uint32(0)
        for x in range(thermal.shape[1]):
            part = np.uint32(part + (thermal[row, x] if thermal[row, x] > mean_grey else np.uint8(0)))
            above = np.uint32(above + (thermal[row, x] > mean_grey))
        total, count = total + int(part), count + int(above)
    level, spread = level / 255, 2 * (total - count * level) / thermal.size / 255 + MIN_SPREAD
    for grey in range(256):
        thermal_table[grey] = math.asinh((grey / 255 - level) / (THERMAL_UNIT * math.sqrt(spread)))
    return level, spread


@kernel
def shrink_colour(bgr: Array, white: int, planes: Array) -> None:
    """Scale a BGR image down into the Y, Cr and Cb planes."""
    m, width, unit = BGR_TO_YCRCB, bgr.shape[1] // 3, np.float32(1 / white)
    pixels, wide = np.empty(3 * width, np.float32), np.empty((3, width), np.float32)
    y, cr, cb = wide[0], wide[1], wide[2]
    for row in range(planes.shape[1]):
        above, below, t = _source_rows(row, planes.shape[1], len(bgr))
        upper, lower = (_ONE - t) * unit, t * unit
        for x in range(3 * width):
            pixels[x] = upper * np.float32(bgr[above, x]) + lower * np.float32(bgr[below, x])
        for x in range(width):
            b, g, r = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]
            y[x] = m[0, 0] * b + m[0, 1] * g + m[0, 2] * r
            cr[x] = m[1, 0] * b + m[1, 1] * g + m[1, 2] * r
            cb[x] = m[2, 0] * b + m[2, 1] * g + m[2, 2] * r
        _scale_row(y, planes[0, row])
        _scale_row(cr, planes[2, row])
        _scale_row(cb, planes[3, row])


@kernel
def shrink_thermal(thermal: Array, thermal_table: Array, plane: Array) -> None:
    """Normalise the thermal image and scale it down into the plane."""
    wide = np.empty(thermal.shape[1], np.float32)
    for row in range(len(plane)):
        above, below, t = _source_rows(row, len(plane), len(thermal))
        for x in range(wide.size):
            wide[x] = (_ONE - t) * thermal_table[thermal[above, x]] + t * thermal_table[thermal[below, x]]
        _scale_row(wide, plane[row])


@kernel
def _colour_row(half: Array, maps: Array, row: int, rows: Array, wide: Array) -> None:
    """One half-resolution row at full width: fused Cr and Cb, and then the enhanced ones."""
    narrow, saturation, colour = rows[0, : maps.shape[2]], rows[1, : half.shape[2]], rows[2, : half.shape[2]]
    _blend_rows(maps[6], row, half.shape[1], narrow)
    _scale_row(narrow, saturation)
    for plane in range(2):
        _blend_rows(maps[7 + plane], row, half.shape[1], narrow)
        _scale_row(narrow, colour)
        for x in range(colour.size):
            colour[x] += half[2 + plane, row, x]
        _scale_row(colour, wide[2 + plane])
        for x in range(colour.size):
            colour[x] *= saturation[x]
        _scale_row(colour, wide[plane])


@kernel
def _to_bgr(y: Array, upper: Array, lower: Array, t: np.float32, pixels: Array) -> None:
    """Cr and Cb lie a fraction `t` of the way from `upper` to `lower`."""
    m, s = YCRCB_TO_BGR, _ONE - t
    for x in range(y.size):
        cr, cb = s * upper[0, x] + t * lower[0, x], s * upper[1, x] + t * lower[1, x]
        for channel in range(3):
            value = (y[x] + m[channel, 1] * cr + m[channel, 2] * cb) * _WHITE + _HALF
            pixels[3 * x + channel] = np.int32(min(max(value, _ZERO), _WHITE))


@kernel
def apply_maps(
    bgr: Array,
    white: int,
    thermal: Array,
    thermal_table: Array,
    half: Array,
    maps: Array,
    images: Array,
    start: int,
    stop: int,
) -> None:
    """Draws some rows of `images`, which are the fused and the enhanced image. `maps` are the network's."""
    m, (height, width), unit = BGR_TO_YCRCB, thermal.shape, np.float32(1 / white)
    # The two rows that the present one lies between, at full width. Row r is kept at r % 2.
    wide, colour = np.empty((2, 6, width), np.float32), np.empty((2, 4, width), np.float32)
    wide_rows, colour_rows = (
        _source_rows(start, height, maps.shape[1])[0],
        _source_rows(start, height, half.shape[1])[0],
    )
    # One row of enhanced luma, and one of fused luma, which starts as the normalised thermal row.
    enhanced, fused = np.empty(width, np.float32), np.empty(width, np.float32)
    spare = np.empty((3, max(width, maps.shape[2])), np.float32)
    for row in range(start, stop):
        above, below, t = _source_rows(row, height, maps.shape[1])
        while wide_rows <= below:
            for plane in range(6):
                _scale_row(maps[plane, wide_rows], wide[wide_rows % 2, plane])
            wide_rows += 1
        a, b, s, pixels = wide[above % 2], wide[below % 2], _ONE - t, bgr[row]
        for x in range(width):
            y = unit * (
                m[0, 0] * np.float32(pixels[3 * x])
                + m[0, 1] * np.float32(pixels[3 * x + 1])
                + m[0, 2] * np.float32(pixels[3 * x + 2])
            )
            enhanced[x] = y / _illumination(y, s * a[0, x] + t * b[0, x])
        for x in range(width):
            fused[x] = thermal_table[thermal[row, x]]
        for x in range(width):
            excess = max(fused[x] - (s * a[5, x] + t * b[5, x]), _ZERO)
            keep, gain = s * a[1, x] + t * b[1, x], s * a[2, x] + t * b[2, x]
            offset, hot = s * a[3, x] + t * b[3, x], s * a[4, x] + t * b[4, x]
            fused[x] = _fused_luma(enhanced[x], fused[x], excess, keep, gain, offset, hot)

        above, below, t = _source_rows(row, height, half.shape[1])
        while colour_rows <= below:
            _colour_row(half, maps, colour_rows, spare, colour[colour_rows % 2])
            colour_rows += 1
        _to_bgr(fused, colour[above % 2], colour[below % 2], t, images[0, row])
        _to_bgr(enhanced, colour[above % 2, 2:], colour[below % 2, 2:], t, images[1, row])


@kernel
def to_rgb_planes(bgr: Array) -> Array:
    """A BGR image as the detector's input: (1, 3, H, W), with values from 0 to 1."""
    planes, unit = np.empty((1, 3, len(bgr), bgr.shape[1] // 3), np.float32), np.float32(1 / 255)
    for row in range(len(bgr)):
        for x in range(planes.shape[3]):
            for channel in range(3):
                planes[0, 2 - channel, row, x] = np.float32(bgr[row, 3 * x + channel]) * unit
    return planes


@kernel
def fade(images: Array, coverage: Array, start: int, stop: int) -> None:
    """Fades some rows of the fused image into the enhanced one, towards the edge of the thermal view."""
    weights = np.empty(images.shape[2], np.float32)
    for row in range(start, stop):
        fused, enhanced, own = images[0, row], images[1, row], coverage[row]
        for x in range(own.size):
            weights[3 * x] = weights[3 * x + 1] = weights[3 * x + 2] = own[x]
        for x in range(weights.size):
            outside = np.float32(enhanced[x])
            fused[x] = np.int32(outside + (np.float32(fused[x]) - outside) * weights[x] + _HALF)
