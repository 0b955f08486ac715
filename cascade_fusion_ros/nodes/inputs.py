"""A subscription that adapts to its publisher's transport and QoS, and can say why nothing arrives."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rclpy.utilities import get_rmw_implementation_identifier

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor
from cascade_fusion_ros.base.settings import TopicSettings
from cascade_fusion_ros.cameras.video_topics import VideoTopic
from cascade_fusion_ros.messages.definitions import IMAGE_TYPES
from cascade_fusion_ros.messages.wire import COMPRESSED_IMAGE, IMAGE, read_message
from cascade_fusion_ros.nodes.endpoints import installed_type, subscription_options, why_unusable
from cascade_fusion_ros.nodes.environment import large_message_advice

_TRANSPORT_TYPES = {"auto": IMAGE_TYPES, "raw": IMAGE_TYPES[:1], "compressed": IMAGE_TYPES[1:]}
_TRANSPORT_SUFFIXES = ("", "/compressed", "/ffmpeg", "/foxglove")
_PACKET_QUEUE_DEPTH = 30  # video packets are small, and losing one loses every image until the next key frame
_NEVER_AN_INPUT = re.compile(r"/(preview|enhanced|tracks)/|/detections/image$")  # among our nodes' own outputs
_MAX_TOPICS_LISTED = 8
_LISTING_PERIOD_S = 1.0  # listing all topics is slow on a vehicle with hundreds of them


class _Connection(NamedTuple):
    topic: str
    type: str
    reliability: str
    latched: bool = False


class InputSubscription:
    """Passes each message to `callback` as `read_message` gives it. Call `follow` a few times a second.

    Without a `type_name`, the messages are images by any transport. `group` is the prefix of the input's parameters,
    and its name in the monitor.
    """

    def __init__(
        self, node: Node, monitor: Monitor, topic: str, callback: Callable[[Any], None], settings: TopicSettings,
        group: str, type_name: str | None = None,
    ) -> None:  # fmt: skip
        self.settings = settings  # a change takes effect at the next `follow`
        self._node, self._monitor, self._callback = node, monitor, callback
        self._group, self._type_name = group, type_name
        self._declared_topic, self.topic = topic, node.resolve_topic_name(topic)
        self._connection: _Connection | None = None
        self._subscription: Any = None
        self._discovery_subscription: Any = None
        self._candidates: list[str] = []
        self._listed_at = -math.inf
        self._video = VideoTopic()
        self.follow()

    @property
    def best_effort(self) -> bool:
        """Whether raw images arrive best effort, which loses many of them."""
        connection = self._connection
        return connection is not None and (connection.type, connection.reliability) == (IMAGE, "best_effort")

    def _publishers(self, topic: str) -> list[Any]:
        return list(self._node.get_publishers_info_by_topic(topic))

    def _accepted_types(self) -> Sequence[str]:
        return [self._type_name] if self._type_name else _TRANSPORT_TYPES[getattr(self.settings, "transport", "auto")]

    def _offers(self) -> Iterator[tuple[str, str, list[Any]]]:
        """Each published topic and type that could serve, with its publishers. The best comes first."""
        for suffix in [""] if self._type_name else _TRANSPORT_SUFFIXES:
            publishers = self._publishers(self.topic + suffix)
            for type_name in self._accepted_types():
                if matching := [info for info in publishers if info.topic_type == type_name]:
                    yield self.topic + suffix, type_name, matching

    def follow(self) -> None:
        """Subscribe again if the publishers have changed.

        A reliable subscription gets nothing from a best-effort publisher, and a best-effort subscription loses
        most large messages from a reliable one. So the reliability must match.
        """
        types, usable = self._accepted_types(), (offer for offer in self._offers() if not why_unusable(offer[1]))
        topic, type_name, publishers = next(usable, (self.topic, types[0], []))
        reliability: str = self.settings.reliability
        if reliability == "auto":
            lossy = any(info.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for info in publishers)
            reliability = "best_effort" if lossy else "reliable"
        # A CameraInfo may have been published only once, for all later subscribers.
        latched = all(info.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for info in publishers)
        wanted = _Connection(topic, type_name, reliability, bool(self._type_name and publishers and latched))
        self._discover_compressed(not publishers and COMPRESSED_IMAGE in types and not topic.endswith("/compressed"))
        previous = self._connection
        if self._subscription:
            if previous == wanted or not publishers:
                return
            self._node.destroy_subscription(self._subscription)
            self._subscription = None
            if previous and previous.topic == topic and previous.type != type_name:
                return  # DDS keeps the topic's old type until the executor has released the subscription
        if previous:
            self._node.get_logger().info(f"reading {topic} as {type_name.rpartition('/')[2]}, {reliability}")
        self._subscription, self._connection = self._subscribe(wanted), wanted

    def _subscribe(self, connection: _Connection) -> Any:
        name = self._declared_topic if connection.topic == self.topic else connection.topic
        durability = DurabilityPolicy.TRANSIENT_LOCAL if connection.latched else DurabilityPolicy.VOLATILE
        options = subscription_options(self._node, name, connection.reliability, durability=durability)
        if connection.type in _TRANSPORT_TYPES["compressed"]:
            options["qos_profile"].depth = _PACKET_QUEUE_DEPTH
        callback = partial(self._on_bytes, connection.type)
        return self._node.create_subscription(installed_type(connection.type), name, callback, raw=True, **options)

    def _discover_compressed(self, wanted: bool) -> None:
        """A discovery server tells a node only about the topics that it subscribes to."""
        if wanted and not self._discovery_subscription:
            connection = _Connection(f"{self.topic}/compressed", COMPRESSED_IMAGE, "best_effort")
            self._discovery_subscription = self._subscribe(connection)
        elif self._discovery_subscription and not wanted:
            self._node.destroy_subscription(self._discovery_subscription)
            self._discovery_subscription = None

    def close(self) -> None:
        self._discover_compressed(False)
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _on_bytes(self, type_name: str, data: bytes) -> None:
        try:
            message = read_message(data, type_name)
            for decoded in [message] if self._type_name else self._video.read(message):
                self._callback(decoded)
        except FrameError as error:
            self._monitor.drop_frame(error, self._group, self.topic)

    def suggested_remap(self) -> str | None:
        """If the topic has no publisher and others of its type do: how to select one of them."""
        if self._publishers(self.topic):
            return None
        if time.monotonic() - self._listed_at > _LISTING_PERIOD_S:
            types, self._listed_at = {self._type_name} if self._type_name else set(IMAGE_TYPES), time.monotonic()
            self._candidates = sorted(
                topic
                for topic, topic_types in self._node.get_topic_names_and_types()
                if types & set(topic_types)
                and not _NEVER_AN_INPUT.search(topic)
                and any(info.node_name != self._node.get_name() for info in self._publishers(topic))
            )
        listing = ", ".join(self._candidates[:_MAX_TOPICS_LISTED])
        return f"remap {self._declared_topic} to one of {listing}" if listing else None

    def explain_silence(self) -> Fault:
        cause, message = self._why_silent()
        return Fault(cause, Level.ERROR, message, self._group)

    def _why_silent(self) -> tuple[Cause, str]:
        assert self._connection
        topic, type_name = self._connection.topic, self._connection.type
        publishers = self._publishers(topic)
        matching = [info for info in publishers if info.topic_type == type_name]
        if not matching and (offer := next(self._offers(), None)) and (why := why_unusable(offer[1])):
            return Cause.WRONG_TYPE, f"{offer[0]} carries {offer[1]}, but {why}"
        if not publishers:
            remap = self.suggested_remap() or f"remap {self._declared_topic}"
            return Cause.NO_PUBLISHER, f"no publisher on {self.topic}; start its driver, or {remap}"
        if not matching:
            remedy = "convert its messages" if self._type_name else f"set {self._group}.transport to auto"
            mismatch = f"{topic} carries {publishers[0].topic_type}, not {type_name}"
            return Cause.WRONG_TYPE, f"wrong type: {mismatch}; remap {self._declared_topic}, or {remedy}"
        reliable = self._subscription and self._subscription.qos_profile.reliability == ReliabilityPolicy.RELIABLE
        if reliable and {info.qos_profile.reliability for info in matching} == {ReliabilityPolicy.BEST_EFFORT}:
            remedy = f"set {self._group}.reliability to auto"
            return Cause.INCOMPATIBLE_QOS, f"incompatible QoS: {topic} is published best effort; {remedy}"
        remedy = "check that node" if self._type_name else "check the camera"
        if not (self._type_name or self.best_effort):  # `active_faults` adds this advice for a best-effort camera
            remedy += f", and {large_message_advice(get_rmw_implementation_identifier())}"
        return Cause.NO_FRAMES, f"no frames on {topic}, though it has a publisher; {remedy}"
