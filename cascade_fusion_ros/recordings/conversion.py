"""Running the node's pipeline over a recording: on the recording's clock, and dropping no pair."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tqdm import tqdm

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, FrameSet
from cascade_fusion_ros.cameras.health import SILENCE_S
from cascade_fusion_ros.pipeline.monitor import Fault, Level, Monitor
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.pipeline.stream import Stamped, Stream
from cascade_fusion_ros.recordings.source import Info, Source


class Converted(NamedTuple):
    stamped: Stamped
    time_ns: int  # the log time of the frame whose header it has
    info: Any  # the visible camera's latest CameraInfo, or None


Sink = Callable[[Converted], None]


class Conversion:
    def __init__(self, source: Source, pipeline: Pipeline) -> None:
        if (policy := pipeline.settings.sync.policy) in ("approximate", "exact"):
            raise InputError(
                f"sync.policy {policy} needs ROS, so only the node has it; "
                "use nearest, with sync.max_skew_s=0 for equal stamps only"
            )
        self.source, self.pipeline = source, pipeline
        self.monitor = Monitor(lambda: self._now_ns / SECOND)
        self.stream = Stream(pipeline, self.monitor, source.names)
        self.faults: dict[str, tuple[float, Fault]] = {}  # with the time at which each began
        self._first_ns: int | None = None
        self._now_ns, self._seconds = 0, 0.0

    def _note(self, faults: list[Fault]) -> None:
        for fault in faults:
            began, known = self.faults.get(fault.cause, ((self._now_ns - (self._first_ns or 0)) / SECOND, fault))
            self.faults[fault.cause] = began, max(fault, known, key=lambda x: x.level)

    def frame_sets(self) -> Iterator[FrameSet]:
        """As the node would make them."""
        rig = self.stream.rig_messages
        for known in self.source.rig_messages():
            if isinstance(known, Info):
                rig.add_info(known.camera, known.message)
            else:
                rig.add_transforms(known.message)
        with tqdm(total=self.source.frames or None, unit="frame", mininterval=0.5, leave=False) as progress:
            for item in self.source.items():
                if isinstance(item, Info):
                    rig.add_info(item.camera, item.message)
                    continue
                if self._first_ns is None:
                    self._first_ns = item.arrival_ns
                elif (gap_s := (item.arrival_ns - self._now_ns) / SECOND) > SILENCE_S:
                    self.monitor.record("gap", gap_s)
                    message = "no frames from either camera: {} gaps, the longest of {:.1f} s"
                    message = message.format(self.monitor.count("gap"), self.monitor.overall("gap")[1])
                    self._note([Fault("gap", Level.ERROR, message)])
                self._now_ns = item.arrival_ns
                yield from self.stream.add(item)
                self._note(self.stream.faults() + self.monitor.faults())
                progress.update()
        yield from self.stream.intake.poll(math.inf)
        self._note(self.stream.faults() + self.monitor.faults())

    def explain_nothing(self) -> InputError:
        faults = sorted((fault for _, fault in self.faults.values()), key=lambda fault: -fault.level)
        causes = [fault.message for fault in faults[:3] or [self.stream.intake.unpaired_fault()]]
        return InputError("; ".join(filter(None, [self.source.damage, *causes])))

    def run(self, sink: Sink) -> None:
        started = time.monotonic()
        for frames in self.frame_sets():
            if stamped := self.stream.fuse(frames):
                self.pipeline.detect(stamped.result)
                sink(Converted(stamped, frames.frames[0].arrival_ns, self.stream.rig_messages.info("visible")))
                self.pipeline.check_alignment(stamped.result)
        self._seconds = time.monotonic() - started
        if not self.monitor.count("paired"):
            raise InputError(f"no pair was fused: {self.explain_nothing()}")

    def summary(self) -> str:
        monitor = self.monitor
        lines = [
            f"read      {monitor.count(camera)} {camera} frames from {self.source.names[camera]}" for camera in CAMERAS
        ]
        lines += [f"rig       {self.pipeline.rig.description}"] * bool(
            self.source.stamped or self.pipeline.rig.calibration
        )
        lines += [f"tracks    {self.pipeline.rig.metres}"] * bool(self.pipeline.perception)
        if any(correction := self.pipeline.alignment.correction_px):
            lines.append("moved     thermal by ({:.1f}, {:.1f}) px at the end, to keep it aligned".format(*correction))
        lines.append(f"paired    {monitor.count('paired')}")
        for camera in CAMERAS:
            if alone := monitor.count(f"{camera}_alone"):
                lines.append(f"alone     {alone} {camera} frames went out while the other camera had failed")
            if unpaired := self.stream.intake.unpaired(camera):
                faster = monitor.count(camera) > 1.05 * min(map(monitor.count, CAMERAS))
                why = "the faster camera: another frame was nearer" if faster else "no partner within sync.max_skew_s"
                lines.append(f"unpaired  {unpaired} {camera} frames ({why})")
        lines += [f"dropped   {count} ({cause})" for cause, count in monitor.drops().items()]
        lines.append("skew      mean {:.1f} ms, largest {:.1f} ms".format(*monitor.overall("skew")))
        recorded_s, rate = (self._now_ns - (self._first_ns or 0)) / SECOND, monitor.count("paired") / self._seconds
        lines.append(f"speed     {rate:.0f} pairs/s, {recorded_s / self._seconds:.1f} times real time")
        for began, fault in self.faults.values():
            lines.append(
                f"{'error' if fault.level == Level.ERROR else 'warning':9} from {began:.1f} s: {fault.message}"
            )
        return "\n".join(lines)
