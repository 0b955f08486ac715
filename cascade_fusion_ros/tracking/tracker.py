"""The public `Tracker`, for Python programs that bring their own detector."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.settings import GroundSettings, Settings, TrackingSettings, build
from cascade_fusion_ros.cameras.clock import SECOND, Order, StreamClock
from cascade_fusion_ros.rig.camera import CameraModel, Side, same_shape
from cascade_fusion_ros.rig.lidar import checked_points
from cascade_fusion_ros.rig.poses import Pose
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.view import CameraView, camera_pose
from cascade_fusion_ros.tracking.track import Track
from cascade_fusion_ros.tracking.track_manager import Observation, TrackManager, warm_up


class _ImageSize(Settings):
    size: tuple[Side, Side]


class _FrameArguments(Settings):
    time_s: float = Field(gt=-1e19, lt=1e19)
    pose: Pose | None


def _finite_array(values: ArrayLike, what: str) -> Array:
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers") from error
    if not np.isfinite(numbers).all():
        raise InputError(f"{what} must be finite")
    return numbers


def _camera_model(camera_matrix: ArrayLike, size: Size) -> CameraModel:
    matrix = _finite_array(camera_matrix, "camera_matrix")
    if matrix.size not in (9, 12):
        raise InputError("camera_matrix must be 3x3, or a 3x4 projection")
    (fx, _, cx), (_, fy, cy), last = matrix.reshape(3, -1)[:, :3].tolist()
    if last != [0, 0, 1]:
        raise InputError("camera_matrix must have the rows fx, 0, cx and 0, fy, cy and 0, 0, 1")
    return build(CameraModel, {"size": size, "focal": (fx, fy), "centre": (cx, cy)}, "camera_matrix")


def _person_boxes(boxes: ArrayLike) -> list[Box]:
    rows = _finite_array(boxes, "boxes")
    if not rows.size:
        return []
    if rows.ndim != 2 or rows.shape[1] != 5:
        raise InputError(f"boxes must be rows of left, top, right, bottom and score, and not of shape {rows.shape}")
    if rows[:, 4].min() < 0 or rows[:, 4].max() > 1:
        raise InputError("a box's score must lie between 0 and 1")
    if (rows[:, 2:4] < rows[:, :2]).any():
        raise InputError("a box ends before it begins; give left, top, right and bottom, not a width and a height")
    return [Box("person", *row) for row in rows.tolist()]


class Tracker:
    """Tracks the people in one camera's boxes, and estimates their positions and velocities.

    The camera is `camera_matrix` with `size`, for images without distortion, or a `calibration`. With `size` alone the
    tracks have no positions. `camera_height_m` and `camera_pitch_deg` override the calibration's extrinsics. The other
    keywords are `score_threshold`, `track_probability`, `vehicle_width_m` and `mask`.
    """

    def __init__(
        self,
        camera_matrix: ArrayLike | None = None,
        size: Size | None = None,
        *,
        camera_height_m: float = 0.0,
        camera_pitch_deg: float = 0.0,
        calibration: str | Path | Calibration | None = None,
        **settings: Any,
    ) -> None:
        ground = build(GroundSettings, {"camera_height_m": camera_height_m, "camera_pitch_deg": camera_pitch_deg})
        if ground.camera_pitch_deg and not ground.camera_height_m:
            raise InputError("camera_pitch_deg needs camera_height_m")
        camera, extrinsics = None, None
        if calibration is not None:
            if camera_matrix is not None:
                raise InputError("give camera_matrix or calibration, not both")
            rig = calibration if isinstance(calibration, Calibration) else Calibration.load(calibration)
            camera, extrinsics = rig.visible_camera, rig.base_from_visible
            if camera is None:
                raise InputError("this calibration only aligns the images, and has no lens; give camera_matrix")
            size = camera.size if size is None else size
        if size is None:
            raise InputError("give the images' size as (width, height), or a calibration")
        self._size = build(_ImageSize, {"size": size}).size
        if camera_matrix is not None:
            camera = _camera_model(camera_matrix, self._size)
        if camera and not same_shape(camera.size, self._size):
            raise InputError(f"the calibration is for images of {camera.size}, which is not the shape of {self._size}")
        if ground.camera_height_m:
            if camera is None:
                raise InputError("camera_height_m gives no positions without camera_matrix or calibration")
            extrinsics = camera_pose(ground.camera_height_m, math.radians(ground.camera_pitch_deg))
        self._view = CameraView(camera.resized(self._size), extrinsics) if camera else None
        given = {name: x for name, x in settings.items() if x is not None}
        self._manager = TrackManager(build(TrackingSettings, given))
        self._clock = StreamClock()
        self._latest: list[Track] = []
        warm_up()

    def update(
        self, boxes: ArrayLike, time_s: float, pose: ArrayLike | None = None, points: ArrayLike | None = None
    ) -> list[Track]:
        """The confirmed tracks, after a frame with these rows of left, top, right, bottom and score.

        Boxes below the threshold help to continue tracks. `pose` is the base frame's 4x4 pose in a fixed frame.
        `points` is a lidar's N x 3 scan in the base frame at `time_s`. A late frame changes nothing.
        """
        base = None if pose is None else _finite_array(pose, "pose")
        given = build(_FrameArguments, {"time_s": time_s, "pose": None if base is None else base.tolist()}, "argument")
        people, scan = _person_boxes(boxes), checked_points(points)
        order = self._clock.tick(round(given.time_s * SECOND)).order
        if order is Order.NEW_EPOCH:
            self._manager.reset()
        if order is not Order.LATE:
            observation = Observation(people, given.time_s, self._size, self._view, base, points=scan)
            self._latest = self._manager.update(observation).tracks
        return list(self._latest)

    def reset(self) -> None:
        """Forget every track."""
        self._manager.reset()
        self._clock, self._latest = StreamClock(), []
