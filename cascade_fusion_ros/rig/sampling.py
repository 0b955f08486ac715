"""Bilinear remapping of 8-bit images in fixed point, with mirrored borders.

OpenCV's remap takes three times as long, and more where it mirrors. Numba widens integers to 64 bits at each
step, which would halve the vectors, so the kernels cast them back.
"""

import numpy as np
from numpy import int32, uint32

from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.jit import inlined, kernel

_ONE = 256  # a pixel, in fixed point


class Sampler:
    """`x` and `y` say where each output pixel lies in images of this size. They broadcast to the output's shape."""

    def __init__(self, x: Array, y: Array, size: Size) -> None:
        self._size, self._periods = size, [2 * _ONE * side for side in size]
        # Coordinates count from the image's edge, within one period of the mirrored image.
        coordinates = (
            np.rint((coordinate + 0.5) * _ONE).astype(int32) % int32(period)
            for coordinate, period in zip((x, y), self._periods, strict=True)
        )
        self._coordinates = [np.array(axis, order="C").ravel() for axis in np.broadcast_arrays(*coordinates)]
        shape = np.broadcast_shapes(x.shape, y.shape)
        self._table = np.empty(shape, uint32), np.empty(shape, np.uint8), np.empty(shape, np.uint8)
        self._shift: tuple[float, float] | None = None

    def __call__(self, image: Array, shift: tuple[float, float]) -> Array:
        if image.shape != self._size[::-1] or image.dtype != np.uint8:  # the kernels check no bounds
            raise ValueError(f"expected uint8 of shape {self._size[::-1]}, not {image.dtype} of {image.shape}")
        if shift != self._shift:
            steps = (round(part * _ONE) % period for part, period in zip(shift, self._periods, strict=True))
            _fill_table(*self._coordinates, *steps, *self._size, *(part.ravel() for part in self._table))
            self._shift = shift
        output = np.empty_like(self._table[1])
        _sample(np.require(image, np.uint8, ["C", "W"]), *self._table, output)
        return output


@inlined
def _mirrored(coordinate: int32, period: int32) -> int32:
    coordinate = int32(coordinate - period) if coordinate >= period else coordinate
    coordinate = min(coordinate, int32(period - coordinate))
    return min(max(int32(coordinate - _ONE // 2), int32(0)), int32(period // 2 - _ONE))


@kernel
def _fill_table(
    xs: Array, ys: Array, across: int, down: int, width: int, height: int, pixels: Array, rights: Array, lowers: Array
) -> None:
    """For each coordinate, the pixel to its upper left, and the weights of that pixel's right and lower neighbours."""
    for i in range(len(xs)):
        x = _mirrored(int32(xs[i] + across), int32(2 * _ONE * width))
        y = _mirrored(int32(ys[i] + down), int32(2 * _ONE * height))
        pixels[i], rights[i], lowers[i] = (y >> 8) * width + (x >> 8), x & 255, y & 255


@inlined
def _lerp(first: uint32, second: uint32, weight: uint32) -> uint32:
    return uint32(uint32(uint32(first) * uint32(_ONE - weight)) + uint32(uint32(second) * uint32(weight)))


@kernel
def _sample(image: Array, pixels: Array, rights: Array, lowers: Array, output: Array) -> None:
    # Each pixel is packed into one word with its three neighbours, so that one read fetches all four.
    height, width = image.shape
    neighbourhoods = np.empty(height * width, uint32)
    for y in range(height):
        upper, lower, line = image[y], image[min(y + 1, height - 1)], neighbourhoods[y * width :]
        for x in range(width - 1):
            line[x] = upper[x] | upper[x + 1] << 8 | lower[x] << 16 | lower[x + 1] << 24
        line[width - 1] = upper[width - 1] | lower[width - 1] << 16
    words = np.empty(output.shape[1], uint32)
    for row in range(len(output)):
        pixel, right, below, result = pixels[row], rights[row], lowers[row], output[row]
        # The scattered reads have a loop of their own, so that the arithmetic is vectorised.
        for i in range(len(words)):
            words[i] = neighbourhoods[pixel[i]]
        for i in range(len(words)):
            pairs = _lerp(words[i] & 0xFF00FF, words[i] >> 8 & 0xFF00FF, right[i])
            result[i] = uint32(_lerp(pairs & 0xFFFF, pairs >> 16, below[i]) + 0x8000) >> 16
