"""The detector's network as an ONNX graph."""

from typing import Any

import onnx
import torch

from cascade_fusion_ros.inference.export import PLANE_AXES, to_onnx
from cascade_fusion_ros.networks.two_stream import TwoStream


def detector_graph(network: Any) -> onnx.ModelProto:
    """For any size, as YOLOv5's exporter has it: from RGB `images` in [0, 1], and any `heat`, to the head's rows."""
    inputs = {"images": torch.zeros(1, 3, 2 * network.stride, 2 * network.stride)}
    inputs |= {"heat": inputs["images"][:, :1].clone()} if isinstance(network, TwoStream) else {}
    axes = {**dict.fromkeys(inputs, PLANE_AXES), "rows": {1: "boxes", 2: "columns"}}
    graph = to_onnx(network, inputs, ["rows"], dynamic_axes=axes)
    onnx.helper.set_model_props(graph, {"stride": str(network.stride), "names": str(dict(enumerate(network.names)))})
    return graph
