"""A recording through the vehicle's pipeline, with the results laid beside its frames."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import Fault
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.cameras.frames import SECOND, Frame
from cascade_fusion_ros.inference.detector import CropHint, Detector
from cascade_fusion_ros.inference.engine import FusionImages
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source import RigMessage, Source
from cascade_fusion_ros.tracking.track import Track

# A frame between two results was the faster camera's spare one. This long after a result, the planner had none.
_OUTAGE_S = 0.3


class Outcome(NamedTuple):
    """What the vehicle knew at one frame. In an outage, that is nothing."""

    frame: int
    time_s: float
    tracks: Sequence[Track] = ()
    detections: Sequence[Box] = ()
    pose: Array | None = None
    outage: bool = False


class Driven(NamedTuple):
    outcomes: list[Outcome]
    times_s: list[float]  # of every recorded frame
    road_from_camera: Array | None
    faults: list[Fault]


class _KeepingDetector(Detector):
    """Keeps its latest boxes down to a score of its own, so that precision needs no second pass of the network."""

    def __init__(self, settings: DetectorSettings, kept_score: float) -> None:
        super().__init__(settings)
        self._kept_score = kept_score
        self.latest: list[Box] = []

    def find(self, pictures: FusionImages, min_score: float | None = None, aim: CropHint | None = None) -> list[Box]:
        wanted = self.settings.score_threshold if min_score is None else min_score
        boxes = super().find(pictures, min(wanted, self._kept_score), aim)
        self.latest = [box for box in boxes if box.score >= self._kept_score]
        return [box for box in boxes if box.score >= wanted]


def drive_through(source: Source, parameters: Parameters, kept_score: float) -> Driven:
    """Frames are counted as the visible camera recorded them, or the only one."""
    assert parameters.detector is not None
    detector, camera = _KeepingDetector(parameters.detector, kept_score), next(iter(source.names))
    replay, times_s = Replay(source, parameters, detector), list[float]()
    numbers: dict[int, int] = {}  # by the identity of a frame's payload, since the intake may correct its stamp

    def counted() -> Iterator[Frame | RigMessage]:
        for item in source.items():
            if isinstance(item, Frame) and item.camera == camera:
                numbers[id(item.payload)] = len(times_s)
                times_s.append((item.stamp_ns or item.arrival_ns) / SECOND)
            yield item

    found = {}
    for result, frames in replay.results(counted()):
        if frame := getattr(frames, camera):
            number = numbers[id(frame.payload)]
            people = [track for track in result.tracks or () if class_key(track.name) == "person"]
            found[number] = Outcome(number, times_s[number], people, detector.latest, result.rig.pose)
    faults = list(replay.worst_faults().values())
    return Driven(list(_with_outages(found, times_s)), times_s, replay.stages.rig.latest.road_from_camera, faults)


def _with_outages(found: dict[int, Outcome], times_s: Sequence[float]) -> Iterator[Outcome]:
    last_s = times_s[0] if times_s else math.nan
    for number, time_s in enumerate(times_s):
        if number in found:
            last_s = time_s
            yield found[number]
        elif abs(time_s - last_s) > _OUTAGE_S:
            yield Outcome(number, time_s, outage=True)
