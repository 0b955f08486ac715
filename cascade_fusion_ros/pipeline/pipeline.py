"""The three stages together: two images in, and the fused image and the tracked people out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cascade_fusion_ros.base.images import Array, size_of
from cascade_fusion_ros.base.monitor import Fault, Monitor
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import DEFAULT_MODEL, Settings
from cascade_fusion_ros.cameras.capture import Capture, CaptureStage
from cascade_fusion_ros.cameras.frames import Camera, FrameSet, cameras_of
from cascade_fusion_ros.inference.detector import Detector
from cascade_fusion_ros.pipeline.faults import MonitoredParts, active_faults
from cascade_fusion_ros.pipeline.fusion import FusionStage
from cascade_fusion_ros.pipeline.perception import PerceptionStage, crop_hint
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.pipeline.soiling_zones import soiling_zones
from cascade_fusion_ros.rig.lidar import LidarBuffer, checked_points
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.rig.source import RigSource


def capture_frames(cameras: CaptureStage, frames: FrameSet, rig: Rig) -> Capture | None:
    """Run the first stage, with what the rig knows about this moment."""
    return cameras.process(frames, rig.pose, rig.quarter_turns, soiling_zones(rig, cameras.settings.mask))


class Stages:
    """The three stages on one thread. The nodes hold the same ones, and give the third a thread of its own."""

    def __init__(
        self, parameters: Parameters, *, names: Mapping[Camera, str] | None = None, monitor: Monitor | None = None,
        calibration: Calibration | None = None, detector: Detector | None = None,
    ) -> None:  # fmt: skip
        """`names` are the cameras' in messages. `calibration` and `detector` stand in for the parameters' files."""
        self.parameters, self.monitor = parameters, monitor or Monitor()
        names = names or {camera: camera for camera in cameras_of(parameters.fusion.cameras)}
        self.rig, self.lidar = RigSource(parameters, calibration), LidarBuffer()
        self.cameras = CaptureStage(parameters.fusion, names, self.monitor)
        self.perception = PerceptionStage(parameters.detector, detector) if parameters.detector else None
        self.fusion = FusionStage(parameters.fusion)

    def process(self, frames: FrameSet, rig: Rig | None = None, points: Array | None = None) -> Result | None:
        """Returns None if the set is dropped, and the monitor then says why. Raises if it cannot be fused."""
        rig = rig or self.rig.at(frames.header.stamp_ns)
        if (capture := capture_frames(self.cameras, frames, rig)) is None:
            return None
        fused = self.fusion.fuse(capture, rig)
        if capture.late:
            return Result.of(fused)
        if points is None and self.perception and not capture.held:
            points = self.lidar.points_at(self.rig, capture.header.stamp_ns)
        result = self.perception.perceive(fused, points) if self.perception else Result.of(fused)
        self.fusion.check_alignment(fused)
        return result

    def reset(self) -> None:
        """Forget the frames seen so far."""
        self.cameras.reset()
        self.fusion.alignment.reset()

    def warm_up(self) -> None:
        """Compile now, so that no frame waits for it."""
        images = self.fusion.warm_up(self.rig.latest)
        if self.perception:
            self.perception.warm_up(images, self.rig.latest.view(size_of(images.fused)))

    def faults(self, *, live: bool = False) -> list[Fault]:
        """What is wrong right now, for a caller that gives its frames to the cameras' intake."""
        parts = MonitoredParts(self.monitor, list(self.cameras.names), self.rig, self.cameras, self.fusion)
        if self.perception:
            parts = parts._replace(perception=self.perception, tracking=self.perception.tracking, lidar=self.lidar)
        return active_faults(parts._replace(live=live))


def from_keywords(given: Mapping[str, Any]) -> Parameters:
    """None takes the default, and a group may be a dictionary or a group of settings."""
    values = {name: x.model_dump() if isinstance(x, Settings) else x for name, x in given.items() if x is not None}
    return Parameters().changed(values)


class Pipeline:
    """Serves one rig, from one thread.

    `weights` is a YOLOv5 file, or 'yolov5n' for the downloaded one; without it, the pipeline only fuses. Any other
    parameter of the nodes can be given by its name, such as `cameras="thermal"` or `thermal={"black_hot": True}`.
    """

    def __init__(
        self,
        weights: str | Path | None = None,
        model: str | Path = DEFAULT_MODEL,
        device: str = "auto",
        calibration: str | Path | Calibration | None = None,
        classes: Sequence[str] | None = None,
        score_threshold: float | None = None,
        **parameters: Any,
    ) -> None:
        loaded = calibration if isinstance(calibration, Calibration) else None
        named = {"weights": weights, "model": model, "device": device, "calibration": None if loaded else calibration}
        named_for_detector = {"classes": classes, "score_threshold": score_threshold}
        self.parameters = from_keywords(named | named_for_detector | parameters)
        self._stages = stages = Stages(self.parameters, calibration=loaded)
        self.rig, self.cameras = stages.rig, stages.cameras
        self.fusion, self.perception = stages.fusion, stages.perception
        self._latest: Result | None = None

    def process(
        self,
        visible: Array | None,
        thermal: Array | None,
        time_s: float | None = None,
        pose: Array | None = None,
        points: ArrayLike | None = None,
    ) -> Result:
        """Takes BGR of 8 or 16 bits, and thermal of any number type. A camera that sent nothing is None.

        Without `time_s`, frames count as 1/30 s apart, and an image that is given again does not count as frozen.
        `pose` is the base frame's in a fixed frame, as a 4x4 matrix, and `points` are a lidar's, as N x 3 in the base
        frame. A frame whose time goes back leaves the tracks as they are.
        """
        rig = self.rig.latest if pose is None else self.rig.latest.at_pose(pose)
        result = self._stages.process(FrameSet.of_arrays(visible, thermal, time_s), rig, checked_points(points))
        assert result  # arrays are never dropped
        if result.capture.late:
            return self._with_latest_tracks(result)
        self._latest = result
        return result

    def _with_latest_tracks(self, late: Result) -> Result:
        """A late frame has its own image and detections, and the tracks as the latest frame left them."""
        assert self._latest  # the first frame is never late
        detections, perception = None, self._stages.perception
        if perception and late.fused is not None:
            size, horizon = size_of(late.fused), perception.detector.settings.horizon
            boxes = perception.detector.find(late.images, None, crop_hint(late.rig.view(size), horizon, 0))
            corners = np.reshape([(box.left, box.top, box.right, box.bottom) for box in boxes], (-1, 4))
            detections = list(compress(boxes, ~perception.tracking.manager.mask.covers(corners / (*size, *size))))
        capture = replace(late.capture, degradation=self._latest.capture.degradation)
        return replace(
            self._latest, capture=capture, fused=late.fused, images=late.images, warp=late.warp, detections=detections
        )

    def reset(self) -> None:
        """Forget the frames seen so far."""
        self._stages.reset()

    def warm_up(self) -> None:
        """Compile now, so that no frame waits for it."""
        self._stages.warm_up()
