"""Opening a YOLOv5 .pt file without PyTorch, and without running any code from it.

The file is a pickled module tree. Its objects are read as inert placeholders, whose attributes give the `Layout`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cascade_fusion_ros.base.errors import ModelError, one_line
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.networks.torch_file import Placeholder, read_arrays
from cascade_fusion_ros.networks.yolov5_layout import Layer, Layout

if TYPE_CHECKING:
    from cascade_fusion_ros.networks.yolov5 import YoloV5


def load_checkpoint(path: Path) -> "YoloV5":
    """Open the file as a PyTorch module."""
    from cascade_fusion_ros.networks.yolov5 import YoloV5

    return YoloV5(read_checkpoint(path)).eval()


def read_checkpoint(path: Path) -> Layout:
    """Read the network as float32 arrays, with batch norm folded into the convolutions."""
    try:
        model = _find_model(read_arrays(path))
        stored = _children(model.model)
        layers, head = [_layer(layer) for layer in stored], stored[-1]
        if layers[-1].kind != "head":
            raise ModelError("a YOLOv5 model without a detection head")
        sources = [[layer.f] if isinstance(layer.f, int) else list(layer.f) for layer in stored]
        names = [str(model.names[index]) for index in range(head.nc)]
        strides = _floats(head.stride)
        anchors_px = _floats(head.anchors) * strides[:, None, None]
        layout = Layout(layers, sources, names, strides.astype(int).tolist(), anchors_px)
        _check_wiring(layout)
    except ModelError as error:
        raise ModelError(f"{path} is {error}; give a YOLOv5 v6 or v7 detection model") from error
    except (RuntimeError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise ModelError(f"{path} is damaged or not a YOLOv5 checkpoint: {one_line(error)[:200]}") from error
    return layout


def _check_wiring(layout: Layout) -> None:
    for index, sources in enumerate(layout.sources[1:], 1):
        if not sources or not all(-index <= source < index for source in sources):
            raise ValueError(f"layer {index} reads no earlier layer")
    levels, anchors, _ = layout.anchors_px.shape
    channels = [len(conv.weights["bias"]) for conv in layout.layers[-1].parts.values()]
    if channels != [anchors * (5 + len(layout.names))] * levels or len(layout.sources[-1]) != levels:
        raise ValueError("its head does not fit its anchors and classes")


def _find_model(content: Any) -> Any:
    model = (content.get("ema") or content.get("model")) if isinstance(content, dict) else content
    if not isinstance(model, Placeholder):
        raise ModelError("a bare state dict or other data, with no network structure")
    if type(model).__module__.startswith("ultralytics."):
        raise ModelError("a model of the ultralytics package (YOLOv8 or later, or YOLOv5u)")
    if _kind(model) not in ("Model", "DetectionModel"):
        raise ModelError(f"a {_kind(model)}")
    return model


def _kind(stored: Any) -> str:
    return type(stored).__name__


def _children(stored: Any) -> list[Any]:
    return list(stored._modules.values())


def _layer(stored: Any) -> Layer:
    match _kind(stored):
        case "Conv":
            return _conv_block(stored)
        case "Bottleneck":
            parts = {"reduce": _conv_block(stored.cv1), "expand": _conv_block(stored.cv2)}
            return Layer("bottleneck", parts, {"residual": stored.add})
        case "C3":
            deep = [_conv_block(stored.cv1), *map(_layer, _children(stored.m))]
            parts = {f"deep.{index}": part for index, part in enumerate(deep)}
            return Layer("c3", parts | {"bypass": _conv_block(stored.cv2), "merge": _conv_block(stored.cv3)})
        case "SPPF":
            parts = {"reduce": _conv_block(stored.cv1), "merge": _conv_block(stored.cv2)}
            return Layer("sppf", parts, {"window": int(stored.m.kernel_size)})
        case "Upsample" if stored.mode == "nearest" and stored.scale_factor == 2:
            return Layer("upsample")
        case "Concat":
            return Layer("concat")
        case "Detect":
            return Layer("head", {f"convs.{index}": _conv(conv) for index, conv in enumerate(_children(stored.m))})
        case "Segment":
            raise ModelError("a segmentation model")
        case "Focus":
            raise ModelError("a YOLOv5 model from v5 or earlier")
        case other:
            raise ModelError(f"a network with a {other} layer")


def _conv_block(stored: Any) -> Layer:
    if _kind(stored.act) != "SiLU":
        raise ModelError(f"a network with {_kind(stored.act)} activations")
    return Layer("conv_block", {"conv": _conv(stored.conv, getattr(stored, "bn", None))})


def _conv(stored: Any, norm: Any = None) -> Layer:
    weight = _floats(stored.weight)
    bias = np.zeros(len(weight), np.float32) if stored.bias is None else _floats(stored.bias)
    if norm is not None:
        factor = _floats(norm.weight) / np.sqrt(_floats(norm.running_var) + norm.eps)
        weight = weight * factor[:, None, None, None]
        bias = (bias - _floats(norm.running_mean)) * factor + _floats(norm.bias)
    options = {name: tuple(map(int, getattr(stored, name))) for name in ("stride", "padding", "dilation")}
    return Layer("conv", options=options | {"groups": int(stored.groups)}, weights={"weight": weight, "bias": bias})


def _floats(stored: Any) -> Array:
    if stored.size > stored.base.size:  # With strides of 0, a small file could claim any size.
        raise ValueError("a layer is larger than its stored weights")
    return np.array(stored, np.float32)
