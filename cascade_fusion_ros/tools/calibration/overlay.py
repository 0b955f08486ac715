"""An image in which the user can check a calibration."""

from collections.abc import Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, size_of
from cascade_fusion_ros.rig.registration import Calibration, Warp


def alignment_overlay(pairs: Sequence[tuple[Array, Array]], calibration: Calibration) -> Array:
    """Visible images, one below the other, with the thermal edges on them in red."""
    panels = []
    for visible, thermal in pairs:
        warp = Warp(calibration, size_of(thermal), size_of(visible))
        smooth = cv2.GaussianBlur(warp(thermal), (0, 0), max(size_of(visible)) / 450)
        threshold = float(np.percentile(np.abs(cv2.Sobel(smooth, cv2.CV_32F, 1, 0)), 98)) + 1
        edges = (cv2.Canny(smooth, threshold / 2, threshold) > 0) & (warp.coverage is None or warp.coverage > 0)
        panel = (16 * np.sqrt(visible, dtype=np.float32)).astype(np.uint8)
        panel[edges] = (0, 0, 255)
        panels.append(panel)
    return np.vstack(panels)
