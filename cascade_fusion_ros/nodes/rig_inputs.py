"""The subscriptions to CameraInfo and TF."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, Protocol

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.base.settings import TopicSettings
from cascade_fusion_ros.cameras.frames import Camera
from cascade_fusion_ros.messages.wire import CAMERA_INFO, TRANSFORMS, read_message
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.messages import installed_type

_DEPTH = 100  # as tf2_ros has it
DISCOVERY_S = 3.5  # a Fast DDS process announces itself every 3 s
_TOPICS = {"/tf_static": DurabilityPolicy.TRANSIENT_LOCAL, "/tf": DurabilityPolicy.VOLATILE}


class RigListener(Protocol):
    def add_info(self, camera: Camera, message: Any) -> None: ...

    def add_transforms(self, message: Any, *, static: bool) -> None: ...

    def await_transforms(self, awaiting: bool) -> None: ...


class RigInputs:
    def __init__(self, node: Node, monitor: Monitor, rig: RigListener, topics: Mapping[Camera, str]) -> None:
        self._node, self._rig, self._started = node, rig, time.monotonic()
        self._infos = [
            InputSubscription(node, monitor, topic, partial(rig.add_info, camera), TopicSettings(), camera, CAMERA_INFO)
            for camera, topic in topics.items()
        ]
        self._transforms = [self._subscribe(topic) for topic in _TOPICS] if find_spec("tf2_msgs") else []
        if not self._transforms:
            node.get_logger().info("tf2_msgs is not installed, so TF is not read")
        self.follow()

    def _subscribe(self, topic: str) -> Any:
        qos, callback = QoSProfile(depth=_DEPTH, durability=_TOPICS[topic]), partial(self._on_transforms, topic)
        return self._node.create_subscription(installed_type(TRANSFORMS), topic, callback, qos, raw=True)

    def _on_transforms(self, topic: str, data: bytes) -> None:
        with suppress(FrameError):
            self._rig.add_transforms(read_message(data, TRANSFORMS), static=topic == "/tf_static")

    def follow(self) -> None:
        for source in self._infos:
            source.follow()
        published = any(self._node.count_publishers(x.topic_name) for x in self._transforms)
        self._rig.await_transforms(published and time.monotonic() - self._started < DISCOVERY_S)

    def close(self) -> None:
        for source in self._infos:
            source.close()
        for subscription in self._transforms:
            self._node.destroy_subscription(subscription)
