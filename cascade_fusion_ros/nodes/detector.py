"""detector_node: the pipeline's third stage, in one process with fusion_node or alone on any image topic."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.frames import Degradation, FrameSet, Header, frame_of
from cascade_fusion_ros.cameras.topics import info_topic
from cascade_fusion_ros.inference.engine import FusionImages
from cascade_fusion_ros.messages.outputs import DETECTOR_OUTPUTS
from cascade_fusion_ros.messages.wire import CameraStatus
from cascade_fusion_ros.nodes.fusion import FusionNode
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.stage import StageNode
from cascade_fusion_ros.nodes.tracking import TrackingNode
from cascade_fusion_ros.nodes.worker import Slot
from cascade_fusion_ros.pipeline.faults import MonitoredParts
from cascade_fusion_ros.pipeline.fusion import Fused, bypass_fusion, expected_sizes
from cascade_fusion_ros.pipeline.perception import PerceptionStage
from cascade_fusion_ros.pipeline.pipeline import capture_frames
from cascade_fusion_ros.rig.registration import Warp
from cascade_fusion_ros.rig.source import RigSource

READ_ONLY = ("weights", "adapter", "device", "threads", "compile", "input_size", "distant")


def _detector_settings(settings: Parameters) -> DetectorSettings:
    assert settings.detector
    return settings.detector


class DetectorNode(TrackingNode):
    """A subclass says where the images come from."""

    _perception: PerceptionStage

    def __init__(self) -> None:
        super().__init__("detector_node", READ_ONLY, DETECTOR_OUTPUTS)

    def load(self) -> None:
        self._perception, rig = PerceptionStage(_detector_settings(self.settings)), self.rig_source.latest
        self.tracking = self._perception.tracking
        size, thermal_size = expected_sizes(rig)
        black = np.zeros((size[1], size[0], 3), np.uint8)
        coverage = Warp(rig.calibration, thermal_size, size).coverage
        self._perception.warm_up(FusionImages(black, coverage=coverage), rig.view(size))

    def unload(self) -> None:
        self.__dict__.pop("_perception", None)

    def apply(self, settings: Parameters) -> None:
        new, old = _detector_settings(settings), _detector_settings(self.settings)
        if self.loaded:
            with self.stage_lock:
                self._perception.change(new)
        elif (new.classes, new.mask) != (old.classes, old.mask):
            PerceptionStage(new)  # only the files can tell whether these values are valid

    def detect(self, fused: Fused) -> None:
        """A held frame is only displayed, with the tracks' predictions."""
        capture = fused.capture
        points = None if capture.held else self.lidar_points(capture.header)
        with self.stage_lock:
            result = self._perception.perceive(fused, points)
        self.epoch = capture.epoch
        self.publish(result, capture.header, timed=not capture.held)
        self.report_cloud(capture.degradation, fused.rig)

    def model(self) -> dict[str, str]:
        return {"model": self._perception.detector.model_name, "device": self._perception.detector.description}

    def monitored_parts(self) -> MonitoredParts:
        return super().monitored_parts()._replace(perception=self._perception)


class CombinedDetectorNode(DetectorNode):
    """Takes each `Fused`, with its frozen rig, from the fusion node in this process. No image crosses DDS."""

    def __init__(self, fusion_node: FusionNode) -> None:
        super().__init__()
        self._fusion_node = fusion_node
        self.slot = fusion_node.detector_slot = Slot[Fused](self.monitor, key=lambda fused: fused.capture.held)
        self.rig_source = fusion_node.rig_source  # only read here, for the lidar's transforms and for diagnostics

    def start(self) -> None:
        super().start()
        self.inputs["input"] = None
        self.start_worker(self.detect)

    def camera_info_remap(self) -> str | None:
        return self._fusion_node.camera_info_remap


class LoneDetectorNode(DetectorNode):
    """Reads one image topic, which it checks like a rig with only a visible camera."""

    def __init__(self) -> None:
        super().__init__()
        self._topic, as_rig = self.resolve_topic_name("fused/image"), self.settings.without_fusion()
        self.slot = Slot[FrameSet | Header](self.monitor)
        self.rig_source = RigSource(as_rig)
        self._cameras = CaptureStage(as_rig.fusion, {"visible": self._topic}, self.monitor)

    def start(self) -> None:
        super().start()
        self._cameras.reset()
        self.rig_source.add_image("visible", self._topic, "")
        self.subscribe_to_rig(info_topic(self._topic))
        settings = _detector_settings(self.settings).input
        self.inputs["input"] = InputSubscription(self, self.monitor, "fused/image", self._on_image, settings, "input")
        self.start_worker(self._work)

    def apply(self, settings: Parameters) -> None:
        as_rig = settings.without_fusion()
        with self.rig_source.changing(as_rig):
            super().apply(settings)
            with self.stage_lock:
                self._cameras.change(as_rig.fusion)
        for source in filter(None, self.inputs.values()):
            source.settings = _detector_settings(settings).input

    def _on_image(self, message: Any) -> None:
        frames = FrameSet(frame_of("visible", message, time.monotonic_ns()), None)
        self.rig_source.add_image("visible", self._topic, frames.header.frame_id)
        self.record_stamp_age(frames.header)
        self.slot.put([frames])

    def on_upstream_status(self, status: CameraStatus) -> None:
        may_continue = _detector_settings(self.settings).faults.without_thermal == "continue"
        if may_continue and status.degradation is Degradation.STOP:
            status = status._replace(degradation=Degradation.CONTINUE)
        super().on_upstream_status(status)

    def _work(self, frames: FrameSet | Header) -> None:
        if isinstance(frames, Header):
            self.predict(frames)
            return
        rig, upstream = self.rig_source.at(frames.header.stamp_ns), self.upstream
        with self.stage_lock:
            capture = capture_frames(self._cameras, frames, rig)
        if not capture:
            return
        fused = bypass_fusion(capture, rig)
        if fused.fused is not None and upstream.states:  # the image is only as good as the cameras it was made from
            fused = replace(fused, capture=replace(capture, states=upstream.states, degradation=upstream.degradation))
        self.detect(fused)

    def monitored_parts(self) -> MonitoredParts:
        return super().monitored_parts()._replace(cameras=self._cameras)


def program() -> Iterator[StageNode]:
    yield LoneDetectorNode()


def combined_program() -> Iterator[StageNode]:
    yield (fusion_node := FusionNode())
    yield (detector_node := CombinedDetectorNode(fusion_node))
    detector_node.share_parameters_with(fusion_node)
