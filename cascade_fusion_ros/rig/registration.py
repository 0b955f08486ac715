"""Image registration: warping the thermal image onto the visible one, and the calibration file that defines it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.files import read_yaml, staged
from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.base.settings import build
from cascade_fusion_ros.rig.calibration_formats import is_camchain, lower_keys, read_camchain
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.camera import same_shape as same_shape
from cascade_fusion_ros.rig.camera import scaling as scaling
from cascade_fusion_ros.rig.geometry import CameraPair, Homography, grid, thermal_pixels
from cascade_fusion_ros.rig.sampling import Sampler

FORMAT_VERSION = 2
_FEATHER = 0.04  # the fade at the thermal view's edge, as a fraction of the visible image's long side
_GRID_NODES = 320  # the map is computed at this many points along the long side, and interpolated between them
_HEADERS = {
    Homography: "# homography: thermal pixel to visible pixel, row by row. Sizes: width, height.\n",
    CameraPair: "# a_from_b takes points of frame b into frame a, in metres. Sizes: width, height.\n",
}


@dataclass(frozen=True)
class Calibration:
    """A validated model of how the two cameras' images correspond."""

    geometry: CameraPair | Homography

    @classmethod
    def load(cls, path: str | Path) -> "Calibration":
        """A file from `cascade-fusion calibrate`, or Kalibr's camchain."""
        values, what = lower_keys(read_yaml(Path(path).expanduser())), f"calibration {path}"
        if is_camchain(values):
            return cls.build(read_camchain(Path(path).expanduser()).rig, what)
        if "camera_matrix" in values:
            raise InputError(
                f"{what} describes one camera; set cameras, or give both to 'cascade-fusion calibrate --camera-files'"
            )
        if "format_version" not in values:
            raise InputError(f"{what} has no format_version; make one with 'cascade-fusion calibrate'")
        if (version := str(values.pop("format_version"))) not in ("1", str(FORMAT_VERSION)):
            raise InputError(f"{what} has format_version {version}; this release reads 1 and {FORMAT_VERSION}")
        return cls.build(values, what)

    @classmethod
    def build(cls, values: Mapping[str, Any], what: str = "calibration") -> "Calibration":
        """From the fields of a `CameraPair` or a `Homography`."""
        is_rig = any(name in values for name in ("visible", "thermal"))
        geometry = build(CameraPair, values, what) if is_rig else build(Homography, values, what)
        mapped = geometry.to_thermal(grid(*(np.linspace(0, side - 1, 50) for side in geometry.visible_size)))
        if ((mapped > -1) & (mapped < geometry.thermal_size)).all(axis=1).mean() < 0.005:
            raise InputError(f"bad {what}: it puts the thermal view outside the visible image")
        return cls(geometry)

    @classmethod
    def from_matrix(cls, matrix: Array, visible: Size, thermal: Size, radial: float = 0.0) -> "Calibration":
        homography = matrix.ravel().tolist()
        return cls.build({"homography": homography, "radial": radial, "visible_size": visible, "thermal_size": thermal})

    def save(self, path: Path) -> None:
        values = {"format_version": FORMAT_VERSION} | self.geometry.model_dump(mode="json", exclude_none=True)
        with staged(path) as temporary:
            text = yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=120)
            temporary.write_text(_HEADERS[type(self.geometry)] + text)

    @property
    def visible_size(self) -> Size:
        return self.geometry.visible_size

    @property
    def thermal_size(self) -> Size:
        return self.geometry.thermal_size

    @property
    def visible_camera(self) -> CameraModel | None:
        return self.geometry.visible if isinstance(self.geometry, CameraPair) else None

    @cached_property
    def base_from_visible(self) -> Array | None:
        """The pose of the visible optical frame in a base frame whose plane z = 0 is the ground."""
        rows = self.geometry.base_from_visible if isinstance(self.geometry, CameraPair) else None
        return None if rows is None else np.array(rows)


