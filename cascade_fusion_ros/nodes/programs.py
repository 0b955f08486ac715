"""The nodes of each program, and what joins them."""

from collections.abc import Iterator
from typing import Any

from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.nodes.detector import DetectorNode, LoneDetectorNode
from cascade_fusion_ros.nodes.fusion import FusionNode
from cascade_fusion_ros.nodes.parameters import Vehicle
from cascade_fusion_ros.nodes.tracker import TrackerNode
from cascade_fusion_ros.nodes.worker import Slot
from cascade_fusion_ros.pipeline.fusion import Fused


def fusion_node() -> Iterator[Any]:
    yield FusionNode(Vehicle(), Slot[Fused]())


def fusion_detector_nodes() -> Iterator[Any]:
    vehicle, pictures = Vehicle(), Slot[Fused]()
    yield FusionNode(vehicle, pictures)
    yield DetectorNode(vehicle, pictures)


def detector_node() -> Iterator[Any]:
    yield LoneDetectorNode(Vehicle(Parameters.without_fusion))


def tracker_node() -> Iterator[Any]:
    yield TrackerNode(Vehicle(Parameters.without_fusion))
