"""fusion_node."""

import copy
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, Image

from cascade_fusion_ros.base.images import size_of
from cascade_fusion_ros.base.settings import FusionNodeSettings
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, FrameSet, frame_of
from cascade_fusion_ros.messages.wire import cameras_bytes, image_bytes
from cascade_fusion_ros.nodes.base import ImageNode
from cascade_fusion_ros.nodes.filters import make_matcher
from cascade_fusion_ros.nodes.inputs import Input
from cascade_fusion_ros.nodes.messages import make_header
from cascade_fusion_ros.nodes.preview import Preview
from cascade_fusion_ros.nodes.rig_inputs import RigInputs
from cascade_fusion_ros.pipeline.monitor import Fault
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.pipeline.stream import Stamped, Stream
from cascade_fusion_ros.rig.camera_info import fit_camera_info
from cascade_fusion_ros.rig.state import RigState

FIXED = ("model", "device", "threads", "compile", "autostart", "output.reliability")


class FusionNode(ImageNode[FusionNodeSettings]):
    _stream: Stream

    def __init__(self) -> None:
        super().__init__("fusion_node", FusionNodeSettings, FIXED)
        output = partial(self.output, settings=self.settings.output)
        self._fused, self._enhanced = output(Image, "fused/image"), output(Image, "enhanced/image")
        self._fused_info = output(CameraInfo, "fused/camera_info")
        self._cameras = output(DiagnosticArray, "fused/cameras")
        self.preview = Preview(self, output)
        self._busy = threading.Lock()  # held for a frame, so that settings change between frames
        self._ground: dict[str, Any] = {}
        # A detector in this process sets these.
        self.hand_over: Callable[[Stamped], None] | None = None
        self.wants_enhanced = False
        self.begin(autostart=self.settings.autostart)

    def load(self) -> None:
        pipeline = Pipeline.from_settings(self.settings.model_copy(update=self._ground))
        names = {camera: self.resolve_topic_name(f"{camera}/image_raw") for camera in CAMERAS}
        self._stream = Stream(pipeline, self.monitor, names, make_matcher)
        self.get_logger().info("warming up; a first start compiles for some seconds")
        pipeline.warm_up()
        self.model, self.runner = self.settings.model, pipeline.engine

    def unload(self) -> None:
        self.runner = None
        self.__dict__.pop("_stream", None)

    def start(self) -> None:
        self._stream.reset()
        topics = {camera: f"{camera}/camera_info" for camera in CAMERAS}
        self.rig_inputs = RigInputs(self, self.monitor, self._stream.rig_messages, topics)
        for camera in CAMERAS:
            topic, callback = f"{camera}/image_raw", partial(self._on_image, camera)
            self.inputs[camera] = Input(self, self.monitor, topic, callback, getattr(self.settings, camera), camera)
        self.work_with(self._fuse)

    def stop(self) -> None:
        super().stop()
        self.preview.follow(wanted=False)

    def change(self, settings: FusionNodeSettings) -> None:
        if not self.loaded:
            RigState(settings)  # this refuses a bad calibration
            return
        with self._busy:
            self._stream.change(settings.model_copy(update=self._ground))
        for camera, source in self.inputs.items():
            source.settings = getattr(settings, camera)

    def share_ground(self, values: dict[str, Any]) -> None:
        """Take what the detector beside us was told about the ground."""
        if values != self._ground:
            self._ground = values
            self.change(self.settings)

    def _on_image(self, camera: Camera, message: Any) -> None:
        self.offer(self._stream.add(frame_of(camera, message, time.monotonic_ns(), self.get_clock().now().nanoseconds)))

    def _fuse(self, frames: FrameSet) -> None:
        watched = self._enhanced.get_subscription_count() > 0
        with self._busy:
            stamped = self._stream.fuse(frames, enhanced=watched or self.wants_enhanced, borrow=True)
        if stamped is None:
            return
        result, fused, stamp_ns, frame_id, _ = stamped
        self._fused.publish(image_bytes(fused, stamp_ns, frame_id))
        self._cameras.publish(cameras_bytes(result.cameras, stamp_ns, frame_id))
        self.published(frames.arrival_ns, stamp_ns)
        if hand_over := self.hand_over:
            result.fused = np.require(fused, requirements="W")  # this copies a borrowed picture
            hand_over(stamped._replace(result=copy.copy(result), fused=result.fused))
        if info := self._stream.rig_messages.info("visible"):
            self._fused_info.publish(fit_camera_info(copy.copy(info), make_header(stamp_ns, frame_id), size_of(fused)))
        if watched and (enhanced := result.enhanced) is not None:
            self._enhanced.publish(image_bytes(enhanced, stamp_ns, frame_id))
        self.preview.publish(stamped)
        self._stream.pipeline.check_alignment(result)

    def poll(self) -> None:
        self.offer(self._stream.intake.poll(time.monotonic_ns()))

    def follow_graph(self) -> None:
        super().follow_graph()
        rig = self._stream.pipeline.rig
        assert self.rig_inputs
        self.rig_inputs.follow(rig, rig.description + f"; {rig.metres}" * bool(self.hand_over))
        self.preview.follow(wanted=not self.hand_over)

    def faults(self) -> list[Fault]:
        return self._stream.faults()

    def unexplained(self) -> list[Fault]:
        return [self._stream.intake.unpaired_fault()]

    def values(self) -> dict[str, object]:
        intake, pipeline = self._stream.intake, self._stream.pipeline
        offset, (x, y) = intake.pairer.offset.seconds, pipeline.alignment.correction_px
        return super().values() | {
            "skew_ms": self.monitor.typical("skew"),
            "clock_offset_ms": None if offset is None else 1000 * offset,
            "time_jumps": intake.pairer.jumps,
            **{f"unpaired_{camera}": intake.unpaired(camera) for camera in CAMERAS},
            "rig": pipeline.rig.description,
            "correction_x_px": x,
            "correction_y_px": y,
        }
