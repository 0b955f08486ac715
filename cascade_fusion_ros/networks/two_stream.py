"""The two-stream detector: a YOLOv5 whose first layers are copied for thermal and merged into the visible stream."""

import copy
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.networks.adapter_file import AdapterFile
from cascade_fusion_ros.networks.yolov5 import C3, ConvBlock, Head, YoloV5
from cascade_fusion_ros.networks.yolov5_layout import MERGE_LAYER


class TwoStream(nn.Module):
    """Maps the enhanced image, as RGB in [0, 1], and `thermal_input` to the head's rows. Its weights are frozen.

    If the thermal input is NO_THERMAL throughout, the image may be the fused one. Without an adapter, the output equals
    the stock network's.
    """

    def __init__(self, stock: YoloV5, adapter: AdapterFile | None) -> None:
        super().__init__()
        self.visible = copy.deepcopy(stock.layers)
        self.sources, self.names, self.stride = stock.sources, stock.names, stock.stride
        self.thermal = nn.Sequential(*copy.deepcopy(list(stock.layers)[: MERGE_LAYER + 1]))
        stem, last = self.thermal[0], self.thermal[-1]
        if not (isinstance(stem, ConvBlock) and isinstance(last, C3)):
            raise ModelError("an adapter needs a detector with YOLOv5's usual backbone")
        # Three equal input channels act as one channel with the sum of their weights.
        stem.conv.weight = nn.Parameter(stem.conv.weight.sum(1, keepdim=True))
        stem.conv.in_channels = 1
        channels = last.merge.conv.out_channels
        self.mix = nn.Conv2d(2 * channels, channels, 1, device=stem.conv.weight.device)
        self.requires_grad_(False)
        for parameter in self.mix.parameters():
            parameter.zero_()
        if adapter is not None:
            self._adapt(adapter)

    def _adapt(self, adapter: AdapterFile) -> None:
        weights = adapter.added_to({name: x.cpu().numpy() for name, x in self.named_parameters()})
        for name, parameter in self.named_parameters():
            parameter.data = parameter.new_tensor(weights[name]).contiguous()
        self.names = adapter.class_names(self.names)
        if adapter.pruning:
            for module in self.modules():
                if isinstance(module, nn.Conv2d):
                    module.out_channels, module.in_channels = module.weight.shape[:2]
            self.set_stream_activation(nn.ReLU(inplace=True))

    def set_stream_activation(self, activation: nn.Module) -> None:
        """Replace the activation in both streams, up to where they are merged."""
        for module in [*self.visible[: MERGE_LAYER + 1].modules(), *self.thermal.modules()]:
            if isinstance(module, ConvBlock):
                module.activation = activation

    @property
    def head(self) -> Head:
        return cast(Head, self.visible[-1])

    def keep_classes(self, classes: Sequence[int]) -> None:
        self.head.keep_classes(classes)
        self.names = [self.names[index] for index in classes]

    def forward(self, rgb: Tensor, thermal: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for index, (layer, sources) in enumerate(zip(self.visible, self.sources, strict=True)):
            features = layer(*([outputs[source] for source in sources] if outputs else [rgb]))
            if index == MERGE_LAYER:
                features = features + self.mix(torch.cat([features, self.thermal(thermal)], dim=1))
            outputs.append(features)
        return outputs[-1]
