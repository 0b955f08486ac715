"""A thermal view that covers only part of the picture, as a plain image."""

import math

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.networks.constants import MIN_SPREAD


def without_coverage(thermal: Array, coverage: Array | None) -> Array:
    """The uint8 image from which, with no coverage, the networks draw the same warmth as from these two.

    Warmth is 0 at the image's mean, so that is its level outside the view; black would be a cold wall. It is also
    divided by the root of the image's spread, which that flat part lowers, so the contrast is lowered to match.
    """
    if coverage is None or not coverage.any():
        return thermal
    contrast = thermal / np.float32(255) - thermal.mean(dtype=np.float32) / 255
    covered = coverage * contrast
    whole, part = float(np.abs(contrast).mean()) + MIN_SPREAD, float(np.abs(covered).mean())
    gain = (part + math.sqrt(part**2 + 4 * whole * MIN_SPREAD)) / (2 * whole)  # gain² whole = gain part + MIN_SPREAD
    return (thermal.mean() + 255 * gain * covered).round().clip(0, 255).astype(np.uint8)