class Warp:
    """Registers thermal images of one size onto visible images of one size. It is not thread-safe."""

    def __init__(self, calibration: Calibration | None, thermal_size: Size, visible_size: Size) -> None:
        self.size, self.thermal_size = visible_size, thermal_size
        self.only_scales = calibration is None
        self._geometry = calibration.geometry.for_thermal(thermal_size) if calibration else None
        _check_shapes(self._geometry, thermal_size, visible_size)
        self._map: Array | None = None
        # float32: 1 inside the thermal view, fading to 0 at its edge. None is all 1.
        self.coverage = None if self.only_scales else _coverage(self.pixel_map(), thermal_size)

    def to_thermal(self, pixels: Array) -> Array:
        """The thermal pixels of visible pixels (N, 2)."""
        if self._geometry is None:
            return (pixels + 0.5) * self.thermal_size / self.size - 0.5
        return thermal_pixels(self._geometry, pixels, self.size, self.thermal_size)

    def pixel_map(self) -> Array:
        """For each visible pixel, its (x, y) in the thermal image: float32 (H, W, 2)."""
        if self._map is None:
            step = -(-max(self.size) // _GRID_NODES)
            # One more node on each side keeps the interpolation linear up to the edges.
            xs, ys = (step * np.arange(-1, side // step + 2) + (step - 1) / 2 for side in self.size)
            nodes = self.to_thermal(grid(xs, ys)).astype(np.float32).reshape(len(ys), len(xs), 2)
            dense = cv2.resize(nodes, (step * len(xs), step * len(ys)))
            self._map = dense[step : step + self.size[1], step : step + self.size[0]].copy()
        return self._map

    def __call__(self, thermal: Array, shift: tuple[float, float] = (0, 0)) -> Array:
        """The uint8 thermal image, sampled at `pixel_map() + shift`.

        It is mirrored beyond its field of view, so that the network meets no false edge there.
        """
        return resize(thermal, self.size) if self.only_scales and not any(shift) else self._sampler(thermal, shift)

    def warp_mask(self, mask: Array) -> Array:
        """Warp a uint8 mask from thermal to visible pixels. It is 0 outside the thermal view. This is thread-safe."""
        return (
            resize(mask, self.size) if self.only_scales else cv2.remap(mask, self.pixel_map(), None, cv2.INTER_NEAREST)
        )

    @cached_property
    def _sampler(self) -> Sampler:
        if self.only_scales:  # Scaling is separable, so the first shift need not wait for the whole map.
            xs, ys = self.to_thermal(np.arange(max(self.size))[:, None]).T
            return Sampler(xs[None, : self.size[0]], ys[: self.size[1], None], self.thermal_size)
        return Sampler(self.pixel_map()[..., 0], self.pixel_map()[..., 1], self.thermal_size)


def _check_shapes(geometry: CameraPair | Homography | None, thermal: Size, visible: Size) -> None:
    if geometry is None:
        if not same_shape(thermal, visible):
            raise FrameError(
                Cause.SHAPE_MISMATCH,
                f"visible {visible[0]}x{visible[1]} and thermal {thermal[0]}x{thermal[1]} have different shapes; "
                "publish both CameraInfos and TF, or run 'cascade-fusion calibrate' and pass its file as calibration",
            )
        return
    for camera, size, stated in (
        ("thermal", thermal, geometry.thermal_size),
        ("visible", visible, geometry.visible_size),
    ):
        if not same_shape(size, stated):
            raise FrameError(
                Cause.SHAPE_MISMATCH,
                f"the {camera} image is {size[0]}x{size[1]}, but the calibration is for {stated[0]}x{stated[1]}; "
                "correct its CameraInfo, or run 'cascade-fusion calibrate' again",
            )


def _coverage(pixel_map: Array, thermal: Size) -> Array | None:
    # A pixel is inside if the thermal image contributes at least one grey level to it.
    inside = cv2.remap(np.full(thermal[::-1], 255, np.uint8), pixel_map, None, cv2.INTER_LINEAR)
    if inside.all():
        return None
    depth = cv2.distanceTransform((inside > 0).astype(np.uint8), cv2.DIST_L2, 3)
    # A narrow uncovered strip gets a narrow fade, so that no more thermal is lost than need be.
    gap = cv2.distanceTransform((inside == 0).astype(np.uint8), cv2.DIST_L2, 3).max()
    ramp = np.minimum(depth / np.float32(min(_FEATHER * max(inside.shape), 4 * gap)), 1)
    return (ramp * ramp * (3 - 2 * ramp)).astype(np.float32)
