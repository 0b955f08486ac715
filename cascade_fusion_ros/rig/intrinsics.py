"""Reading sensor_msgs/CameraInfo, and telling a calibration from a driver's placeholder."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.settings import build
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.rig.camera import COEFFICIENTS, CameraModel, same_shape, scaling
from cascade_fusion_ros.rig.poses import pose

_MODEL_ALIASES = {"": "plumb_bob", "none": "plumb_bob", "radtan": "plumb_bob", "fisheye": "equidistant"}
_MIN_FOCAL_LENGTH = 0.1  # of the width; a fisheye of 250 degrees has 0.23
# The example files of flir_boson_usb and usb_cam, which many launch files never replace: fx and cx.
_EXAMPLE_FILES = {(767.943, 317.245), (438.783, 305.593)}


class Intrinsics(NamedTuple):
    """The fields of a CameraInfo, in a form that compares quickly."""

    size: Size
    model: str
    d: tuple[float, ...]
    k: tuple[float, ...]
    r: tuple[float, ...]
    p: tuple[float, ...]
    binning: Size = (0, 0)
    roi: tuple[int, int, int, int] = (0, 0, 0, 0)  # left, top, width, height
    rectify_roi: bool = False

    @classmethod
    def of(cls, message: Any) -> "Intrinsics":
        """From a message of rclpy or rosbags. ROS 1 has the matrices' names in capitals."""
        fields = (getattr(message, name) for name in ("dkrp" if hasattr(message, "k") else "DKRP"))
        # NaN differs from itself, and would make each message seem new.
        d, k, r, p = (tuple(x if x == x else np.inf for x in np.asarray(field, float).tolist()) for field in fields)
        size, binning, roi = (message.width, message.height), (message.binning_x, message.binning_y), message.roi
        window = roi.x_offset, roi.y_offset, roi.width, roi.height
        return cls(size, message.distortion_model, d, k, r, p, binning, window, bool(roi.do_rectify))

    @classmethod
    def of_model(cls, camera: CameraModel) -> "Intrinsics":
        (fx, fy), (cx, cy) = camera.focal, camera.centre
        d = (*camera.distortion, *[0.0] * 8)[: COEFFICIENTS[camera.distortion_model]]
        k, p = (fx, 0, cx, 0, fy, cy, 0, 0, 1), (fx, 0, cx, 0, 0, fy, cy, 0, 0, 0, 1, 0)
        return cls(camera.size, camera.distortion_model, d, k, tuple(np.eye(3).ravel()), p)

    def rectified(self) -> "Intrinsics":
        """The CameraInfo of the rectified images, with no distortion and with K taken from P."""
        k = self._projection() if self.p[0] else self.k
        p = self.p if self.p[0] else (*k[:3], 0, *k[3:6], 0, *k[6:], 0)
        return self._replace(model="plumb_bob", d=(0.0,) * 5, k=k, p=p)

    def is_rectified(self) -> bool:
        return self.model == "plumb_bob" and not any(self.d) and self.k == self._projection()

    def _projection(self) -> tuple[float, ...]:
        return (*self.p[0:3], *self.p[4:7], *self.p[8:11])

    def resized(self, size: Size) -> "Intrinsics":
        """Scaled to images of this size, if it states another size with the same aspect ratio."""
        # With binning or a region of interest, the stated size is rightly the whole sensor's.
        full_sensor = max(self.binning) <= 1 and not self.roi[2]
        if not full_sensor or not all(self.size) or self.size == size or not same_shape(self.size, size):
            return self
        k, p = (tuple((scaling(self.size, size) @ np.reshape(x, (3, -1))).ravel()) for x in (self.k, self.p))
        return self._replace(size=size, k=k, p=p)

    def is_example(self) -> bool:
        return (round(self.k[0], 3), round(self.k[2], 3)) in _EXAMPLE_FILES

    def rectified_from_raw(self) -> Array:
        """The pose that takes the raw camera's frame to the rectified one's."""
        rotation = np.reshape(self.r, (3, 3))
        is_rotation = np.isfinite(rotation).all() and abs(np.linalg.det(rotation) - 1) < 0.01
        return pose(rotation if is_rotation else np.eye(3))  # many drivers leave it at zero

    def stereo_offset(self) -> Array:
        """Where P puts the first camera of a stereo pair, in this one's rectified frame."""
        return np.array([self.p[3] / self.p[0], self.p[7] / self.p[5], 0] if self.p[0] and self.p[5] else [0.0] * 3)

    def camera(self, rectified: bool) -> CameraModel:
        """The model of the published images, after binning and ROI."""
        # Without P, OpenCV rectifies onto K.
        matrix = np.reshape(self.p, (3, 4)) if rectified and self.p[0] else np.reshape(self.k, (3, 3))
        (fx, _, cx), (_, fy, cy) = matrix[:2, :3].tolist()
        width, height = self.size
        if not (fx and fy and width and height):
            raise InputError("it is uncalibrated (K or the size is zero)")
        if not np.isfinite([fx, fy, cx, cy]).all():
            raise InputError("its K or P holds NaN or infinity")
        # A crop that was written into K can move the centre out of the image, but not far.
        centred = (cx > 1 or cy > 1) and abs(cx - width / 2) < 2 * width and abs(cy - height / 2) < 2 * height
        if not (centred and min(fx, fy) > max(1, _MIN_FOCAL_LENGTH * width)):
            raise InputError(f"it is a placeholder (focal length {fx:g} px, centre {cx:g}, {cy:g})")
        distortion = {} if rectified else self._distortion_fields()
        values = {"size": self.size, "focal": (fx, fy), "centre": (cx, cy)} | distortion
        full_sensor = build(CameraModel, values, "values")
        left, top, columns, rows = self.roi if all(self.roi[2:]) else (0, 0, width, height)
        across, down = (max(1, count) for count in self.binning)
        if left + columns > width or top + rows > height or columns < across or rows < down:
            raise InputError(f"its roi or binning does not fit into {width}x{height}")
        size = columns // across, rows // down
        return full_sensor.cropped(left, top, (size[0] * across, size[1] * down)).resized(size)

    def _distortion_fields(self) -> dict[str, Any]:
        model = self.model.strip().lower()
        model = _MODEL_ALIASES.get(model, model)
        if model == "plumb_bob" and any(self.d[5:]):  # drivers that never set the name
            model = "rational_polynomial"
        if model not in COEFFICIENTS:
            raise InputError(f"its distortion model {self.model!r} is none of {', '.join(COEFFICIENTS)}")
        return {"distortion_model": model, "distortion": self.d}


def stereo_pose(infos: Mapping[Camera, Intrinsics], rectified: Mapping[Camera, bool]) -> Array:
    """`thermal_from_visible` of two cameras that were calibrated as a stereo pair, from their R and P."""
    visible, thermal = (
        (np.eye(4) if rectified[camera] else infos[camera].rectified_from_raw().T)
        @ pose(np.eye(3), infos[camera].stereo_offset())
        for camera in CAMERAS
    )
    return thermal @ np.linalg.inv(visible)
