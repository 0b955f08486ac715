"""The people of the synthetic drive: where they walk, and how they look."""

import math
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.recordings.synthetic.canvas import Colour, Stroke
from cascade_fusion_ros.tools.recordings.synthetic.street import ground_at

_COATS = ((90, 70, 190), (170, 130, 80), (150, 165, 170), (80, 160, 190), (110, 150, 100))
_TROUSERS = ((135, 105, 85), (105, 110, 115), (100, 125, 140))
_SKIN, _HAIR, _SHOES = (135, 160, 205), (60, 70, 85), (90, 90, 90)
_DRAWN_M = 1.75  # the height for which the strokes below are written


class Pedestrian(NamedTuple):
    height: float
    start: tuple[float, float]  # along the road and to the left
    velocity: tuple[float, float]
    start_s: float = 0.0  # before which they stand

    def feet(self, time_s: float) -> Array:
        along, left = self.start + np.multiply(self.velocity, max(0, time_s - self.start_s))
        return np.array([along, left, ground_at(left)])

    def strokes(self, time_s: float, number: int, light: float) -> list[Stroke]:
        """Seen from the side if they cross the road, and otherwise from the front or the back."""
        speed, scale = math.hypot(*self.velocity), self.height / _DRAWN_M
        phase = 4.2 * speed / scale * max(0, time_s - self.start_s)
        facing = -math.copysign(1, self.velocity[1]) if abs(self.velocity[1]) > speed / 2 else 0
        coat, trousers = _COATS[number % len(_COATS)], _TROUSERS[number % len(_TROUSERS)]
        strokes = []

        def add(start: tuple[float, ...], end: tuple[float, ...], colour: Colour, celsius: float) -> None:
            a, b = ((scale * x, scale * y, scale * radius) for x, y, radius in (start, end))
            strokes.append(Stroke(a, b, (light * colour[0], light * colour[1], light * colour[2]), celsius))

        def limbs(side: int) -> None:
            swing, lift = side * math.sin(phase), max(0.0, side * math.cos(phase)) * (phase > 0)
            apart = side * (0.03 if facing else 0.1)
            hip, knee = (apart, 0.9, 0.095), (apart + facing * (0.17 * swing + 0.1 * lift), 0.5 + 0.04 * lift, 0.065)
            ankle = (1.1 * apart + facing * (0.33 * swing - 0.1 * lift), 0.1 + 0.1 * lift, 0.045)
            add(hip, knee, trousers, 24 + side / 2)
            add(knee, ankle, trousers, 25 + side / 2)
            heel = ankle[0], ankle[1] - 0.055, 0.045
            add(heel, (heel[0] + 0.14 * facing + 0.4 * apart, heel[1] - 0.01, 0.035), _SHOES, 21)
            elbow = (2.45 * apart - 0.13 * facing * swing, 1.13, 0.05)
            wrist = (2.5 * apart + facing * (0.07 - 0.25 * swing), 0.9 + 0.04 * abs(swing), 0.038)
            sleeve = 0.85 * coat[0], 0.85 * coat[1], 0.85 * coat[2]
            add((1.85 * apart, 1.4, 0.06), elbow, sleeve, 23.5)
            add(elbow, wrist, sleeve, 24.5)
            add(wrist, (wrist[0], wrist[1] - 0.08, 0.035), _SKIN, 30)

        limbs(-1)
        half = 0.02 if facing else 0.075
        add((0, 1.45, 0.055), (0.02 * facing, 1.58, 0.05), _SKIN, 32)
        for side in (-1, 1):
            add((side * half, 1.36, 0.125), (side * half, 0.98, 0.11), coat, 22)
        add((-2.2 * half, 1.41, 0.055), (0, 1.45, 0.06), coat, 23)
        add((2.2 * half, 1.41, 0.055), (0, 1.45, 0.06), coat, 23)
        limbs(1)
        add((0.01 * facing, 1.655, 0.095), (0.01 * facing, 1.64, 0.09), _HAIR, 26)
        if self.velocity[0] <= 0:
            add((0.04 * facing, 1.63, 0.07), (0.05 * facing, 1.575, 0.055), _SKIN, 33)
        return strokes


PEDESTRIANS = (
    Pedestrian(1.80, (17, -3.4), (1.2, 0)),
    Pedestrian(1.66, (31, 1.6), (0, -1.4)),  # these two cross the road, and each other
    Pedestrian(1.76, (33, -3.2), (0, 1.8)),
    Pedestrian(1.62, (47, 6.0), (-1.1, 0)),  # beside the oncoming car, and then behind it
    Pedestrian(1.72, (46, -3.9), (-0.8, 0)),
    Pedestrian(1.15, (46, -3.1), (-0.8, 0)),  # a child with that adult
    Pedestrian(1.28, (58, -2.6), (0, 2.4), 3.0),  # a child who runs across
    Pedestrian(1.86, (73, 5.9), (0.9, 0)),
    Pedestrian(1.70, (141, -2.6), (0, 0.9), 10.9),  # steps into the lane from behind the second van
    Pedestrian(1.60, (99, -3.6), (-1.0, 0)),
    Pedestrian(1.78, (94, 5.8), (-0.6, 0)),  # in the fog
    Pedestrian(1.68, (100, -4.4), (-0.5, 0)),
)
