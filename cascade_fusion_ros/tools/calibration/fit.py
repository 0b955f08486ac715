"""Estimating the homography and radial distortion between the two cameras, from footage or from picked points.

Footage is registered by cross-correlating edge orientation fields. One frame says little, but the rig is the same in
all frames, so correlations are summed over them: first for the whole image, then block by block at rising resolution.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, Size, fit, resize, size_of, to_grey
from cascade_fusion_ros.rig.camera import scaling
from cascade_fusion_ros.rig.edges import (
    correlation,
    edge_field,
    energy,
    find_peak,
    has_edges,
    spectrum,
)
from cascade_fusion_ros.rig.geometry import transform
from cascade_fusion_ros.rig.overlap import Overlap
from cascade_fusion_ros.rig.registration import Calibration, Warp
from cascade_fusion_ros.tools.calibration.footage import ADVICE, Footage, OverlapEdges, Registration
from cascade_fusion_ros.tools.calibration.search import search, summed_spectrum
from cascade_fusion_ros.tools.calibration.solver import Matches, solve

MIN_PAIRS = 4
# For each pyramid level, in pixels: the overlap's long side, a block's side, and the search radius of each round.
_LEVELS = (128, 24, (6, 5, 4)), (256, 40, (5, 4))
_ORIENTATIONS = ("upright", "mirrored top to bottom"), ("mirrored left to right", "upside down")
_MIN_BLOCKS = 8
_MIN_Z_SCORE = 6.5
_MAX_DISAGREEMENT_PX = 5.0  # at the working size


class Fit(NamedTuple):
    calibration: Calibration
    error_px: float  # how far the fits to two halves of the footage disagree, in visible pixels
    stationary: bool = False  # all pairs show one scene

    def describe(self) -> str:
        warp = Warp(self.calibration, self.calibration.thermal_size, self.calibration.visible_size)
        across, down = Overlap(warp).jacobian.diagonal() < 0
        orientation = _ORIENTATIONS[int(across)][int(down)]
        if self.stationary:  # its two halves agree whether the fit is good or not
            return f"the thermal image is {orientation}; the cameras stood still, so the fit rests on one scene alone"
        return f"the thermal image is {orientation}; the evidence agrees to {self.error_px:.1f} px"


def fit_footage(pairs: Sequence[tuple[Array, Array]]) -> Fit:
    """From pairs of a visible and a thermal image, in 8 bits."""
    if len(pairs) < MIN_PAIRS:
        raise InputError(f"cannot calibrate from {len(pairs)} pairs: {ADVICE}")
    footage = Footage(pairs)
    z_score, estimate = search(footage)
    if z_score < _MIN_Z_SCORE:
        raise InputError(f"cannot calibrate: {_likely_cause(pairs, footage.stationary)}; {ADVICE}")
    for long_side, block, radii in _LEVELS:
        view = OverlapEdges(footage, estimate, long_side)
        for radius in radii:
            estimate = solve(footage, estimate, _match_blocks(footage, view, estimate, block, radius))
    error = _disagreement(footage, view, estimate, block)
    if not error <= _MAX_DISAGREEMENT_PX:
        raise InputError(
            f"cannot calibrate: the two halves of the footage disagree by {error:.1f} px; a mount may have moved, "
            f"the cameras' clocks may differ, or the scene is too near; {ADVICE}"
        )
    visible, thermal = footage.recorded
    matrix = (
        scaling(footage.visible_size, visible)
        @ np.linalg.inv(estimate.inverse)
        @ scaling(thermal, footage.thermal_size)
    )
    calibration = Calibration.from_matrix(matrix / matrix[2, 2], visible, thermal, round(estimate.radial, 5))
    return Fit(calibration, error * visible[0] / footage.visible_size[0], footage.stationary)


def _likely_cause(pairs: Sequence[tuple[Array, Array]], stationary: bool) -> str:
    causes = "the visible images are too dark or too plain", "the thermal images show hardly any outlines"
    for images, cause in zip(zip(*pairs, strict=True), causes, strict=True):
        thumbnails = [to_grey(resize(image, fit(size_of(image), 160))) for image in images]
        if np.mean([has_edges(x, energy(edge_field(x)) / x.size) for x in thumbnails]) < 0.5:
            return cause
    if stationary:
        return "the cameras stood still, and their one scene has too few edges that match"
    return (
        "the two cameras' edges match nowhere; the pairs may not be of the same moments, or the thermal view is "
        "turned by more than 7 degrees, or is not from a fifth to twice as wide as the visible one"
    )


def _match_blocks(
    footage: Footage, view: OverlapEdges, estimate: Registration, block: int, radius: int, pairs: slice = slice(None)
) -> Matches:
    moved, valid = view.thermal(estimate)
    fixed = np.pad(view.visible[pairs], ((0, 0), (radius, radius), (radius, radius)))
    shape = (cv2.getOptimalDFTSize(block + 2 * radius),) * 2
    centres, shifts, weights = [], [], []
    corners = (np.linspace(0, x - block, 3 * x // (2 * block) if x >= block else 0).astype(int) for x in view.size)
    for left, top in product(*corners):
        if valid[top : top + block, left : left + block].mean() < 0.6:
            continue
        around = fixed[:, top : top + block + 2 * radius, left : left + block + 2 * radius]
        summed = summed_spectrum(
            [spectrum(x, shape) for x in around], moved[pairs, top : top + block, left : left + block]
        )
        surface = correlation(summed, (radius, radius), (radius, radius))
        peak = find_peak(surface)
        if np.abs(peak.shift).max() < radius:  # the true peak may lie beyond one on the border
            centres.append(np.array([left, top]) + (block - 1) / 2)
            shifts.append(peak.shift)
            weights.append(peak.height - np.median(surface))
    if len(centres) < _MIN_BLOCKS:
        raise InputError(f"cannot calibrate: too few parts of the image show matching edges; {ADVICE}")
    thermal = footage.thermal_pixels(estimate, transform(view.to_visible, np.array(centres)))
    return Matches(transform(view.to_visible, np.add(centres, shifts)), thermal, np.array(weights))


def _disagreement(footage: Footage, view: OverlapEdges, estimate: Registration, block: int) -> float:
    """The median distance between the fits of the first and the second half of the pairs, in visible pixels."""
    middle, pixels = len(footage.visible) // 2, footage.overlap(estimate)
    first, second = (
        footage.thermal_pixels(
            solve(footage, estimate, _match_blocks(footage, view, estimate, block, 10, half)), pixels
        )
        for half in (slice(middle), slice(middle, None))
    )
    return float(np.median(np.linalg.norm(first - second, axis=1)) * pixels.std(0).sum() / first.std(0).sum())


def fit_points(thermal: Array, visible: Array, visible_size: Size, thermal_size: Size) -> Fit:
    """From pixels picked in both images, each of shape (N, 2)."""
    if len(thermal) < 4:
        raise InputError(f"{len(thermal)} point pairs are too few; pick 4 or more")
    for points in (thermal, visible):
        spread = np.linalg.svd(points - points.mean(0), compute_uv=False)
        if spread[1] <= 0.05 * spread[0]:
            raise InputError("the points lie nearly on one line; spread them over the image")
    matrix, _ = cv2.findHomography(thermal, visible)
    if matrix is None:
        raise InputError("the points do not determine a homography; spread them over the image")
    errors = np.linalg.norm(transform(matrix, thermal) - visible, axis=1)
    if errors.max() > 0.015 * max(visible_size):
        raise InputError(
            f"the points do not agree: pair {errors.argmax() + 1} is {errors.max():.0f} px off; pick it again"
        )
    return Fit(Calibration.from_matrix(matrix, visible_size, thermal_size), float(np.median(errors)))
