"""detector_node: beside fusion in one process, or alone on any image topic."""

import time
from functools import partial
from typing import Any

import numpy as np
from sensor_msgs.msg import Image, PointCloud2
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import MarkerArray

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import size_of
from cascade_fusion_ros.base.settings import DetectorNodeSettings, GroundSettings, PipelineSettings, build
from cascade_fusion_ros.cameras.depth import BitDepth
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import SECOND, Frame, frame_of
from cascade_fusion_ros.cameras.pixels import as_visible
from cascade_fusion_ros.cameras.preparing import in_range
from cascade_fusion_ros.cameras.topics import info_topic
from cascade_fusion_ros.inference.engine import Pictures
from cascade_fusion_ros.messages.tracks import markers_bytes, points_bytes, tracks_bytes
from cascade_fusion_ros.messages.wire import detections_bytes, image_bytes
from cascade_fusion_ros.nodes.base import ImageNode
from cascade_fusion_ros.nodes.fusion import FusionNode
from cascade_fusion_ros.nodes.inputs import Handover, Input
from cascade_fusion_ros.nodes.rig_inputs import RigInputs
from cascade_fusion_ros.pipeline.perception import Perception
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.pipeline.stream import Stamped
from cascade_fusion_ros.rig.state import RigMessages, RigState

FIXED = (
    "weights",
    "adapter",
    "device",
    "threads",
    "compile",
    "input_size",
    "distant",
    "autostart",
    "output.reliability",
)


class DetectorNode(ImageNode[DetectorNodeSettings]):
    _perception: Perception

    def __init__(self, fusion: FusionNode | None = None) -> None:
        super().__init__("detector_node", DetectorNodeSettings, FIXED)
        output = partial(self.output, settings=self.settings.output)
        self._detections, self._drawn = output(Detection2DArray, "detections"), output(Image, "detections/image")
        self._tracks = output(Detection3DArray, "tracks")
        self._on_demand = [
            (output(MarkerArray, "tracks/markers"), markers_bytes),
            (output(PointCloud2, "tracks/points"), points_bytes),
        ]
        self._fusion, self._rig_messages, self._depth = fusion, RigMessages(), BitDepth()
        self._topic = self.resolve_topic_name("fused/image")
        self.change(self.settings)
        self.begin(autostart=self.settings.autostart)

    def load(self) -> None:
        self.get_logger().info("loading; on a CPU, a new .pt file is converted first, which takes some seconds")
        self._perception = Perception(self.settings)
        detector = self._perception.detector
        detector.detect(np.zeros((480, 640, 3), np.uint8))
        self._perception.warm_up()
        self.model = detector.weights.name + (f" with {detector.adapter.stem}" if detector.adapter else "")
        self.runner = detector.backend

    def unload(self) -> None:
        self.runner = None
        self.__dict__.pop("_perception", None)

    def start(self) -> None:
        self._perception.tracker.reset()
        if self._fusion:
            self.inputs["input"] = Handover()
            self.work_with(self._beside_fusion)
            self._fusion.wants_enhanced, self._fusion.hand_over = bool(self._perception.detector.adapter), self._take
        else:
            self.rig_inputs = RigInputs(self, self.monitor, self._rig_messages, {"visible": info_topic(self._topic)})
            self.inputs["input"] = Input(
                self, self.monitor, "fused/image", self._on_image, self.settings.input, "input"
            )
            self.work_with(self._alone)

    def stop(self) -> None:
        if self._fusion:
            self._fusion.wants_enhanced, self._fusion.hand_over = False, None
        super().stop()

    def change(self, settings: DetectorNodeSettings) -> None:
        if self.loaded:
            self._perception.change(settings)
            self.runner = self._perception.detector.backend
        ground = settings.model_dump(include=set(GroundSettings.model_fields), exclude_defaults=True)
        if self._fusion:
            self._fusion.share_ground(ground)
        else:
            own = build(PipelineSettings, ground | {"visible.lens": settings.input.lens})
            self._rig = self._rig_messages.serve(RigState(own, topics={"visible": self._topic}))
        for source in self.inputs.values():
            source.settings = settings.input

    def follow_graph(self) -> None:
        super().follow_graph()
        if self.rig_inputs:
            self.rig_inputs.follow(self._rig, self._rig.metres)

    def _take(self, job: Stamped | Frame) -> None:
        self.monitor.record("input")
        self.offer([job])

    def _on_image(self, message: Any) -> None:
        self._rig_messages.add_frame_id("visible", message.header.frame_id)
        self._take(frame_of("visible", message, time.monotonic_ns()))

    def _beside_fusion(self, stamped: Stamped) -> None:
        self._detect(stamped.result, stamped.stamp_ns, stamped.frame_id, stamped.frames.arrival_ns)

    def _alone(self, frame: Frame) -> None:
        try:
            image = as_visible(decode(frame.payload))
        except FrameError as error:
            self.monitor.drop(f"input_{error.cause}", f"dropped a frame of {self._topic}: {error}")
            return
        image, rig = in_range(image, self._depth.white(image)), self._rig
        time_s = (frame.stamp_ns or frame.arrival_ns) / SECOND
        result = Result({}, time_s, image, view=rig.view(size_of(image)), base=rig.base, pictures=Pictures(image))
        self._detect(result, frame.stamp_ns, frame.frame_id, frame.arrival_ns)

    def _detect(self, result: Result, stamp_ns: int, frame_id: str, arrival_ns: int) -> None:
        self._perception.add_to(result)
        assert result.detections is not None
        self._detections.publish(detections_bytes(result.detections, stamp_ns, frame_id))
        self.published(arrival_ns, stamp_ns)
        if (tracks := result.placed_tracks) is not None:
            self._tracks.publish(tracks_bytes(tracks, stamp_ns, result.base.frame))
            for publisher, write in self._on_demand:
                if publisher.get_subscription_count():
                    publisher.publish(write(tracks, stamp_ns, result.base.frame))
        preview = self._fusion.preview if self._fusion and self._fusion.preview.watched else None
        if preview or self._drawn.get_subscription_count():
            picture = result.drawn()
            self._drawn.publish(image_bytes(picture, stamp_ns, frame_id))
            if preview:
                preview.show_detections(picture)
