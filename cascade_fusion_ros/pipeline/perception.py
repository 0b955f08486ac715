"""The pipeline's second half, which a node runs on a thread of its own: detections, tracks and metres."""

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.inference.detector import Detector
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tracking.tracks import Observation, TrackKeeper


class Perception:
    def __init__(self, settings: DetectorSettings) -> None:
        self.detector, self.tracker = Detector(settings), TrackKeeper(settings)
        self._epoch = 0

    def add_to(self, result: Result) -> None:
        if result.fused is None:
            return
        if result.epoch != self._epoch:
            self._epoch = result.epoch
            self.tracker.reset()
        boxes = self.detector.find(result.pictures, self.tracker.least_score)
        result.detections, tracks = self.tracker.update(
            Observation(boxes, result.time_s, result.fused.shape[1::-1], result.view, None, result.fused)
        )
        if result.base.height_m:  # the tracker counts from the road
            down = np.array([0, 0, result.base.height_m])
            tracks = [x if x.position is None else x._replace(position=x.position - down) for x in tracks]
        result.tracks = tracks

    def warm_up(self) -> None:
        """Show a tracker of no further use one person, so that the first real one waits for nothing."""
        tracker, image = TrackKeeper(self.detector.settings), np.resize(np.arange(251, dtype=np.uint8), (120, 160, 3))
        for time_s in (0, 0.1):
            tracker.update(Observation([Box("person", 10, 10, 20, 40)], time_s, (160, 120), image=image))

    def change(self, settings: DetectorSettings) -> None:
        """New thresholds or classes. If they are refused, nothing changes."""
        if settings.classes != self.detector.settings.classes:
            self.detector = Detector(settings)
        self.detector.settings = settings
