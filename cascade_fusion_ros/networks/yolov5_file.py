"""Opening a YOLOv5 .pt file without running any code from it.

The file is a pickled module tree. It is read as stand-ins, and our own layers are built from their attributes.
"""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from cascade_fusion_ros.base.errors import ModelError, one_line
from cascade_fusion_ros.networks.torch_file import StandIn, read_torch_file
from cascade_fusion_ros.networks.yolov5 import Bottleneck, CrossStage, Head, Join, PoolPyramid, Unit, YoloV5


def load_checkpoint(path: Path) -> YoloV5:
    try:
        model = _find_model(read_torch_file(path))
        stored = _children(model.model)
        layers = [_layer(layer) for layer in stored]
        if not isinstance(layers[-1], Head):
            raise ModelError("a YOLOv5 model without a detection head")
        sources = [[layer.f] if isinstance(layer.f, int) else list(layer.f) for layer in stored]
        names = [str(model.names[index]) for index in range(stored[-1].nc)]
    except ModelError as error:
        raise ModelError(f"{path} is {error}; give a YOLOv5 v6 or v7 detection model") from error
    except (RuntimeError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise ModelError(f"{path} is damaged or not a YOLOv5 checkpoint: {one_line(error)[:200]}") from error
    return YoloV5(layers, sources, names).eval()


def _find_model(content: Any) -> Any:
    model = (content.get("ema") or content.get("model")) if isinstance(content, dict) else content
    if not isinstance(model, StandIn):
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


def _layer(stored: Any) -> nn.Module:
    match _kind(stored):
        case "Conv":
            return _unit(stored)
        case "Bottleneck":
            return Bottleneck(_unit(stored.cv1), _unit(stored.cv2), stored.add)
        case "C3":
            deep = [_unit(stored.cv1), *map(_layer, _children(stored.m))]
            return CrossStage(deep, _unit(stored.cv2), _unit(stored.cv3))
        case "SPPF":
            return PoolPyramid(_unit(stored.cv1), _unit(stored.cv2), stored.m.kernel_size)
        case "Upsample" if stored.mode == "nearest" and stored.scale_factor == 2:
            return nn.Upsample(scale_factor=2)
        case "Concat":
            return Join()
        case "Detect":
            strides = stored.stride.float()
            anchors_px = stored.anchors.float() * strides.view(-1, 1, 1)
            return Head([_conv(conv) for conv in _children(stored.m)], anchors_px, strides.int().tolist())
        case "Segment":
            raise ModelError("a segmentation model")
        case "Focus":
            raise ModelError("a YOLOv5 model from v5 or earlier")
        case other:
            raise ModelError(f"a network with a {other} layer")


def _unit(stored: Any) -> Unit:
    if _kind(stored.act) != "SiLU":
        raise ModelError(f"a network with {_kind(stored.act)} activations")
    return Unit(_conv(stored.conv, getattr(stored, "bn", None)))


def _conv(stored: Any, norm: Any = None) -> nn.Conv2d:
    if stored.weight.numel() > stored.weight.untyped_storage().nbytes():  # strides of 0 can claim any size
        raise ValueError("a layer is larger than its stored weights")
    weight = stored.weight.detach().float()
    bias = torch.zeros(len(weight)) if stored.bias is None else stored.bias.detach().float()
    if norm is not None:
        factor = norm.weight.detach().float() / (norm.running_var.float() + norm.eps).sqrt()
        weight = weight * factor.view(-1, 1, 1, 1)
        bias = (bias - norm.running_mean.float()) * factor + norm.bias.detach().float()
    inputs = weight.shape[1] * stored.groups
    conv = nn.Conv2d(
        inputs, len(weight), weight.shape[2:], stored.stride, stored.padding, stored.dilation, stored.groups
    )
    conv.load_state_dict({"weight": weight, "bias": bias})
    return conv
