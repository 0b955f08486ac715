"""The tracker's output for one person or object."""

import math
from typing import Literal, NamedTuple

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array

RangeSource = Literal["camera", "lidar"]


class Track(NamedTuple):
    """One object in the current frame. Its box is filtered over time, and is a prediction unless it is `sighted`.

    The arrays are in the base frame, in metres and seconds. They are None where there is no range.
    """

    id: int
    name: str
    score: float  # of the last detection
    left: float
    top: float
    right: float
    bottom: float
    sighted: bool = True  # it was detected in this frame
    unseen_s: float = 0.0  # since the last detection
    position: Array | None = None  # x, y and z of the feet
    velocity: Array | None = None  # the rate at which `position` changes, so relative to the vehicle
    position_covariance: Array | None = None  # 3x3
    velocity_covariance: Array | None = None  # 3x3
    size: Array | None = None  # width and height
    ground_velocity: Array | None = None  # over the ground, along the base frame's axes; None without odometry
    time_to_collision_s: float = math.inf
    nearer_m: float = 0.0  # how much nearer than `position` the near end of the likely ranges is
    range_source: RangeSource = "camera"
    probability: float = 1.0  # that the object exists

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
        """The nearest likely position, which is the one to brake for."""
        if self.position is None or not (distance := self.distance):
            return self.position
        fraction = max(1 - self.nearer_m / distance, 0)
        return self.position * (fraction, fraction, 1)
