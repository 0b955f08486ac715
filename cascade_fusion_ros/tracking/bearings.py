"""Boxes as angles in the base frame, which frees the range estimator from the lens and the camera's orientation."""

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking.mask import Mask

# From a box's centre to the middles of its bottom, left, top and right sides, in units of its width and height.
_SIDES = np.array([[0, 0.5], [-0.5, 0], [0, -0.5], [0.5, 0]])
# A detector ends a box short of the edge that cuts it, by up to these fractions of the box and of the image.
_SHORT_OF_BOX, _SHORT_OF_IMAGE = 0.06, 0.006
# Detectors see about 640 pixels whatever the image's size, so that is the pixel in which their errors are counted.
_DETECTOR_SIDE = 640
_BOX_MARGIN_PX = 0.5  # the detector's pixels that a box leaves around a body, on each side

# Lengths are tangents: metres for each metre of range along the ground.
BOX_ANGLES = np.dtype(
    [
        ("direction", float, 2),  # a unit vector along the ground, towards the middle of the box's bottom
        ("left", float, 2),  # the same for its left side
        ("right", float, 2),
        ("foot_drop", float),  # from the camera down to the box's bottom
        ("height", float),
        ("width", float),
        ("pixel", float),  # the length of one of the detector's pixels
        ("foot_row", float),  # of the box's bottom in the upright image, as a fraction of the image's height
        ("feet_cut", bool),  # by the edge of the image or of the mask
        ("head_cut", bool),
        ("side_cut", bool),
    ],
    align=True,
)


def box_angles(boxes: Array, view: CameraView, mask: Mask) -> Array:
    """The BOX_ANGLES of boxes, which are rows of centre x, centre y, width and height in the view's pixels."""
    size, turns = np.array(view.camera.size), view.quarter_turns
    pixel, sides = max(1.0, max(view.camera.size) / _DETECTOR_SIDE), _SIDES[(np.arange(4) + turns) % 4]
    centres, extents = boxes[:, None, :2], boxes[:, None, 2:]
    tight = np.maximum(extents - 2 * _BOX_MARGIN_PX * pixel, 0.75 * extents)
    # A box counts from the corner of the first pixel, and a camera model from its middle.
    rays = view.camera.rays((centres + sides * tight).reshape(-1, 2) - 0.5) @ view.pose[:3, :3].T
    rays /= np.maximum(np.hypot(rays[:, :1], rays[:, 1:2]), 1e-6)
    feet, left, head, right = rays.reshape(-1, 4, 3).transpose(1, 0, 2)
    angles, across, down = np.empty(len(boxes), BOX_ANGLES), left - right, 2 * sides[0]
    angles["direction"], angles["left"], angles["right"] = feet[:, :2], left[:, :2], right[:, :2]
    angles["foot_drop"] = -feet[:, 2]
    angles["height"] = np.maximum(np.abs(head[:, 2] - feet[:, 2]), 1e-6)
    angles["width"] = np.maximum(np.hypot(across[:, 0], across[:, 1]), 1e-6)
    angles["pixel"] = angles["height"] * pixel / (tight[:, 0] @ np.abs(down))
    angles["foot_row"] = 0.5 + ((boxes[:, :2] + sides[0] * boxes[:, 2:]) / size - 0.5) @ down

    beyond = (centres + sides * extents * (1 + 2 * _SHORT_OF_BOX)) / size + 2 * _SHORT_OF_IMAGE * sides
    angles["feet_cut"], left_cut, angles["head_cut"], right_cut = mask.hides(beyond).T
    angles["side_cut"] = left_cut | right_cut
    return angles
