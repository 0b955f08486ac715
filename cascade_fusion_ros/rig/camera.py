"""Camera intrinsics: the pinhole model with ROS's three distortion models, from pixels to rays and back.

Radial distortion is a lookup table from a ray's angle to its radius in the image. Unlike OpenCV's polynomials, the
table is monotonic for every direction, so points outside the field of view never project into the image.
"""

from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval
from pydantic import Field, model_validator

from cascade_fusion_ros.base.images import MAX_SIDE, Array, Size
from cascade_fusion_ros.base.settings import Settings

Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]
COEFFICIENTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}
_Focal = Annotated[float, Field(gt=0, lt=1e6)]
_Coefficient = Annotated[float, Field(gt=-1e6, lt=1e6)]
_SHAPE_TOLERANCE = 0.01
_ANGLES = np.linspace(0, np.pi, 4096)


def same_shape(a: Size, b: Size) -> bool:
    """Whether one size is the other scaled, give or take the rounding to whole pixels."""
    (width, height), large = sorted([a, b])
    return abs(large[1] * width / large[0] - height) <= max(0.5, _SHAPE_TOLERANCE * height)


def scaling(source: Size, target: Size) -> Array:
    """The homography of resizing, which keeps the image's edges and not its corner pixels."""
    x, y = target[0] / source[0], target[1] / source[1]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


class CameraModel(Settings):
    """The intrinsics of the images as they arrive, in pixels. The optical frame has x right, y down and z ahead."""

    size: tuple[Side, Side]
    focal: tuple[_Focal, _Focal]
    centre: tuple[_Coefficient, _Coefficient]
    distortion_model: Literal["plumb_bob", "rational_polynomial", "equidistant"] = "plumb_bob"
    distortion: tuple[_Coefficient, ...] = ()  # in OpenCV's order; those left out are 0

    @model_validator(mode="after")
    def _coefficients_fit_the_model(self) -> "CameraModel":
        if any(self.distortion) and "distortion_model" not in self.model_fields_set:
            raise ValueError("distortion needs a distortion_model")
        if any(self.distortion[(count := COEFFICIENTS[self.distortion_model]) :]):
            raise ValueError(f"{self.distortion_model} has {count} coefficients, not {len(self.distortion)}")
        return self

    def resized(self, size: Size) -> "CameraModel":
        """The same field of view at another resolution."""
        (x, _, left), (_, y, top), _ = scaling(self.size, size).tolist()
        focal, centre = (x * self.focal[0], y * self.focal[1]), (x * self.centre[0] + left, y * self.centre[1] + top)
        return self.model_copy(update={"size": tuple(size), "focal": focal, "centre": centre})

    def cropped(self, left: int, top: int, size: Size) -> "CameraModel":
        return self.model_copy(update={"size": size, "centre": (self.centre[0] - left, self.centre[1] - top)})

    def without_rows(self, top: int, bottom: int, size: Size) -> "CameraModel":
        """Some drivers calibrate the image with its telemetry rows and some without. The cropped size tells which."""
        counted = tuple(size) == (self.size[0], self.size[1] - top - bottom)
        return self.cropped(0, top, size) if counted and (top or bottom) else self

    def rays(self, pixels: Array) -> Array:
        """Unit rays (N, 3) through pixels (N, 2)."""
        lens = _distortion(self)
        normalised = (np.reshape(pixels, (-1, 2)) - lens.centre) / lens.focal
        radial = distorted = normalised.astype(float, order="C").view(complex)[:, 0]
        for _ in range(3 if lens.tangential else 0):  # a fixed-point iteration removes the tangential part
            radial = distorted - lens.tangential_offset(*lens.undistort_radial(radial))
        angle, direction = lens.undistort_radial(radial)
        rays = np.empty((len(distorted), 3))
        lateral = direction * np.sin(angle)
        rays[:, 0], rays[:, 1], rays[:, 2] = lateral.real, lateral.imag, np.cos(angle)
        return rays

    def project(self, points: Array) -> Array:
        """Pixels (N, 2) of points (N, 3). What the camera cannot see falls outside its image."""
        lens = _distortion(self)
        lateral = points[:, 0] + 1j * points[:, 1]
        angle, direction = np.arctan2(np.abs(lateral), points[:, 2]), np.exp(1j * np.angle(lateral))
        distorted = direction * np.interp(angle, _ANGLES, lens.radii) + lens.tangential_offset(angle, direction)
        return np.column_stack([distorted.real, distorted.imag]) * lens.focal + lens.centre


class _Distortion(NamedTuple):
    """A lens's distortion. Points of the normalised image plane are complex numbers."""

    focal: Array
    centre: Array
    radii: Array  # the distorted radius of a ray at each of `_ANGLES` to the optical axis
    limit: float  # the angle up to which the coefficients hold
    tangential: complex

    def undistort_radial(self, points: Array) -> tuple[Array, Array]:
        """Each ray's angle to the optical axis, and its unit direction in the image plane."""
        radius = np.abs(points) + 1e-30
        return np.interp(radius, self.radii, _ANGLES), points / radius

    def tangential_offset(self, angle: Array, direction: Array) -> Array:
        square = np.tan(np.minimum(angle, self.limit)) ** 2
        return square * (2 * self.tangential + self.tangential.conjugate() * direction * direction)


@lru_cache(maxsize=16)
def _distortion(camera: CameraModel) -> _Distortion:
    k = [*camera.distortion, *[0.0] * 8]
    if camera.distortion_model == "equidistant":
        radii, tangential = _ANGLES * polyval(_ANGLES**2, [1, *k[:4]]), 0j
    else:
        pinhole, tangential = np.tan(_ANGLES[np.radians(88) > _ANGLES]), complex(k[3], k[2])
        radii = pinhole * polyval(pinhole**2, [1, k[0], k[1], k[4]]) / polyval(pinhole**2, [1, *k[5:8]])
    # Beyond the image that it was fitted on, a polynomial may turn back, and would show the scene a second time.
    # So from there the radius goes on in a straight line.
    focal, centre = np.array(camera.focal), np.array(camera.centre)
    corner = np.hypot(*np.maximum(np.abs(centre), np.abs(camera.size - centre)) / focal)
    valid = np.append((np.diff(radii) > 0) & (radii[1:] < 1.25 * corner), False)
    last = int(valid.argmin())
    radii = np.concatenate([radii[:last], radii[last] + (_ANGLES[last:] - _ANGLES[last]) * (1 + radii[last] ** 2)])
    return _Distortion(focal, centre, radii, float(_ANGLES[last]), tangential)
