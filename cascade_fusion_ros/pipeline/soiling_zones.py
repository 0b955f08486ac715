"""Finds where the ego vehicle's own body and its path lie in each camera's image, for the check of the lenses."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.cameras.soiling import Zones
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.geometry import grid
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.tracking.mask import Mask

_CELLS = 36  # along each side of a zone
_MASK_SAMPLES = 6 * _CELLS  # along each side, so that every cell of a narrower thermal view gets some
# The path is the space in which a person in the vehicle's way would stand, in metres from the road below the camera.
_PATH_M = np.stack(np.meshgrid(np.linspace(3, 20, 18), np.linspace(-1, 1, 9), np.linspace(0.2, 1.6, 8)), -1)


def soiling_zones(rig: Rig, mask: str) -> Mapping[Camera, Zones]:
    """`mask` is the setting. The result is cached, so it may be asked for with every frame."""
    pose = None if rig.road_from_camera is None else tuple(rig.road_from_camera.round(2).flat)
    return _zones(rig.calibration, rig.camera, pose, mask)


@lru_cache(maxsize=4)
def _zones(
    calibration: Calibration | None, model: CameraModel | None, pose: tuple[float, ...] | None, mask: str
) -> Mapping[Camera, Zones]:
    path = _path_points(model, np.reshape(pose, (4, 4))) if model and pose else None
    return {
        camera: Zones(
            _ego_vehicle(calibration, camera, mask), None if path is None else _count(path, calibration, camera)
        )
        for camera in CAMERAS
    }


@lru_cache(maxsize=4)
def _ego_vehicle(calibration: Calibration | None, camera: Camera, mask: str) -> Array | None:
    if not mask.strip():
        return None
    steps = (np.arange(_MASK_SAMPLES) + 0.5) / _MASK_SAMPLES
    points = grid(steps, steps)
    masked = _count(points[Mask(mask).hides(points)], calibration, camera)
    return masked / np.maximum(_count(points, calibration, camera), 1)


def _path_points(model: CameraModel, road_from_camera: Array) -> Array:
    """In normalised coordinates. A camera that looks back guards the path in reverse."""
    rotation, height_m = road_from_camera[:3, :3], road_from_camera[2, 3]
    points = _PATH_M.reshape(-1, 3) * (np.copysign(1, rotation[0, 2]), 1, 1) - (0, 0, height_m)
    return (model.project(points @ rotation) + 0.5) / model.size


def _count(points: Array, calibration: Calibration | None, camera: Camera) -> Array:
    """How many points of the fused image, in normalised coordinates, fall into each cell of a camera's own image."""
    if calibration and camera == "thermal" and len(points):
        pixels = calibration.geometry.to_thermal(points * calibration.visible_size - 0.5)
        points = (pixels + 0.5) / calibration.thermal_size
    return np.histogram2d(points[:, 1], points[:, 0], _CELLS, [[0, 1], [0, 1]])[0].astype(np.float32)
