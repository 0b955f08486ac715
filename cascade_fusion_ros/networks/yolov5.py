"""YOLOv5 in PyTorch, with batch norm folded into the convolutions. A `Layout` says how its layers are connected."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.networks.yolov5_layout import Layer, Layout, class_channels


class ConvBlock(nn.Module):
    """A convolution and its activation, which Ultralytics calls Conv."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.activation: nn.Module = nn.SiLU()

    def forward(self, features: Tensor) -> Tensor:
        return cast(Tensor, self.activation(self.conv(features)))


class Bottleneck(nn.Module):
    def __init__(self, reduce: ConvBlock, expand: ConvBlock, residual: bool) -> None:
        super().__init__()
        self.reduce, self.expand, self.residual = reduce, expand, residual

    @property
    def removed(self) -> bool:
        """Whether pruning has left only the residual connection."""
        return self.reduce.conv.out_channels == 0

    def forward(self, features: Tensor) -> Tensor:
        if self.removed:
            return features
        result: Tensor = self.expand(self.reduce(features))
        return features + result if self.residual else result


class C3(nn.Module):
    """A cross-stage partial block: half of the channels go through the bottlenecks, and half around them."""

    def __init__(self, deep: Sequence[nn.Module], bypass: ConvBlock, merge: ConvBlock) -> None:
        super().__init__()
        self.deep, self.bypass, self.merge = nn.Sequential(*deep), bypass, merge

    def forward(self, features: Tensor) -> Tensor:
        return self.merge(torch.cat([self.deep(features), self.bypass(features)], dim=1))


class SPPF(nn.Module):
    """Spatial pyramid pooling: concatenates the features with three successive max poolings of them."""

    def __init__(self, reduce: ConvBlock, merge: ConvBlock, window: int) -> None:
        super().__init__()
        self.reduce, self.merge, self.window = reduce, merge, window

    def forward(self, features: Tensor) -> Tensor:
        levels = [self.reduce(features)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], self.window, 1, self.window // 2))
        return self.merge(torch.cat(levels, dim=1))


class Concat(nn.Module):
    def forward(self, *features: Tensor) -> Tensor:
        return torch.cat(features, dim=1)


class Head(nn.Module):
    """Decodes one row for each anchor: (centre x, centre y, width, height, objectness, class scores...), in pixels."""

    anchors: Tensor

    def __init__(self, convs: Sequence[nn.Module], anchors_px: Tensor, strides: list[int]) -> None:
        super().__init__()
        self.convs, self.strides = nn.ModuleList(convs), strides
        self.register_buffer("anchors", anchors_px)

    def keep_classes(self, classes: Sequence[int]) -> None:
        """Drop the other classes' channels, which are most of the head's work."""
        for conv in self.convs:
            assert isinstance(conv, nn.Conv2d)
            assert conv.bias is not None
            kept = class_channels(conv.out_channels, conv.out_channels // self.anchors.shape[1] - 5, classes)
            conv.weight = nn.Parameter(conv.weight[kept], requires_grad=False)
            conv.bias = nn.Parameter(conv.bias[kept], requires_grad=False)
            conv.out_channels = len(kept)

    def forward(self, *levels: Tensor) -> Tensor:
        rows = []
        for index, (features, conv, stride) in enumerate(zip(levels, self.convs, self.strides, strict=True)):
            batch, _, height, width = features.shape
            cells = conv(features).float().sigmoid().reshape(batch, self.anchors.shape[1], -1, height * width)
            axes = (torch.arange(count, device=features.device) for count in (height, width))
            corner = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1]).flatten(1)
            centre = cells[:, :, :2] * (2 * stride) + (corner.float() - 0.5) * stride
            extent = cells[:, :, 2:4] * cells[:, :, 2:4] * (4 * self.anchors[index, :, :, None])
            rows.append(torch.cat([centre, extent, cells[:, :, 4:]], dim=2).transpose(2, 3).flatten(1, 2))
        return torch.cat(rows, dim=1)


def _module(layer: Layer, layout: Layout) -> nn.Module:
    parts: list[Any] = [_module(part, layout) for part in layer.parts.values()]
    match layer.kind:
        case "conv":
            outputs, inputs, height, width = layer.weights["weight"].shape
            conv = nn.Conv2d(inputs * layer.options["groups"], outputs, (height, width), **layer.options)
            conv.load_state_dict({name: torch.from_numpy(values) for name, values in layer.weights.items()})
            return conv
        case "conv_block":
            return ConvBlock(*parts)
        case "bottleneck":
            return Bottleneck(*parts, **layer.options)
        case "c3":
            return C3(parts[:-2], *parts[-2:])
        case "sppf":
            return SPPF(*parts, **layer.options)
        case "upsample":
            return nn.Upsample(scale_factor=2)
        case "concat":
            return Concat()
        case "head":
            return Head(parts, torch.tensor(layout.anchors_px), layout.strides)


class YoloV5(nn.Module):
    """Maps RGB in [0, 1], with sides that `stride` divides, to the head's rows. Its weights are frozen."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_module(layer, layout) for layer in layout.layers)
        self.sources, self.names = layout.sources, layout.names
        self.requires_grad_(False)

    @property
    def head(self) -> Head:
        return cast(Head, self.layers[-1])

    @property
    def stride(self) -> int:
        return max(self.head.strides)

    def keep_classes(self, classes: Sequence[int]) -> None:
        self.head.keep_classes(classes)
        self.names = [self.names[index] for index in classes]

    def forward(self, rgb: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for layer, sources in zip(self.layers, self.sources, strict=True):
            outputs.append(layer(*([outputs[index] for index in sources] if outputs else [rgb])))
        return outputs[-1]
