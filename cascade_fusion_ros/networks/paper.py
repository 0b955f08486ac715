"""The paper's cascade: LLENet brightens the visible image, and IXNet fuses its Y with thermal."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.networks.constants import LEAKY_SLOPE, MIN_ILLUMINATION
from cascade_fusion_ros.networks.operators import (
    chroma,
    colourise,
    full_precision,
    luma,
    sobel_kernels,
    sobel_magnitude,
)


def _leaky(features: Tensor) -> Tensor:
    return functional.leaky_relu(features, LEAKY_SLOPE)


class LLENet(nn.Module):
    """The illumination estimator. One instance serves every training stage."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.middle, self.last = (nn.Conv2d(3, 3, 3, padding=1, padding_mode="replicate") for _ in range(3))
        # Start as a smoother that treats the colours alike. From a random start, training can end with
        # the illumination equal to the image, which turns everything white.
        smoother = torch.full((3, 3), 0.5)
        smoother[1, 1] = -4
        with torch.no_grad():
            nn.init.dirac_(self.first.weight)
            nn.init.zeros_(self.middle.weight)
            self.last.weight.copy_(torch.eye(3)[..., None, None] * smoother)
            for layer, bias in ((self.first, 0.0), (self.middle, 0.05), (self.last, -1.5)):
                assert layer.bias is not None
                layer.bias.fill_(bias)

    def forward(self, visible: Tensor) -> Tensor:
        # In half precision the division by a small illumination is off by many grey levels.
        with full_precision(visible):
            features = self.first(visible).relu()
            features = features + self.middle(features).relu()
            return (visible + self.last(features).sigmoid()).clamp(MIN_ILLUMINATION, 1)


def retinex(visible: Tensor, illumination: Tensor) -> Tensor:
    return (visible / illumination).clamp(0, 1)


class GradientBlock(nn.Module):
    """A densely connected branch plus a Sobel branch."""

    sobel: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.dense1 = nn.Conv2d(inputs, inputs, 3, padding=1)
        self.dense2 = nn.Conv2d(2 * inputs, inputs, 3, padding=1)
        self.merge = nn.Conv2d(3 * inputs, outputs, 1)
        self.edges = nn.Conv2d(inputs, outputs, 1)
        self.register_buffer("sobel", sobel_kernels(inputs), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        dense = torch.cat([features, _leaky(self.dense1(features))], dim=1)
        dense = torch.cat([dense, _leaky(self.dense2(dense))], dim=1)
        return _leaky(self.merge(dense) + self.edges(sobel_magnitude(features, self.sobel, 1)))


def _encoder() -> nn.Sequential:
    stem = nn.Conv2d(1, 16, 3, padding=1)
    return nn.Sequential(stem, nn.LeakyReLU(LEAKY_SLOPE), GradientBlock(16, 32), GradientBlock(32, 48))


class IXNet(nn.Module):
    """Equations 1 to 3."""

    def __init__(self) -> None:
        super().__init__()
        self.visible = _encoder()
        self.thermal = _encoder()
        widths = (96, 64, 32, 16)
        self.decoder = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths))
        self.last = nn.Conv2d(16, 1, 3, padding=1)
        self._start_pointwise()

    @torch.no_grad()
    def _start_pointwise(self) -> None:
        """Initialise only the centre of each kernel, so that training has no blur to undo."""
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Conv2d):
                assert layer.bias is not None
                middle = layer.kernel_size[0] // 2
                centre = nn.init.kaiming_normal_(torch.empty(layer.weight.shape[:2]), LEAKY_SLOPE)
                layer.weight.zero_()
                layer.weight[..., middle, middle] = centre * (0.05 if name.endswith(("edges", "last")) else 1)
                layer.bias.zero_()
                if layer.in_channels == 1:  # Spread the activations' kinks over the grey scale.
                    layer.bias.copy_(-centre[:, 0] * torch.rand(len(centre)))

    def forward(self, y: Tensor, thermal: Tensor) -> Tensor:
        features = torch.cat([self.visible(y), self.thermal(thermal)], dim=1)
        for layer in self.decoder:
            features = _leaky(layer(features))
        return self.last(features).float().tanh() / 2 + 0.5


class PaperCascade(nn.Module):
    """BGR and thermal in [0, 1] to fused and enhanced BGR."""

    def __init__(self) -> None:
        super().__init__()
        self.llenet = LLENet()
        self.ixnet = IXNet()

    def forward(self, visible: Tensor, thermal: Tensor) -> tuple[Tensor, Tensor]:
        enhanced = retinex(visible, self.llenet(visible))
        return colourise(self.ixnet(luma(enhanced), thermal), chroma(enhanced)), enhanced
