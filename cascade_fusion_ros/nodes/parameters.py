"""Settings as ROS parameters."""

import difflib
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.parameters import NODES, Parameters, is_ros_own
from cascade_fusion_ros.base.settings import flatten, limits
from cascade_fusion_ros.rig.source import RigSource

_OURS = {name for names in NODES.values() for name in names}


class Vehicle:
    """What the nodes of one process share: the tree of settings, and the rig that follows from it."""

    def __init__(self, as_run: Callable[[Parameters], Parameters] = lambda tree: tree) -> None:
        """`as_run` fills in what the process has no node for."""
        self._as_run, self._lock = as_run, threading.Lock()
        self.parameters = as_run(Parameters())
        self.rig = RigSource(self.parameters)

    def change(self, edit: Callable[[Parameters], Parameters], apply: Callable[[Parameters], None]) -> None:
        """If the rig or `apply` refuses the edited tree, nothing changes."""
        with self._lock:
            parameters = self._as_run(edit(self.parameters))
            with self.rig.changing(parameters):
                apply(parameters)
            self.parameters = parameters


def given_parameters(node: Node, kind: str) -> dict[str, Any]:
    """Takes back our own among the overrides, which the node must have declared itself."""
    given: dict[str, Any] = {}
    for name, parameter in node.get_parameters_by_prefix("").items():
        if name in NODES[kind]:
            given[name] = parameter.value
            node.undeclare_parameter(name)
        elif not is_ros_own(name):
            _judge_stranger(node, name, NODES[kind])
    return given


def declare(node: Node, kind: str, values: Mapping[str, Any], fixed: Collection[str]) -> None:
    for name, value in values.items():
        descriptor = _descriptor(NODES[kind][name], read_only=name in fixed)
        node.declare_parameter(name, value, descriptor, ignore_override=True)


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
