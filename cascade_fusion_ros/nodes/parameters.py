"""Declaring our settings as ROS parameters, and catching misspelt names among the overrides."""

import difflib
import sys
from collections.abc import Collection
from functools import cache
from itertools import pairwise
from pathlib import Path

import yaml
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.parameters import NODES, Parameters, is_ros_own
from cascade_fusion_ros.base.settings import flatten, limits

_ALL_NAMES = {name for names in NODES.values() for name in names}
_TEXT_OR_NUMBER = ("boxes.person_class",)


def declare_settings(node: Node, kind: str, read_only: Collection[str]) -> Parameters:
    """Validate the overrides, which the node must have declared automatically, and declare every setting of `kind`."""
    overrides = {}
    for name, parameter in node.get_parameters_by_prefix("").items():
        if name in NODES[kind]:
            overrides[name] = parameter.value
            node.undeclare_parameter(name)
        elif not is_ros_own(name):
            _check_unknown_name(node, name, NODES[kind])
    settings = Parameters().of_node(kind, overrides)
    for name, value in settings.values(kind).items():
        descriptor = _descriptor(NODES[kind][name])
        descriptor.read_only, descriptor.dynamic_typing = name in read_only, name in _TEXT_OR_NUMBER
        node.declare_parameter(name, value, descriptor, ignore_override=True)
    return settings


def _check_unknown_name(node: Node, name: str, known: Collection[str]) -> None:
    """A likely misspelling stops the node, unless the parameter may be meant for another node."""
    similar = difflib.get_close_matches(name.lower(), known, 1, 0.8)
    patterns = [pattern for pattern, other in _file_entries() if other == name]
    names_this_node = any(pattern.endswith(node.get_name()) for pattern in patterns)
    if name in _ALL_NAMES and not names_this_node:
        return
    if names_this_node or not patterns:
        if similar:
            raise InputError(f"bad parameter: there is no '{name}'; did you mean '{similar[0]}'?")
        node.get_logger().warning(f"ignoring the unknown parameter '{name}'")
    elif similar:
        node.get_logger().info(f"leaving '{name}' to other nodes; ours is called '{similar[0]}'")


@cache
def _file_entries() -> list[tuple[str, str]]:
    """The node pattern and the name of each parameter in the files. rclpy does not tell which came under /**."""
    paths = [path for flag, path in pairwise(sys.argv) if flag == "--params-file"]
    # ROS has validated the files already, and it allows a key to appear twice.
    keys = (key for path in paths for key in flatten(yaml.load(Path(path).read_bytes(), yaml.BaseLoader) or {}))
    return [key.partition(".ros__parameters.")[::2] for key in keys]


def _descriptor(field: FieldInfo) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(description=field.description)
    low, high = limits(field) or (-sys.float_info.max, sys.float_info.max)
    if field.annotation is float:
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    elif field.annotation is int:
        descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
    return descriptor
