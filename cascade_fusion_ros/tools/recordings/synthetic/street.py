"""The synthetic street, its traffic, and the vehicle's way along it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.recordings.synthetic.canvas import CameraPose, Canvas, Colour

_RIGHT_KERB, _LEFT_KERB, _KERB_M = -2.4, 5.0, 0.1
HOUSE_FRONTS = (-6.0, 8.2)
_VISIBLE_M, _HOUSE_M = 96, 12
_BUMP_S = 2.6
_SPEED, _BRAKES_AT_S, _BRAKING_S = 10.0, 12.4, 2.5


def _ease(value: float, start: float, end: float) -> float:
    fraction = min(1.0, max(0.0, (value - start) / (end - start)))
    return fraction**3 * (10 - 15 * fraction + 6 * fraction**2)


def _ego_position(time_s: float) -> tuple[float, float]:
    braked_s = min(_BRAKING_S, max(0.0, time_s - _BRAKES_AT_S))
    along = _SPEED * (min(time_s, _BRAKES_AT_S) + braked_s - braked_s**2 / (2 * _BRAKING_S))
    return along, 1.9 * (_ease(along, 48, 78) - _ease(along, 84, 114))  # round the first van


def camera_at(time_s: float) -> CameraPose:
    """The vehicle rocks by about half a degree, and by three times that after a bump."""
    along, left = np.subtract(_ego_position(time_s + 0.01), _ego_position(time_s - 0.01))
    since = max(0.0, time_s - _BUMP_S)
    rocking = 0.3 * math.sin(8 * time_s) + 0.25 * math.sin(2.9 * time_s + 1)
    pitch = rocking + 1.8 * math.exp(-1.8 * since) * math.sin(9 * since)
    return CameraPose(_ego_position(time_s), math.atan2(left, along), math.radians(pitch))


def fog_at(time_s: float) -> float:
    return 0.11 * (_ease(time_s, 6.4, 7.4) - _ease(time_s, 8.8, 10))


def ground_at(left: float) -> float:
    return _KERB_M * min(1.0, max(0.0, _RIGHT_KERB - left, left - _LEFT_KERB) / 0.3)


def _across(along: float, left: float, width: float, low: float, high: float) -> list[tuple[float, float, float]]:
    """A rectangle that faces the vehicle."""
    a, b = left - width / 2, left + width / 2
    return [(along, a, low), (along, b, low), (along, b, high), (along, a, high)]


def _beside(near: float, far: float, left: float, low: float, high: float) -> list[tuple[float, float, float]]:
    return [(near, left, low), (far, left, low), (far, left, high), (near, left, high)]


class Car(NamedTuple):
    along: float  # of its nearer end
    left: float
    height: float
    colour: Colour
    oncoming: bool

    def corners(self) -> Array:
        return np.array([_across(self.along + length, self.left, 1.8, 0, self.height) for length in (0, 4)])

    def paint(self, canvas: Canvas) -> None:
        along, left, height, colour, oncoming = self
        dim, warm = (0.7 * colour[0], 0.7 * colour[1], 0.7 * colour[2]), 3 * oncoming
        inner = left + math.copysign(0.9, canvas.camera.position[1] - left)
        canvas.face(_across(along + 2, left, 1.8, 0, 0.4), (4, 4, 4), 11 + warm)  # its shadow
        for wheel in (along + 3.2, along + 0.3):
            for side in (-0.77, 0.77):
                canvas.face(_across(wheel, left + side, 0.26, 0, 0.4), (3, 3, 3), 12 + 2 * warm)
        canvas.face(_beside(along, along + 4, inner, 0.25, height), dim, 10 + warm)
        canvas.face(_beside(along + 1, along + 3.4, inner, height - 0.55, height - 0.1), (9, 7, 6), 8)
        canvas.face(_across(along, left, 1.8, 0.25, height), colour, 10.5 + warm)
        canvas.face(_across(along, left, 1.5, height - 0.55, height - 0.1), (10, 8, 7), 8)
        canvas.face(_across(along, left, 0.7, 0.4, 0.55), (70, 72, 72), 10 + 3 * warm)
        for side in (-0.68, 0.68):
            light, glare = ((255, 250, 240), 1.8) if oncoming else ((20, 30, 255), 0.08)
            canvas.lamp((along, left + side, 0.7), 0.1, light, glare)


def cars_at(time_s: float) -> list[Car]:
    vans = [Car(79, -1.4, 2.1, (52, 50, 46), False), Car(136, -2.6, 2.1, (40, 46, 56), False)]
    return [Car(92 - 8.5 * time_s, 3.4, 1.45, (30, 22, 20), True), *vans]


def _house(number: int, left: float, canvas: Canvas) -> None:
    along, height, shade = number * _HOUSE_M, 6 + 2 * (number % 3), 10 + 3 * (number % 2)
    canvas.face(_beside(along, along + 10, left, 0, height), (shade, shade, shade + 2), 10.5 + number % 2)
    gable = _across(along, left + math.copysign(5, left), 10, 0, height)
    canvas.face(gable, (shade + 3, shade + 4, shade + 8), 12)
    for floor in range(height // 3):
        for bay in range(3):
            lit, near, sill = (
                (5 * bay + 3 * floor + number + round(left)) % 6 == 0,
                along + 1.3 + 3 * bay,
                3 * floor + 1.4,
            )
            canvas.face(_beside(near, near + 1.4, left, sill, sill + 1.2), (50, 105, 140) if lit else (4, 4, 4), 13.5)


def _street_lamp(along: float, canvas: Canvas) -> None:
    canvas.face(_across(along, _LEFT_KERB + 0.3, 0.12, 0, 5.5), (24, 26, 28), 8)
    canvas.lamp((along, _LEFT_KERB + 0.3, 5.5), 0.2, (170, 230, 255), 0.25)


def paint_ground(canvas: Canvas) -> None:
    """In strips, since each has one depth of fog."""
    here = canvas.camera.position[0]

    def strip(near: float, far: float, right: float, left: float, grey: float, celsius: float) -> None:
        grey *= 1 + 4 / (1 + ((near + far - 2 * here) / 20) ** 2)  # in the vehicle's own lamps
        corners = [(near, right, 0), (far, right, 0), (far, left, 0), (near, left, 0)]
        canvas.face(corners, (grey, grey, grey), celsius)

    edges = (here + np.array([400, *np.geomspace(70, 2.5, 24), 0])).tolist()
    for right, left, grey, celsius in ((-30, 30, 9, 10), (_RIGHT_KERB, _LEFT_KERB, 7, 11.5)):
        for far, near in pairwise(edges):
            strip(near, far + 0.1, right, left, grey, celsius)
    for dash in range(int(here // 6), int(here + _VISIBLE_M) // 6):
        strip(6 * dash, 6 * dash + 2.5, 1.55, 1.7, 32, 10.5)


def objects(time_s: float, here: float) -> Iterator[tuple[float, Callable[[Canvas], None]]]:
    """What stands on the ground, each with its position along the road. Houses are behind all else."""
    for number in range(int(here + _VISIBLE_M) // _HOUSE_M, int(here // _HOUSE_M) - 1, -1):
        for left in HOUSE_FRONTS:
            yield math.inf, partial(_house, number, left)
        if number % 2:
            yield number * _HOUSE_M - 2, partial(_street_lamp, number * _HOUSE_M - 2)
    for car in cars_at(time_s):
        yield car.along, car.paint
