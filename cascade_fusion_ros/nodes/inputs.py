"""A subscription that follows its publisher's type and reliability, and can say why it is silent."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.settings import InputSettings
from cascade_fusion_ros.messages.wire import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, read_message
from cascade_fusion_ros.nodes.qos import subscription_options
from cascade_fusion_ros.pipeline.monitor import Monitor

_TYPES = {IMAGE: Image, COMPRESSED_IMAGE: CompressedImage, CAMERA_INFO: CameraInfo}
_TRANSPORTS = {"auto": [Image, CompressedImage], "raw": [Image], "compressed": [CompressedImage]}


class Handover:
    """The detector's input when fusion runs in the same process."""

    topic, settings = "fusion_node's pictures", InputSettings()

    def follow(self) -> None:
        """There is no publisher to follow."""

    def close(self) -> None:
        """Nor is there a subscription."""

    def explain_silence(self) -> tuple[str, str]:
        return "no_frames", "no frames from fusion_node; its diagnostics say why"


class Input:
    """Images reach the callback as `wire` reads them, and any other `kind` as a ROS message."""

    def __init__(
        self,
        node: Node,
        monitor: Monitor,
        topic: str,
        callback: Callable[[Any], None],
        settings: InputSettings,
        group: str,
        kind: Any = None,
    ) -> None:
        self._node, self._callback, self.settings, self._group = node, callback, settings, group
        self._monitor, self._raw = monitor, kind is None
        self._kind = kind
        self._declared, self.topic = topic, node.resolve_topic_name(topic)
        self._subscription: Any = None
        self._scout: Any = None
        self._state: tuple[str, Any, str, bool] | None = None
        self.follow()

    def _publishers(self, topic: str) -> list[Any]:
        return list(self._node.get_publishers_info_by_topic(topic))

    def follow(self) -> None:
        """Subscribe anew if the publishers have changed.

        A reliable reader gets nothing from a best-effort writer, and a best-effort reader loses
        most large frames from a reliable one.
        """
        kinds = [self._kind] if self._kind else _TRANSPORTS[self.settings.transport]
        offers = (
            (topic, kind, matching)
            for topic in (self.topic, f"{self.topic}/compressed")
            for publishers in [self._publishers(topic)]
            for kind in kinds
            if (matching := [info for info in publishers if _TYPES.get(info.topic_type) is kind])
        )
        topic, kind, publishers = next(offers, (self.topic, kinds[0], []))
        reliability: str = self.settings.reliability
        if reliability == "auto":
            lossy = any(info.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for info in publishers)
            reliability = "best_effort" if lossy else "reliable"
        # A CameraInfo may have been sent once, for all readers to come.
        kept = (info.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for info in publishers)
        state = topic, kind, reliability, bool(self._kind and publishers and all(kept))
        self._scout_for(not publishers and CompressedImage in kinds and not topic.endswith("/compressed"))
        if self._subscription and (self._state == state or not publishers):
            return
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None
            if self._state and self._state[1] is not kind and self._state[0] == topic:
                return  # DDS keeps the topic's old type until the executor lets go of the reader
        if self._state:
            self._node.get_logger().info(f"reading {topic} as {kind.__name__}, {reliability}")
        self._subscription, self._state = self._subscribe(*state), state

    def _subscribe(self, topic: str, kind: Any, reliability: str, kept: bool) -> Any:
        name = self._declared if topic == self.topic else topic
        durability = DurabilityPolicy.TRANSIENT_LOCAL if kept else DurabilityPolicy.VOLATILE
        callback = partial(self._on_bytes, f"sensor_msgs/msg/{kind.__name__}") if self._raw else self._callback
        options = subscription_options(self._node, name, reliability, durability=durability)
        return self._node.create_subscription(kind, name, callback, raw=self._raw, **options)

    def _scout_for(self, wanted: bool) -> None:
        """A discovery server tells a node only of the topics that it subscribes to."""
        if wanted and not self._scout:
            self._scout = self._subscribe(f"{self.topic}/compressed", CompressedImage, "best_effort", False)
        elif self._scout and not wanted:
            self._node.destroy_subscription(self._scout)
            self._scout = None

    def close(self) -> None:
        self._scout_for(False)
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _on_bytes(self, type_name: str, data: bytes) -> None:
        try:
            message = read_message(data, type_name)
        except FrameError as error:
            self._monitor.drop(f"{self._group}_{error.cause}", f"dropped a frame of {self.topic}: {error}")
        else:
            self._callback(message)

    def explain_silence(self) -> tuple[str, str]:
        """A cause, and a message with the remedy."""
        assert self._state
        topic, kind = self._state[:2]
        reliable = self._subscription and self._subscription.qos_profile.reliability == ReliabilityPolicy.RELIABLE
        publishers = self._publishers(topic)
        matching = [info for info in publishers if _TYPES.get(info.topic_type) is kind]
        if not publishers:
            others = [
                name for name, types in self._node.get_topic_names_and_types() if self._is_other_camera(name, types)
            ]
            hint = f" (image topics now: {', '.join(others[:6])})" if others else ""
            return "no_publisher", f"no publisher on {topic}; start its driver, or remap {self._declared}{hint}"
        if not matching:
            return "wrong_type", (
                f"wrong type: {topic} carries {publishers[0].topic_type}, not sensor_msgs/msg/{kind.__name__}; "
                f"remap {self._declared}, or set {self._group}.transport to auto"
            )
        if reliable and all(info.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for info in matching):
            return (
                "incompatible_qos",
                f"incompatible QoS: {topic} is published best effort; set {self._group}.reliability to auto",
            )
        return (
            "no_frames",
            f"no frames on {topic}, though it has a publisher; check the camera, and give its driver our fastdds.xml",
        )

    def _is_other_camera(self, topic: str, types: list[str]) -> bool:
        return any(_TYPES.get(kind) in (Image, CompressedImage) for kind in types) and any(
            info.node_name != self._node.get_name() for info in self._publishers(topic)
        )
