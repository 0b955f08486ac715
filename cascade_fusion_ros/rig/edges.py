"""Cross-modal matching by the FFT cross-correlation of gradient orientation fields.

A visible and a thermal image agree on where edges run, but not on which side is bright. Doubling the gradient's angle
removes that sign.
"""

from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array

_MIN_EDGE_ENERGY = 0.05  # the mean over an edge field; an image with less is too featureless to match


class Peak(NamedTuple):
    """The maximum of a correlation surface."""

    shift: Array  # x, y, to a fraction of a pixel
    height: float
    z_score: float  # standard deviations above the surface's mean


def edge_field(grey: Array, valid: Array | None = None) -> Array:
    """Complex pixels with twice the gradient's angle, and a magnitude that saturates for strong edges."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32, copy=False), (0, 0), 0.8)
    x, y = cv2.Sobel(smooth, cv2.CV_32F, 1, 0), cv2.Sobel(smooth, cv2.CV_32F, 0, 1)
    xx, yy = x * x, y * y
    strength = xx + yy
    weight = 1 / cv2.addWeighted(strength, 1, cv2.blur(strength, (15, 15)), 0.5, 16)
    # A field of long parallel edges (a horizon, sensor stripes) would match at any shift.
    parts = [part - cv2.blur(part, (15, 15)) for part in ((xx - yy) * weight, 2 * x * y * weight)]
    return _as_complex(cv2.merge(parts if valid is None else [part * valid for part in parts]))


def energy(field: Array) -> float:
    return float(cv2.norm(_as_pairs(field), cv2.NORM_L2SQR))


def has_edges(thumbnail: Array, mean_energy: float) -> bool:
    """Whether the image has structure. In a dark camera's noise, neighbours differ as much as any two pixels."""
    roughness = cv2.norm(thumbnail[:, 1:], thumbnail[:, :-1], cv2.NORM_L2SQR) / thumbnail.size
    return mean_energy > _MIN_EDGE_ENERGY and roughness < 1.2 * cv2.meanStdDev(thumbnail)[1].item() ** 2


def _as_pairs(field: Array) -> Array:
    return np.ascontiguousarray(field, np.complex64).view(np.float32).reshape(*field.shape, 2)


def _as_complex(pairs: Array) -> Array:
    return pairs.view(np.complex64)[..., 0]


def spectrum(field: Array, shape: tuple[int, ...]) -> Array:
    padded = np.zeros(shape, np.complex64)
    padded[: field.shape[0], : field.shape[1]] = field
    return _as_complex(cv2.dft(_as_pairs(padded)))


def correlation(product: Array, radius: tuple[int, int], around: tuple[int, int] = (0, 0)) -> Array:
    """From spectrum(a) * conj(spectrum(b)): the match for each shift of b, with the shift `around` at the centre."""
    surface = cv2.idft(_as_pairs(product), flags=cv2.DFT_SCALE)[..., 0]
    columns, rows = (
        np.arange(middle - count, middle + count + 1) % side
        for middle, count, side in zip(around, radius, surface.shape[::-1], strict=True)
    )
    return surface[rows][:, columns]


def find_peak(surface: Array) -> Peak:
    """The shift counts from the surface's centre, and is refined by a parabola along each axis."""
    row, column = np.unravel_index(surface.argmax(), surface.shape)
    shift = []
    for line, index in ((surface[row], column), (surface[:, column], row)):
        offset = float(index - len(line) // 2)
        if 0 < index < len(line) - 1 and (curvature := 2 * line[index] - line[index - 1] - line[index + 1]) > 0:
            offset += (line[index + 1] - line[index - 1]) / (2 * curvature)
        shift.append(offset)
    height, (mean, deviation) = float(surface[row, column]), cv2.meanStdDev(surface)
    return Peak(np.array(shift), height, (height - mean.item()) / (deviation.item() + 1e-9))
