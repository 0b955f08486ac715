"""The third stage: detection and tracking. A node runs it on a thread of its own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.base.settings import DetectorSettings, TrackingSettings
from cascade_fusion_ros.cameras.frames import Degradation
from cascade_fusion_ros.inference.detector import CropHint, Detector
from cascade_fusion_ros.inference.devices import cuda_fallback_reason
from cascade_fusion_ros.inference.engine import FusionImages
from cascade_fusion_ros.pipeline.fusion import Fused
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking.track import Track
from cascade_fusion_ros.tracking.track_manager import EXPIRY_S, Observation, TrackManager
from cascade_fusion_ros.tracking.track_manager import warm_up as warm_up_tracking

_MIN_AXIS_COSINE = 0.1  # between the optical axis and the ground: a camera that looks straight down has no horizon
_MAX_CAMERA_HEIGHT_M = 4.0  # seen from a mast, distant people are well below the horizon


class TrackingOutput(NamedTuple):
    """The fields mean what they mean in `Result`."""

    detections: list[Box] | None
    tracks: list[Track]
    in_base_frame: bool
    vehicle_width_m: float
    curvature: float


_NO_OUTPUT = TrackingOutput(None, [], False, 0.0, 0.0)


class _Snapshot(NamedTuple):
    """The latest tracks. It is replaced as a whole and never changed, so any thread may read it."""

    time_s: float = -math.inf
    output: TrackingOutput = _NO_OUTPUT
    corner_rates: Array = np.zeros((0, 4))  # pixels per second


class TrackingStage:
    """Turns any detector's boxes into tracks in the base frame. Only `predict` may be called from another thread."""

    def __init__(self, settings: TrackingSettings) -> None:
        self._settings, self.manager = settings, TrackManager(settings)
        self._epoch, self._latest = 0, _Snapshot()
        self.size: Size | None = None  # of the latest image

    def change(self, settings: TrackingSettings) -> None:
        """Go on with other settings, or raise and change nothing."""
        self.manager.change(settings)
        self._settings = settings

    def reset(self) -> None:
        """Forget every track."""
        self.manager.reset()
        self._latest, self.size = _Snapshot(), None

    def update(
        self,
        boxes: Sequence[Box] | None,
        time_s: float,
        rig: Rig,
        size: Size | None,
        *,
        epoch: int = 0,
        image: Array | None = None,
        points: Array | None = None,
        impaired: bool = False,
    ) -> TrackingOutput:
        """Track one frame's boxes, which are in the pixels of an image of `size`.

        Without an image, `boxes` and `size` are None and the tracks are only predicted. While the detector is
        `impaired`, a miss ends no track. A new `epoch` of the stream's clock ends them all. `image` shows the camera's
        motion, and `points` are a lidar's, in the base frame.
        """
        if epoch != self._epoch:
            self.reset()
        self._epoch, self.size = epoch, size or self.size
        if self.size is None:  # there has been no image in this epoch, so nothing is known about the road
            return _NO_OUTPUT
        view, impaired = rig.view(self.size), impaired or boxes is None
        points = rig.base.points_on_road(points)
        observation = Observation(boxes or (), time_s, self.size, view, rig.pose, image, points, impaired)
        detections, tracks = self.manager.update(observation)
        if rig.base.height_m:  # the track manager measures heights from the road
            offset = rig.base.from_road[:3, 3]
            tracks = [x if x.position is None else x._replace(position=x.position + offset) for x in tracks]
        in_base_frame = view is not None and view.base_from_camera is not None
        output = TrackingOutput(None, tracks, in_base_frame, self._settings.vehicle_width_m, self.manager.curvature)
        self._latest = _Snapshot(time_s, output, self.manager.corner_rates())
        return output if boxes is None else output._replace(detections=detections)

    def predict(self, time_s: float, shift: tuple[float, float] = (0.0, 0.0)) -> TrackingOutput:
        """The latest tracks, extrapolated to a nearby time. `shift` is the image's motion since then, in pixels."""
        latest = self._latest
        if not abs(elapsed_s := time_s - latest.time_s) <= EXPIRY_S:
            return _NO_OUTPUT
        motions = zip(latest.output.tracks, elapsed_s * latest.corner_rates + np.tile(shift, 2), strict=True)
        return latest.output._replace(tracks=[_extrapolated(track, motion, elapsed_s) for track, motion in motions])


