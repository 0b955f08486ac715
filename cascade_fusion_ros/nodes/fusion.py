"""fusion_node: it pairs and checks the cameras' frames, and fuses them. These are the pipeline's first two stages."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.frames import Camera, FrameSet, cameras_of, frame_of
from cascade_fusion_ros.messages.outputs import FUSION_OUTPUTS
from cascade_fusion_ros.nodes.filters import make_matcher
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.preview import Mosaic
from cascade_fusion_ros.nodes.rig_inputs import RigInputs
from cascade_fusion_ros.nodes.stage import StageNode
from cascade_fusion_ros.nodes.worker import Slot
from cascade_fusion_ros.pipeline.faults import MonitoredParts, cannot_fuse
from cascade_fusion_ros.pipeline.fusion import Fused, FusionStage
from cascade_fusion_ros.pipeline.pipeline import capture_frames
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.rig.source import RigSource
from cascade_fusion_ros.tracking.mask import Mask

READ_ONLY = ("cameras", "model", "device", "threads", "compile")


class FusionNode(StageNode):
    _fusion: FusionStage

    def __init__(self) -> None:
        super().__init__("fusion_node", READ_ONLY, FUSION_OUTPUTS)
        settings = self.settings.fusion
        self.slot = Slot[FrameSet](self.monitor, key=lambda frames: frames.held)
        self.rig_source = RigSource(self.settings)
        Mask(settings.mask)  # a bad mask is refused now, and not on the first frame
        self.detector_slot: Slot[Fused] | None = None  # of a detector node in this process
        self.camera_info_remap: str | None = None  # suggested while the camera's intrinsics are missing
        topics = {camera: self.resolve_topic_name(f"{camera}/image_raw") for camera in cameras_of(settings.cameras)}
        self._cameras = CaptureStage(settings, topics, self.monitor, make_matcher)
        self._mosaic = Mosaic(self, self.create_output)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._mounting_publisher, self._published_mounting = (
            self.create_publisher(String, "fused/mounting", latched),
            "",
        )

    def load(self) -> None:
        self._fusion = FusionStage(self.settings.fusion)
        self.get_logger().info("warming up; a first start compiles for some seconds")
        self._fusion.warm_up(self.rig_source.latest)

    def unload(self) -> None:
        self.__dict__.pop("_fusion", None)

    def start(self) -> None:
        self._cameras.reset()
        self._fusion.alignment.reset()
        self._publish_mounting()
        info_topics = {camera: f"{camera}/camera_info" for camera in self._cameras.names}
        self._rig_inputs = RigInputs(self, self.monitor, self.rig_source, info_topics)
        self.optional_inputs.append(self._rig_inputs)
        for camera, topic in self._cameras.names.items():
            self.rig_source.add_image(camera, topic, "")
            callback, settings = partial(self._on_image, camera), getattr(self.settings.fusion, camera)
            self.inputs[camera] = InputSubscription(
                self, self.monitor, f"{camera}/image_raw", callback, settings, camera
            )
        self.start_worker(self._fuse)

    def stop(self) -> None:
        super().stop()
        self._mosaic.close()

    def apply(self, settings: Parameters) -> None:
        if settings.fusion.mask != self.settings.fusion.mask:
            Mask(settings.fusion.mask)
        with self.rig_source.changing(settings), self.stage_lock:
            self._cameras.change(settings.fusion)
            if self.loaded:
                self._fusion.change(settings.fusion)
        for camera, source in self.inputs.items():
            assert source
            source.settings = getattr(settings.fusion, camera)

    def _on_image(self, camera: Camera, message: Any) -> None:
        frame = frame_of(camera, message, time.monotonic_ns(), self.get_clock().now().nanoseconds)
        self.rig_source.add_image(camera, self._cameras.names[camera], frame.frame_id)
        self.slot.put(self._cameras.intake.add(frame))

    def poll(self) -> None:
        self.slot.put(self._cameras.intake.poll(time.monotonic_ns(), self.get_clock().now().nanoseconds))

    def _fuse(self, frames: FrameSet) -> None:
        with self.stage_lock:
            rig = self.rig_source.at(frames.header.stamp_ns)
            if not (capture := capture_frames(self._cameras, frames, rig)):
                return
            try:
                fused = self._fusion.fuse(capture, rig)
            except FrameError as error:
                self.monitor.drop(cannot_fuse(error, self._cameras, rig))
                return
        if not fused.has_output:
            return
        if self.detector_slot:
            self.detector_slot.put([fused])
        self.publish(result := Result.of(fused), capture.header)
        self._mosaic.publish(result)
        self._fusion.check_alignment(fused)

    def follow_graph(self) -> None:
        self.camera_info_remap = None if self.rig_source.latest.camera else self._rig_inputs.suggested_remap()
        super().follow_graph()
        self._mosaic.follow()
        self._publish_mounting()

    def _publish_mounting(self) -> None:
        """With this, a detector in another process gives the same positions as one in this process."""
        if (text := self.rig_source.mounting.model_dump_json(exclude_defaults=True)) != self._published_mounting:
            self._published_mounting = text
            self._mounting_publisher.publish(String(data=text))

    def model(self) -> dict[str, str]:
        return {"model": self.settings.fusion.model, "device": self._fusion.engine.description}

    def rig_status(self) -> str:
        rig = self.rig_source.latest
        remap = None if rig.calibration else self._rig_inputs.suggested_remap()
        return f"{rig.description}; {remap}" if remap else rig.description

    def monitored_parts(self) -> MonitoredParts:
        return super().monitored_parts()._replace(cameras=self._cameras, fusion=self._fusion)

    def diagnostic_values(self) -> dict[str, object]:
        intake, (x, y) = self._cameras.intake, self._fusion.alignment.correction_px
        return super().diagnostic_values() | {
            "skew_ms": self.monitor.typical("skew"),
            "clock_offset_ms": None if intake.clock_offset_s is None else 1000 * intake.clock_offset_s,
            "time_jumps": intake.epoch,
            **{f"unpaired_{camera}": intake.unpaired(camera) for camera in self._cameras.names},
            "correction_x_px": x,
            "correction_y_px": y,
        }


def program() -> Iterator[StageNode]:
    yield FusionNode()
