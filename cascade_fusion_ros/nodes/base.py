"""What the fusion and detector nodes share: inputs, the worker, and never failing in silence."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import cv2
from rclpy.clock import Clock, ClockType
from rclpy.publisher import Publisher

from cascade_fusion_ros.base.errors import one_line
from cascade_fusion_ros.base.settings import Model, OutputSettings
from cascade_fusion_ros.cameras.health import SILENCE_S
from cascade_fusion_ros.inference.engine import Runner
from cascade_fusion_ros.nodes.diagnostics import Reporter
from cascade_fusion_ros.nodes.inputs import Handover, Input
from cascade_fusion_ros.nodes.lifecycle import ManagedNode
from cascade_fusion_ros.nodes.qos import publisher_options
from cascade_fusion_ros.nodes.rig_inputs import RigInputs
from cascade_fusion_ros.nodes.worker import Worker
from cascade_fusion_ros.pipeline.monitor import Fault, Level, Monitor

_TICK_S = 0.1
_TICKS_PER_GRAPH_CHECK = 3
_STUCK_S = 2.5


class ImageNode(ManagedNode[Model]):
    """A subclass sets `model` and `runner` in `load`. In `start`, it fills `inputs` and calls `work_with`."""

    def __init__(self, name: str, settings: type[Model], fixed: Collection[str]) -> None:
        super().__init__(name, settings, fixed)
        cv2.setNumThreads(1)  # its calls are too short to gain, and its idle threads spin on the model's cores
        self.monitor, self.model = Monitor(), ""
        self.runner: Runner | None = None
        self.inputs: dict[str, Input | Handover] = {}  # by the name under which the monitor counts their frames
        self.rig_inputs: RigInputs | None = None
        self._worker: Worker[Any] | None = None
        self._silences: dict[str, Fault] = {}
        self._ticks, self._reporter = 0, Reporter(self)
        # A steady clock, because ROS time stands still when a bag does.
        self.create_timer(_TICK_S, self._tick, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def output(self, kind: Any, topic: str, settings: OutputSettings) -> Publisher:
        return self.create_publisher(kind, topic, **publisher_options(self, topic, settings.reliability))

    def work_with(self, work: Callable[[Any], None]) -> None:
        assert self.runner
        self._worker = Worker(work, self.monitor)
        self._started = self._flowing_since = time.monotonic()
        self._published_before = self.monitor.count("output")
        topics = " and ".join(source.topic for source in self.inputs.values())
        self.get_logger().info(f"ready: {self.model} on {self.runner.description}, reading {topics}")

    def stop(self) -> None:
        for source in (*self.inputs.values(), self.rig_inputs):
            if source:
                source.close()
        if self._worker:
            self._worker.stop()
        self.inputs, self.rig_inputs, self._worker, self._silences = {}, None, None, {}

    def offer(self, jobs: Sequence[Any]) -> None:
        if worker := self._worker:
            worker.offer(jobs)

    def published(self, arrival_ns: int, stamp_ns: int) -> None:
        self.monitor.record("output", (time.monotonic_ns() - arrival_ns) / 1e6)
        self.monitor.record("age", (self.get_clock().now().nanoseconds - stamp_ns) / 1e6)

    def poll(self) -> None:
        """Work that is due with the passing of time."""

    def _tick(self) -> None:
        if not self.active:
            fault = Fault("inactive", Level.WARN, "the node is not active; its lifecycle manager must activate it")
            if self.refusal:
                fault = Fault("refused", Level.ERROR, one_line(self.refusal))
            self._reporter.update([fault], dict)
            return
        self.poll()
        if self._ticks % _TICKS_PER_GRAPH_CHECK == 0:
            self.follow_graph()
        self._ticks += 1
        self._reporter.update(self._all_faults(), self.values)

    def follow_graph(self) -> None:
        self._silences.clear()
        for name, source in self.inputs.items():
            source.follow()
            if self._silent(name):
                cause, message = source.explain_silence()
                level = Level.ERROR
                if (
                    cause == "no_frames"
                    and self.get_parameter("use_sim_time").value
                    and all(map(self._silent, self.inputs))
                ):
                    level, message = Level.WARN, f"no frames on {source.topic}; the bag is paused or has ended"
                self._silences[name] = Fault(f"{name}_{cause}", level, message)

    def _silent(self, name: str) -> bool:
        age = self.monitor.age_s(name)
        return time.monotonic() - self._started > SILENCE_S and (age is None or age > SILENCE_S)

    def _all_faults(self) -> list[Fault]:
        assert self.runner
        assert self._worker
        now = time.monotonic()
        faults = [fault for name, fault in self._silences.items() if self._silent(name)] + self.monitor.faults()
        if not all(map(self._silent, self.inputs)):
            faults += self.faults()
        if any(map(self._silent, self.inputs)) or not all(map(self.monitor.count, self.inputs)):
            self._flowing_since = now
        if self.runner.problem:
            faults.append(Fault("slow_path", Level.WARN, self.runner.problem))
        if self._worker.busy_s > _STUCK_S:
            message = f"the model has worked on one frame for {self._worker.busy_s:.0f} s; use a faster model or device"
            faults.append(Fault("model_slow", Level.ERROR, message))
        elif not self._worker.busy_s and now - self._flowing_since > SILENCE_S and self._silent("output"):
            # Frames come in and nothing goes out: whatever is the matter, it is an error.
            faults = [fault._replace(level=Level.ERROR) for fault in faults] or self.unexplained()
        if self.monitor.rate_hz("busy") > self.monitor.rate_hz("output") / 2 > 0:
            faults.append(
                Fault(
                    "dropping",
                    Level.WARN,
                    "the model is slower than the camera and skips frames; use a faster model or device",
                )
            )
        if not faults and self.monitor.count("output") == self._published_before:
            faults.append(Fault("starting", Level.WARN, "waiting for the first frames"))
        return faults

    def faults(self) -> list[Fault]:
        """The subclass's own faults, while frames come in."""
        return []

    def unexplained(self) -> list[Fault]:
        """Why nothing comes out, when no other fault says so."""
        return []

    def values(self) -> dict[str, object]:
        monitor = self.monitor
        return {
            "model": self.model,
            "device": self.runner and self.runner.description,
            **{f"{name}_rate_hz": monitor.rate_hz(name) for name in (*self.inputs, "output")},
            "latency_ms": monitor.typical("output"),
            "stamp_to_publish_ms": monitor.typical("age"),
            "published": monitor.count("output"),
            "dropped": sum(monitor.drops().values()),
            **{f"dropped_{cause}": count for cause, count in monitor.drops().items()},
        }