def _extrapolated(track: Track, motion: Array, elapsed_s: float) -> Track:
    left, top, right, bottom = np.add((track.left, track.top, track.right, track.bottom), motion).tolist()
    track = track._replace(left=left, top=top, right=right, bottom=bottom)
    if track.position is None or track.velocity is None:
        return track
    time_to_collision_s = max(track.time_to_collision_s - elapsed_s, 0)
    return track._replace(position=track.position + elapsed_s * track.velocity, time_to_collision_s=time_to_collision_s)


class PerceptionStage:
    """The detector, followed by the tracking stage."""

    def __init__(self, settings: DetectorSettings, detector: Detector | None = None) -> None:
        self._settings = settings
        self.detector = detector or Detector(settings)
        self.tracking = TrackingStage(settings)

    @property
    def problem(self) -> str | None:
        """Why a slower path runs than the one that was asked for."""
        return self.detector.problem or cuda_fallback_reason(self._settings.device)

    def perceive(self, fused: Fused, points: Array | None = None) -> Result:
        """Detect and track. For a held frame, or without an image during the grace period, only predict the tracks."""
        capture, rig, image = fused.capture, fused.rig, fused.fused
        if not fused.has_output:
            return Result.of(fused)
        if capture.held:
            return Result.of(fused, **self.tracking.predict(capture.time_s, fused.motion_px)._asdict())
        boxes, size = None, None
        if image is not None:
            size, manager = size_of(image), self.tracking.manager
            hint = crop_hint(rig.view(size), self._settings.horizon, manager.tilt_rad)
            boxes = self.detector.find(fused.images, manager.min_score, hint)
        impaired = capture.degradation is Degradation.GRACE
        output = self.tracking.update(
            boxes, capture.time_s, rig, size, epoch=capture.epoch, image=image, points=points, impaired=impaired
        )
        return Result.of(fused, **output._asdict())

    def change(self, settings: DetectorSettings) -> None:
        """Go on with other settings, or raise and change nothing."""
        self.detector.change(settings)
        try:
            self.tracking.change(settings)
        except Exception:
            self.detector.change(self._settings)
            raise
        self._settings = settings

    def warm_up(self, images: FusionImages, view: CameraView | None = None) -> None:
        """Compile and capture now, so that no frame waits for it."""
        self.detector.find(images, None, crop_hint(view, self._settings.horizon, 0.0))
        warm_up_tracking()


def crop_hint(view: CameraView | None, horizon: float, tilt_rad: float) -> CropHint:
    """Which way is up in the image, and where the horizon is.

    A `horizon` setting of 0 or more wins over the camera's extrinsics. `tilt_rad` is how much further down the camera
    looks, relative to the road ahead, than its extrinsics say.
    """
    turns = view.quarter_turns if view else 0
    if horizon >= 0 or view is None or view.base_from_camera is None:
        return CropHint(turns, horizon if horizon >= 0 else None)
    rotation, height_m = view.base_from_camera[:3, :3], view.base_from_camera[2, 3]
    if (cosine := math.hypot(*rotation[:2, 2])) < _MIN_AXIS_COSINE or height_m > _MAX_CAMERA_HEIGHT_M:
        return CropHint(turns)
    ahead = np.array([*rotation[:2, 2] / cosine, math.tan(tilt_rad)])
    x, y = (view.camera.project(ahead[None] @ rotation)[0] + 0.5) / view.camera.size
    return CropHint(turns, float((y, 1 - x, 1 - y, x)[turns]))
