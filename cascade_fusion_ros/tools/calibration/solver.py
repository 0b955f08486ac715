"""Fitting a homography and radial distortion to matched points, by iteratively reweighted least squares."""

from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.geometry import MAX_RADIAL
from cascade_fusion_ros.tools.calibration.footage import Footage, Registration

_PARALLAX_PX = 2.0
# The parameters are a similarity (4), anisotropic scale and shear (2), perspective (2) and radial distortion (1).
_SIMILARITY, _STRETCH, _PERSPECTIVE, _RADIAL = [0, 1, 2, 3], [4, 5], [6, 7], [8]
# Cameras side by side differ by little more than the first four. A richer model must cut the error by its
# factor here, or it would bend the image to fit the parallax of the road.
_MODELS = [
    (1.0, _SIMILARITY),
    (1.1, _SIMILARITY + _RADIAL),
    (1.1, _SIMILARITY + _STRETCH + _PERSPECTIVE),
    (1.15, _SIMILARITY + _STRETCH + _PERSPECTIVE + _RADIAL),
]


class Matches(NamedTuple):
    visible: Array  # (N, 2)
    thermal: Array  # (N, 2)
    weights: Array


def solve(footage: Footage, estimate: Registration, matches: Matches) -> Registration:
    """Return the best of the models. The previous `estimate` only says whether the image is mirrored."""
    mirror = np.sign(np.linalg.det(estimate.inverse))
    fits = [(cost, *_robust_fit(footage, matches, mirror, free)) for cost, free in _MODELS]
    return min(fits, key=lambda fit: fit[0] * fit[1])[2]


def _robust_fit(footage: Footage, matches: Matches, mirror: float, free: list[int]) -> tuple[float, Registration]:
    """Reweighted Gauss-Newton steps. It gives the mean error in visible pixels, and the fit."""
    visible, thermal, weights = matches
    (x, y), spread = visible.mean(0), visible.std(0).sum()
    normalising, scale = np.array([[mirror, 0, -mirror * x], [0, 1, -y], [0, 0, spread]]), thermal.std(0).sum()
    back = np.array([[scale, 0, thermal[:, 0].mean()], [0, scale, thermal[:, 1].mean()], [0, 0, 1]])

    def estimate(values: Array) -> Registration:
        a, b, across, down, c, d, e, f, radial = values
        matrix = np.array([[a + c, d - b, across], [d + b, a - c, down], [e, f, 1]])
        return Registration(back @ matrix @ normalising / spread, float(np.clip(radial, -MAX_RADIAL, MAX_RADIAL)))

    def residuals(values: Array) -> Array:
        return (footage.thermal_pixels(estimate(values), visible) - thermal) * spread / scale

    values, errors = np.zeros(9), np.zeros(len(weights))
    for step in range(12):
        now, moving = residuals(values), free if step else _SIMILARITY  # the first step is linear, and finds the start
        jacobian = np.column_stack([(residuals(values + 1e-6 * np.eye(9)[i]) - now).ravel() / 1e-6 for i in moving])
        robust_weights = np.repeat(weights / np.sqrt(1 + (errors / _PARALLAX_PX) ** 2), 2)
        values[moving] -= np.linalg.lstsq(jacobian * robust_weights[:, None], now.ravel() * robust_weights, rcond=None)[
            0
        ]
        errors = np.linalg.norm(residuals(values), axis=1)
    return float(np.average(errors, weights=weights**2)), estimate(values)
