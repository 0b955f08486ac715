"""What the nodes share: inputs, the worker, outputs, and never failing in silence."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import cv2
from rclpy.clock import Clock, ClockType
from rclpy.publisher import Publisher

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import DeviceLostError, one_line
from cascade_fusion_ros.base.images import Size, size_of
from cascade_fusion_ros.base.monitor import SILENCE_S, Fault, Level
from cascade_fusion_ros.messages.outputs import Output, no_signal, outputs
from cascade_fusion_ros.nodes.diagnostics import Reporter
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.lifecycle import ManagedNode
from cascade_fusion_ros.nodes.messages import installed_type
from cascade_fusion_ros.nodes.parameters import Vehicle
from cascade_fusion_ros.nodes.qos import publisher_options
from cascade_fusion_ros.nodes.rig_inputs import RigInputs
from cascade_fusion_ros.nodes.worker import Slot, Worker
from cascade_fusion_ros.pipeline.faults import MonitoredParts, active_faults
from cascade_fusion_ros.pipeline.result import Result

_TICK_S = 0.1
_TICKS_PER_GRAPH_CHECK = 3
_SETTLE_S = 1.5  # the rig's messages come one by one, and the log need not follow each
_NO_SIGNAL_S = 0.5


class StageNode(ManagedNode):
    """A subclass fills `inputs` in `start`, and calls `work_with`. `watched` names the parts that it runs."""

    def __init__(
        self, kind: str, vehicle: Vehicle, fixed: Collection[str], published: Sequence[Output], slot: Slot[Any]
    ) -> None:
        super().__init__(kind, vehicle, (*fixed, "autostart", "output.reliability"))
        cv2.setNumThreads(1)  # its calls are too short to gain, and its idle threads spin on the model's cores
        self.slot, self.monitor = slot, slot.monitor
        self.inputs: dict[
            str, InputSubscription | None
        ] = {}  # by the monitor's name for their frames; None is another node's slot
        self.rig_inputs: RigInputs | None = None
        self._outputs = {output: self.output(installed_type(output.type), output.topic) for output in published}
        self._worker: Worker[Any] | None = None
        self._silences: dict[str, Fault] = {}
        self._size: Size | None = None  # of the last picture
        self._said, self._pending = "", ("", 0.0)
        self._clock_seen = 0, 0.0  # ROS's time, and when it was first seen
        self._ticks, self._reporter = 0, Reporter(self)
        # A steady clock, because ROS time stands still when a bag does.
        self.create_timer(_TICK_S, self._tick, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def output(self, kind: Any, topic: str) -> Publisher:
        reliability = self.get_parameter("output.reliability").value
        return self.create_publisher(kind, topic, **publisher_options(self, topic, reliability))

    def work_with(self, work: Callable[[Any], None]) -> None:
        self._worker = Worker(self.slot, work)
        self._started, self._published_before = time.monotonic(), self.monitor.count("output")
        topics = " and ".join(source.topic if source else "fusion_node's pictures" for source in self.inputs.values())
        self.get_logger().info(f"ready: {' on '.join(self.model().values())}, reading {topics}")

    def stop(self) -> None:
        for source in filter(None, (*self.inputs.values(), self.rig_inputs)):
            source.close()
        if self._worker:
            self._worker.stop()
        self.inputs, self.rig_inputs, self._worker, self._silences = {}, None, None, {}

    def publish(self, result: Result) -> None:
        header, counted = result.capture.header, False
        due = [
            x.topic for x, publisher in self._outputs.items() if not x.on_demand or publisher.get_subscription_count()
        ]
        for output, data in outputs(result, due):
            self._outputs[output].publish(data)
            if not counted:
                counted = True
                self.monitor.record("output", (time.monotonic_ns() - header.arrival_ns) / 1e6)
                self.monitor.record("age", (self.get_clock().now().nanoseconds - header.stamp_ns) / 1e6)
        if result.fused is not None:
            self._size = size_of(result.fused)

    def watched(self) -> MonitoredParts:
        best_effort = [name for name, source in self.inputs.items() if source and source.best_effort]
        return MonitoredParts(self.monitor, list(self.inputs), self.vehicle.rig, best_effort=best_effort)

    def model(self) -> dict[str, str]:
        """What runs, and where."""
        raise NotImplementedError

    def rig_description(self) -> str:
        return self.vehicle.rig.latest.description

    def poll(self) -> None:
        """Work that is due with the passing of time."""

    def values(self) -> dict[str, object]:
        monitor = self.monitor
        return {
            **self.model(),
            **{f"{name}_rate_hz": monitor.rate_hz(name) for name in (*self.inputs, "output")},
            "latency_ms": monitor.typical("output"),
            "stamp_to_publish_ms": monitor.typical("age"),
            "published": monitor.count("output"),
            "dropped": sum(monitor.drops().values()),
            **{f"dropped_{cause}": count for cause, count in monitor.drops().items()},
        }

    def _tick(self) -> None:
        if isinstance(self.refusal, DeviceLostError):
            raise self.refusal
        self._follow_clock()
        if not (self.active and self._worker):
            fault = Fault(Cause.INACTIVE, Level.WARN, "the node is not active; its lifecycle manager must activate it")
            if self.refusal:
                fault = Fault(Cause.REFUSED, Level.ERROR, one_line(self.refusal))
            self._reporter.update([fault], dict)
            return
        self._worker.check()
        self.poll()
        if self._ticks % _TICKS_PER_GRAPH_CHECK == 0:
            self.follow_graph()
        self._ticks += 1
        silences = [fault for name, fault in self._silences.items() if self._silent(name)]
        faults = active_faults(self.watched()._replace(busy_s=self._worker.busy_s, silences=silences))
        if not faults and self.monitor.count("output") == self._published_before:
            faults = [Fault(Cause.STARTING, Level.WARN, "waiting for the first frames")]
        self._reporter.update(faults, self.values)
        if any(fault.level == Level.ERROR for fault in faults) and (self.monitor.age_s("output") or 0) > _NO_SIGNAL_S:
            self._paint_over()

    def _follow_clock(self) -> None:
        now_ns, (seen_ns, since) = self.get_clock().now().nanoseconds, self._clock_seen
        if now_ns != seen_ns:
            if time.monotonic() - since > SILENCE_S:  # a bag begins or goes on, and its first frames are yet to come
                self._started = time.monotonic()
            self._clock_seen = now_ns, time.monotonic()

    def _paint_over(self) -> None:
        """A viewer keeps the last picture, which would look healthy."""
        for output, publisher in self._outputs.items():
            if output.for_people and self._size and publisher.get_subscription_count():
                publisher.publish(no_signal(output, self._size, self.get_clock().now().nanoseconds))
        self._size = None

    def follow_graph(self) -> None:
        for source in filter(None, (*self.inputs.values(), self.rig_inputs)):
            source.follow()
        self._silences = {name: self._explain_silence(name) for name in self.inputs if self._silent(name)}
        description = self.rig_description()
        if description != self._pending[0]:
            self._pending = description, time.monotonic()
        elif time.monotonic() - self._pending[1] > _SETTLE_S and description != self._said:
            self._said = description
            self.get_logger().info(description)

    def _explain_silence(self, name: str) -> Fault:
        source, (clock_ns, since) = self.inputs[name], self._clock_seen
        if time.monotonic() - since > SILENCE_S / 2 and all(map(self._silent, self.inputs)):  # simulated time stands
            if not clock_ns:
                return Fault(Cause.STARTING, Level.WARN, "waiting for /clock; the bag has not begun")
            return Fault(Cause.PAUSED, Level.WARN, "no frames; the bag is paused or has ended")
        if source:
            return source.explain_silence()
        return Fault(Cause.NO_FRAMES, Level.ERROR, "no frames from fusion_node; its diagnostics say why", name)

    def _silent(self, name: str) -> bool:
        age = self.monitor.age_s(name)
        return time.monotonic() - self._started > SILENCE_S and (age is None or age > SILENCE_S)
