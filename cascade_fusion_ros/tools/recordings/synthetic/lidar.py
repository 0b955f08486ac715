"""A synthetic 32-beam lidar on the vehicle's roof. It casts rays against axis-aligned boxes, one for each object."""

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.recordings.synthetic import street
from cascade_fusion_ros.tools.recordings.synthetic.people import PEDESTRIANS

POSITION = np.array([0.0, 0.0, 1.8])  # In the base frame, whose axes the lidar shares.
_MAX_RANGE_M, _NOISE_M, _FAR_M = 80.0, 0.02, 1e3
_BODY_M = 0.3, 0.45  # A person's depth along the road, and their width.

_ELEVATION, _AZIMUTH = (x.ravel() for x in np.radians(np.meshgrid(np.linspace(-15, 5, 32), np.linspace(-40, 40, 400))))
_RAYS = np.column_stack([np.cos(_AZIMUTH), np.sin(_AZIMUTH), np.tan(_ELEVATION)]) * np.cos(_ELEVATION)[:, None]


def _boxes(time_s: float) -> list[Array]:
    """The lowest and the highest corner (2, 3) of the road, both rows of houses, each car and each person."""
    right, left = street.HOUSE_FRONTS
    boxes = [
        np.array([(-_FAR_M, -_FAR_M, -1), (_FAR_M, _FAR_M, 0)]),
        np.array([(-_FAR_M, right - 1, 0), (_FAR_M, right, 6)]),
        np.array([(-_FAR_M, left, 0), (_FAR_M, left + 1, 6)]),
    ]
    boxes += [np.array([car.corners().min((0, 1)), car.corners().max((0, 1))]) for car in street.cars_at(time_s)]
    half = np.array([*_BODY_M, 0]) / 2
    for person in PEDESTRIANS:
        feet = person.feet(time_s)
        boxes.append(np.array([feet - half, feet + half + (0, 0, person.height)]))
    return boxes


def scan(time_s: float) -> Array:
    """The points (N, 3) of the forward 80 degrees, in the lidar's frame."""
    camera = street.camera_at(time_s)
    origin, rays = camera.position * (1, 1, 0) + POSITION, camera.rotation @ _RAYS.T
    ranges = np.full(len(_RAYS), np.inf)
    for box in _boxes(time_s):
        # The slab method: a ray is inside the box where it is between the two faces of every axis.
        to_low, to_high = (box - origin)[:, :, None] / rays
        enters, leaves = np.minimum(to_low, to_high).max(0), np.maximum(to_low, to_high).min(0)
        np.minimum(ranges, enters, out=ranges, where=(enters > 0) & (enters <= leaves))
    ranges += np.random.default_rng(round(time_s * 1000)).normal(0, _NOISE_M, len(ranges))
    hit = ranges < _MAX_RANGE_M
    return (_RAYS[hit] * ranges[hit, None]).astype(np.float32)
