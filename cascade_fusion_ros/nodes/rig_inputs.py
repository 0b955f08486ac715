"""The subscriptions to CameraInfo and TF."""

import time
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo

from cascade_fusion_ros.base.settings import InputSettings
from cascade_fusion_ros.cameras.frames import Camera
from cascade_fusion_ros.nodes.inputs import Input
from cascade_fusion_ros.pipeline.monitor import Monitor
from cascade_fusion_ros.rig.state import RigMessages, RigState

_DEPTH = 100  # as tf2_ros has it
_SETTLE_S = 1.5  # the messages come one by one, and the log need not follow each


class RigInputs:
    def __init__(self, node: Node, monitor: Monitor, messages: RigMessages, topics: Mapping[Camera, str]) -> None:
        self._node, self._messages = node, messages
        self._infos = [
            Input(node, monitor, topic, partial(messages.add_info, camera), InputSettings(), camera, CameraInfo)
            for camera, topic in topics.items()
        ]
        self._transforms: dict[str, Any] = {}
        self._said, self._pending = "", ("", 0.0)
        self._subscribe("/tf_static", DurabilityPolicy.TRANSIENT_LOCAL)

    def _subscribe(self, topic: str, durability: Any) -> None:
        if topic not in self._transforms and find_spec("tf2_msgs"):
            from tf2_msgs.msg import TFMessage

            qos = QoSProfile(depth=_DEPTH, durability=durability)
            self._transforms[topic] = self._node.create_subscription(
                TFMessage, topic, self._messages.add_transforms, qos
            )

    def follow(self, rig: RigState, description: str) -> None:
        """Follow the publishers, and log the description once it has settled."""
        for source in self._infos:
            source.follow()
        rig.refresh()
        if description != self._pending[0]:
            self._pending = description, time.monotonic()
        elif time.monotonic() - self._pending[1] > _SETTLE_S and description != self._said:
            self._said = description
            self._node.get_logger().info(description + "; tf2_msgs is not installed" * (not self._transforms))
            # /tf costs a Python node dearly, so it is read only where /tf_static has left something open.
            if rig.lacks_transforms:
                self._subscribe("/tf", DurabilityPolicy.VOLATILE)

    def close(self) -> None:
        for source in self._infos:
            source.close()
        for subscription in self._transforms.values():
            self._node.destroy_subscription(subscription)
