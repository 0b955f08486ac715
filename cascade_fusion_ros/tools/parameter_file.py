"""Reading a vehicle's ROS parameter file without ROS, so that the commands run on the same settings as the nodes."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import read_yaml
from cascade_fusion_ros.base.parameters import NODES, is_ros_own
from cascade_fusion_ros.base.settings import flatten


class _Section(NamedTuple):
    """The node pattern that heads a section of a parameter file, such as /car/**/fusion_node."""

    namespace: tuple[str, ...]  # without its wildcards
    node: str
    has_wildcard: bool

    @classmethod
    def of(cls, pattern: str) -> "_Section":
        *namespace, node = re.split("[./]", pattern)
        return cls(tuple(name for name in namespace if name.strip("*")), node, "*" in pattern)

    def gives(self, node: str, name: str) -> bool:
        """Whether the section sets this parameter. A section for all nodes may also hold other nodes' parameters."""
        return name in NODES[node] if self.node.endswith("*") else self.node == node and not is_ros_own(name)

    def reaches(self, namespace: tuple[str, ...]) -> bool:
        return set(self.namespace) <= set(namespace) if self.has_wildcard else self.namespace == namespace


def _rigs_namespace(sections: Collection[_Section], path: Path) -> tuple[str, ...]:
    """The namespace of the rig. Sections that name our nodes decide, since a wildcard may be meant for others."""
    naming = [x for x in sections if x.node in NODES and (x.namespace or not x.has_wildcard)] or sections
    namespace = max((x.namespace for x in naming), key=len, default=())
    if others := {x.namespace for x in naming if not x.reaches(namespace)}:
        rigs = sorted("/" + "/".join(x) for x in others | {namespace})
        raise InputError(f"{path} has the nodes of {' and '.join(rigs)}; give a file with one rig's")
    return namespace


def read_parameters(path: Path) -> dict[str, dict[str, Any]]:
    """Return the values that a ROS parameter file gives to fusion_node and to detector_node."""
    given: dict[str, dict[str, Any]] = {"fusion_node": {}, "detector_node": {}}
    entries = []
    for key, value in flatten(read_yaml(path)).items():
        pattern, marker, name = key.partition(".ros__parameters.")
        if not marker and (misspelt := re.search(r"(?i)(?:^|\.)(ros[_ -]*param\w*)\.", key)):
            raise InputError(f"{path} has '{misspelt[1]}'; ROS reads only 'ros__parameters', with two underscores")
        section = _Section.of(pattern)
        if marker and (section.node in given or section.node.endswith("*")):
            entries.append((section, name, value))
    if not entries:
        raise InputError(f"{path} has no ros__parameters for fusion_node, detector_node or /**")
    ours = [(section, node, name, x) for section, name, x in entries for node in given if section.gives(node, name)]
    namespace = _rigs_namespace([section for section, *_ in ours], path)
    for section, node, name, value in ours:
        if section.reaches(namespace):
            given[node][name] = value
    return given
