"""The real-time fusion model `drive`: Retinex low-light enhancement (LLENet), then fusion with thermal (IXNet).

Both networks run on a small grid and predict coefficients, which are upsampled and applied to the full-resolution
pixels. Intensities are in [0, 1], and nothing is kept between frames.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.networks.constants import (
    MAX_GAIN,
    MID_GREY,
    MIN_SPREAD,
    THERMAL_UNIT,
    grid_size,
    half_size,
)
from cascade_fusion_ros.networks.formulas import fused_luma, illumination
from cascade_fusion_ros.networks.operators import chroma, colourise, full_precision, luma, scale, tensor_size, zoom


def measure_scene(y: Tensor, thermal: Tensor) -> Tensor:
    """The scene's statistics, (N, 3, 1, 1): mean luma, and thermal's mean and spread (mean absolute deviation)."""
    level = thermal.mean((2, 3), keepdim=True)
    spread = (thermal - level).abs().mean((2, 3), keepdim=True) + MIN_SPREAD
    return torch.cat([y.mean((2, 3), keepdim=True), level, spread], dim=1)


def normalised_thermal(thermal: Tensor, scene: Tensor) -> Tensor:
    """Thermal without the camera's offset and much of its gain. Hot objects are compressed, never clipped."""
    _, level, spread = scene.split(1, dim=1)  # a slice would be exported with computed axes, which TensorRT refuses
    units = (thermal - level) / (THERMAL_UNIT * spread.sqrt())
    return (units + (units * units + 1).sqrt()).log()  # asinh, which PyTorch does not vectorise


def scene_lift(scene: Tensor) -> Tensor:
    """The log gain that takes the scene's mean to mid grey: zero by day."""
    mean = scene.split(1, dim=1)[0].clamp(1e-3, MID_GREY)
    return (MID_GREY / (1 - MID_GREY) * (1 - mean) / mean).log().clamp(max=math.log(MAX_GAIN))


def _upsample(features: Tensor) -> Tensor:
    return zoom(features, 2)


class LLENet(nn.Module):
    """Varies the scene's gain across the image. It returns `darkness`, which is the inverse of the local gain."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 16, 3, padding=1, padding_mode="replicate")
        self.scene = nn.Conv2d(1, 16, 1)
        self.middle = nn.Conv2d(16, 16, 3, padding=1, padding_mode="replicate")
        self.last = nn.Conv2d(16, 1, 1)

    def forward(self, y: Tensor, scene: Tensor) -> Tensor:
        lift = scene_lift(scene)
        coarse = functional.avg_pool2d(y, 16)
        lifted = coarse / illumination(coarse, (-lift).exp())
        features = self.middle((self.first(lifted) + self.scene(lift)).tanh()).tanh()
        factor = 1 + 0.3 * self.last(features).tanh()
        return zoom((-lift * factor).exp(), 8)


class IXNet(nn.Module):
    """A small U-Net from the enhanced and thermal thumbnails to eight maps on the grid."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(4, 16, 4, stride=2, padding=1)
        self.scene = nn.Conv2d(4, 48, 1)
        self.down1 = nn.Conv2d(16, 32, 3, stride=2, padding=1)
        self.down2 = nn.Conv2d(32, 32, 3, stride=2, padding=1)
        self.body2 = nn.Conv2d(32, 32, 3, padding=1)
        self.down3 = nn.Conv2d(32, 48, 3, stride=2, padding=1)
        self.body3 = nn.Conv2d(48, 48, 3, padding=1)
        self.up3 = nn.Conv2d(48, 32, 3, padding=1)
        self.up2 = nn.Conv2d(32, 32, 3, padding=1)
        self.up1 = nn.Conv2d(32, 16, 3, padding=1)
        self.mix = nn.Conv2d(16, 16, 1)
        self.head = nn.Conv2d(16, 8, 1)

    def forward(self, thumbnails: Tensor, context: Tensor) -> Tensor:
        level0 = self.stem(thumbnails).relu()
        level1 = self.down1(level0).relu()
        level2 = self.body2(self.down2(level1).relu()).relu()
        level3 = self.up3(self.body3((self.down3(level2) + self.scene(context)).relu()).relu())
        level2 = self.up2((level2 + _upsample(level3)).relu())
        level1 = self.up1((level1 + _upsample(level2)).relu())
        return self.head(self.mix((level0 + _upsample(level1)).relu()).relu()).float()


class FusionCoefficients(NamedTuple):
    """The coefficients for the full-resolution pixels, as maps on the grid. T is normalised thermal.

    fused Y = visible * enhanced Y + thermal * T + offset + hot * max(T - threshold, 0)
    enhanced CrCb = the camera's CrCb + tint, and fused CrCb is that times saturation
    """

    darkness: Tensor
    visible: Tensor
    thermal: Tensor
    offset: Tensor
    hot: Tensor
    threshold: Tensor
    saturation: Tensor
    tint: Tensor


