"""The benchmark's cameras and receiver."""

import time
from functools import partial
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import Image

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, stamp_of
from cascade_fusion_ros.tools.demo.ros_helpers import make_header, payload_message

RATE_HZ = 30
_PERIOD_NS = SECOND // RATE_HZ
_RESULT_QUEUE_DEPTH = 30


class Probe(Node):
    """Both cameras, and the receiver. A frame's stamp is the steady time at which it was sent."""

    def __init__(self, pair: tuple[Array, Array], *, detections: bool) -> None:
        super().__init__("latency_probe")
        self._messages = [payload_message(encode(image), make_header(0, "probe")) for image in pair]
        self._cameras = [self.create_publisher(Image, f"{camera}/image_raw", 5) for camera in CAMERAS]
        self.latencies_ms: dict[str, dict[int, float]] = {"fused/image": {}}
        self.create_subscription(Image, "fused/image", partial(self._on_result, "fused/image"), _RESULT_QUEUE_DEPTH)
        if detections:
            from vision_msgs.msg import Detection2DArray  # fusion alone does not need it

            self.latencies_ms["detections"] = {}
            self.create_subscription(
                Detection2DArray, "detections", partial(self._on_result, "detections"), _RESULT_QUEUE_DEPTH
            )

    def _on_result(self, topic: str, message: Any) -> None:
        self.latencies_ms[topic][stamp_of(message)] = (time.monotonic_ns() - stamp_of(message)) / 1e6

    def send(self, frames: int) -> list[int]:
        stamps, started = [], time.monotonic_ns()
        for frame in range(frames):
            time.sleep(max(0, started + frame * _PERIOD_NS - time.monotonic_ns()) / SECOND)
            stamps.append(time.monotonic_ns())
            for publisher, message in zip(self._cameras, self._messages, strict=True):
                message.header = make_header(stamps[-1], "probe")
                middle = len(message.data) // 2  # an image that never changes there would count as frozen
                message.data[middle] = (message.data[middle] + 1) % 256
                publisher.publish(message)
        time.sleep(_PERIOD_NS / SECOND)
        return stamps
