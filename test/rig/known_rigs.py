"""Rigs whose truth is known. Their geometry is OpenCV's, so that it checks the package's own."""

from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.rig.geometry import DEFAULT_DISTANCE_M, grid
from cascade_fusion_ros.rig.registration import Warp

VGA = (640, 480)
_VISIBLE_FOCAL = 554  # 60 degrees
_EXACT = (cv2.TERM_CRITERIA_COUNT, 60, 0)


def undistorted(pixels, matrix, distortion):
    points = np.asarray(pixels, float)[:, None]
    if hasattr(cv2, "undistortPointsIter"):  # OpenCV 4
        return cv2.undistortPointsIter(points, matrix, distortion, None, None, _EXACT)[:, 0]
    return cv2.undistortPoints(points, matrix, distortion, criteria=_EXACT)[:, 0]


class ThermalLens:
    """Makes another camera's images from thermal images that are aligned with a visible camera of 60 degrees."""

    def __init__(self, degrees, size=(320, 256), turn=(0, 0, 0), k1=0.0, flip=(1, 1)):
        focal = size[0] / 2 / np.tan(np.radians(degrees) / 2)
        self.matrix = np.array(
            [[flip[0] * focal, 0, (size[0] - 1) / 2], [0, flip[1] * focal, (size[1] - 1) / 2], [0, 0, 1]]
        )
        self.size, self.turn, self.distortion = size, np.radians(turn), np.array([k1, k1**2 / 2, 0, 0])
        rays = np.insert(undistorted(grid(*map(np.arange, size)), self.matrix, self.distortion), 2, 1, axis=1)
        rays = rays @ cv2.Rodrigues(self.turn)[0]
        self._where = (_VISIBLE_FOCAL * rays[:, :2] / rays[:, 2:] + (319.5, 239.5)).astype(np.float32)
        self._blur = max(0.1, 0.4 * _VISIBLE_FOCAL / focal)

    def __call__(self, aligned):
        where = self._where.reshape(*self.size[::-1], 2)
        smooth = cv2.GaussianBlur(aligned, (0, 0), self._blur)
        return cv2.remap(smooth, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

    def project(self, pixels):
        rays = np.insert((pixels - (319.5, 239.5)) / _VISIBLE_FOCAL, 2, 1, axis=1)
        return cv2.projectPoints(rays, self.turn, np.zeros(3), self.matrix, self.distortion)[0][:, 0]

    def errors(self, calibration, reference=None):
        """In visible pixels, where both cameras see. `reference` is the fit of the pairs as they were."""
        pixels = grid(np.arange(4, 640, 8.0), np.arange(4, 480, 8.0))
        aligned = Warp(reference, VGA, VGA).to_thermal(pixels)
        truth = self.project(aligned)
        steps = np.stack([self.project(aligned + step) - truth for step in np.eye(2)], axis=-1)
        misses = np.linalg.solve(steps, (Warp(calibration, self.size, VGA).to_thermal(pixels) - truth)[..., None])
        return np.linalg.norm(misses[..., 0], axis=1)[((truth >= 0) & (truth < self.size)).all(axis=1)]


def turned(degrees, translation=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = cv2.Rodrigues(np.radians(degrees, dtype=float))[0], translation
    return matrix


def moved(matrix, points):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


class Lens(NamedTuple):
    size: tuple
    k: list
    model: str
    d: list

    @classmethod
    def of(cls, size, fx, fy, cx, cy, model, d):
        return cls(size, [fx, 0, cx, 0, fy, cy, 0, 0, 1.0], model, d)

    @property
    def fields(self):
        fx, _, cx, _, fy, cy, *_ = self.k
        return {
            "size": self.size,
            "focal": (fx, fy),
            "centre": (cx, cy),
            "distortion_model": self.model,
            "distortion": self.d,
        }

    def project(self, points):
        """NaN for what lies outside the image."""
        project = cv2.fisheye.projectPoints if self.model == "equidistant" else cv2.projectPoints
        pixels = project(points[:, None], np.zeros(3), np.zeros(3), np.reshape(self.k, (3, 3)), np.array(self.d))[0][
            :, 0
        ]
        inside = ((pixels >= 0) & (pixels <= np.subtract(self.size, 1))).all(axis=1)
        return np.where(inside[:, None], pixels, np.nan)


LENSES = {
    "plumb_bob": Lens.of((1280, 720), 900.0, 905.0, 652.0, 351.0, "plumb_bob", [-0.36, 0.16, 0.002, -0.001, -0.02]),
    "rational_polynomial": Lens.of(
        (1280, 720), 800.0, 800.0, 630.0, 366.0, "rational_polynomial", [0.6, 0.03, -0.001, 0.002, 0, 0.95, 0.12, 0]
    ),
    "equidistant": Lens.of((1280, 720), 600.0, 602.0, 645.0, 355.0, "equidistant", [-0.03, 0.01, -0.004, 0.001]),
}
THERMAL = Lens.of((640, 512), 700.0, 699.0, 316.0, 249.0, "plumb_bob", [-0.45, 0.25, 0.003, -0.001, 0.0])
THERMAL_FROM_VISIBLE = turned((1, -2, 1.5), (-0.12, 0.01, 0.005))
# 1.5 m over the road, looking 4 degrees down.
BASE_FROM_VISIBLE = turned((0, 4, 0), (2, 0.1, 1.5)) @ [[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]]


def wall(distance=DEFAULT_DISTANCE_M):
    """Points above the road, in the visible frame."""
    points = np.insert(grid(np.linspace(-0.7, 0.7, 41), np.linspace(-0.5, 0.5, 41)), 2, 1, axis=1) * distance
    return points[moved(BASE_FROM_VISIBLE, points)[:, 2] > 0]


def road(near=5.0, far=DEFAULT_DISTANCE_M):
    ahead, aside = grid(np.linspace(near, far, 41), np.linspace(-0.6, 0.6, 41)).T
    return moved(np.linalg.inv(BASE_FROM_VISIBLE), np.column_stack([2 + ahead, aside * ahead, 0 * ahead]))


def misses(calibration, points, visible=LENSES["plumb_bob"], thermal=THERMAL, pose=THERMAL_FROM_VISIBLE):
    """How far the warp's map is from the truth, in visible pixels, at the points that both cameras see."""
    seen, truth = visible.project(points), thermal.project(moved(pose, points))
    both = np.isfinite(seen + truth).all(axis=1)
    assert both.sum() > 20
    where = Warp(calibration, thermal.size, visible.size).pixel_map()
    x, y = seen[both].astype(int).clip(0, np.subtract(visible.size, 2)).T
    steps = np.stack([where[y, x + 1] - where[y, x], where[y + 1, x] - where[y, x]], axis=-1)
    found = np.column_stack([x, y]) + np.linalg.solve(steps, (truth[both] - where[y, x])[..., None])[..., 0]
    return np.linalg.norm(found - seen[both], axis=1)


def rig_fields(visible=LENSES["plumb_bob"]):
    return {
        "visible": visible.fields,
        "thermal": THERMAL.fields,
        "thermal_from_visible": THERMAL_FROM_VISIBLE.tolist(),
        "base_from_visible": BASE_FROM_VISIBLE.tolist(),
    }
