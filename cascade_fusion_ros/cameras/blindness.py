"""Telling from one image alone that a camera is blind. What takes time to tell is left to `blockage`.

A blind camera still shows something: noise, stripes, vignetting, dead pixels and the blocks of JPEG. A scene is
whatever these do not explain.
"""

import functools

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.bit_depth import BitDepth, least_white

_LEAST_SIDE = 48  # a smaller image is too small to tell
_GRID = 20
_CURVATURE = (np.eye(_GRID, k=0) - 2 * np.eye(_GRID, k=3) + np.eye(_GRID, k=6))[:-6].astype(np.float32)
_DEGREE = 6  # of the polynomial that stands for vignetting


def blindness(image: Array) -> str | None:
    """Words that complete "the image is ...", or None for a scene. It takes BGR, or thermal at its own depth."""
    if min(image.shape[:2]) < _LEAST_SIDE:
        return None
    with np.errstate(all="ignore"):
        return None if _plainly_a_scene(image) else _examine(image)


def _plainly_a_scene(image: Array) -> bool:
    """Whether two sparse grids, a few pixels apart, agree on structure. In noise their sum is like their difference."""
    plane = image[..., 1] if image.ndim == 3 else image
    height, width = plane.shape
    apart = max(3, min(height, width) // 200)
    down, across = (height - 2 * apart) // _GRID, (width - 2 * apart) // _GRID
    one = plane[apart : apart + _GRID * down : down, apart : apart + _GRID * across : across].astype(np.float32)
    other = plane[2 * apart :: down, 2 * apart :: across][:_GRID, :_GRID].astype(np.float32)
    # Curvature along both axes is blind to stripes, and nearly so to vignetting. A dead pixel adds to both terms.
    difference = one - other
    shared = _curvature(one + other) - _curvature(difference)
    # The curvature of noise is six times the noise.
    return shared > 6 * max(0.7 * _mean_size(difference), 1.5 * _level_step(image, one))


def _curvature(grid: Array) -> float:
    return _mean_size(_CURVATURE.dot(grid).dot(_CURVATURE.T))


def _mean_size(values: Array) -> float:
    return cv2.norm(values, cv2.NORM_L1) / values.size


def _level_step(image: Array, some: Array) -> float:
    """The least difference that means anything in an image, given some of its values as floats."""
    if image.itemsize == 1:
        return 1
    if image.ndim == 3:
        return least_white(cv2.norm(some, cv2.NORM_INF)) / 255
    return max(0 if image.dtype.kind == "f" else 1, 1e-5 * _mean_size(some))


def _examine(image: Array) -> str | None:
    """`blindness`, from every pixel."""
    plane = _without_border(image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
    if plane.dtype not in (np.uint8, np.uint16):
        plane = plane.astype(np.float32)
        finite = abs(plane) < 1e30
        if not finite.any():
            return "only NaN or infinity"
        if not finite.all():
            plane = np.where(finite, plane, _filling(plane, finite))
    rows = plane[:: len(plane) // _LEAST_SIDE].astype(np.float32)
    edges = abs(np.diff(rows)).mean(axis=0)
    grain = float(edges.mean())
    blocky = edges[: len(edges) // 8 * 8].reshape(-1, 8).mean(axis=0).max() > 1.6 * grain
    cell = max(min(4, (min(plane.shape) + 16) // 32), min(plane.shape) // 192)
    median = cv2.medianBlur(plane, 3)  # without dead pixels
    cells = _shrunk(median.astype(np.float32), cell)
    level = float(cells.mean())
    step = BitDepth().white(image) / 255 if image.ndim == 3 else _level_step(image, cells)
    picture = image.ndim == 3 or image.itemsize == 1  # as against raw thermal
    # JPEG spreads a dead pixel into ripples, which the median leaves.
    ripple = cv2.norm(plane, median, cv2.NORM_INF) / 16 if picture else 0
    if _has_structure(cells - level, grain, step if blocky or not picture else 0.4 * step, ripple):
        return None

    white, loud = (255 * step, 12 * step) if picture else (65535, abs(level) / 10 if image.dtype.kind == "f" else 500)
    if grain > loud:
        return "pure noise"
    if abs(level) <= 8 * step:
        return "black"
    return "saturated" if 0.97 * white < level < 1.01 * white else "flat, as if the lens were covered"


def _without_border(plane: Array) -> Array:
    """Without the even rows and columns at its edges, unless those are most of it."""
    inner = plane
    for _ in range(2):
        varied = np.flatnonzero(np.fmax.reduce(inner, axis=1) > np.fmin.reduce(inner, axis=1))
        if len(varied) < max(_LEAST_SIDE, len(inner) // 2):
            return plane
        inner = inner[varied[0] : varied[-1] + 1].T
    return inner


def _filling(plane: Array, finite: Array) -> Array:
    """The mean of the numbers near each pixel, so that a gap leaves no mark."""
    sums, counts = (cv2.blur(x, (31, 31)) for x in (np.where(finite, plane, 0), finite.astype(np.float32)))
    return np.where(counts > 1e-4, sums / counts, plane[finite].mean())


def _shrunk(plane: Array, factor: int) -> Array:
    height, width = (side // factor for side in plane.shape)
    return cv2.resize(plane[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)


@functools.lru_cache(maxsize=8)
def _polynomials(length: int) -> Array:
    """An orthonormal basis, in columns of rising degree."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, length), _DEGREE + 1, increasing=True))[0].astype(np.float32)


def _deviation(values: Array) -> float:
    """The standard deviation about zero, as judged by the nine tenths that are nearest to it."""
    rank = values.size * 9 // 10
    return float(np.partition(abs(values).ravel(), rank)[rank]) / 1.64


def _has_structure(cells: Array, grain: float, step: float, ripple: float) -> bool:
    """`cells` are means of a few pixels each, and `grain` is the mean difference between neighbouring pixels."""
    down, across = (_polynomials(length) for length in cells.shape)
    terms = down.T @ cells @ across
    smooth = down @ terms @ across.T
    shading = float(np.ptp(smooth))
    if shading > max(100 * step, 200 * grain):  # far more than vignetting
        return True
    rest = cells - smooth
    rest -= rest.mean(axis=0)
    rows = rest.mean(axis=1)
    rest -= rows[:, None]
    # The fit leaves a little of the vignetting, and JPEG's blocks leave steps of a few levels.
    faint = max(step, shading / 60)
    fine, coarse = _shrunk(rest, 2), _shrunk(rest, 8)
    spot = any(abs(x).max() > max(7 * _deviation(x), 6 * faint, 1.5 * grain, ripple) for x in (rest, fine))
    texture = coarse.std() > max(0.3 * _deviation(np.diff(fine)), 0.6 * faint)
    # Vignetting looks the same upside down, so it has no odd terms, and stripes have no mixed ones.
    odd = np.hypot(np.linalg.norm(terms[1::2, 2::2]), np.linalg.norm(terms[2::2, 1::2])) / np.sqrt(cells.size)
    lopsided = odd > max(grain, 1.5 * faint)
    horizon = rows.std() > max(1.5 * float(np.median(abs(np.diff(rows)))) / 0.67, 2 * faint)
    # A small, crisp picture is as rough as noise, but not evenly so.
    calm, busy = np.quantile(_shrunk(abs(rest), 4), (0.1, 0.9))
    patchy = busy > 2.3 * max(calm, faint)
    return bool(spot or texture or lopsided or horizon or patchy)


def byte_swapped(thermal: Array) -> bool:
    """Whether a 16-bit thermal image is evidently in the wrong byte order: swapped, it would be far smoother."""
    if thermal.dtype.kind not in "ui" or thermal.itemsize != 2 or thermal.ndim != 2 or thermal.shape[1] < 2:
        return False
    height, width = thermal.shape
    a, b = (thermal[:: max(1, height // 12), k : width - 1 + k : max(1, width // 12)].astype(np.uint16) for k in (0, 1))
    if 2 * cv2.norm(a.byteswap(), b.byteswap(), cv2.NORM_L1) >= cv2.norm(a, b, cv2.NORM_L1):
        return False
    # Eight bits in the upper byte are smoother swapped too. So only neighbours that differ in the lower byte vote.
    rows = thermal[:: max(1, height // 32)].astype(np.uint16)
    a, b = rows[:, 1:], rows[:, :-1]
    voters = (a ^ b) & 255 != 0
    a, b = a[voters], b[voters]
    return len(a) >= 8 and bool(np.mean(cv2.absdiff(a.byteswap(), b.byteswap()) < cv2.absdiff(a, b) // 8) > 0.5)