class DriveCascade(nn.Module):
    """BGR and thermal in [0, 1] to fused and enhanced BGR."""

    def __init__(self) -> None:
        super().__init__()
        self.llenet = LLENet()
        self.ixnet = IXNet()
        for layer in self.ixnet.children():
            assert isinstance(layer, nn.Conv2d)
            nn.init.kaiming_uniform_(layer.weight, a=0.5)
        with torch.no_grad():
            # The inputs are small and, but for Y, centred on zero.
            self.ixnet.stem.weight *= torch.tensor([4, 1.5, 4, 4]).view(4, 1, 1)
            self.ixnet.stem.weight[:, 0] -= self.ixnet.stem.weight[:, 0].mean((1, 2), keepdim=True) * 0.7
        # Start as a plain blend of the two cameras.
        for last in (self.llenet.last, self.ixnet.head):
            for parameter in last.parameters():
                nn.init.zeros_(parameter)

    def coefficients(self, visible: Tensor, normalised: Tensor, scene: Tensor) -> FusionCoefficients:
        """Predict the coefficients from thumbnails at twice the grid's size."""
        return self.coefficients_from_planes(luma(visible), normalised, chroma(visible), scene)

    def coefficients_from_planes(
        self, y: Tensor, normalised: Tensor, crcb: Tensor, scene: Tensor
    ) -> FusionCoefficients:
        with full_precision(y):
            darkness = self.llenet(y, scene)
        light = illumination(y, zoom(darkness, 2))
        brightness, level, spread = scene.split(1, dim=1)
        context = torch.cat([brightness, level, spread.log() + 3, scene_lift(scene)], dim=1)
        head = self.ixnet(torch.cat([y / light, normalised, crcb / light], dim=1), context).contiguous().split(1, dim=1)

        y, normalised, crcb = (functional.avg_pool2d(image, 2) for image in (y, normalised, crcb))
        light = illumination(y, darkness)
        # Colour is lifted less than brightness, and only in blurred form, so its noise stays what the camera gave.
        tint = functional.avg_pool2d(crcb / light.sqrt() - crcb, 3, 1, 1)
        # Fine detail has weights of its own, so that noise can be left out and edges kept. The offset makes up the
        # difference for what the grid resolves.
        keep, keep_detail = 1.2 * (head[0] + 0.5).sigmoid(), 2 * (head[0] + head[1] - 0.5).sigmoid()
        return FusionCoefficients(
            darkness,
            visible=keep_detail,
            thermal=0.1 + 0.2 * (head[2] + head[3]),
            offset=0.4 * (1 - keep) + 0.2 * (head[4] - head[3] * normalised) + (keep - keep_detail) * y / light,
            hot=0.3 * head[5],
            threshold=0.4 + 0.5 * head[6],
            saturation=1.25 * (head[7] + 1.4).sigmoid(),
            tint=tint,
        )

    def forward(self, visible: Tensor, thermal: Tensor) -> tuple[Tensor, Tensor]:
        width, height = grid_size(tensor_size(visible))
        thumbnail = (2 * width, 2 * height)
        small = scale(visible, thumbnail)
        scene = measure_scene(luma(small), thermal)
        normalised = normalised_thermal(thermal, scene)
        coefficients = self.coefficients(small, scale(normalised, thumbnail), scene)
        fused, enhanced = apply_coefficients(coefficients, luma(visible), normalised)
        return (
            colourise(fused, lift_colour(visible, coefficients.tint, coefficients.saturation)),
            colourise(enhanced, lift_colour(visible, coefficients.tint)),
        )


def apply_coefficients(coefficients: FusionCoefficients, y: Tensor, normalised: Tensor) -> tuple[Tensor, Tensor]:
    """Fused and enhanced Y at full resolution."""
    darkness, visible, thermal, offset, hot, threshold = (scale(x, tensor_size(y)) for x in coefficients[:6])
    enhanced = y / illumination(y, darkness)
    return fused_luma(enhanced, normalised, (normalised - threshold).relu(), visible, thermal, offset, hot), enhanced


def lift_colour(visible: Tensor, tint: Tensor, saturation: Tensor | None = None) -> Tensor:
    """The enhanced CrCb or, given `saturation`, the fused one. It is made at half resolution, which halves noise."""
    size = tensor_size(visible)
    half = half_size(size)
    crcb = chroma(scale(visible, half)) + scale(tint, half)
    return scale(crcb if saturation is None else crcb * scale(saturation, half), size)
