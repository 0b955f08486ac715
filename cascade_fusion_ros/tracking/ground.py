"""Where the camera stands over the ground, and the angles at which it sees a box."""

from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.rig.view import View

_EDGE = 0.006  # of the image's side: a detector ends a box about this near to the edge that cuts it
_JITTER_PIXELS, _JITTER_SHARE = 0.7, 0.025  # standard deviations; the share is of the box's height
# Detectors see about 640 pixels whatever the image's size, so that is the pixel in which their errors are counted.
_DETECTOR_SIDE = 640
_MARGIN = 0.5  # pixels that a box leaves above the head and below the feet
# From a box's corners to the middles of its bottom, top, left and right sides.
_SIDES = np.array(
    [
        [0.5, 0, 0.5, 0, 1, 0, 0, 0],
        [0, 0, 0, 1, 0, 0.5, 0, 0.5],
        [0.5, 0, 0.5, 0, 0, 0, 1, 0],
        [0, 1, 0, 0, 0, 0.5, 0, 0.5],
    ]
)


class Sight(NamedTuple):
    """Boxes as the camera sees them. Lengths are metres for each metre of range along the ground."""

    heading: Array  # unit vectors in the ground plane
    drop: Array  # from the camera down to the feet
    height: Array
    width: Array
    pixel: Array  # the length of one of the detector's
    jitter: Array  # the variance of a box's edge from frame to frame
    feet_cut: Array  # by the edge of the image
    head_cut: Array
    side_cut: Array


def sight(view: View, corners: Array, size: Size) -> Sight:
    """Of boxes in an image of this size."""
    camera = view.camera if view.camera.size == size else view.camera.resized(size)
    unit, rows = max(1.0, max(size) / _DETECTOR_SIDE), corners[:, 3:] - corners[:, 1:2]
    margin = np.minimum(_MARGIN * unit, rows / 8)
    # A box counts from the corner of the first pixel, and a camera model from its middle.
    rays = camera.rays(((corners + margin * (0, 1, 0, -1)) @ _SIDES).reshape(-1, 2) - 0.5) @ view.pose[:3, :3].T
    rays /= np.maximum(np.hypot(rays[:, :1], rays[:, 1:2]), 1e-6)
    feet, head, left, right = rays.reshape(-1, 4, 3).transpose(1, 0, 2)
    height, across = np.maximum(np.abs(head[:, 2] - feet[:, 2]), 1e-6), left - right
    width = np.hypot(across[:, 0], across[:, 1])
    left_cut, head_cut, right_cut, feet_cut = (np.abs(corners / (size * 2) - 0.5) > 0.5 - _EDGE).T
    pixel = height * unit / (rows - 2 * margin)[:, 0]
    jitter = (_JITTER_PIXELS * pixel) ** 2 + (_JITTER_SHARE * height) ** 2
    return Sight(feet[:, :2], -feet[:, 2], height, width, pixel, jitter, feet_cut, head_cut, left_cut | right_cut)
