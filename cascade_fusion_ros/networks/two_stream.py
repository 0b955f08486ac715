"""A YOLOv5 for both cameras: a thermal copy of its first layers, mixed into the visible stream."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.networks.adapter_file import AdapterFile
from cascade_fusion_ros.networks.yolov5 import CrossStage, Head, Unit, YoloV5
from cascade_fusion_ros.networks.yolov5_layout import JOIN


class TwoStream(nn.Module):
    """The enhanced image as RGB in [0, 1] and the heat, to the head's rows. Frozen, differentiable.

    Where the heat is NO_HEAT throughout, the image may be the fused one. With no adapter, the
    result is the stock network's, and that is where training starts.
    """

    def __init__(self, stock: YoloV5, adapter: AdapterFile | None) -> None:
        super().__init__()
        own = copy.deepcopy(stock)
        self.visible, self.sources, self.names, self.stride = own.layers, own.sources, own.names, own.stride
        self.thermal = nn.Sequential(*copy.deepcopy(list(stock.layers)[: JOIN + 1]))
        stem, last = self.thermal[0], self.thermal[-1]
        if not (isinstance(stem, Unit) and isinstance(last, CrossStage)):
            raise ModelError("an adapter needs a detector with YOLOv5's usual backbone")
        # Three equal input channels are one channel with the sum of their weights.
        stem.conv.weight = nn.Parameter(stem.conv.weight.sum(1, keepdim=True))
        stem.conv.in_channels = 1
        channels = last.merge.conv.out_channels
        self.mix = nn.Conv2d(2 * channels, channels, 1, device=stem.conv.weight.device)
        self.requires_grad_(False)
        for parameter in self.mix.parameters():
            parameter.zero_()
        if adapter is not None:
            sums = adapter.added_to({name: x.cpu().numpy() for name, x in self.named_parameters()})
            for name, parameter in self.named_parameters():
                parameter.copy_(torch.from_numpy(sums[name]))

    @property
    def head(self) -> Head:
        head = self.visible[-1]
        assert isinstance(head, Head)
        return head

    def keep_classes(self, classes: Sequence[int]) -> None:
        self.head.keep_classes(classes)
        self.names = [self.names[index] for index in classes]

    def forward(self, rgb: Tensor, heat: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for index, (layer, sources) in enumerate(zip(self.visible, self.sources, strict=True)):
            features = layer(*([outputs[source] for source in sources] if outputs else [rgb]))
            if index == JOIN:
                features = features + self.mix(torch.cat([features, self.thermal(heat)], dim=1))
            outputs.append(features)
        return outputs[-1]
