"""What it takes to create our publishers and subscriptions: the message's class, and the QoS with its overrides."""

from functools import cache
from importlib import import_module
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rosbags.interfaces import Nodetype

from cascade_fusion_ros.base.errors import FusionError
from cascade_fusion_ros.messages.wire import standard_types

try:
    from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import PublisherEventCallbacks, SubscriptionEventCallbacks

QUEUE_DEPTH = 5


@cache
def installed_type(name: str) -> Any:
    """The rclpy class of a type that we serialise ourselves. Raises if its fields differ from our definition."""
    package, _, class_name = name.split("/")
    installed = getattr(import_module(f"{package}.msg"), class_name)
    fields: Any = standard_types().fielddefs[name][1]
    if list(installed.get_fields_and_field_types()) != [field for field, _ in fields]:
        raise FusionError(f"the installed {name} has other fields than Humble's and Jazzy's, which this release writes")
    for _, (kind, detail) in fields:
        element_kind, element = detail[0] if kind in (Nodetype.ARRAY, Nodetype.SEQUENCE) else (kind, detail)
        if element_kind == Nodetype.NAME:
            installed_type(element)
    return installed


def why_unusable(type_name: str) -> str | None:
    """Why this ROS installation cannot publish or subscribe to a type, if it cannot."""
    try:
        installed_type(type_name)
    except ImportError:
        return f"its package is not installed; install {type_name.partition('/')[0]}, and start again"
    except FusionError as error:
        return str(error)
    return None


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
