"""Running the vehicle's pipeline over a recording: on the recording's clock, and dropping no pair."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tqdm import tqdm

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.monitor import SILENCE_S, Fault, Level, Monitor
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.frames import SECOND, Frame, FrameSet
from cascade_fusion_ros.inference.detector import Detector
from cascade_fusion_ros.pipeline.faults import cannot_fuse, no_output_reason
from cascade_fusion_ros.pipeline.pipeline import Stages
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tools.recordings.source import InfoMessage, RigMessage, Source


class Replayed(NamedTuple):
    """A result that has a picture, with what it was made from."""

    result: Result
    frames: FrameSet

    @property
    def log_ns(self) -> int:
        """The log time of the frame whose header it has."""
        return self.frames.frames[0].arrival_ns


class FaultInterval(NamedTuple):
    """A time for which a fault lasted, in seconds from the first frame. `fault` is it at its worst."""

    fault: Fault
    start_s: float
    end_s: float


class Replay:
    """The rig has the cameras that the source holds."""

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
        self.spells: list[FaultInterval] = []
        self.worked_s = 0.0
        self._lasting: dict[str, int] = {}  # the places in `spells` of the faults that still last
        self._first_ns: int | None = None
        self._now_ns = 0

    @property
    def elapsed_s(self) -> float:
        """Of the recording, so far."""
        return self.seconds_at(self._now_ns)

    def seconds_at(self, log_ns: int) -> float:
        """From the first frame."""
        return (log_ns - (self._first_ns or 0)) / SECOND

    def results(
        self, items: Iterable[Frame | RigMessage] | None = None, wanted: Callable[[FrameSet], bool] = lambda _: True
    ) -> Iterator[Replayed]:
        """Of the source's items, unless others are given. Raises if there is none."""
        started, stages = time.monotonic(), self.stages
        for frames in self.frame_sets(items):
            if not wanted(frames):
                self.monitor.record("output")
                continue
            rig = stages.rig.at(frames.header.stamp_ns)
            capture = stages.cameras.receive(frames, rig.pose, rig.quarter_turns)
            try:
                result = capture and stages.run(capture, rig)
            except FrameError as error:
                self.monitor.drop(cannot_fuse(error, stages.cameras, rig))
                continue
            if result and result.fused is not None:
                self.monitor.record("output")
                used = list(result.capture.images)
                self.monitor.record("paired" if len(used) > 1 else f"{used[0]} alone")
                yield Replayed(result, frames)
        self.worked_s = time.monotonic() - started
        if not self.monitor.count("output"):
            raise InputError(f"no pair was fused: {self.explain_nothing()}")

    def frame_sets(self, items: Iterable[Frame | RigMessage] | None = None) -> Iterator[FrameSet]:
        """As the node would make them."""
        intake = self.stages.cameras.intake
        for message in self.source.rig_messages():
            self._tell_rig(message)
        with tqdm(total=self.source.frames or None, unit="frame", mininterval=0.5, leave=False) as progress:
            for item in self.source.items() if items is None else items:
                if not isinstance(item, Frame):
                    self._tell_rig(item)
                    continue
                self._advance(item.arrival_ns)
                self.stages.rig.add_image(item.camera, self.source.names[item.camera], item.frame_id)
                yield from intake.add(item)
                self._note_faults()
                progress.update()
        yield from intake.poll(math.inf)
        self._note_faults()

    def worst_faults(self) -> dict[str, Fault]:
        """By their names, in the order of their first appearance."""
        worst: dict[str, Fault] = {}
        for fault, _, _ in self.spells:
            worst[fault.name] = max(fault, worst.get(fault.name, fault), key=lambda x: x.level)
        return worst

    def explain_nothing(self) -> InputError:
        faults = sorted(self.worst_faults().values(), key=lambda fault: -fault.level)[:3]
        causes = [fault.message for fault in no_output_reason(faults, self.stages.cameras)]
        return InputError("; ".join(filter(None, [self.source.damage, *causes])) or "it holds no usable frame")

    def _tell_rig(self, item: RigMessage) -> None:
        if isinstance(item, InfoMessage):
            self.stages.rig.add_info(item.camera, item.message)
        else:
            self.stages.rig.add_transforms(item.message, static=item.static)

    def _advance(self, now_ns: int) -> None:
        if self._first_ns is None:
            self._first_ns = self._now_ns = now_ns
        before_s, self._now_ns = self.elapsed_s, now_ns
        if (gap_s := self.elapsed_s - before_s) > SILENCE_S:
            fault = Fault(Cause.GAP, Level.ERROR, f"no frames from any camera for {gap_s:.1f} s")
            self.spells.append(FaultInterval(fault, before_s, self.elapsed_s))

    def _note_faults(self) -> None:
        lasting, now_s = dict[str, int](), self.elapsed_s
        for fault in self.stages.faults():
            place = lasting.setdefault(fault.name, self._lasting.get(fault.name, len(self.spells)))
            if place == len(self.spells):
                self.spells.append(FaultInterval(fault, now_s, now_s))
            known, start_s, _ = self.spells[place]
            self.spells[place] = FaultInterval(max(fault, known, key=lambda x: x.level), start_s, now_s)
        self._lasting = lasting
