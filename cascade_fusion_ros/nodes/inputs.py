"""A subscription that follows its publisher's type and reliability, and can say why it is silent."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, FusionError
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor
from cascade_fusion_ros.base.settings import TopicSettings
from cascade_fusion_ros.cameras.video_topics import VideoTopic
from cascade_fusion_ros.messages.definitions import IMAGE_TYPES
from cascade_fusion_ros.messages.wire import COMPRESSED_IMAGE, IMAGE, read_message
from cascade_fusion_ros.nodes.messages import installed_type
from cascade_fusion_ros.nodes.qos import subscription_options

_TRANSPORTS = {"auto": IMAGE_TYPES, "raw": IMAGE_TYPES[:1], "compressed": IMAGE_TYPES[1:]}
_SUFFIXES = ("", "/compressed", "/ffmpeg", "/foxglove")
_PACKETS_QUEUED = 30  # they are small, and one that is lost costs every picture until the next key frame


def _why_unusable(kind: str) -> str | None:
    try:
        installed_type(kind)
    except ImportError:
        return f"its package is not installed; install {kind.partition('/')[0]}, and start again"
    except FusionError as error:
        return str(error)
    return None


class InputSubscription:
    """Messages reach the callback as `wire` reads them. Without a `kind`, they are images by any transport.

    `group` is the name of its settings, and of its frames in the monitor.
    """

    def __init__(
        self, node: Node, monitor: Monitor, topic: str, callback: Callable[[Any], None], settings: TopicSettings,
        group: str, kind: str | None = None,
    ) -> None:  # fmt: skip
        self._node, self._monitor, self._callback, self._settings = node, monitor, callback, settings
        self._group, self._kind = group, kind
        self._declared, self.topic = topic, node.resolve_topic_name(topic)
        self._subscription: Any = None
        self._scout: Any = None
        self._video = VideoTopic()
        self._state: tuple[str, str, str, bool] | None = None
        self.follow()

    def change(self, settings: TopicSettings) -> None:
        self._settings = settings

    @property
    def best_effort(self) -> bool:
        """Whether raw images come so."""
        return self._state is not None and self._state[1:3] == (IMAGE, "best_effort")

    def _publishers(self, topic: str) -> list[Any]:
        return list(self._node.get_publishers_info_by_topic(topic))

    def _kinds(self) -> Sequence[str]:
        return [self._kind] if self._kind else _TRANSPORTS[getattr(self._settings, "transport", "auto")]

    def _offers(self) -> Iterator[tuple[str, str, list[Any]]]:
        """Each topic and type that would do, with its publishers. The best comes first."""
        for topic in [self.topic] if self._kind else [self.topic + suffix for suffix in _SUFFIXES]:
            publishers = self._publishers(topic)
            for kind in self._kinds():
                if matching := [info for info in publishers if info.topic_type == kind]:
                    yield topic, kind, matching

    def follow(self) -> None:
        """Subscribe anew if the publishers have changed.

        A reliable reader gets nothing from a best-effort writer, and a best-effort reader loses
        most large frames from a reliable one.
        """
        kinds, offers = self._kinds(), (offer for offer in self._offers() if not _why_unusable(offer[1]))
        topic, kind, publishers = next(offers, (self.topic, kinds[0], []))
        reliability: str = self._settings.reliability
        if reliability == "auto":
            lossy = any(info.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for info in publishers)
            reliability = "best_effort" if lossy else "reliable"
        # A CameraInfo may have been sent once, for all readers to come.
        kept = (info.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for info in publishers)
        state = topic, kind, reliability, bool(self._kind and publishers and all(kept))
        self._scout_for(not publishers and COMPRESSED_IMAGE in kinds and not topic.endswith("/compressed"))
        if self._subscription and (self._state == state or not publishers):
            return
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None
            if self._state and self._state[1] != kind and self._state[0] == topic:
                return  # DDS keeps the topic's old type until the executor lets go of the reader
        if self._state:
            self._node.get_logger().info(f"reading {topic} as {kind.rpartition('/')[2]}, {reliability}")
        self._subscription, self._state = self._subscribe(*state), state

    def _subscribe(self, topic: str, kind: str, reliability: str, kept: bool) -> Any:
        name = self._declared if topic == self.topic else topic
        durability = DurabilityPolicy.TRANSIENT_LOCAL if kept else DurabilityPolicy.VOLATILE
        options = subscription_options(self._node, name, reliability, durability=durability)
        if kind in _TRANSPORTS["compressed"]:
            options["qos_profile"].depth = _PACKETS_QUEUED
        return self._node.create_subscription(
            installed_type(kind), name, partial(self._on_bytes, kind), raw=True, **options
        )

    def _scout_for(self, wanted: bool) -> None:
        """A discovery server tells a node only of the topics that it subscribes to."""
        if wanted and not self._scout:
            self._scout = self._subscribe(f"{self.topic}/compressed", COMPRESSED_IMAGE, "best_effort", False)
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
            self._monitor.drop_frame(error, self._group, self.topic)
        else:
            for each in [message] if self._kind else self._video.read(message):
                self._callback(each)

    def explain_silence(self) -> Fault:
        cause, message = self._why_silent()
        return Fault(cause, Level.ERROR, message, self._group)

    def _why_silent(self) -> tuple[Cause, str]:
        assert self._state
        topic, kind = self._state[:2]
        reliable = self._subscription and self._subscription.qos_profile.reliability == ReliabilityPolicy.RELIABLE
        publishers = self._publishers(topic)
        matching = [info for info in publishers if info.topic_type == kind]
        if not matching and (offer := next(self._offers(), None)) and (why := _why_unusable(offer[1])):
            return Cause.WRONG_TYPE, f"{offer[0]} carries {offer[1]}, but {why}"
        if not publishers:
            others = [
                name for name, types in self._node.get_topic_names_and_types() if self._is_other_camera(name, types)
            ]
            hint = f" (image topics now: {', '.join(others[:6])})" if others else ""
            return Cause.NO_PUBLISHER, f"no publisher on {topic}; start its driver, or remap {self._declared}{hint}"
        if not matching:
            remedy = f"remap {self._declared}"
            if not self._kind:
                remedy += f", or set {self._group}.transport to auto"
            return Cause.WRONG_TYPE, f"wrong type: {topic} carries {publishers[0].topic_type}, not {kind}; {remedy}"
        if reliable and all(info.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for info in matching):
            return (
                Cause.INCOMPATIBLE_QOS,
                f"incompatible QoS: {topic} is published best effort; set {self._group}.reliability to auto",
            )
        remedy = "check that node" if self._kind else "check the camera, and give its driver our fastdds.xml"
        return Cause.NO_FRAMES, f"no frames on {topic}, though it has a publisher; {remedy}"

    def _is_other_camera(self, topic: str, types: list[str]) -> bool:
        return any(kind in IMAGE_TYPES for kind in types) and any(
            info.node_name != self._node.get_name() for info in self._publishers(topic)
        )
