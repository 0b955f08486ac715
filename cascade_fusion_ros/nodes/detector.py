"""detector_node: the third stage, beside fusion in one process, or alone on any image topic."""

import threading
import time
from typing import Any

import numpy as np

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import Frame, Header, frame_of
from cascade_fusion_ros.cameras.stamp_clock import StampClock
from cascade_fusion_ros.cameras.topics import info_topic
from cascade_fusion_ros.inference.engine import FusionImages
from cascade_fusion_ros.messages.outputs import OF_DETECTOR
from cascade_fusion_ros.nodes.base import StageNode
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.parameters import Vehicle
from cascade_fusion_ros.nodes.upstream import Upstream
from cascade_fusion_ros.nodes.worker import Slot
from cascade_fusion_ros.pipeline.faults import MonitoredParts
from cascade_fusion_ros.pipeline.fusion import Fused, expected_sizes
from cascade_fusion_ros.pipeline.perception import PerceptionStage
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.rig.registration import Warp

FIXED = ("weights", "adapter", "device", "threads", "compile", "input_size", "distant")


def _settings(parameters: Parameters) -> DetectorSettings:
    assert parameters.detector
    return parameters.detector


class DetectorNode(StageNode):
    """It takes what a fusion node in this process puts into `pictures`."""

    _perception: PerceptionStage

    def __init__(self, vehicle: Vehicle, pictures: Slot[Any]) -> None:
        super().__init__("detector_node", vehicle, FIXED, OF_DETECTOR, pictures)
        self._busy = threading.Lock()  # held for a frame, so that settings change between frames

    def load(self) -> None:
        self._perception, rig = PerceptionStage(_settings(self.vehicle.parameters)), self.vehicle.rig.latest
        size, thermal = expected_sizes(rig)
        black, coverage = np.zeros((size[1], size[0], 3), np.uint8), Warp(rig.calibration, thermal, size).coverage
        self._perception.warm_up(FusionImages(black, coverage=coverage), rig.view(size))

    def unload(self) -> None:
        self.__dict__.pop("_perception", None)

    def start(self) -> None:
        self._perception.following.manager.reset()
        self.inputs["input"] = None
        self.work_with(lambda fused: self.publish(self._perceive(fused)))

    def _perceive(self, fused: Fused) -> Result:
        with self._busy:
            return self._perception.perceive(fused)

    def change(self, parameters: Parameters) -> None:
        settings, before = _settings(parameters), _settings(self.vehicle.parameters)
        if self.loaded:
            with self._busy:
                self._perception.change(settings)
        elif (settings.classes, settings.mask) != (before.classes, before.mask):
            PerceptionStage(settings)  # only the files can tell whether these are good

    def model(self) -> dict[str, str]:
        return {"model": self._perception.detector.model_name, "device": self._perception.detector.description}

    def rig_description(self) -> str:
        return self.vehicle.rig.latest.metres(self._perception.following.size)

    def watched(self) -> MonitoredParts:
        return super().watched()._replace(perception=self._perception, following=self._perception.following)


class LoneDetectorNode(DetectorNode):
    """Its input is a rig of one camera, which is judged as any other."""

    _cameras: CaptureStage
    _upstream: Upstream

    def __init__(self, vehicle: Vehicle) -> None:
        super().__init__(vehicle, Slot[Frame]())
        self._topic, self._stamps = self.resolve_topic_name("fused/image"), StampClock()
        self._cameras = CaptureStage(vehicle.parameters.fusion, {"visible": self._topic}, self.monitor)

    def start(self) -> None:
        self._cameras.reset()
        self.vehicle.rig.add_image("visible", self._topic, "")
        self.rig_inputs = self._upstream = Upstream(self, self.monitor, self.vehicle.rig, info_topic(self._topic))
        settings = _settings(self.vehicle.parameters).input
        self.inputs["input"] = InputSubscription(self, self.monitor, "fused/image", self._on_image, settings, "input")
        self.work_with(self._work)

    def change(self, parameters: Parameters) -> None:
        super().change(parameters)
        with self._busy:
            self._cameras.change(parameters.fusion)
        for source in filter(None, self.inputs.values()):
            source.change(_settings(parameters).input)

    def _on_image(self, message: Any) -> None:
        self.vehicle.rig.add_image("visible", self._topic, message.header.frame_id)
        self.slot.put([frame_of("visible", message, time.monotonic_ns())])

    def _work(self, frame: Frame) -> None:
        header, rig = Header(frame.stamp_ns, frame.frame_id, frame.arrival_ns), self.vehicle.rig.at(frame.stamp_ns)
        try:
            time_s = self._stamps.time_s(header)
            capture = self._cameras.capture(decode(frame.payload), None, time_s, rig.pose, header, rig.quarter_turns)
        except FrameError as error:
            self.monitor.drop_frame(error, "input", self._topic)
            return
        self.publish(self._upstream.with_cameras(self._perceive(Fused.of_one_image(capture, rig))))

    def watched(self) -> MonitoredParts:
        return super().watched()._replace(cameras=self._cameras)
