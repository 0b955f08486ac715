"""The one tree of settings that the nodes, the commands and Python all run on, and the reader of ROS's files."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic.fields import FieldInfo

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import read_yaml
from cascade_fusion_ros.base.settings import (
    DetectorSettings,
    FaultSettings,
    FusionSettings,
    GroundSettings,
    Settings,
    TrackerSettings,
    VisibleSettings,
    build,
    flatten,
    leaves,
)

GROUND = dict(leaves(GroundSettings))
# Each node's parameters, by their dotted names.
NODES: dict[str, dict[str, FieldInfo]] = {
    "fusion_node": dict(leaves(FusionSettings)) | GROUND,
    "detector_node": dict(leaves(DetectorSettings)) | GROUND,
    "tracker_node": dict(leaves(TrackerSettings)) | GROUND,
}
_FUSION, _DETECTOR = NODES["fusion_node"], NODES["detector_node"]
_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides.")


class Parameters(Settings):
    ground: GroundSettings = GroundSettings()
    fusion: FusionSettings = FusionSettings()
    detector: DetectorSettings | None = None  # without it, the pipeline only fuses

    def changed(self, values: Mapping[str, Any], what: str = "setting") -> "Parameters":
        """With these values, each for every stage that has its name. Giving `weights` adds the detector."""
        flat = flatten(values)
        if unknown := flat.keys() - _FUSION.keys() - _DETECTOR.keys():
            raise InputError(f"bad {what}: {min(unknown)}: there is no such name")
        tree = self.of_node("fusion_node", _among(flat, _FUSION), what)
        if self.detector is None and "weights" in flat:
            same_device = tree.fusion.model_dump(include={"device", "threads", "compile"})
            tree = tree.of_node("detector_node", same_device, what)
        if tree.detector is not None:
            return tree.of_node("detector_node", _among(flat, _DETECTOR), what)
        if idle := flat.keys() - _FUSION.keys():
            raise InputError(f"{min(idle)} is for the detector, which runs only with weights; give those too")
        return tree

    def of_node(self, node: str, values: Mapping[str, Any], what: str = "parameter") -> "Parameters":
        """With these values of one node's parameters."""
        branch, kind = ("fusion", FusionSettings) if node == "fusion_node" else ("detector", DetectorSettings)
        own = {name: value for name, value in values.items() if name not in GROUND}
        ground = build(GroundSettings, self.ground.model_dump() | _among(values, GROUND), what)
        stage = build(kind, flatten((getattr(self, branch) or kind()).model_dump()) | own, what)
        return self.model_copy(update={"ground": ground, branch: stage})

    def started_with(self, node: str, values: Mapping[str, Any], what: str = "parameter") -> "Parameters":
        """The same for a node's first values, in which a default does not undo what another node was told."""
        told = {name: x for name, x in values.items() if name not in GROUND or x != GROUND[name].default}
        return self.of_node(node, told, what)

    def values(self, node: str) -> dict[str, Any]:
        """One node's parameters."""
        stage = self.fusion if node == "fusion_node" else self.detector or DetectorSettings()
        return _among(flatten(stage.model_dump()) | self.ground.model_dump(), NODES[node])

    def changes_the_detector(self) -> bool:
        """Whether anything that only the detector has is not at its default."""
        own = {name: value for name, value in self.values("detector_node").items() if name not in _FUSION}
        return any(value != _DETECTOR[name].default for name, value in own.items())

    def without_fusion(self) -> "Parameters":
        """For a node whose input is a rig of one visible camera."""
        detector = self.detector or DetectorSettings()
        visible, faults = VisibleSettings(**dict(detector.input)), FaultSettings(**dict(detector.faults))
        return self.model_copy(update={"fusion": FusionSettings(cameras="visible", visible=visible, faults=faults)})


def _among(values: Mapping[str, Any], names: Mapping[str, FieldInfo]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def is_ros_own(name: str) -> bool:
    return name.startswith(_ROS_OWN)


class _Section(NamedTuple):
    """Whom a part of a parameter file is for, such as /car/**/fusion_node."""

    namespace: tuple[str, ...]  # without its wildcards
    node: str
    has_wildcard: bool

    @classmethod
    def of(cls, pattern: str) -> "_Section":
        *namespace, node = re.split("[./]", pattern)
        return cls(tuple(name for name in namespace if name.strip("*")), node, "*" in pattern)

    def gives(self, node: str, name: str) -> bool:
        """What is for all nodes counts only under a name that this one has."""
        return name in NODES[node] if self.node.endswith("*") else self.node == node and not is_ros_own(name)

    def reaches(self, namespace: tuple[str, ...]) -> bool:
        return set(self.namespace) <= set(namespace) if self.has_wildcard else self.namespace == namespace


def _rigs_namespace(sections: Collection[_Section], path: Path) -> tuple[str, ...]:
    """Sections that name our nodes tell it first, since a wildcard may be meant for other nodes."""
    naming = [x for x in sections if x.node in NODES and (x.namespace or not x.has_wildcard)] or sections
    namespace = max((x.namespace for x in naming), key=len, default=())
    if others := {x.namespace for x in naming if not x.reaches(namespace)}:
        rigs = sorted("/" + "/".join(x) for x in others | {namespace})
        raise InputError(f"{path} has the nodes of {' and '.join(rigs)}; give a file with one rig's")
    return namespace


def read_parameters(path: Path) -> dict[str, dict[str, Any]]:
    """What a ROS parameter file gives to fusion_node and to detector_node."""
    given: dict[str, dict[str, Any]] = {"fusion_node": {}, "detector_node": {}}
    entries = []
    for key, value in flatten(read_yaml(path)).items():
        pattern, marker, name = key.partition(".ros__parameters.")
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
