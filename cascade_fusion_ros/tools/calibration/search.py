"""An exhaustive search for the initial registration: the thermal image's scale, mirroring, roll and shift."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, Size, fit, resize
from cascade_fusion_ros.rig.camera import scaling
from cascade_fusion_ros.rig.edges import correlation, find_peak, spectrum
from cascade_fusion_ros.tools.calibration.footage import Footage, OverlapEdges, Registration

_ZOOMS = np.geomspace(0.18, 2.2, 37)  # the thermal view's long side, against the visible one's
_FLIPS = (1, 1), (-1, 1), (-1, -1), (1, -1)
_COARSE_SIDE, _FINE_SIDE = 64, 96  # of the smaller view
_COARSE_PAIRS = 24
_CANDIDATES = 3
_ROLLS_DEG, _ZOOM_STEPS = (-6, -3, 0, 3, 6), (0.96, 1.04)


def search(footage: Footage) -> tuple[float, Registration]:
    """Return the z-score of the best correlation peak, and its registration."""
    candidates = sorted(_coarse(footage), key=lambda match: -match[0])[:_CANDIDATES]
    return max((_fine(footage, estimate) for _, estimate in candidates), key=lambda match: match[0])


def _coarse(footage: Footage) -> Iterator[tuple[float, Registration]]:
    """Try each scale and mirroring, at a resolution so low that a little roll or distortion does not matter."""
    chosen = np.unique(np.linspace(0, len(footage.visible) - 1, _COARSE_PAIRS).round().astype(int))
    views = [footage.visible[index] for index in chosen]
    thermals = [resize(footage.thermal[index], fit(footage.thermal_size, 3 * _COARSE_SIDE)) for index in chosen]
    for zoom in _ZOOMS:
        size = fit(footage.visible_size, round(_COARSE_SIDE / min(zoom, 1)))
        small = fit(footage.thermal_size, round(max(size) * zoom))
        if max(views[0].shape) > 3 * max(size):  # the sizes only fall, and halving is quick
            views = [cv2.resize(view, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for view in views]
        # The centre of the smaller view stays well inside the larger one.
        radius = [int(max(a, b) / 2 - min(a, b) / 5) for a, b in zip(size, small, strict=True)]
        rows, columns = (
            cv2.getOptimalDFTSize(max(a, b) + min(a, b) // 3) for a, b in zip(size[::-1], small[::-1], strict=True)
        )
        spectra = [spectrum(field, (rows, columns)) for field in footage.edges(resize(view, size) for view in views)]
        fields = footage.edges(resize(thermal, small) for thermal in thermals)
        centred = (size[0] - small[0]) // 2, (size[1] - small[1]) // 2
        for x, y in _FLIPS:
            # One mirroring negates an edge's angle.
            flipped = fields[:, ::y, ::x] if x == y else fields[:, ::y, ::x].conj()
            peak = find_peak(correlation(summed_spectrum(spectra, flipped), (radius[0], radius[1]), centred))
            matrix = np.diag([x, y, 1.0])
            matrix[:2, 2] = peak.shift + centred + np.subtract(small, 1) * [x < 0, y < 0]
            forward = scaling(size, footage.visible_size) @ matrix @ scaling(footage.thermal_size, small)
            yield peak.z_score, Registration(np.linalg.inv(forward))


def _fine(footage: Footage, estimate: Registration) -> tuple[float, Registration]:
    overlap = OverlapEdges(footage, estimate, _FINE_SIDE)
    shape = cv2.getOptimalDFTSize(overlap.size[1] + 24), cv2.getOptimalDFTSize(overlap.size[0] + 24)
    spectra = [spectrum(field, shape) for field in overlap.visible]

    def attempt(degrees: float, zoom: float) -> tuple[float, Registration, float]:
        rotation = _about_centre(overlap.size, degrees, zoom)
        peak = find_peak(correlation(summed_spectrum(spectra, overlap.thermal(moved(rotation))[0]), (24, 24)))
        rotation[:2, 2] += peak.shift
        return peak.z_score, moved(rotation), degrees

    def moved(change: Array) -> Registration:
        return Registration(estimate.inverse @ overlap.to_visible @ np.linalg.inv(overlap.to_visible @ change))

    best = max((attempt(degrees, 1) for degrees in _ROLLS_DEG), key=lambda match: match[0])
    return max(best, *(attempt(best[2], zoom) for zoom in _ZOOM_STEPS), key=lambda match: match[0])[:2]


def _about_centre(size: Size, degrees: float, zoom: float) -> Array:
    return np.vstack([cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, zoom), [0, 0, 1]])


def summed_spectrum(spectra: Sequence[Array], fields: Array) -> Array:
    """The cross-power spectrum for `edges.correlation`, summed over several pairs of images."""
    total = np.zeros_like(spectra[0])
    for first, field in zip(spectra, fields, strict=True):
        total += first * spectrum(field, total.shape).conj()
    return total
