"""A YOLOv5 as an ONNX graph, written straight from its layout, so that a CPU needs no PyTorch and no cache.

Its inputs are RGB in [0, 1], of any size that the stride divides, and with an adapter the `thermal_input`. Its outputs
are the logits of each of the head's levels. A test checks it against `yolov5.py` and `two_stream.py`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.networks.adapter_file import THERMAL_STEM, AdapterFile
from cascade_fusion_ros.networks.yolov5_layout import MERGE_LAYER, Layer, Layout, class_channels

IMAGE_INPUT, THERMAL_INPUT = "images", "thermal"
_OPSET, _IR_VERSION = 13, 7
_MIX = Layer("conv", options={"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1})


class _GraphBuilder:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, weights: Mapping[str, Array], stream_relu: bool) -> None:
        self._stream_relu = stream_relu
        self.nodes: list[onnx.NodeProto] = []
        self.constants = {**weights, "doubling": np.array([1, 1, 2, 2], np.float32)}

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [result], **attributes))
        return result

    def concatenated(self, *inputs: str) -> str:
        return self.node("Concat", *inputs, axis=1)

    def layer(self, layer: Layer, name: str, *inputs: str) -> str:
        def through(features: str, *parts: str) -> str:
            for part in parts:
                features = self.layer(layer.parts[part], f"{name}.{part}", features)
            return features

        features, options = inputs[0], layer.options
        match layer.kind:
            case "conv":
                shape = {"strides": options["stride"], "pads": options["padding"] * 2, "dilations": options["dilation"]}
                return self.node("Conv", features, f"{name}.weight", f"{name}.bias", group=options["groups"], **shape)
            case "conv_block":
                features = through(features, "conv")
                if self._stream_relu and int(name.split(".")[1]) <= MERGE_LAYER:
                    return self.node("Relu", features)  # ONNX Runtime fuses this with the convolution.
                return self.node("Mul", features, self.node("Sigmoid", features))
            case "bottleneck" if not self.constants[f"{name}.reduce.conv.bias"].size:
                return features  # Pruning has left only the residual connection.
            case "bottleneck":
                result = through(features, "reduce", "expand")
                return self.node("Add", features, result) if options["residual"] else result
            case "c3":
                *deep, bypass, merge = layer.parts
                return through(self.concatenated(through(features, *deep), through(features, bypass)), merge)
            case "sppf":
                levels, side = [through(features, "reduce")], options["window"]
                for _ in range(3):
                    levels.append(self.node("MaxPool", levels[-1], kernel_shape=[side] * 2, pads=[side // 2] * 4))
                return through(self.concatenated(*levels), "merge")
            case "upsample":
                nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return self.node("Resize", features, "", "doubling", **nearest)
        return self.concatenated(*inputs)

    def merged_with_thermal(self, layout: Layout, features: str) -> str:
        thermal = THERMAL_INPUT
        for index, layer in enumerate(layout.layers[: MERGE_LAYER + 1]):
            thermal = self.layer(layer, f"thermal.{index}", thermal)
        return self.node("Add", features, self.layer(_MIX, "mix", self.concatenated(features, thermal)))


def _weights(layout: Layout, adapter: AdapterFile | None) -> dict[str, Array]:
    """The network's weights, under the names of `TwoStream`'s parameters."""
    weights: dict[str, Array] = {}
    for index, layer in enumerate(layout.layers):
        weights |= layer.named_weights(f"visible.{index}")
    if adapter is None:
        return weights
    for index, layer in enumerate(layout.layers[: MERGE_LAYER + 1]):
        weights |= layer.named_weights(f"thermal.{index}")
    weights[THERMAL_STEM] = weights[THERMAL_STEM].sum(1, keepdims=True)
    channels = len(weights[f"thermal.{MERGE_LAYER}.merge.conv.bias"])
    weights["mix.weight"] = np.zeros((channels, 2 * channels, 1, 1), np.float32)
    weights["mix.bias"] = np.zeros(channels, np.float32)
    return adapter.added_to(weights)


def write_graph(layout: Layout, adapter: AdapterFile | None, classes: Sequence[int]) -> onnx.ModelProto:
    """`classes` are indices into the classes that the adapter keeps. The head computes no others, which saves time."""
    names = adapter.class_names(layout.names) if adapter else layout.names
    weights, (*body, head), head_name = _weights(layout, adapter), layout.layers, f"visible.{len(layout.layers) - 1}"
    for name in head.named_weights(head_name):
        weights[name] = weights[name][class_channels(len(weights[name]), len(names), classes)]

    builder, outputs = _GraphBuilder(weights, stream_relu=bool(adapter and adapter.pruning)), list[str]()
    for index, layer in enumerate(body):
        inputs = [outputs[source] for source in layout.sources[index]] if outputs else [IMAGE_INPUT]
        features = builder.layer(layer, f"visible.{index}", *inputs)
        outputs.append(builder.merged_with_thermal(layout, features) if adapter and index == MERGE_LAYER else features)
    levels = [
        builder.layer(conv, f"{head_name}.{part}", outputs[source])
        for (part, conv), source in zip(head.parts.items(), layout.sources[-1], strict=True)
    ]

    planes = {IMAGE_INPUT: 3, THERMAL_INPUT: 1} if adapter else {IMAGE_INPUT: 3}
    graph = helper.make_graph(
        builder.nodes,
        "yolov5",
        [_floats(name, [1, channels, "height", "width"]) for name, channels in planes.items()],
        [_floats(name, None) for name in levels],
        [numpy_helper.from_array(values, name) for name, values in builder.constants.items() if values.size],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)


def _floats(name: str, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def decode(levels: Sequence[Array], layout: Layout, min_objectness: float) -> Array:
    """Decode the graph's logits as `yolov5.Head` does, but only for the anchors above `min_objectness`."""
    rows = []
    with np.errstate(divide="ignore"):  # The logits of 0 and 1 are infinite.
        min_logit = np.log(max(min_objectness, 0)) - np.log1p(-min_objectness)
    for logits, stride, anchors_px in zip(levels, layout.strides, layout.anchors_px, strict=True):
        cells = logits.reshape(len(anchors_px), -1, *logits.shape[2:])
        anchor, y, x = np.unravel_index(np.flatnonzero(cells[:, 4] > min_logit), cells[:, 4].shape)
        found = _sigmoid(cells[anchor, :, y, x])
        found[:, :2] = (2 * found[:, :2] - 0.5 + np.stack([x, y], axis=1)) * stride
        found[:, 2:4] = 4 * found[:, 2:4] ** 2 * anchors_px[anchor]
        rows.append(found)
    return np.concatenate(rows)


def _sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logits / 2)  # Unlike exp, this cannot overflow.
