"""The angles at which the camera sees boxes, and which of their sides may be cut off."""

import numpy as np

from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking.mask import Mask

# From a box's centre to the middles of its bottom, left, top and right sides, in its width and height.
_SIDES = np.array([[0, 0.5], [-0.5, 0], [0, -0.5], [0.5, 0]])
# A detector ends a box short of the edge that cuts it, by up to this share of the box and this share of the image.
_SHORT_OF_BOX, _SHORT_OF_IMAGE = 0.06, 0.006
# Detectors see about 640 pixels whatever the image's size, so that is the pixel in which their errors are counted.
_DETECTOR_SIDE = 640
_MARGIN = 0.5  # such pixels that a box leaves on each side


# Lengths are metres for each metre of range along the ground.
ANGLES = np.dtype(
    [
        ("heading", float, 2),  # a unit vector in the ground plane
        ("drop", float),  # from the camera down to the box's foot
        ("height", float),
        ("width", float),
        ("pixel", float),  # the length of one of the detector's
        ("foot_row", float),  # in the upright picture, as a share of its height
        ("rows", float),  # the box's height, likewise
        ("feet_cut", bool),  # by the edge of the image or of the mask
        ("head_cut", bool),
        ("side_cut", bool),
    ],
    align=True,
)


def detector_pixel(size: Size) -> float:
    """In the image's pixels."""
    return max(1.0, max(size) / _DETECTOR_SIDE)


def measure(values: Array, view: CameraView, mask: Mask) -> Array:
    """The ANGLES of boxes given by their centre, width and height in the pixels of the view's camera."""
    size, turns = np.array(view.camera.size), view.quarter_turns
    unit, sides = detector_pixel(view.camera.size), _SIDES[(np.arange(4) + turns) % 4]
    centres, extents = values[:, None, :2], values[:, None, 2:]
    tight = np.maximum(extents - 2 * _MARGIN * unit, 0.75 * extents)
    # A box counts from the corner of the first pixel, and a camera model from its middle.
    rays = view.camera.rays((centres + sides * tight).reshape(-1, 2) - 0.5) @ view.pose[:3, :3].T
    rays /= np.maximum(np.hypot(rays[:, :1], rays[:, 1:2]), 1e-6)
    feet, left, head, right = rays.reshape(-1, 4, 3).transpose(1, 0, 2)
    seen, across, down = np.empty(len(values), ANGLES), left - right, 2 * sides[0]
    seen["heading"], seen["drop"] = feet[:, :2], -feet[:, 2]
    seen["height"] = np.maximum(np.abs(head[:, 2] - feet[:, 2]), 1e-6)
    seen["width"] = np.maximum(np.hypot(across[:, 0], across[:, 1]), 1e-6)
    seen["pixel"] = seen["height"] * unit / (tight[:, 0] @ np.abs(down))
    seen["rows"] = values[:, 2:] @ (np.abs(down) / size)
    seen["foot_row"] = 0.5 + (values[:, :2] / size - 0.5) @ down + seen["rows"] / 2

    beyond = (centres + sides * extents * (1 + 2 * _SHORT_OF_BOX)) / size + 2 * _SHORT_OF_IMAGE * sides
    seen["feet_cut"], left_cut, seen["head_cut"], right_cut = mask.hides(beyond).T
    seen["side_cut"] = left_cut | right_cut
    return seen
