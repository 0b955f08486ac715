"""Replaying a recording through the vehicle's pipeline, and assigning each result to a frame of the labelled camera."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cascade_fusion_ros.base.boxes import Box, is_person_class
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import Fault
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.cameras.clock import StreamClock
from cascade_fusion_ros.cameras.frames import Frame
from cascade_fusion_ros.inference.detector import CropHint, Detector
from cascade_fusion_ros.inference.engine import FusionImages
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source import RigMessage, Source
from cascade_fusion_ros.tracking.track import Track

# A frame between two results is a spare one of the faster camera. One this long after the last result is an outage.
_OUTAGE_S = 0.3
# A result without the labelled camera is assigned to a frame that is this near in time and in order.
_MAX_SKEW_S, _MAX_FRAMES_APART = 0.1, 100


class FrameResult(NamedTuple):
    """What the vehicle knew at one frame. In an outage, that is nothing."""

    frame: int
    time_s: float
    tracks: Sequence[Track] = ()
    detections: Sequence[Box] = ()
    pose: Array | None = None
    outage: bool = False


class DriveResults(NamedTuple):
    frames: list[FrameResult]  # those that are scored
    times_s: list[float]  # of every recorded frame
    road_from_camera: Array | None
    faults: list[Fault]


class _RecordingDetector(Detector):
    """Keeps its latest boxes down to a score of its own, so that average precision needs no second inference pass."""

    def __init__(self, settings: DetectorSettings, kept_score: float) -> None:
        super().__init__(settings)
        self._kept_score = kept_score
        self.latest: list[Box] = []

    def find(self, images: FusionImages, min_score: float | None = None, hint: CropHint | None = None) -> list[Box]:
        wanted = self.settings.score_threshold if min_score is None else min_score
        boxes = super().find(images, min(wanted, self._kept_score), hint)
        self.latest = [box for box in boxes if box.score >= self._kept_score]
        return [box for box in boxes if box.score >= wanted]


def replay_drive(source: Source, parameters: Parameters, kept_score: float) -> DriveResults:
    """Frames are numbered as the visible camera recorded them, or the only one."""
    assert parameters.detector is not None
    detector, camera = _RecordingDetector(parameters.detector, kept_score), next(iter(source.names))
    replay, clock, times_s = Replay(source, parameters, detector), StreamClock(), list[float]()
    numbers: dict[int, int] = {}  # by the identity of a frame's payload, since the intake may correct its stamp

    def numbered_items() -> Iterator[Frame | RigMessage]:
        for item in source.items():
            if isinstance(item, Frame) and item.camera == camera:
                numbers[id(item.payload)] = len(times_s)
                times_s.append(clock.tick(item.stamp_ns or item.arrival_ns, item.arrival_ns).time_s)
            yield item

    results, unnumbered = {}, []
    for result, frames in replay.outputs(numbered_items(), wanted=lambda frames: not frames.held):
        people = [track for track in result.tracks or () if is_person_class(track.name)]
        latest = FrameResult(len(times_s), result.capture.time_s, people, detector.latest, result.rig.pose)
        detector.latest = []
        if frame := getattr(frames, camera):
            number = numbers[id(frame.payload)]
            results[number] = latest._replace(frame=number, time_s=times_s[number])
        else:
            unnumbered.append(latest)
    # A frozen visible camera goes on recording frames, and the labels are numbered by them.
    for latest in unnumbered:
        near = range(len(times_s))[max(0, latest.frame - _MAX_FRAMES_APART) : latest.frame + _MAX_FRAMES_APART]
        skew_s, number = min(((abs(times_s[n] - latest.time_s), n) for n in near), default=(_OUTAGE_S, 0))
        if skew_s <= _MAX_SKEW_S:
            results.setdefault(number, latest._replace(frame=number, time_s=times_s[number]))
    scored, faults = list(_with_outages(results, times_s)), list(replay.worst_faults().values())
    return DriveResults(scored, times_s, replay.stages.rig.latest.road_from_camera, faults)


def _with_outages(results: dict[int, FrameResult], times_s: Sequence[float]) -> Iterator[FrameResult]:
    last = 0
    for number, time_s in enumerate(times_s):
        if number in results:
            last = number
            yield results[number]
        elif abs(time_s - times_s[last]) > _OUTAGE_S:
            yield FrameResult(number, time_s, outage=True)
