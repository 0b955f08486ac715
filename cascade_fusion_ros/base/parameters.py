"""The tree of settings that the nodes, the commands and the Python interface all run on."""

from collections.abc import Mapping
from typing import Any

from pydantic.fields import FieldInfo

from cascade_fusion_ros.base.errors import InputError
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
# The field of `Parameters` that holds each node's settings, and its class.
_BRANCHES: dict[str, tuple[str, type[Settings]]] = {
    "fusion_node": ("fusion", FusionSettings),
    "detector_node": ("detector", DetectorSettings),
    "tracker_node": ("tracker", TrackerSettings),
}
_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides.")


class Parameters(Settings):
    ground: GroundSettings = GroundSettings()
    fusion: FusionSettings = FusionSettings()
    detector: DetectorSettings | None = None  # without it, the pipeline only fuses
    tracker: TrackerSettings | None = None  # only in tracker_node

    def changed(self, values: Mapping[str, Any], what: str = "setting") -> "Parameters":
        """Return a copy in which each value goes to every stage that has its name. `weights` adds the detector."""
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
        """Return a copy with these values of one node's parameters."""
        branch, kind = _BRANCHES[node]
        own = {name: value for name, value in values.items() if name not in GROUND}
        ground = build(GroundSettings, self.ground.model_dump() | _among(values, GROUND), what)
        stage = build(kind, flatten((getattr(self, branch) or kind()).model_dump()) | own, what)
        return self.model_copy(update={"ground": ground, branch: stage})

    def started_with(self, node: str, values: Mapping[str, Any], what: str = "parameter") -> "Parameters":
        """Like `of_node`, but a mounting parameter left at its default keeps the value that another node was given."""
        told = {name: x for name, x in values.items() if name not in GROUND or x != GROUND[name].default}
        return self.of_node(node, told, what)

    def values(self, node: str) -> dict[str, Any]:
        """One node's parameters, by their dotted names."""
        branch, kind = _BRANCHES[node]
        stage = getattr(self, branch) or kind()
        return _among(flatten(stage.model_dump()) | self.ground.model_dump(), NODES[node])

    def without_fusion(self) -> "Parameters":
        """For a node that reads one image topic, which is treated as a rig with only a visible camera."""
        detector = self.detector or DetectorSettings()
        visible = VisibleSettings(**dict((self.tracker or detector).input))
        faults = FaultSettings(**dict(detector.faults))
        fusion = FusionSettings(cameras="visible", visible=visible, faults=faults, mask=detector.mask)
        return self.model_copy(update={"fusion": fusion})


def _among(values: Mapping[str, Any], names: Mapping[str, FieldInfo]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def is_ros_own(name: str) -> bool:
    """Whether ROS itself declares this parameter on every node."""
    return name.startswith(_ROS_OWN)
