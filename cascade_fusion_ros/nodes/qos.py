"""The QoS of every image topic: a shallow queue, reliable or best effort."""

from typing import Any

from rclpy.qos import QoSProfile, ReliabilityPolicy

try:
    from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import PublisherEventCallbacks, SubscriptionEventCallbacks

QUEUE_DEPTH = 5


def _profile(reliability: str) -> QoSProfile:
    return QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy[reliability.upper()])


def publisher_options(reliability: str) -> dict[str, Any]:
    # Each QoS event slows every turn of the executor, and a reliable publisher suits all readers.
    events = PublisherEventCallbacks(use_default_callbacks=reliability != "reliable")
    return {"qos_profile": _profile(reliability), "event_callbacks": events}


def subscription_options(reliability: str) -> dict[str, Any]:
    # rclpy's own warning would fire just before we match a best-effort publisher.
    events = SubscriptionEventCallbacks(use_default_callbacks=False)
    return {"qos_profile": _profile(reliability), "event_callbacks": events}
