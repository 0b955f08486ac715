"""Finding how the thermal view lies on the visible one, from ordinary footage or from picked points.

One frame says little, but the rig is the same in all of them, so edge matches are summed over the
frames before anything is decided: first for the whole view, then block by block at rising resolution.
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
    summed_spectrum,
)
from cascade_fusion_ros.rig.geometry import transform
from cascade_fusion_ros.rig.overlap import Overlap
from cascade_fusion_ros.rig.registration import Calibration, Warp
from cascade_fusion_ros.tools.calibration.footage import MORE, Footage, Guess, SharedView
from cascade_fusion_ros.tools.calibration.search import search
from cascade_fusion_ros.tools.calibration.solver import Matches, solve

LEAST_PAIRS = 4
_LEVELS = (128, 24, (6, 5, 4)), (256, 40, (5, 4))  # the view's long side, a block's, and the reach of each round
_MOUNTS = ("upright", "mirrored top to bottom"), ("mirrored left to right", "upside down")
_LEAST_BLOCKS = 8
_LEAST_CLARITY = 6.5
_MAX_DISAGREEMENT_PX = 5.0  # at the working size


class Fit(NamedTuple):
    calibration: Calibration
    error_px: float  # how far two halves of the evidence disagree, in visible pixels
    standing: bool = False  # all pairs show one scene

    def describe(self) -> str:
        warp = Warp(self.calibration, self.calibration.thermal_size, self.calibration.visible_size)
        across, down = Overlap(warp).steps.diagonal() < 0
        mount = _MOUNTS[int(across)][int(down)]
        if self.standing:  # its two halves agree whether the fit is good or not
            return f"the thermal image is {mount}; the cameras stood still, so the fit rests on one scene alone"
        return f"the thermal image is {mount}; the evidence agrees to {self.error_px:.1f} px"


def fit_footage(pairs: Sequence[tuple[Array, Array]]) -> Fit:
    """From pairs of a visible and a thermal image, in 8 bits."""
    if len(pairs) < LEAST_PAIRS:
        raise InputError(f"cannot calibrate from {len(pairs)} pairs: {MORE}")
    footage = Footage(pairs)
    clarity, guess = search(footage)
    if clarity < _LEAST_CLARITY:
        raise InputError(f"cannot calibrate: {_likely_cause(pairs, footage.standing)}; {MORE}")
    for long_side, block, reaches in _LEVELS:
        view = SharedView(footage, guess, long_side)
        for reach in reaches:
            guess = solve(footage, guess, _match_blocks(footage, view, guess, block, reach))
    error = _disagreement(footage, view, guess, block)
    if not error <= _MAX_DISAGREEMENT_PX:
        raise InputError(
            f"cannot calibrate: the two halves of the footage disagree by {error:.1f} px; a mount may have moved, "
            f"the cameras' clocks may differ, or the scene is too near; {MORE}"
        )
    visible, thermal = footage.recorded
    matrix = (
        scaling(footage.visible_size, visible) @ np.linalg.inv(guess.inverse) @ scaling(thermal, footage.thermal_size)
    )
    calibration = Calibration.from_matrix(matrix / matrix[2, 2], visible, thermal, round(guess.radial, 5))
    return Fit(calibration, error * visible[0] / footage.visible_size[0], footage.standing)


def _likely_cause(pairs: Sequence[tuple[Array, Array]], standing: bool) -> str:
    causes = "the visible images are too dark or too plain", "the thermal images show hardly any outlines"
    for images, cause in zip(zip(*pairs, strict=True), causes, strict=True):
        thumbnails = [to_grey(resize(image, fit(size_of(image), 160))) for image in images]
        if np.mean([has_edges(x, energy(edge_field(x)) / x.size) for x in thumbnails]) < 0.5:
            return cause
    if standing:
        return "the cameras stood still, and their one scene has too few edges that match"
    return (
        "the two cameras' edges match nowhere; the pairs may not be of the same moments, or the thermal view is "
        "turned by more than 7 degrees, or is not from a fifth to twice as wide as the visible one"
    )


def _match_blocks(
    footage: Footage, view: SharedView, guess: Guess, block: int, reach: int, pairs: slice = slice(None)
) -> Matches:
    moved, valid = view.thermal(guess)
    fixed = np.pad(view.visible[pairs], ((0, 0), (reach, reach), (reach, reach)))
    shape = (cv2.getOptimalDFTSize(block + 2 * reach),) * 2
    centres, shifts, weights = [], [], []
    corners = (np.linspace(0, x - block, 3 * x // (2 * block) if x >= block else 0).astype(int) for x in view.size)
    for left, top in product(*corners):
        if valid[top : top + block, left : left + block].mean() < 0.6:
            continue
        around = fixed[:, top : top + block + 2 * reach, left : left + block + 2 * reach]
        summed = summed_spectrum(
            [spectrum(x, shape) for x in around], moved[pairs, top : top + block, left : left + block]
        )
        surface = correlation(summed, (reach, reach), (reach, reach))
        peak = find_peak(surface)
        if np.abs(peak.shift).max() < reach:  # a peak on the rim is no peak
            centres.append(np.array([left, top]) + (block - 1) / 2)
            shifts.append(peak.shift)
            weights.append(peak.height - np.median(surface))
    if len(centres) < _LEAST_BLOCKS:
        raise InputError(f"cannot calibrate: too few parts of the image show matching edges; {MORE}")
    thermal = footage.places(guess, transform(view.to_visible, np.array(centres)))
    return Matches(transform(view.to_visible, np.add(centres, shifts)), thermal, np.array(weights))


def _disagreement(footage: Footage, view: SharedView, guess: Guess, block: int) -> float:
    """The median distance between the fits of the first and the second half of the pairs, in visible pixels."""
    middle, pixels = len(footage.visible) // 2, footage.shared(guess)
    first, second = (
        footage.places(solve(footage, guess, _match_blocks(footage, view, guess, block, 10, half)), pixels)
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
