"""Running the vehicle's pipeline over a recording, on the recording's own clock and without dropping frames."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from tqdm import tqdm

from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.monitor import Fault, Monitor
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.frames import SECOND, Frame, FrameSet, stamp_of
from cascade_fusion_ros.inference.detector import Detector
from cascade_fusion_ros.messages.point_cloud import read_points
from cascade_fusion_ros.pipeline.faults import cannot_fuse, no_output_reason
from cascade_fusion_ros.pipeline.pipeline import Stages
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.rig.lidar import LidarBuffer
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.tools.recordings.encoder_delay import EncoderDelay, measure_delay, read_sample, remove_delay
from cascade_fusion_ros.tools.recordings.gaps import GapFinder
from cascade_fusion_ros.tools.recordings.source import InfoMessage, RigMessage, Source, TransformMessage

Items = Iterable[Frame | RigMessage]
FrameFilter = Callable[[FrameSet], bool]


class Replayed(NamedTuple):
    """A result, with the frames that it was made from."""

    result: Result
    frames: FrameSet

    @property
    def log_ns(self) -> int:
        """The log time of the frame whose header the result has."""
        return self.frames.arrival_ns


class FaultInterval(NamedTuple):
    """A fault at its worst level, and the time for which it lasted, in seconds from the first frame."""

    fault: Fault
    start_s: float
    end_s: float


class Replay:
    """One run over a source. The rig is taken to have the cameras that the source holds."""

    def __init__(self, source: Source, parameters: Parameters, detector: Detector | None = None) -> None:
        if (policy := parameters.fusion.sync.policy) in ("approximate", "exact"):
            raise InputError(
                f"sync.policy {policy} needs ROS, so only the node has it; "
                "use nearest, with sync.max_skew_s=0 for equal stamps only"
            )
        if len(source.names) == 1:
            parameters = parameters.changed({"cameras": next(iter(source.names))})
        self.source, self.monitor = source, Monitor(lambda: self._now_ns / SECOND)
        self.stages = Stages(parameters, names=source.names, monitor=self.monitor, detector=detector)
        if source.points_topic:
            self.stages.lidar = LidarBuffer(source.points_topic, expected=True)
        self.fault_intervals: list[FaultInterval] = []
        self.encoder_delay: EncoderDelay | None = None
        self.result_count = 0  # of the results that `results` yields
        self.clouds: Counter[str | None] = Counter()  # by the reason why they were withheld; None if they were not
        self.ranging_rig: Rig | None = None  # the last rig that gave the tracks positions in the base frame
        self.wall_time_s = 0.0
        self.first_ns: int | None = None  # the log time of the first frame
        self._now_ns = 0
        self._open_intervals: dict[str, int] = {}  # each active fault's index in `fault_intervals`

    @property
    def elapsed_s(self) -> float:
        """How much of the recording has been read."""
        return self.seconds_at(self._now_ns)

    def seconds_at(self, log_ns: int) -> float:
        """Convert a log time to seconds from the first frame."""
        return (log_ns - (self.first_ns or 0)) / SECOND

    def results(self, items: Items | None = None, wanted: FrameFilter = lambda _: True) -> Iterator[Replayed]:
        """The results that the detector would read: `outputs` without held frames and those that have no image."""
        outputs = self.outputs(items, lambda frames: bool(frames.frames) and not frames.held and wanted(frames))
        return (replayed for replayed in outputs if replayed.result.fused is not None)

    def outputs(self, items: Items | None = None, wanted: FrameFilter = lambda _: True) -> Iterator[Replayed]:
        """Every result that the nodes would publish, for the wanted frames. Raises if no image could be fused.

        `items` replaces `source.items()`.
        """
        started = time.monotonic()
        for frames in self.frame_sets(items):
            if not wanted(frames):
                self.monitor.record("output")  # so that the pause is not reported as a fault
            elif (result := self._process(frames)) and result.has_output:
                self._count(result)
                yield Replayed(result, frames)
            elif result and self.stages.perception:
                self.clouds[result.cloud_withheld] += 1
        self.wall_time_s = time.monotonic() - started
        if not self.monitor.count("output"):
            raise InputError(f"no pair was fused: {self.no_output_error()}")

    def _process(self, frames: FrameSet) -> Result | None:
        try:
            return self.stages.process(frames)
        except FrameError as error:
            self.monitor.drop(cannot_fuse(error, self.stages.cameras, self.stages.rig.latest))
            return None

    def _count(self, result: Result) -> None:
        if result.for_planner:
            self.clouds[result.cloud_withheld] += 1
            self.ranging_rig = result.rig if result.in_base_frame else self.ranging_rig
        if result.fused is None:
            return
        self.monitor.record("output")
        if result.capture.held:
            self.monitor.record("held")
        else:
            self.result_count += 1
            cameras = list(result.capture.images)
            self.monitor.record("paired" if len(cameras) > 1 else f"{cameras[0]} alone")

    def frame_sets(self, items: Items | None = None) -> Iterator[FrameSet]:
        """Pair the frames as the node would."""
        intake, gaps = self.stages.cameras.intake, GapFinder(self.stages.parameters.fusion.faults)
        for message in self.source.rig_messages():
            self._add_rig_message(message)
        with tqdm(total=self.source.frames or None, unit="frame", mininterval=0.5, leave=False) as progress:
            for item in self._without_encoder_delay(iter(self.source.items() if items is None else items)):
                if not isinstance(item, Frame):
                    self._add_rig_message(item)
                    continue
                yield from intake.bridge_gap(item)
                self._now_ns = item.arrival_ns
                self.first_ns = self._now_ns if self.first_ns is None else self.first_ns
                gaps.add(item.camera, self.elapsed_s)
                self.stages.rig.add_image(item.camera, self.source.names[item.camera], item.frame_id)
                yield from intake.add(item)
                self._update_faults()
                progress.update()
        yield from intake.poll(math.inf)
        self._update_faults()
        self.fault_intervals += map(FaultInterval._make, gaps.faults())
        self.fault_intervals.sort(key=lambda interval: interval.start_s)

    def worst_faults(self) -> dict[str, Fault]:
        """Each fault at its worst level, by name, in the order of first appearance."""
        worst: dict[str, Fault] = {}
        for fault, _, _ in self.fault_intervals:
            worst[fault.name] = max(fault, worst.get(fault.name, fault), key=lambda x: x.level)
        return worst

    def no_output_error(self) -> InputError:
        """The error that says why nothing came out."""
        faults = sorted(self.worst_faults().values(), key=lambda fault: -fault.level)[:3]
        causes = [fault.message for fault in no_output_reason(faults, self.stages.cameras)]
        return InputError("; ".join(filter(None, [self.source.damage, *causes])) or "it holds no usable frame")

    def _without_encoder_delay(self, items: Iterator[Frame | RigMessage]) -> Items:
        sync = self.stages.parameters.fusion.sync
        if not self.source.pairs_by_stamp or len(self.source.names) == 1 or sync.policy == "arrival":
            return items
        sample = read_sample(items)
        self.encoder_delay = measure_delay(sample, sync.thermal_offset_s)
        return remove_delay(chain(sample, items), self.encoder_delay) if self.encoder_delay else chain(sample, items)

    def _add_rig_message(self, item: RigMessage) -> None:
        if isinstance(item, InfoMessage):
            self.stages.rig.add_info(item.camera, item.message)
        elif isinstance(item, TransformMessage):
            self.stages.rig.add_transforms(item.message, static=item.static)
        else:
            try:
                self.stages.lidar.add(read_points(item.message), stamp_of(item.message), item.message.header.frame_id)
            except FrameError as error:
                self.monitor.drop_frame(error, "lidar", self.stages.lidar.topic)

    def _update_faults(self) -> None:
        """Extend the interval of each fault that goes on, and open one for each new fault."""
        intervals, now_s, still_open = self.fault_intervals, self.elapsed_s, dict[str, int]()
        for fault in (*self.source.warnings, *self.stages.faults()):
            index = still_open.setdefault(fault.name, self._open_intervals.get(fault.name, len(intervals)))
            if index == len(intervals):
                intervals.append(FaultInterval(fault, now_s, now_s))
            worst, start_s, _ = intervals[index]
            intervals[index] = FaultInterval(max(fault, worst, key=lambda x: x.level), start_s, now_s)
        self._open_intervals = still_open
