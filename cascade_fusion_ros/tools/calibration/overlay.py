"""A picture by which to check a calibration."""

from collections.abc import Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, size_of
from cascade_fusion_ros.rig.registration import Calibration, Warp


def alignment_overlay(pairs: Sequence[tuple[Array, Array]], calibration: Calibration) -> Array:
    """Visible images, one below the other, with the thermal outlines on them in red."""
    panels = []
    for visible, thermal in pairs:
        warp = Warp(calibration, size_of(thermal), size_of(visible))
        smooth = cv2.GaussianBlur(warp(thermal), (0, 0), max(size_of(visible)) / 450)
        clear = float(np.percentile(np.abs(cv2.Sobel(smooth, cv2.CV_32F, 1, 0)), 98)) + 1
        outlines = (cv2.Canny(smooth, clear / 2, clear) > 0) & (warp.coverage is None or warp.coverage > 0)
        panel = (16 * np.sqrt(visible, dtype=np.float32)).astype(np.uint8)
        panel[outlines] = (0, 0, 255)
        panels.append(panel)
    return np.vstack(panels)
