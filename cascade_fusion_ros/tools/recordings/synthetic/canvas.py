"""The synthetic cameras, and shapes painted into both. Points are in metres: along the road, to the left, and up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.view import camera_pose

SIZE, FOCAL = (640, 480), 620.0
CENTRE = (SIZE[0] - 1) / 2, (SIZE[1] - 1) / 2
CAMERA_HEIGHT_M, CAMERA_PITCH_RAD = 1.4, math.radians(1.4)
NEAREST_M = 0.8
STEPS_PER_KELVIN = 5
GLOW_SHRINK = 8

_SHIFT = 4  # OpenCV takes fractions of a pixel as this many bits
_CIRCLE = np.array([(math.cos(angle), math.sin(angle)) for angle in np.arange(12) * math.pi / 6])
_GLOW_Y, _GLOW_X = np.indices((SIZE[1] // GLOW_SHRINK, SIZE[0] // GLOW_SHRINK), np.float32)
_FOG_COLOUR, _FOG_CELSIUS, _THERMAL_FOG = (62, 60, 58), 9, 0.06

Colour = tuple[float, float, float]


class Stroke(NamedTuple):
    """A tapering limb of a flat figure. Each end is (offset to the right of the feet, height, radius)."""

    start: tuple[float, float, float]
    end: tuple[float, float, float]
    colour: Colour
    celsius: float


class CameraPose:
    """The cameras on a vehicle that stands at `position`, with `yaw` to the left and `pitch` downwards."""

    def __init__(self, position: tuple[float, float], yaw: float, pitch: float) -> None:
        self.position = np.array([*position, CAMERA_HEIGHT_M])
        self.rotation = cv2.Rodrigues(np.array([0, 0, yaw]))[0]
        self._optical = self.rotation @ camera_pose(CAMERA_HEIGHT_M, CAMERA_PITCH_RAD + pitch)[:3, :3]

    def local(self, points: ArrayLike) -> Array:
        """In the optical frame."""
        return (np.asarray(points, float) - self.position) @ self._optical

    @staticmethod
    def pixels(local: Array) -> Array:
        return local[:, :2] / local[:, 2:] * FOCAL + CENTRE

    def figure(self, feet: ArrayLike, strokes: Sequence[Stroke]) -> tuple[Array, Array]:
        """The ends of the strokes of a figure that faces the road: their pixels, and their radii in pixels."""
        ends = np.array([stroke[:2] for stroke in strokes]).reshape(-1, 3)
        local = self.local(feet + ends[:, :2] @ np.array([(0, -1, 0), (0, 0, 1)]))
        local[:, 2] = np.maximum(local[:, 2], NEAREST_M)
        return self.pixels(local), ends[:, 2:] * FOCAL / local[:, 2:]


def _in_front(local: Array) -> Array:
    """The part of a polygon that is not behind the camera."""
    kept = []
    for point, following in zip(local, np.roll(local, -1, 0), strict=True):
        near, far = point[2] - NEAREST_M, following[2] - NEAREST_M
        if near >= 0:
            kept.append(point)
        if near * far < 0:
            kept.append(point + (following - point) * near / (near - far))
    return np.reshape(kept, (-1, 3))


def _fixed(pixels: Array) -> Array:
    return (pixels * 2**_SHIFT).round().astype(np.int32)


class Canvas:
    """Each shape is painted as lit colour and as temperature. `fog` is the fraction of light lost in a metre."""

    def __init__(self, camera: CameraPose, fog: float) -> None:
        self.camera, self._fog = camera, fog
        width, height = SIZE
        self.paint = np.empty((height, width, 4), np.uint8)  # blue, green, red and temperature
        self.glow = np.zeros((*_GLOW_X.shape, 3), np.float32)
        cv2.rectangle(self.paint, (0, 0), SIZE, self._through_fog((13, 7, 4), 6, 150), cv2.FILLED)

    def _through_fog(self, colour: Colour, celsius: float, depth: float) -> list[float]:
        clear, warm = math.exp(-self._fog * depth), math.exp(-_THERMAL_FOG * self._fog * depth)
        seen = [clear * own + (1 - clear) * fog for own, fog in zip(colour, _FOG_COLOUR, strict=True)]
        return [*seen, STEPS_PER_KELVIN * (warm * celsius + (1 - warm) * _FOG_CELSIUS)]

    def face(self, corners: ArrayLike, colour: Colour, celsius: float) -> None:
        local = self.camera.local(corners)
        depths = local[:, 2].tolist()
        if max(depths) > NEAREST_M:
            outline = _fixed(self.camera.pixels(local if min(depths) >= NEAREST_M else _in_front(local)))
            paint = self._through_fog(colour, celsius, max(NEAREST_M, sum(depths) / len(depths)))
            cv2.fillConvexPoly(self.paint, outline, paint, cv2.LINE_AA, _SHIFT)

    def figure(self, feet: ArrayLike, strokes: Sequence[Stroke]) -> None:
        """Painted larger and then shrunk, because a distant limb is under a pixel wide."""
        pixels, radii = self.camera.figure(feet, strokes)
        corner = np.maximum((pixels - radii).min(0) - 1, 0).astype(int)
        right, bottom = np.maximum((pixels + radii).max(0) + 2, 0).astype(int)
        patch, depth = self.paint[corner[1] : bottom, corner[0] : right], self.camera.local(feet)[2]
        if not patch.size or depth < NEAREST_M:
            return
        zoom = min(5, 1 + 200 // len(patch))
        large = cv2.resize(patch, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)
        ends = ((pixels - corner + 0.5) * zoom - 0.5)[:, None]
        rims = _fixed((ends + np.maximum(radii * zoom - 0.5, 0)[:, None] * _CIRCLE).reshape(len(strokes), -1, 2))
        for rim, stroke in zip(rims, strokes, strict=True):
            cv2.fillConvexPoly(large, cv2.convexHull(rim), self._through_fog(*stroke[2:], depth), cv2.LINE_8, _SHIFT)
        patch[:] = cv2.resize(large, patch.shape[1::-1], interpolation=cv2.INTER_AREA)

    def lamp(self, point: ArrayLike, radius: float, colour: Colour, glare: float) -> None:
        """`glare` is the strength of the halo that it makes in the lens."""
        local = self.camera.local(point)[None]
        if (depth := local[0, 2]) > NEAREST_M:
            self.figure(point, [Stroke((0, 0, radius), (0, 0, radius), colour, 17)])
            x, y = ((self.camera.pixels(local)[0] + 0.5) / GLOW_SHRINK - 0.5).astype(np.float32)
            halo = (1 + ((_GLOW_X - x) ** 2 + (_GLOW_Y - y) ** 2) / 1.5) ** -0.75
            light = np.multiply(colour, glare * math.exp(-self._fog * depth / 2) * min(1, 25 / depth))
            self.glow += cv2.transform(halo, light[:, None])
