"""One camera's lens: from pixels to rays, and back."""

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
    """The images as they arrive. The optical frame has x to the right, y down and z ahead."""

    size: tuple[Side, Side]
    focal: tuple[_Focal, _Focal]
    centre: tuple[_Coefficient, _Coefficient]
    distortion_model: Literal["plumb_bob", "rational_polynomial", "equidistant"] = "plumb_bob"
    distortion: tuple[_Coefficient, ...] = ()  # in OpenCV's order; those left out are 0

    @model_validator(mode="after")
    def _coefficients_fit_the_model(self) -> "CameraModel":
        if any(self.distortion) and "distortion_model" not in self.model_fields_set:
            raise ValueError("distortion needs a distortion_model")
        if any(self.distortion[(most := COEFFICIENTS[self.distortion_model]) :]):
            raise ValueError(f"{self.distortion_model} has {most} coefficients, not {len(self.distortion)}")
        return self

    def resized(self, size: Size) -> "CameraModel":
        """The same view at another resolution."""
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
        lens = _lens(self)
        seen = ((np.reshape(pixels, (-1, 2)) - lens.centre) / lens.focal).astype(float, order="C").view(complex)[:, 0]
        bent = seen
        for _ in range(3 if lens.tangential else 0):
            bent = seen - lens.slant(*lens.unbend(bent))
        angle, direction = lens.unbend(bent)
        rays = np.empty((len(seen), 3))
        aside = direction * np.sin(angle)
        rays[:, 0], rays[:, 1], rays[:, 2] = aside.real, aside.imag, np.cos(angle)
        return rays

    def project(self, points: Array) -> Array:
        """Pixels (N, 2) of points (N, 3). What the camera cannot see falls outside its image."""
        lens = _lens(self)
        aside = points[:, 0] + 1j * points[:, 1]
        angle, direction = np.arctan2(np.abs(aside), points[:, 2]), np.exp(1j * np.angle(aside))
        seen = direction * np.interp(angle, _ANGLES, lens.radii) + lens.slant(angle, direction)
        return np.column_stack([seen.real, seen.imag]) * lens.focal + lens.centre


class _Lens(NamedTuple):
    """Points of the image plane are complex numbers, in focal lengths from the centre."""

    focal: Array
    centre: Array
    radii: Array  # of the rays at `_ANGLES` to the axis
    limit: float  # the angle up to which the coefficients hold
    tangential: complex

    def unbend(self, points: Array) -> tuple[Array, Array]:
        radius = np.abs(points) + 1e-30
        return np.interp(radius, self.radii, _ANGLES), points / radius

    def slant(self, angle: Array, direction: Array) -> Array:
        """The tangential distortion."""
        square = np.tan(np.minimum(angle, self.limit)) ** 2
        return square * (2 * self.tangential + self.tangential.conjugate() * direction * direction)


@lru_cache(maxsize=16)
def _lens(camera: CameraModel) -> _Lens:
    k = [*camera.distortion, *[0.0] * 8]
    if camera.distortion_model == "equidistant":
        radii, tangential = _ANGLES * polyval(_ANGLES**2, [1, *k[:4]]), 0j
    else:
        plain, tangential = np.tan(_ANGLES[np.radians(88) > _ANGLES]), complex(k[3], k[2])
        radii = plain * polyval(plain**2, [1, k[0], k[1], k[4]]) / polyval(plain**2, [1, *k[5:8]])
    # Beyond the image that it was fitted on, a polynomial may turn back, and would show the scene a second time.
    # So from there the radius goes on in a straight line.
    focal, centre = np.array(camera.focal), np.array(camera.centre)
    corner = np.hypot(*np.maximum(np.abs(centre), np.abs(camera.size - centre)) / focal)
    sound = np.append((np.diff(radii) > 0) & (radii[1:] < 1.25 * corner), False)
    last = int(sound.argmin())
    radii = np.concatenate([radii[:last], radii[last] + (_ANGLES[last:] - _ANGLES[last]) * (1 + radii[last] ** 2)])
    return _Lens(focal, centre, radii, float(_ANGLES[last]), tangential)
