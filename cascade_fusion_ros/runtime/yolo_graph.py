"""A YOLOv5 network as an ONNX graph."""

import numpy as np
from torch import nn

from cascade_fusion_ros.images import Size
from cascade_fusion_ros.networks.yolov5 import Bottleneck, CrossStage, Head, Join, PoolPyramid, Unit, YoloV5
from cascade_fusion_ros.runtime.graph import Graph, Value


def yolo_graph(network: YoloV5, canvas: Size) -> bytes:
    """From 'images', RGB (1, 3, H, W) in [0, 1], to the head's rows, as YOLOv5's exporter has it."""
    graph = Graph()
    image = graph.input("images", [1, 3, *canvas[::-1]])
    outputs: list[Value] = []
    for layer, sources in zip(network.layers[:-1], network.sources, strict=False):
        inputs = [outputs[index] for index in sources] if outputs else [image]
        outputs.append(graph.cat(*inputs) if isinstance(layer, Join) else _emit(layer, inputs[0]))
    rows = _head(network.head, [outputs[index] for index in network.sources[-1]], canvas)
    graph.output("rows", rows, [1, "boxes", 5 + len(network.names)])
    return graph.serialise()


def _emit(layer: nn.Module, features: Value) -> Value:
    match layer:
        case nn.Conv2d():
            assert layer.bias is not None
            return features.op(
                "Conv", layer.weight.numpy(), layer.bias.numpy(),
                strides=layer.stride, pads=layer.padding * 2, dilations=layer.dilation, group=layer.groups,
            )  # fmt: skip
        case Unit():
            features = _emit(layer.conv, features)
            return features * features.sigmoid()
        case Bottleneck():
            result = _emit(layer.expand, _emit(layer.reduce, features))
            return features + result if layer.residual else result
        case CrossStage():
            deep = features
            for step in layer.deep:
                deep = _emit(step, deep)
            return _emit(layer.merge, features.graph.cat(deep, _emit(layer.bypass, features)))
        case PoolPyramid():
            levels = [_emit(layer.reduce, features)]
            for _ in range(3):
                levels.append(levels[-1].op("MaxPool", kernel_shape=[layer.window] * 2, pads=[layer.window // 2] * 4))
            return _emit(layer.merge, features.graph.cat(*levels))
    assert isinstance(layer, nn.Upsample)
    return features.zoom(2, "nearest")


def _head(head: Head, levels: list[Value], canvas: Size) -> Value:
    rows = []
    for features, conv, anchors, stride in zip(levels, head.convs, head.anchors.numpy(), head.strides, strict=True):
        width, height = canvas[0] // stride, canvas[1] // stride
        cells = _emit(conv, features).sigmoid().op("Reshape", np.array([1, len(anchors), -1, height * width]))
        corner = np.indices((height, width), np.float32)[::-1].reshape(2, -1)
        centre = cells.slice(0, 2, axis=2) * (2 * stride) + (corner - 0.5) * stride
        extent = cells.slice(2, 4, axis=2)
        cells = cells.graph.cat(
            centre, extent * extent * (4 * anchors[..., None]), cells.slice(4, 1 << 30, axis=2), axis=2
        )
        rows.append(
            cells.op("Transpose", perm=[0, 1, 3, 2]).op("Reshape", np.array([1, len(anchors) * height * width, -1]))
        )
    return rows[0].graph.cat(*rows)
