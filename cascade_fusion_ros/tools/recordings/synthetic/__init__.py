"""A synthetic night drive, for a demo and a benchmark that need no data, with ground truth for its people.

At 10 m/s it passes children, crossings, a bump, an oncoming car's glare, a van and fog. Then the road is empty, until
someone steps into the lane and the vehicle brakes. It shows nothing about the quality of fusion on real images.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.view import CameraView, camera_pose
from cascade_fusion_ros.tools.recordings.synthetic import lidar, street
from cascade_fusion_ros.tools.recordings.synthetic.canvas import (
    CAMERA_HEIGHT_M,
    CAMERA_PITCH_RAD,
    CENTRE,
    FOCAL,
    NEAREST_M,
    SIZE,
    STEPS_PER_KELVIN,
    CameraPose,
    Canvas,
)
from cascade_fusion_ros.tools.recordings.synthetic.people import PEDESTRIANS

__all__ = [
    "CAMERA_HEIGHT_M",
    "CAMERA_PITCH_RAD",
    "FPS",
    "FRAMES",
    "drive_view",
    "night_drive",
    "people_in",
    "points_at",
    "pose_at",
]

FPS, FRAMES = 25, 375  # and then it starts again
_COUNTS_AT_ZERO, _COUNTS_PER_KELVIN = 21_000, 45
_SPARE_NOISE = 1 << 16


class Person(NamedTuple):
    """Ground truth, in the vehicle's frame as it would be without pitching."""

    box: Box  # of the whole person, as far as the image reaches; its id is the person's
    position: Array  # of the feet
    velocity: Array  # the rate at which `position` changes
    ground_velocity: Array
    height: float
    shown: float  # the fraction of the box that is inside the image and not occluded

    @property
    def distance(self) -> float:
        return math.hypot(*self.position[:2])


def drive_view(size: Size = SIZE) -> CameraView:
    """Both cameras' lens, and their pose on the vehicle."""
    camera = CameraModel(size=SIZE, focal=(FOCAL, FOCAL), centre=CENTRE)
    return CameraView(camera.resized(size), camera_pose(CAMERA_HEIGHT_M, CAMERA_PITCH_RAD))


def _time(frame: int) -> float:
    return frame % FRAMES / FPS


def pose_at(frame: int) -> Array:
    """The odometry: the base's 4x4 pose in the street. Like that from wheels, it knows nothing of the pitching."""
    camera, pose = street.camera_at(_time(frame)), np.eye(4)
    pose[:3, :3], pose[:2, 3] = camera.rotation, camera.position[:2]
    return pose


def points_at(frame: int) -> Array:
    """A lidar scan (N, 3) in the base frame."""
    return lidar.scan(_time(frame)) + lidar.POSITION


def _in_base(camera: CameraPose, point: Array) -> Array:
    return (point - camera.position * (1, 1, 0)) @ camera.rotation


def people_in(frame: int, size: Size = SIZE) -> list[Person]:
    """Everyone whose box touches the image, nearest first."""
    time_s, step = _time(frame), 1e-3
    camera, later, people = street.camera_at(time_s), street.camera_at(time_s + step), []
    free = np.ones(SIZE[::-1], np.uint8)
    cars = sorted(street.cars_at(time_s))
    for number, pedestrian in sorted(enumerate(PEDESTRIANS), key=lambda item: item[1].feet(time_s)[0]):
        feet = pedestrian.feet(time_s)
        while cars and cars[0].along < feet[0]:
            if (local := camera.local(cars.pop(0).corners().reshape(-1, 3)))[:, 2].max() > NEAREST_M:
                outline = camera.pixels(np.maximum(local, (-np.inf, -np.inf, NEAREST_M))).round().astype(np.int32)
                cv2.fillConvexPoly(free, cv2.convexHull(outline), (0,))
        pixels, radii = camera.figure(feet, pedestrian.strokes(time_s, number, 1))
        whole = np.array([(pixels - radii).min(0), (pixels + radii).max(0)]) + 0.5
        corners = np.clip(whole, 0, SIZE)
        left, top, right, bottom = corners.round().astype(int).ravel()
        if (part := free[top:bottom, left:right]).size and camera.local(feet)[2] > NEAREST_M:
            shown = float(part.mean() * np.diff(corners, axis=0).prod() / np.diff(whole, axis=0).prod())
            part[:] = 0
            position = _in_base(camera, feet)
            next_feet = pedestrian.feet(time_s + step)
            velocity = (_in_base(later, next_feet) - position) / step
            ground_velocity = (next_feet - feet) @ camera.rotation / step
            box = Box("person", *(corners * size / SIZE).ravel().tolist())._replace(id=number + 1)
            people.append(Person(box, position, velocity, ground_velocity, pedestrian.height, shown))
    return people


def _paint_pedestrian(time_s: float, number: int, canvas: Canvas) -> None:
    feet = PEDESTRIANS[number].feet(time_s)
    light = 0.1 + 0.6 / (1 + (canvas.camera.local(feet)[2] / 14) ** 2)
    canvas.figure(feet, PEDESTRIANS[number].strokes(time_s, number, light))


def _scene(time_s: float) -> Canvas:
    canvas = Canvas(street.camera_at(time_s), street.fog_at(time_s))
    street.paint_ground(canvas)
    objects = list(street.objects(time_s, canvas.camera.position[0]))
    objects += [
        (one.feet(time_s)[0], partial(_paint_pedestrian, time_s, number)) for number, one in enumerate(PEDESTRIANS)
    ]
    for _, paint in sorted(objects, key=lambda item: -item[0]):
        paint(canvas)
    return canvas


@lru_cache(maxsize=1)
def _noise(size: Size) -> Array:
    """Each frame's noise is a different stretch of this one sequence, which costs far less than fresh numbers."""
    return np.random.default_rng(0).standard_normal(3 * math.prod(size) + _SPARE_NOISE, np.float32)


def photograph(canvas: Canvas, seed: int, size: Size = SIZE) -> tuple[Array, Array]:
    """Add the cameras' blur, glare and noise to a scene. Returns BGR uint8, and raw uint16 thermal."""
    noise = _noise(size)
    first, second = np.random.default_rng(seed).integers(_SPARE_NOISE, size=2)
    soft = cv2.GaussianBlur(canvas.paint, (3, 3), 0.6)
    veil = resize(canvas.glow, size)
    veil += noise[first : first + veil.size].reshape(veil.shape)
    visible = cv2.add(resize(cv2.cvtColor(soft, cv2.COLOR_BGRA2BGR), size), veil, dtype=cv2.CV_8U)
    temperature = resize(cv2.extractChannel(soft, 3).astype(np.float32), size)
    grain = noise[second : second + temperature.size].reshape(temperature.shape)
    gain = _COUNTS_PER_KELVIN / STEPS_PER_KELVIN
    return visible, cv2.addWeighted(temperature, gain, grain, 3, _COUNTS_AT_ZERO, dtype=cv2.CV_16U)


def night_drive(frames: int, size: Size = SIZE, start: int = 0) -> Iterator[tuple[Array, Array]]:
    """Pairs at FPS, the same on every run."""
    for frame in range(start, start + frames):
        yield photograph(_scene(_time(frame)), frame, size)
