"""The QoS of our publishers and subscriptions: a shallow queue, reliable or best effort, with the user's overrides."""

from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

try:
    from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import PublisherEventCallbacks, SubscriptionEventCallbacks

QUEUE_DEPTH = 5


def _options(node: Node, topic: str, role: str, reliability: str, **policies: Any) -> dict[str, Any]:
    """Only policies that the user overrides are declared, since a declared one could not follow a publisher."""
    prefix = f"qos_overrides.{node.resolve_topic_name(topic)}.{role}"
    overridden = [kind for kind in QoSPolicyKind if node.has_parameter(f"{prefix}.{kind.name.lower()}")]
    return {
        "qos_profile": QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy[reliability.upper()], **policies),
        "qos_overriding_options": QoSOverridingOptions(overridden),
    }


def publisher_options(node: Node, topic: str, reliability: str) -> dict[str, Any]:
    # Each QoS event handler slows the executor down, and a reliable publisher is compatible with every subscriber.
    events = PublisherEventCallbacks(use_default_callbacks=reliability != "reliable")
    return _options(node, topic, "publisher", reliability) | {"event_callbacks": events}


def subscription_options(node: Node, topic: str, reliability: str, **policies: Any) -> dict[str, Any]:
    # rclpy's own warning would fire just before we match a best-effort publisher.
    events = SubscriptionEventCallbacks(use_default_callbacks=False)
    return _options(node, topic, "subscription", reliability, **policies) | {"event_callbacks": events}
