"""What all our nodes share: inputs, a worker thread, outputs, and the timer that reports what is wrong."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from importlib.util import find_spec
from typing import Any

import cv2
from rclpy.clock import Clock, ClockType
from rclpy.publisher import Publisher
from rclpy.utilities import get_rmw_implementation_identifier

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import DeviceLostError, one_line
from cascade_fusion_ros.base.images import Size, size_of
from cascade_fusion_ros.base.monitor import SILENCE_S, Fault, Level, Monitor
from cascade_fusion_ros.cameras.frames import Header
from cascade_fusion_ros.messages.definitions import DETECTED_OBJECTS
from cascade_fusion_ros.messages.outputs import Output, TrackReport, outputs
from cascade_fusion_ros.messages.wire import image_bytes
from cascade_fusion_ros.nodes.diagnostics import DiagnosticsReporter
from cascade_fusion_ros.nodes.endpoints import installed_type, publisher_options, why_unusable
from cascade_fusion_ros.nodes.environment import large_message_advice
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.lifecycle import ManagedNode
from cascade_fusion_ros.nodes.rig_inputs import RigInputs
from cascade_fusion_ros.nodes.worker import Slot, Worker
from cascade_fusion_ros.pipeline.drawing import side_by_side
from cascade_fusion_ros.pipeline.faults import MonitoredParts, active_faults
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.rig.source import RigSource

_TICK_S = 0.1
_TICKS_PER_GRAPH_CHECK = 3
_STATUS_SETTLE_S = 1.5  # the rig's messages arrive one by one, and only the outcome is worth a line in the log
_NO_SIGNAL_AFTER_S = 0.5


class StageNode(ManagedNode):
    """A node that runs stages of the pipeline on a worker thread, fed through `slot`.

    A subclass sets `slot` and `rig_source` in its constructor. In `start`, it fills `inputs` and calls `start_worker`.
    """

    slot: Slot[Any]
    rig_source: RigSource

    def __init__(self, kind: str, read_only: Collection[str], published: Sequence[Output]) -> None:
        super().__init__(kind, (*read_only, "autostart", "output.reliability"))
        cv2.setNumThreads(1)  # its calls are too short to gain from threads, which would spin on the model's cores
        self.monitor = Monitor()
        self.stage_lock = threading.Lock()  # held while a stage works, so that settings change only between frames
        # The required inputs, by their name in the monitor. None stands for the fusion node in this process.
        self.inputs: dict[str, InputSubscription | None] = {}
        self.optional_inputs: list[InputSubscription | RigInputs] = []
        self._outputs = {
            output.topic: (output, self.create_output(installed_type(output.type), output.topic))
            for output in published
            if output.type != DETECTED_OBJECTS or self._has_autoware()
        }
        self._worker: Worker[Any] | None = None
        self._silences: dict[str, Fault] = {}
        self._view_size: Size | None = None  # of the last image that was published
        self._logged_status, self._pending_status = "", ("", 0.0)
        self._ros_time = 0, 0.0  # its latest value, and when that was first seen
        self._ticks, self._reporter = 0, DiagnosticsReporter(self)
        # The timer has a steady clock, because ROS time stands still while a bag is paused.
        self.create_timer(_TICK_S, self._tick, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _has_autoware(self) -> bool:
        problem = why_unusable(DETECTED_OBJECTS)
        if problem and find_spec("autoware_perception_msgs"):
            self.get_logger().warning(f"not publishing objects: {problem}")
        return not problem

    def create_output(self, message_class: Any, topic: str) -> Publisher:
        reliability = self.get_parameter("output.reliability").value
        return self.create_publisher(message_class, topic, **publisher_options(self, topic, reliability))

    def start_worker(self, work: Callable[[Any], None]) -> None:
        self._worker = Worker(self.slot, work)
        self._started, self._outputs_at_start = time.monotonic(), self.monitor.count("output")
        topics = " and ".join(source.topic if source else "fusion_node's images" for source in self.inputs.values())
        self.get_logger().info(f"ready: {' on '.join(self.model().values())}, reading {topics}")

    def stop(self) -> None:
        for source in filter(None, (*self.inputs.values(), *self.optional_inputs)):
            source.close()
        if self._worker:
            self._worker.stop()
        self.inputs, self.optional_inputs, self._worker, self._silences = {}, [], None, {}

    def has_subscriber(self, topic: str) -> bool:
        return bool(self._outputs[topic][1].get_subscription_count())

    def publish(self, result: Result | TrackReport, header: Header, *, timed: bool = True) -> None:
        """Publish on every topic that is wanted. If `timed`, the first message counts for the rate and the latency."""
        wanted = [topic for topic, (x, _) in self._outputs.items() if not x.on_demand or self.has_subscriber(topic)]
        for output, data in outputs(result, wanted):
            self._outputs[output.topic][1].publish(data)
            if timed:
                timed = False
                self.monitor.record("output", (time.monotonic_ns() - header.arrival_ns) / 1e6)
                self.monitor.record("age", (self.get_clock().now().nanoseconds - header.stamp_ns) / 1e6)
        if isinstance(result, Result) and result.fused is not None:
            self._view_size = size_of(result.fused)

    def model(self) -> dict[str, str]:
        """The model's name and its device."""
        raise NotImplementedError

    def rig_status(self) -> str:
        """What is known about the rig, or what is missing. It is logged when it changes."""
        raise NotImplementedError

    def poll(self) -> None:
        """Do the work that falls due as time passes."""

    def monitored_parts(self) -> MonitoredParts:
        best_effort = [name for name, source in self.inputs.items() if source and source.best_effort]
        parts = MonitoredParts(self.monitor, list(self.inputs), self.rig_source, live=True, best_effort=best_effort)
        return parts._replace(transport_advice=large_message_advice(get_rmw_implementation_identifier()))

    def faults(self) -> list[Fault]:
        assert self._worker
        silences = [fault for name, fault in self._silences.items() if self._is_silent(name)]
        return active_faults(self.monitored_parts()._replace(busy_s=self._worker.busy_s, silences=silences))

    def diagnostic_values(self) -> dict[str, object]:
        monitor = self.monitor
        return {
            **self.model(),
            **{f"{name}_rate_hz": monitor.rate_hz(name) for name in (*self.inputs, "output")},
            "latency_ms": monitor.typical("output"),
            "stamp_to_publish_ms": monitor.typical("age"),
            "published": monitor.count("output"),
            "dropped": sum(monitor.drops().values()),
            **{f"dropped_{cause}": count for cause, count in monitor.drops().items()},
            "rig": self.rig_status(),
        }

    def follow_graph(self) -> None:
        """React to publishers and subscribers that have come or gone."""
        for source in filter(None, (*self.inputs.values(), *self.optional_inputs)):
            source.follow()
        self._silences = {name: self._explain_silence(name) for name in self.inputs if self._is_silent(name)}
        status = self.rig_status()
        if status != self._pending_status[0]:
            self._pending_status = status, time.monotonic()
        elif time.monotonic() - self._pending_status[1] > _STATUS_SETTLE_S and status != self._logged_status:
            self._logged_status = status
            self.get_logger().info(status)

    def _tick(self) -> None:
        if isinstance(self.transition_error, DeviceLostError):
            raise self.transition_error
        self._follow_ros_time()
        if not (self.active and self._worker):
            fault = Fault(Cause.INACTIVE, Level.WARN, "the node is not active; its lifecycle manager must activate it")
            if self.transition_error:
                fault = Fault(Cause.REFUSED, Level.ERROR, one_line(self.transition_error))
            self._reporter.update([fault], dict)
            return
        self._worker.check()
        self.poll()
        if self._ticks % _TICKS_PER_GRAPH_CHECK == 0:
            self.follow_graph()
        self._ticks += 1
        faults = self.faults()
        if not faults and self.monitor.count("output") == self._outputs_at_start:
            faults = [Fault(Cause.STARTING, Level.WARN, "waiting for the first frames")]
        self._reporter.update(faults, self.diagnostic_values)
        output_age_s = self.monitor.age_s("output") or 0
        if output_age_s > _NO_SIGNAL_AFTER_S and any(fault.level == Level.ERROR for fault in faults):
            self._show_no_signal()

    def _follow_ros_time(self) -> None:
        now_ns, (seen_ns, seen_at) = self.get_clock().now().nanoseconds, self._ros_time
        if now_ns != seen_ns:
            if time.monotonic() - seen_at > SILENCE_S:  # a bag starts or resumes, and its first frames are yet to come
                self._started = time.monotonic()
            self._ros_time = now_ns, time.monotonic()

    def _show_no_signal(self) -> None:
        """A viewer keeps showing the last image, which would look healthy."""
        for topic, (output, publisher) in self._outputs.items():
            if output.is_view and self._view_size and self.has_subscriber(topic):
                image = side_by_side({topic: None}, self._view_size)
                publisher.publish(image_bytes(image, self.get_clock().now().nanoseconds, ""))
        self._view_size = None

    def _explain_silence(self, name: str) -> Fault:
        source, (ros_time_ns, seen_at) = self.inputs[name], self._ros_time
        simulated_time_stands = time.monotonic() - seen_at > SILENCE_S / 2
        if simulated_time_stands and all(map(self._is_silent, self.inputs)):
            if not ros_time_ns:
                return Fault(Cause.STARTING, Level.WARN, "waiting for /clock; the bag has not begun")
            return Fault(Cause.PAUSED, Level.WARN, "no frames; the bag is paused or has ended")
        if source:
            return source.explain_silence()
        return Fault(Cause.NO_FRAMES, Level.ERROR, "no frames from fusion_node; its diagnostics say why", name)

    def _is_silent(self, name: str) -> bool:
        age_s = self.monitor.age_s(name)
        return time.monotonic() - self._started > SILENCE_S and (age_s is None or self.monitor.is_silence(name, age_s))
