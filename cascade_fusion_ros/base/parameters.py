"""The one tree of settings that the nodes, the commands and Python all run on, and the reader of ROS's files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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


def read_parameters(path: Path) -> dict[str, dict[str, Any]]:
    """What a ROS parameter file gives to fusion_node and to detector_node."""
    given: dict[str, dict[str, Any]] = {"fusion_node": {}, "detector_node": {}}
    rigs, found = set(), False
    for key, value in flatten(read_yaml(path)).items():
        section, marker, name = key.partition(".ros__parameters.")
        *namespace, node = re.split("[./]", section)
        if not marker or not (node in given or node.endswith("*")):
            continue
        found = True
        if node in given and not is_ros_own(name):
            given[node][name] = value
        for each in given if node.endswith("*") else ():
            given[each] |= _among({name: value}, NODES[each])
        if "*" not in section:
            rigs.add("/" + "/".join(filter(None, namespace)))
    if not found:
        raise InputError(f"{path} has no ros__parameters for fusion_node, detector_node or /**")
    if len(rigs) > 1:
        raise InputError(f"{path} has the nodes of {' and '.join(sorted(rigs))}; give a file with one rig's")
    return given
