"""Settings as ROS parameters."""

import difflib
import sys
from collections.abc import Collection
from typing import Any

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from cascade_fusion_ros.errors import InputError
from cascade_fusion_ros.settings import Model, build, flatten, leaves, limits

_ROS_OWN = ("use_sim_time", "start_type_description_service")


def declare(node: Node, model: type[Model], live: Collection[str] = ()) -> Model:
    """Validate and declare a node's parameters. The node must have declared its overrides itself."""
    fields = dict(leaves(model))
    given: dict[str, Any] = {}
    for name, parameter in node.get_parameters_by_prefix("").items():
        if name in fields:
            is_list = isinstance(fields[name].default, list) and isinstance(parameter.value, str)
            given[name] = [parameter.value] if is_list else parameter.value
            node.undeclare_parameter(name)
        elif near := difflib.get_close_matches(name.lower(), fields, 1, 0.8):
            raise InputError(f"bad parameter: there is no '{name}'; did you mean '{near[0]}'?")
        elif name not in _ROS_OWN:  # a file with /** may hold other nodes' parameters
            node.get_logger().warning(f"ignoring the unknown parameter '{name}'")
    settings = build(model, given, "parameter")
    for name, value in flatten(settings.model_dump()).items():
        node.declare_parameter(name, value, _descriptor(fields[name], read_only=name not in live), ignore_override=True)
    return settings


def _descriptor(field: FieldInfo, *, read_only: bool) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(description=field.description, read_only=read_only)
    low, high = limits(field) or (-sys.float_info.max, sys.float_info.max)
    if field.annotation is float:
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    elif field.annotation is int:
        descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
    return descriptor
