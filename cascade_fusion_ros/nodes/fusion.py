"""fusion_node: the first two stages."""

import threading
import time
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.capture import CaptureStage, check_encodings
from cascade_fusion_ros.cameras.frames import Camera, FrameSet, cameras_of, frame_of
from cascade_fusion_ros.messages.outputs import OF_FUSION
from cascade_fusion_ros.nodes.base import StageNode
from cascade_fusion_ros.nodes.filters import make_matcher
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.parameters import Vehicle
from cascade_fusion_ros.nodes.preview import Mosaic
from cascade_fusion_ros.nodes.rig_inputs import RigInputs
from cascade_fusion_ros.nodes.worker import Slot
from cascade_fusion_ros.pipeline.faults import MonitoredParts, cannot_fuse
from cascade_fusion_ros.pipeline.fusion import Fused, FusionStage
from cascade_fusion_ros.pipeline.result import Result

FIXED = ("cameras", "model", "device", "threads", "compile")


class FusionNode(StageNode):
    _cameras: CaptureStage
    _fusion: FusionStage

    def __init__(self, vehicle: Vehicle, pictures: Slot[Fused]) -> None:
        """`pictures` leads to a detector in this process, if there is one."""
        super().__init__("fusion_node", vehicle, FIXED, OF_FUSION, Slot[FrameSet]())
        check_encodings(vehicle.parameters.fusion)
        self._pictures, self._mosaic = pictures, Mosaic(self, self.output)
        kept = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._mounting, self._told = self.create_publisher(String, "fused/mounting", kept), ""
        self._busy = threading.Lock()  # held for a frame, so that settings change between frames

    def load(self) -> None:
        settings = self.vehicle.parameters.fusion
        names = {camera: self.resolve_topic_name(f"{camera}/image_raw") for camera in cameras_of(settings.cameras)}
        self._cameras = CaptureStage(settings, names, self.monitor, make_matcher)
        self._fusion = FusionStage(settings, enhanced=True)
        self.get_logger().info("warming up; a first start compiles for some seconds")
        self._fusion.warm_up(self.vehicle.rig.latest)

    def unload(self) -> None:
        for stage in ("_cameras", "_fusion"):
            self.__dict__.pop(stage, None)

    def start(self) -> None:
        self._cameras.reset()
        self._fusion.alignment.reset()
        self._tell_mounting()
        names, settings = self._cameras.names, self._cameras.settings
        self.rig_inputs = RigInputs(self, self.monitor, self.vehicle.rig, {x: f"{x}/camera_info" for x in names})
        for camera, name in names.items():
            self.vehicle.rig.add_image(camera, name, "")
            topic, callback = f"{camera}/image_raw", partial(self._on_image, camera)
            self.inputs[camera] = InputSubscription(
                self, self.monitor, topic, callback, getattr(settings, camera), camera
            )
        self.work_with(self._work)

    def stop(self) -> None:
        super().stop()
        self._mosaic.close()

    def change(self, parameters: Parameters) -> None:
        settings = parameters.fusion
        check_encodings(settings)
        make_matcher(settings.sync)  # this refuses a policy whose package is not installed
        if self.loaded:
            with self._busy:
                self._cameras.change(settings)
                self._fusion.change(settings)
        for camera, source in self.inputs.items():
            assert source
            source.change(getattr(settings, camera))

    def _on_image(self, camera: Camera, message: Any) -> None:
        frame = frame_of(camera, message, time.monotonic_ns(), self.get_clock().now().nanoseconds)
        self.vehicle.rig.add_image(camera, self._cameras.names[camera], frame.frame_id)
        self.slot.put(self._cameras.intake.add(frame))

    def _work(self, frames: FrameSet) -> None:
        with self._busy:
            rig = self.vehicle.rig.at(frames.header.stamp_ns)
            if not (capture := self._cameras.receive(frames, rig.pose, rig.quarter_turns)):
                return
            try:
                fused = self._fusion.fuse(capture, rig)
            except FrameError as error:
                self.monitor.drop(cannot_fuse(error, self._cameras, rig))
                return
        if fused.fused is not None:
            self._pictures.put([fused])
            self.publish(result := Result.of(fused))
            self._mosaic.publish(result)
            self._fusion.check_alignment(fused)

    def poll(self) -> None:
        self.slot.put(self._cameras.intake.poll(time.monotonic_ns()))

    def follow_graph(self) -> None:
        super().follow_graph()
        self._mosaic.follow()
        self._tell_mounting()

    def _tell_mounting(self) -> None:
        """A detector in another process then places people as one in this process would."""
        if (text := self.vehicle.rig.mounting.model_dump_json(exclude_defaults=True)) != self._told:
            self._told = text
            self._mounting.publish(String(data=text))

    def model(self) -> dict[str, str]:
        return {"model": self._cameras.settings.model, "device": self._fusion.engine.description}

    def watched(self) -> MonitoredParts:
        return super().watched()._replace(cameras=self._cameras, fusion=self._fusion)

    def values(self) -> dict[str, object]:
        intake = self._cameras.intake
        offset, (x, y) = intake.pairer.offset.seconds, self._fusion.alignment.correction_px
        return super().values() | {
            "skew_ms": self.monitor.typical("skew"),
            "clock_offset_ms": None if offset is None else 1000 * offset,
            "time_jumps": intake.pairer.jumps,
            **{f"unpaired_{camera}": intake.unpaired(camera) for camera in self._cameras.names},
            "rig": self.rig_description(),
            "correction_x_px": x,
            "correction_y_px": y,
        }
