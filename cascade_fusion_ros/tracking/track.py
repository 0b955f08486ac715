"""What the tracker tells of one person or object."""

import math
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array


class Track(NamedTuple):
    """An object now. Its box is smoothed over its sightings, and is a prediction if it was not `sighted` in this frame.

    The arrays are in the view's base frame, and None where there is no range.
    """

    id: int
    name: str
    score: float  # of the last sighting
    left: float
    top: float
    right: float
    bottom: float
    sighted: bool = True
    unseen_s: float = 0.0  # since the last sighting
    position: Array | None = None  # x, y and z of the feet, in metres
    velocity: Array | None = None  # the rate at which `position` changes, so relative to the vehicle
    position_covariance: Array | None = None  # 3x3
    velocity_covariance: Array | None = None
    size: Array | None = None  # width and height, in metres
    ground_velocity: Array | None = None  # over the ground, in the base frame's axes; None without a pose
    time_to_collision_s: float = math.inf
    nearer_m: float = 0.0  # by how much they may well be nearer than `position` says
    probability: float = 1.0  # of being real

    @property
    def box(self) -> Box:
        return Box(self.name, self.left, self.top, self.right, self.bottom, self.score, self.id)

    @property
    def distance(self) -> float | None:
        """Along the ground from the base frame's origin, in metres."""
        return None if self.position is None else math.hypot(self.position[0], self.position[1])

    @property
    def range_sigma_m(self) -> float | None:
        """The standard deviation of `distance`."""
        if self.position is None or self.position_covariance is None:
            return None
        bearing = math.atan2(self.position[1], self.position[0])
        outward = np.array([math.cos(bearing), math.sin(bearing), 0])
        return math.sqrt(max(outward @ self.position_covariance @ outward, 0))

    @property
    def nearest_position(self) -> Array | None:
        """The nearest likely place, which is the one to brake for."""
        if self.position is None or not (distance := self.distance):
            return self.position
        share = max(1 - self.nearer_m / distance, 0)
        return self.position * (share, share, 1)
