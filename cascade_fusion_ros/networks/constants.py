"""Numbers that define the networks, shared by PyTorch and the CPU path, which does not import it."""

from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Size

# BT.601, as in OpenCV, but with Cr and Cb centred on zero.
_LUMA = np.array([0.114, 0.587, 0.299])
BGR_TO_YCRCB = np.stack([_LUMA, 0.713 * ([0, 0, 1] - _LUMA), 0.564 * ([1, 0, 0] - _LUMA)]).astype(np.float32)
YCRCB_TO_BGR = np.linalg.inv(BGR_TO_YCRCB).astype(np.float32)

SOBEL_X = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], np.float32)

# The `paper` model.
LEAKY_SLOPE = 0.2
MIN_ILLUMINATION = 1e-4
PAPER_REACH_PX = 13  # the receptive field's radius: one pixel for each successive 3x3 layer, plus one

# The `drive` model. Intensities are in [0, 1].
GRID_LONG_SIDE = 160  # cells: a quarter of the detector's input size, whatever the camera's resolution
MID_GREY = 0.3  # Darker scenes are brightened towards this.
MAX_GAIN = 10.0
MIN_SPREAD = 0.012  # about 3 grey levels, so that a flat thermal scene is not stretched into noise
THERMAL_UNIT = 0.5  # times the square root of the spread, so that a low-contrast camera is only partly stretched


def _larger(a: Any, b: Any) -> Any:
    """max(), as arithmetic that an ONNX export records, instead of fixing its result for the example's size."""
    return (a + b + abs(a - b)) // 2


def grid_size(size: Size) -> Size:
    """The resolution at which `drive` predicts. Its trunk halves this three times."""
    long = _larger(*size)
    width, height = (8 * _larger(1, (side * (GRID_LONG_SIDE // 4) + long) // (2 * long)) for side in size)
    return width, height


def half_size(size: Size) -> Size:
    """The resolution at which `drive` carries colour."""
    return _larger(1, size[0] // 2), _larger(1, size[1] // 2)
