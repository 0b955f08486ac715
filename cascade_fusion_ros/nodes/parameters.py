"""Settings as ROS parameters."""

import difflib
import sys
from collections.abc import Collection
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.settings import (
    DetectorNodeSettings,
    FusionNodeSettings,
    Model,
    build,
    flatten,
    leaves,
    limits,
)

_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides.")
_OURS = {name for model in (FusionNodeSettings, DetectorNodeSettings) for name, _ in leaves(model)}


def declare(node: Node, model: type[Model], fixed: Collection[str]) -> Model:
    """Validate and declare a node's parameters. The node must have declared its overrides itself."""
    fields = dict(leaves(model))
    given: dict[str, Any] = {}
    for name, parameter in node.get_parameters_by_prefix("").items():
        if name in fields:
            is_list = isinstance(fields[name].default, list) and isinstance(parameter.value, str)
            given[name] = [parameter.value] if is_list else parameter.value
            node.undeclare_parameter(name)
        elif not name.startswith(_ROS_OWN):
            _judge_stranger(node, name, fields)
    settings = build(model, given, "parameter")
    for name, value in flatten(settings.model_dump()).items():
        node.declare_parameter(name, value, _descriptor(fields[name], read_only=name in fixed), ignore_override=True)
    return settings


def _judge_stranger(node: Node, name: str, known: Collection[str]) -> None:
    """A near miss stops the node, unless it may be meant for another one."""
    near = difflib.get_close_matches(name.lower(), known, 1, 0.8)
    owners = [owner for owner, other in _from_files() if other == name]
    for_us = any(owner.endswith(node.get_name()) for owner in owners)
    if name in _OURS and not for_us:
        return
    if near and (for_us or not owners):
        raise InputError(f"bad parameter: there is no '{name}'; did you mean '{near[0]}'?")
    if for_us or not owners:
        node.get_logger().warning(f"ignoring the unknown parameter '{name}'")
    elif near:
        node.get_logger().info(f"leaving '{name}' to other nodes; ours is called '{near[0]}'")


@cache
def _from_files() -> list[tuple[str, str]]:
    """The node pattern and the name of each parameter in the files. rclpy does not tell which came under /**."""
    paths = [path for flag, path in pairwise(sys.argv) if flag == "--params-file"]
    # ROS has read them already, and allows a key to stand twice.
    keys = (key for path in paths for key in flatten(yaml.load(Path(path).read_bytes(), yaml.BaseLoader) or {}))
    return [key.partition(".ros__parameters.")[::2] for key in keys]


def _descriptor(field: FieldInfo, *, read_only: bool) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(description=field.description, read_only=read_only)
    low, high = limits(field) or (-sys.float_info.max, sys.float_info.max)
    if field.annotation is float:
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    elif field.annotation is int:
        descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
    return descriptor
