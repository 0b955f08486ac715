"""Whether a person stands out less in a fused image than in either camera."""

from collections.abc import Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array

LEAST_HEIGHT_PX = 30
_FAINTER = 0.9
# Widths and heights, as multiples of the box's. The gap keeps a loosely drawn box from mixing body and background.
_BODY, _GAP, _BACKGROUND = (0.5, 0.8), (1.2, 1.05), (2.2, 1.3)


def _window(box: Box, scale: tuple[float, float]) -> tuple[slice, slice]:
    def span(low: float, high: float, factor: float) -> slice:
        middle, reach = (low + high) / 2, max(0.5, factor * (high - low) / 2)
        return slice(max(0, round(middle - reach)), max(0, round(middle + reach)))

    return span(box.top, box.bottom, scale[1]), span(box.left, box.right, scale[0])


def contrasts(grey: Array, boxes: Sequence[Box]) -> Array:
    """For each box, how many grey levels its centre differs from its background. NaN if either is off the image."""
    # Two pixels a side, so that a camera's noise does not pass for contrast.
    small = cv2.resize(grey.astype(np.float32), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    found = []
    for box in boxes:
        halved = box.scaled(0.5, 0.5)
        body, gap, outer = (small[_window(halved, scale)] for scale in (_BODY, _GAP, _BACKGROUND))
        if body.size and outer.size > gap.size:
            level = (outer.sum(dtype=float) - gap.sum(dtype=float)) / (outer.size - gap.size)
            found.append(np.abs(body - level).mean())
        else:
            found.append(np.nan)
    return np.array(found, float)


def faded(own: Array, visible: Array, thermal: Array) -> list[bool]:
    """Takes the contrasts of the same boxes in a fused image and in both cameras. Boxes without one are left out."""
    return list((own < _FAINTER * np.minimum(visible, thermal))[~np.isnan(own)].tolist())
