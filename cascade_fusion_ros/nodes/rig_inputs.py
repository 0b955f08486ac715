"""The optional inputs that describe the rig: CameraInfo, TF, an upstream fusion node's status, and a lidar."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, Protocol

from pydantic import ValidationError
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from cascade_fusion_ros.base.errors import FrameError, one_line
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.base.settings import TopicSettings
from cascade_fusion_ros.cameras.frames import Camera, stamp_of
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD, read_points
from cascade_fusion_ros.messages.wire import (
    CAMERA_INFO,
    DIAGNOSTICS,
    STRING,
    TRANSFORMS,
    CameraStatus,
    read_camera_status,
    read_message,
)
from cascade_fusion_ros.nodes.endpoints import installed_type
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.rig.lidar import LidarBuffer
from cascade_fusion_ros.rig.source import Mounting, RigSource

DISCOVERY_S = 3.5  # a Fast DDS process announces itself every 3 s
_TF_QUEUE_DEPTH = 100  # as in tf2_ros
_TF_TOPICS = {"/tf_static": DurabilityPolicy.TRANSIENT_LOCAL, "/tf": DurabilityPolicy.VOLATILE}


class RigListener(Protocol):
    def add_info(self, camera: Camera, message: Any) -> None: ...

    def add_transforms(self, message: Any, *, static: bool) -> None: ...

    def await_transforms(self, awaiting: bool) -> None: ...


class RigInputs:
    """Passes TF, and the CameraInfo on each of `topics`, to `rig`."""

    def __init__(self, node: Node, monitor: Monitor, rig: RigListener, topics: Mapping[Camera, str]) -> None:
        self._node, self._rig, self._started = node, rig, time.monotonic()
        self._camera_infos = [
            InputSubscription(node, monitor, topic, partial(rig.add_info, camera), TopicSettings(), camera, CAMERA_INFO)
            for camera, topic in topics.items()
        ]
        self._transforms = [self._subscribe(topic) for topic in _TF_TOPICS] if find_spec("tf2_msgs") else []
        if not self._transforms:
            node.get_logger().info("tf2_msgs is not installed, so TF is not read")
        self.follow()

    def _subscribe(self, topic: str) -> Any:
        qos = QoSProfile(depth=_TF_QUEUE_DEPTH, durability=_TF_TOPICS[topic])
        callback = partial(self._on_transforms, topic == "/tf_static")
        return self._node.create_subscription(installed_type(TRANSFORMS), topic, callback, qos, raw=True)

    def _on_transforms(self, static: bool, data: bytes) -> None:
        with suppress(FrameError):
            self._rig.add_transforms(read_message(data, TRANSFORMS), static=static)

    def follow(self) -> None:
        for subscription in self._camera_infos:
            subscription.follow()
        discovering = time.monotonic() - self._started < DISCOVERY_S
        self._rig.await_transforms(
            discovering and any(self._node.count_publishers(x.topic_name) for x in self._transforms)
        )

    def suggested_remap(self) -> str | None:
        """For the first CameraInfo topic that has no publisher, if others do."""
        return next(filter(None, (subscription.suggested_remap() for subscription in self._camera_infos)), None)

    def close(self) -> None:
        for subscription in self._camera_infos:
            subscription.close()
        for subscription in self._transforms:
            self._node.destroy_subscription(subscription)


def upstream_inputs(
    node: Node, monitor: Monitor, rig: RigSource, info_topic: str, on_status: Callable[[CameraStatus], None]
) -> list[InputSubscription]:
    """Subscribe to `mounting` and `cameras`, which a fusion node in another process publishes beside its CameraInfo."""
    namespace = node.resolve_topic_name(info_topic).rpartition("/")[0]

    def on_mounting(message: Any) -> None:
        try:
            rig.add_mounting(Mounting.model_validate_json(message.data))
        except ValidationError as error:
            node.get_logger().warning(f"ignoring {namespace}/mounting: {one_line(error)[:200]}")

    def on_cameras(message: Any) -> None:
        on_status(read_camera_status(message))

    return [
        InputSubscription(node, monitor, f"{namespace}/mounting", on_mounting, TopicSettings(), "input", STRING),
        InputSubscription(node, monitor, f"{namespace}/cameras", on_cameras, TopicSettings(), "input", DIAGNOSTICS),
    ]


def lidar_input(node: Node, monitor: Monitor) -> tuple[LidarBuffer, InputSubscription]:
    """Subscribe to `points`. Scans are decoded on the executor's thread, so the detector never waits for one."""
    topic = node.resolve_topic_name("points")
    lidar = LidarBuffer(topic, expected=topic != node.resolve_topic_name("points", only_expand=True))

    def on_scan(message: Any) -> None:
        lidar.add(read_points(message), stamp_of(message), message.header.frame_id)
        monitor.record("lidar")

    return lidar, InputSubscription(node, monitor, "points", on_scan, TopicSettings(), "lidar", POINT_CLOUD)
