"""Two models of where a visible pixel lies in the thermal image: a calibrated stereo pair, and a homography."""

import cv2
import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.settings import RigSettings, Settings
from cascade_fusion_ros.rig.camera import CameraModel, Side, scaling
from cascade_fusion_ros.rig.poses import Pose

DEFAULT_DISTANCE_M = RigSettings().distance_m
MAX_RADIAL = 2.0
_MAX_BASELINE_M = 5.0
_FAR_PX = 1e5  # stands for any point that a homography puts behind the camera


class CameraPair(Settings):
    """The intrinsics and extrinsics of both cameras. The poses are of optical frames, in metres."""

    visible: CameraModel
    thermal: CameraModel
    thermal_from_visible: Pose
    base_from_visible: Pose | None = None  # the base frame's plane z = 0 is the ground
    distance_m: float = Field(default=DEFAULT_DISTANCE_M, gt=0)
    telemetry_rows: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)  # top and bottom, if `thermal` may count them

    @model_validator(mode="after")
    def _is_plausible(self) -> "CameraPair":
        if (baseline_m := np.linalg.norm(np.array(self.thermal_from_visible)[:3, 3])) > _MAX_BASELINE_M:
            raise ValueError(f"the cameras are {baseline_m:.4g} m apart; the pose must be in metres")
        if self.base_from_visible and self.base_from_visible[2][3] <= 0:
            raise ValueError("base_from_visible does not put the camera above the ground")
        return self

    @property
    def visible_size(self) -> Size:
        return self.visible.size

    @property
    def thermal_size(self) -> Size:
        return self.thermal.size

    def for_thermal(self, size: Size) -> "CameraPair":
        return self.model_copy(update={"thermal": self.thermal.without_rows(*self.telemetry_rows, size)})

    def to_thermal(self, pixels: Array) -> Array:
        """The thermal pixels of visible pixels. Each ray ends on the road or at `distance_m`, whichever is nearer.

        That keeps the map continuous at the horizon, where people's heads are.
        """
        rays, pose = self.visible.rays(pixels), np.array(self.thermal_from_visible)
        inverse_range = np.maximum(rays[:, 2], 0) / self.distance_m
        if self.base_from_visible:
            *up, height = self.base_from_visible[2]
            inverse_range = np.maximum(inverse_range, -(rays @ up) / height)
        return self.thermal.project(rays @ pose[:3, :3].T + inverse_range[:, None] * pose[:3, 3])


class Homography(Settings):
    """A homography from thermal to visible pixels, which may mirror, and one coefficient of radial distortion."""

    homography: tuple[float, ...] = Field(min_length=9, max_length=9)
    radial: float = Field(default=0.0, ge=-MAX_RADIAL, le=MAX_RADIAL)
    visible_size: tuple[Side, Side]
    thermal_size: tuple[Side, Side]

    @model_validator(mode="after")
    def _does_not_fold(self) -> "Homography":
        width, height = self.thermal_size
        depths = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]]) @ self.matrix[2]
        if np.linalg.matrix_rank(self.matrix) < 3 or not (depths * depths[0] > 0).all():
            raise ValueError("the homography is singular or folds the image")
        return self

    @property
    def matrix(self) -> Array:
        return np.reshape(self.homography, (3, 3))

    def for_thermal(self, size: Size) -> "Homography":
        return self

    def to_thermal(self, pixels: Array) -> Array:
        return to_thermal(pixels, np.linalg.inv(self.matrix / self.matrix[2, 2]), self.radial, self.thermal_size)


def to_thermal(pixels: Array, inverse: Array, radial: float, size: Size) -> Array:
    """Apply the visible-to-thermal homography `inverse`, then radial distortion: barrel if `radial` is negative."""
    mapped = pixels @ inverse[:, :2].T + inverse[:, 2]
    mapped = np.clip(mapped[:, :2] / np.maximum(mapped[:, 2:], 1e-9), -_FAR_PX, _FAR_PX)
    if not radial:
        return mapped
    centre = np.subtract(size, 1) / 2
    radius_squared = np.sum((mapped - centre) ** 2, axis=1, keepdims=True) / (np.sum(np.square(size)) / 4)
    # This model is monotonic. Far outside the image the radius is clamped, so that the result stays finite.
    return centre + (mapped - centre) / np.sqrt(1 - 2 * radial * np.minimum(radius_squared, 0.35 / max(radial, 0.1)))


def transform(matrix: Array, points: Array) -> Array:
    return cv2.perspectiveTransform(points[None].astype(np.float64), matrix)[0]


def grid(xs: Array, ys: Array) -> Array:
    """The points (N, 2), row by row."""
    return np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)


def thermal_pixels(geometry: CameraPair | Homography, pixels: Array, visible: Size, thermal: Size) -> Array:
    """`to_thermal` for the same views at other resolutions."""
    mapped = geometry.to_thermal(transform(scaling(visible, geometry.visible_size), pixels))
    return transform(scaling(geometry.thermal_size, thermal), mapped)
