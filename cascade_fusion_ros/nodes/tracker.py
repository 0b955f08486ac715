"""tracker_node: our tracks and metres, from anyone's detections."""

import threading
import time
from typing import Any

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.capture import Capture
from cascade_fusion_ros.cameras.frames import Header, stamp_of
from cascade_fusion_ros.cameras.stamp_clock import StampClock
from cascade_fusion_ros.messages.definitions import DETECTIONS
from cascade_fusion_ros.messages.outputs import OF_TRACKER
from cascade_fusion_ros.messages.wire import read_boxes
from cascade_fusion_ros.nodes.base import StageNode
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.parameters import Vehicle
from cascade_fusion_ros.nodes.upstream import Upstream
from cascade_fusion_ros.nodes.worker import Slot
from cascade_fusion_ros.pipeline.faults import MonitoredParts
from cascade_fusion_ros.pipeline.fusion import Fused
from cascade_fusion_ros.pipeline.perception import TrackingStage
from cascade_fusion_ros.tracking.track_manager import warm_up

_COCO_PERSON = "0"  # many detectors give a class's number in place of its name


class TrackerNode(StageNode):
    _upstream: Upstream

    def __init__(self, vehicle: Vehicle) -> None:
        super().__init__("tracker_node", vehicle, (), OF_TRACKER, Slot[tuple[Header, Any]]())
        assert vehicle.parameters.detector
        self._following, self._busy = TrackingStage(vehicle.parameters.detector), threading.Lock()
        self._info_topic, self._stamps = self.resolve_topic_name("camera_info"), StampClock()

    def load(self) -> None:
        warm_up()

    def start(self) -> None:
        self._following.manager.reset()
        assert self.vehicle.parameters.detector
        self.rig_inputs = self._upstream = Upstream(self, self.monitor, self.vehicle.rig, self._info_topic)
        settings = self.vehicle.parameters.detector.input
        self.inputs["input"] = InputSubscription(
            self, self.monitor, "detections", self._on_boxes, settings, "input", DETECTIONS
        )
        self.work_with(self._work)

    def change(self, parameters: Parameters) -> None:
        assert parameters.detector
        with self._busy:
            self._following.change(parameters.detector)
        for source in filter(None, self.inputs.values()):
            source.change(parameters.detector.input)

    def _on_boxes(self, message: Any) -> None:
        self.vehicle.rig.add_image("visible", "", message.header.frame_id)
        self.slot.put([(Header(stamp_of(message), message.header.frame_id, time.monotonic_ns()), message)])

    def _work(self, arrived: tuple[Header, Any]) -> None:
        header, message = arrived
        rig = self.vehicle.rig.at(header.stamp_ns)
        if rig.camera is None or rig.road_from_camera is None:
            self.monitor.drop(Fault(Cause.NO_METRES, Level.WARN, rig.metres(None)))
            return
        boxes = [box._replace(name="person") if box.name == _COCO_PERSON else box for box in read_boxes(message)]
        capture = Capture(header, self._stamps.time_s(header))
        with self._busy:
            result = self._following.follow(Fused(capture, rig), boxes, rig.camera.size)
        self.publish(self._upstream.with_cameras(result))

    def model(self) -> dict[str, str]:
        return {"model": "the tracker", "device": "cpu"}

    def rig_description(self) -> str:
        return self.vehicle.rig.latest.metres(None)

    def watched(self) -> MonitoredParts:
        return super().watched()._replace(following=self._following)
