"""Rigid poses as 4x4 matrices. `a_from_b` takes points of frame b into frame a."""

from collections.abc import Sequence
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import AfterValidator

from cascade_fusion_ros.base.images import Array

# A body frame has x ahead, y to the left and z up.
BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
MIN_CAMERA_HEIGHT_M = 0.05  # a base frame that is not this far below the camera cannot lie on the ground
_Row = tuple[float, float, float, float]
_Rows = tuple[_Row, _Row, _Row, _Row]


def rigid(values: Any) -> Array:
    """The values as a 4x4 matrix. Raises ValueError unless they are a rigid transform."""
    matrix = np.array(values, float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise ValueError("it is not a 4x4 matrix of finite numbers")
    rotation = matrix[:3, :3]
    orthonormal = np.abs(rotation).max() < 2 and np.abs(rotation @ rotation.T - np.eye(3)).max() < 0.01
    if not orthonormal or np.linalg.det(rotation) < 0 or np.abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-5:
        raise ValueError("it is not a rotation and a translation, with 0, 0, 0, 1 as its last row")
    return matrix


def _checked_rows(rows: _Rows) -> _Rows:
    rigid(rows)
    return rows


Pose = Annotated[_Rows, AfterValidator(_checked_rows)]


def pose(rotation: Array, translation: Sequence[float] | Array = (0, 0, 0)) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation, translation
    return matrix


def from_quaternion(values: Sequence[float]) -> Array:
    """The pose of x, y, z, qx, qy, qz, qw."""
    axis, w = np.array(values[3:6]), values[6]
    sine = np.linalg.norm(axis)
    return pose(cv2.Rodrigues(axis * 2 * np.arctan2(sine, w) / (sine or 1))[0], values[:3])
