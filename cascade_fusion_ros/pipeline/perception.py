"""The third stage, which a node runs on a thread of its own: detections, tracks and metres."""

import math
from collections.abc import Sequence

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Size, size_of
from cascade_fusion_ros.base.settings import DetectorSettings, TrackingSettings
from cascade_fusion_ros.inference.detector import CropHint, Detector
from cascade_fusion_ros.inference.devices import cuda_fallback_reason
from cascade_fusion_ros.inference.engine import FusionImages
from cascade_fusion_ros.pipeline.fusion import Fused
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking.track_manager import Observation, TrackManager
from cascade_fusion_ros.tracking.track_manager import warm_up as warm_up_tracking

_LEAST_LEVEL = 0.1  # of the optical axis along the ground: a camera that looks straight down has no horizon
_HIGHEST_M = 4.0  # from a mast, small people stand well below the horizon


class TrackingStage:
    """Tracks and metres from any detector's boxes."""

    def __init__(self, settings: TrackingSettings) -> None:
        self._settings, self.manager, self._epoch = settings, TrackManager(settings), 0
        self.size: Size | None = None  # of the latest picture

    def change(self, settings: TrackingSettings) -> None:
        """Go on with other settings, or raise and change nothing."""
        self.manager.change(settings)
        self._settings = settings

    def follow(self, fused: Fused, boxes: Sequence[Box], size: Size) -> Result:
        capture, rig = fused.capture, fused.rig
        if capture.epoch != self._epoch:
            self.manager.reset()
        self._epoch, self.size, view = capture.epoch, size, rig.view(size)
        detections, tracks = self.manager.update(Observation(boxes, capture.time_s, size, view, rig.pose, fused.fused))
        if rig.base.height_m:  # the tracks count from the road
            down = rig.base.from_road[:3, 3]
            tracks = [x if x.position is None else x._replace(position=x.position + down) for x in tracks]
        placed, width_m = view is not None and view.base_from_camera is not None, self._settings.vehicle_width_m
        return Result.of(fused, detections=detections, tracks=tracks, placed=placed, vehicle_width_m=width_m)


class PerceptionStage:
    def __init__(self, settings: DetectorSettings, detector: Detector | None = None) -> None:
        self._settings, self.detector, self.following = (
            settings,
            detector or Detector(settings),
            TrackingStage(settings),
        )

    @property
    def problem(self) -> str | None:
        """Why a slower path runs than the one that was asked for."""
        return self.detector.problem or cuda_fallback_reason(self._settings.device)

    def perceive(self, fused: Fused) -> Result:
        if fused.fused is None:
            return Result.of(fused)
        size, manager = size_of(fused.fused), self.following.manager
        aim = crop_hint(fused.rig.view(size), self._settings.horizon, manager.tilt_rad)
        return self.following.follow(fused, self.detector.find(fused.pictures, manager.min_score, aim), size)

    def change(self, settings: DetectorSettings) -> None:
        """Go on with other settings, or raise and change nothing."""
        self.detector.change(settings)
        try:
            self.following.change(settings)
        except Exception:
            self.detector.change(self._settings)
            raise
        self._settings = settings

    def warm_up(self, pictures: FusionImages, view: CameraView | None = None) -> None:
        self.detector.find(pictures, aim=crop_hint(view, self._settings.horizon, 0.0))
        warm_up_tracking()


def crop_hint(view: CameraView | None, horizon: float, tilt_rad: float) -> CropHint:
    """A stated `horizon`, which is 0 or more, wins over the view's."""
    turns = view.quarter_turns if view else 0
    if horizon >= 0 or view is None or view.base_from_camera is None:
        return CropHint(turns, horizon if horizon >= 0 else None)
    rotation = view.base_from_camera[:3, :3]
    if (level := math.hypot(*rotation[:2, 2])) < _LEAST_LEVEL or view.base_from_camera[2, 3] > _HIGHEST_M:
        return CropHint(turns)
    ahead = np.array([*rotation[:2, 2] / level, math.tan(tilt_rad)])
    across, down = (view.camera.project(ahead[None] @ rotation)[0] + 0.5) / view.camera.size
    return CropHint(turns, float((down, 1 - across, 1 - down, across)[turns]))
