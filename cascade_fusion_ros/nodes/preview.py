"""preview/image/compressed: a mosaic of all views in one JPEG, for a link with little bandwidth."""

import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from rclpy.node import Node
from rclpy.publisher import Publisher
from sensor_msgs.msg import CompressedImage, Image

from cascade_fusion_ros.base.images import Array, compress, fit, size_of
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import payload_of
from cascade_fusion_ros.messages.wire import COMPRESSED_IMAGE, message_bytes, stored_header
from cascade_fusion_ros.nodes.endpoints import subscription_options
from cascade_fusion_ros.pipeline.drawing import side_by_side
from cascade_fusion_ros.pipeline.result import Result

_PANEL_SIDE_PX = 320
_JPEG_QUALITY = 70
_MAX_AGE_S = 0.3  # an older image from the detector is shown as "no signal"


class Mosaic:
    def __init__(self, node: Node, create_output: Callable[[Any, str], Publisher]) -> None:
        self._node, self._publisher = node, create_output(CompressedImage, "preview/image/compressed")
        self._subscription: Any = None
        self._detections: tuple[float, Array] | None = None  # when the latest image arrived, and the image

    def follow(self) -> None:
        """Subscribe to the detector's image only while the mosaic has a viewer, since the detector must draw it."""
        if not self._publisher.get_subscription_count():
            self.close()
        elif not self._subscription:
            options = subscription_options(self._node, "detections/image", "best_effort")
            self._subscription = self._node.create_subscription(
                Image, "detections/image", self._on_detections, **options
            )

    def close(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._detections = None

    def _on_detections(self, message: Image) -> None:
        self._detections = time.monotonic(), decode(payload_of(message))

    def publish(self, result: Result) -> None:
        if result.fused is None or not result.for_display or not self._publisher.get_subscription_count():
            return
        panels = result.inputs() | {"fused": result.drawn()}
        if latest := self._detections:
            panels["detections"] = latest[1] if time.monotonic() - latest[0] < _MAX_AGE_S else None
        mosaic = side_by_side(panels, fit(size_of(result.fused), _PANEL_SIDE_PX))
        data = np.frombuffer(compress(mosaic, ".jpg", cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY), np.uint8)
        header = stored_header(result.capture.header.stamp_ns, result.capture.header.frame_id)
        self._publisher.publish(message_bytes(COMPRESSED_IMAGE, header, "bgr8; jpeg compressed bgr8", data))
