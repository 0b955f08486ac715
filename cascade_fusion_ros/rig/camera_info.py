"""The visible camera's CameraInfo, for the fused image."""

from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Size
from cascade_fusion_ros.rig.camera import scaling


def fit_camera_info(info: Any, header: Any, size: Size) -> Any:
    """Give a CameraInfo of rclpy or rosbags this header and, if it states another, this size."""
    info.header = header
    # With binning or a region of interest, the stated size is rightly the whole sensor's.
    whole = max(info.binning_x, info.binning_y) <= 1 and not info.roi.width
    if whole and info.width and info.height and (info.width, info.height) != size:
        matrix = scaling((info.width, info.height), size)
        info.k, info.p = ((matrix @ np.reshape(values, (3, -1))).ravel() for values in (info.k, info.p))
        info.width, info.height = size
    return info
