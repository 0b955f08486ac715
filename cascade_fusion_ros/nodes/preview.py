"""Pictures for people, each made only while someone listens."""

import time
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from rclpy.node import Node
from rclpy.publisher import Publisher
from sensor_msgs.msg import CompressedImage, Image

from cascade_fusion_ros.base.images import Array, compress, fit, size_of
from cascade_fusion_ros.cameras import frames
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.messages.wire import image_bytes
from cascade_fusion_ros.nodes.messages import make_header, payload_message
from cascade_fusion_ros.nodes.qos import subscription_options
from cascade_fusion_ros.pipeline.drawing import side_by_side
from cascade_fusion_ros.pipeline.stream import Stamped

_PANEL_SIDE = 320
_JPEG_QUALITY = 70
_FRESH_S = 0.3


class Preview:
    def __init__(self, node: Node, output: Callable[[Any, str], Publisher]) -> None:
        self._node = node
        self._cameras = {camera: output(Image, f"preview/{camera}") for camera in frames.CAMERAS}
        self._mosaic = output(CompressedImage, "preview/image/compressed")
        self._subscription: Any = None
        self._detections: tuple[float, Array] | None = None

    @property
    def watched(self) -> bool:
        return self._mosaic.get_subscription_count() > 0

    def follow(self, *, wanted: bool) -> None:
        """Listen to another process's detections only while the mosaic has a viewer, as that makes it draw."""
        wanted = wanted and self.watched
        if wanted and not self._subscription:
            self._subscription = self._node.create_subscription(
                Image,
                "detections/image",
                self._on_detections,
                **subscription_options(self._node, "detections/image", "best_effort"),
            )
        elif self._subscription and not wanted:
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._detections = None

    def _on_detections(self, message: Image) -> None:
        self.show_detections(decode(frames.payload_of(message)))

    def show_detections(self, picture: Array) -> None:
        self._detections = time.monotonic(), picture

    def publish(self, stamped: Stamped) -> None:
        result, fused, stamp_ns, frame_id, _ = stamped
        listened = [camera for camera, publisher in self._cameras.items() if publisher.get_subscription_count()]
        watched = self.watched
        if not listened and not watched:
            return
        panels = result.inputs()
        for camera in listened:
            # A viewer keeps the last picture, so a failed camera must be painted over.
            view = panels[camera]
            picture = side_by_side({camera: None}, size_of(fused)) if view is None else view
            self._cameras[camera].publish(image_bytes(picture, stamp_ns, frame_id))
        if watched:
            panels["fused"] = result.drawn()
            if latest := self._detections:
                fresh = time.monotonic() - latest[0] < _FRESH_S
                panels["detections"] = latest[1] if fresh else None
            mosaic = side_by_side(panels, fit(size_of(fused), _PANEL_SIDE))
            data = np.frombuffer(compress(mosaic, ".jpg", cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY), np.uint8)
            payload = frames.CompressedImage("bgr8; jpeg compressed bgr8", data)
            self._mosaic.publish(payload_message(payload, make_header(stamp_ns, frame_id)))
