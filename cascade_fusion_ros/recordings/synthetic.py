"""A synthetic night drive, for a demo and a benchmark that need no data. It shows nothing about quality."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from cascade_fusion_ros.images import Array, Size, resize

_WIDTH, _HEIGHT, _FOCAL, _HORIZON, _EYE_M = 640, 480, 620.0, 225, 1.4
_METRES_PER_FRAME, _ROAD_M = 0.16, 96.0
_COUNTS_AT_ZERO, _COUNTS_PER_KELVIN = 21_000, 45
_SUBPIXEL = 4

Colour = tuple[float, float, float]
Point = tuple[float, float, float]  # metres: right, up, ahead


class _Canvas:
    """Paints each shape into both cameras: as lit colour, and as temperature."""

    def __init__(self) -> None:
        self.colour, self.glow = np.zeros((2, _HEIGHT, _WIDTH, 3), np.uint8)
        self.heat = np.zeros((_HEIGHT, _WIDTH), np.uint8)  # fifths of a degree

    @staticmethod
    def _pixel(point: Point) -> tuple[int, int]:
        x, y, z = point
        return round((_WIDTH / 2 + _FOCAL * x / z) * 2**_SUBPIXEL), round(
            (_HORIZON + _FOCAL * (_EYE_M - y) / z) * 2**_SUBPIXEL
        )

    def face(self, corners: Sequence[Point], colour: Colour, celsius: float) -> None:
        outline = np.array([self._pixel(corner) for corner in corners], np.int32)
        cv2.fillConvexPoly(self.colour, outline, colour, cv2.LINE_AA, _SUBPIXEL)
        cv2.fillConvexPoly(self.heat, outline, (5 * celsius,), cv2.LINE_AA, _SUBPIXEL)

    def panel(self, x: float, y: float, z: float, width: float, height: float, colour: Colour, celsius: float) -> None:
        left, right = x - width / 2, x + width / 2
        self.face([(left, y, z), (right, y, z), (right, y + height, z), (left, y + height, z)], colour, celsius)

    def limb(self, start: Point, end: Point, width: float, colour: Colour, celsius: float) -> None:
        pixels = max(1, round(_FOCAL * width / start[2]))
        cv2.line(self.colour, self._pixel(start), self._pixel(end), colour, pixels, cv2.LINE_AA, _SUBPIXEL)
        cv2.line(self.heat, self._pixel(start), self._pixel(end), (5 * celsius,), pixels, cv2.LINE_AA, _SUBPIXEL)

    def lamp(self, point: Point, width: float, colour: Colour) -> None:
        self.limb(point, point, width, colour, 20)
        radius = round(_FOCAL * width / point[2] * 2**_SUBPIXEL * 1.3)
        cv2.circle(self.glow, self._pixel(point), radius, colour, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL)


def _person(canvas: _Canvas, x: float, z: float, phase: float) -> None:
    swing, lit = math.sin(phase), 5 + 130 / z
    coat, skin = (lit, lit, 1.2 * lit), (lit, 1.3 * lit, 1.7 * lit)
    for side in (-1, 1):
        knee = (x + side * (0.09 + 0.1 * swing), 0.5, z)
        foot = (x + side * (0.1 + 0.2 * swing), 0.05, z)
        canvas.limb((x + side * 0.08, 0.92, z), knee, 0.16, coat, 25)
        canvas.limb(knee, foot, 0.11, coat, 26)
        canvas.limb(foot, (foot[0] + 0.1, 0.04, z), 0.08, coat, 21)
        elbow = (x + side * (0.27 - 0.03 * swing), 1.13, z)
        hand = (x + side * (0.29 - 0.08 * swing), 0.86, z)
        canvas.limb((x + side * 0.19, 1.41, z), elbow, 0.11, coat, 24)
        canvas.limb(elbow, hand, 0.09, coat, 25)
        canvas.limb(hand, hand, 0.09, skin, 31)
    canvas.face([(x - 0.21, 1.46, z), (x + 0.21, 1.46, z), (x + 0.17, 0.88, z), (x - 0.17, 0.88, z)], coat, 22)
    canvas.limb((x, 1.47, z), (x, 1.58, z), 0.1, skin, 33)
    canvas.limb((x, 1.68, z), (x, 1.7, z), 0.19, coat, 24)
    canvas.limb((x, 1.61, z), (x, 1.65, z), 0.16, skin, 33)


def _house(canvas: _Canvas, side: int, z: float, number: int) -> None:
    height, shade = 6 + 2 * (number % 3), 9 + 3 * (number % 2)
    x = 8.0 * side
    canvas.face(
        [(x, 0, z), (x, 0, z + 10), (x, height, z + 10), (x, height, z)], (shade, shade, shade + 2), 11 + number % 2
    )
    canvas.panel(x + 4 * side, 0, z, 8, height, (shade + 3, shade + 4, shade + 7), 12.5)
    for index, (floor, along) in enumerate(
        (floor, along) for floor in np.arange(1.2, height - 1.5, 2.4) for along in (1.5, 4.5, 7.5)
    ):
        colour = (70, 140, 180) if (5 * index + number) % 7 == 0 else (4, 4, 4)
        near, far = z + along, z + along + 1.3
        canvas.face([(x, floor, near), (x, floor, far), (x, floor + 1.2, far), (x, floor + 1.2, near)], colour, 15)


def _car(canvas: _Canvas, x: float, z: float) -> None:
    canvas.face([(x - 0.85, 0.9, z), (x + 0.85, 0.9, z), (x + 0.62, 1.45, z), (x - 0.62, 1.45, z)], (14, 11, 10), 9)
    canvas.panel(x, 0.25, z, 1.8, 0.68, (34, 24, 20), 15)
    canvas.panel(x, 0.45, z, 0.5, 0.12, (90, 95, 95), 13)
    for side in (-1, 1):
        canvas.panel(x + 0.72 * side, 0, z, 0.26, 0.27, (3, 3, 3), 24)
        canvas.lamp((x + 0.68 * side, 0.75, z), 0.18, (20, 30, 255))


def _scene(frame: int) -> _Canvas:
    canvas, driven = _Canvas(), frame * _METRES_PER_FRAME

    def ahead(places: Sequence[float]) -> list[tuple[float, int]]:
        return sorted((((z - driven) % _ROAD_M + 1, number) for number, z in enumerate(places)), reverse=True)

    def strip(left: float, right: float, near: float, far: float, grey: float, celsius: float) -> None:
        canvas.face([(left, 0, near), (right, 0, near), (right, 0, far), (left, 0, far)], (grey, grey, grey), celsius)

    canvas.colour[:], canvas.heat[:] = (9, 5, 3), 20
    strip(-60, 60, 2, 300, 11, 10)
    strip(-5, 2.2, 2, 300, 8, 13)
    for z, _ in ahead(range(0, 96, 6)):
        strip(-1.55, -1.4, z, z + 2.5, 30, 12)
    rows, columns = np.ogrid[1 : _HEIGHT - _HORIZON + 1, -_WIDTH // 2 : _WIDTH // 2]
    beam = 1 + 7 * np.exp(-((columns / (1.1 * rows)) ** 2) - ((rows - 150) / 85) ** 2)
    canvas.colour[_HORIZON:] = np.minimum(canvas.colour[_HORIZON:] * beam[..., None], 255)
    for z, number in ahead(range(0, 96, 12)):
        for side in (-1, 1):
            _house(canvas, side, z, number + side)
    for z, _ in ahead(range(10, 96, 24)):
        canvas.panel(-5.6, 0, z, 0.12, 5.5, (20, 22, 24), 8)
        canvas.lamp((-5.6, 5.5, z), 0.4, (170, 230, 255))
    _car(canvas, 0.3, 24 + 3 * math.sin(frame / 60))
    for z, number in ahead([17, 24, 30, 37, 46]):
        _person(canvas, (3.2, -3.6 - frame / 110, 4.4, -6.4, 2.9)[number], z, frame / 5 + number)
    return canvas


def night_drive(frames: int, size: Size = (_WIDTH, _HEIGHT)) -> Iterator[tuple[Array, Array]]:
    """Pairs of BGR uint8 and raw uint16 thermal, the same on every run."""
    rng = np.random.default_rng(0)
    for frame in range(frames):
        canvas = _scene(frame)
        visible = resize(
            cv2.GaussianBlur(canvas.colour, (0, 0), 0.7)
            + 0.6 * cv2.GaussianBlur(canvas.glow, (0, 0), 6).astype(np.float32),
            size,
        )
        counts = (
            resize(cv2.GaussianBlur(canvas.heat.astype(np.float32), (0, 0), 0.9), size) * _COUNTS_PER_KELVIN / 5
            + _COUNTS_AT_ZERO
        )
        visible += rng.standard_normal(visible.shape, np.float32)
        counts += 3 * rng.standard_normal(counts.shape, np.float32)
        yield np.clip(visible + 0.5, 0, 255).astype(np.uint8), counts.astype(np.uint16)
