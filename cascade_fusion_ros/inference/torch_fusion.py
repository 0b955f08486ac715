"""Fusion in PyTorch, for CUDA and the export: from the decoded images to the fused one.

The modules keep the rules in `torch_runner.py`. Images are (H, W, 3) or (H, W), with values from 0 to 255.
"""

import numpy as np
import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.cameras.tone_curve import curve


def rounded(values: Tensor) -> Tensor:
    return (values + 0.5).floor()


def to_bytes(image: Tensor) -> Tensor:
    """The cast comes last, because TensorRT allows uint8 only as an input or an output."""
    return (image + 0.5).to(torch.uint8)


def as_buffer(values: Array | None) -> Tensor | None:
    return None if values is None else torch.tensor(values, dtype=torch.float32)


class _ResizeAxis(nn.Module):
    """`images.resize` along one axis, with OpenCV's own weights."""

    indices: Tensor
    weights: Tensor

    def __init__(self, source: int, target: int, axis: int) -> None:
        super().__init__()
        matrix = torch.from_numpy(resize(np.eye(source, dtype=np.float32), (target, source)))
        weights, indices = matrix.topk(int((matrix > 0).sum(0).max()), dim=0)
        self.register_buffer("indices", indices)
        self.register_buffer("weights", weights[..., None] if axis == 2 else weights)
        self._axis = axis

    def forward(self, image: Tensor) -> Tensor:
        taps = [image.index_select(self._axis, self.indices[k]) * self.weights[k] for k in range(len(self.indices))]
        return sum(taps[1:], taps[0])


def resizer(source: Size, target: Size) -> nn.Module:
    axes = zip(source, target, (3, 2), strict=True)
    return nn.Sequential(*(_ResizeAxis(own, wanted, axis) for own, wanted, axis in axes if own != wanted))


def sampled(image: Tensor, where: Tensor, shift: Tensor) -> Tensor:
    """Sample the image bilinearly at the coordinates `where` plus `shift`, mirrored at its edges.

    Coordinates are rounded to 256ths of a pixel as on the CPU, because `drive` can amplify a difference in rounding.
    """
    height, width = (int(side) for side in image.shape)
    axes = []
    for axis, side in enumerate((width, height)):
        position, period = (256 * (where[..., axis] + 0.5)).round() + (256 * shift[axis]).round(), 512 * side
        mirrored = (position - period * (position / period).round()).abs()
        position = (mirrored / 256 - 0.5).clamp(0, side - 1)
        axes.append((position.floor().int(), position.ceil().int(), position - position.floor()))
    (left, right, x_fraction), (top, bottom, y_fraction) = axes
    pixels, lines = image.flatten(), []
    for row in (top * width, bottom * width):
        first, second = pixels[row + left], pixels[row + right]
        lines.append(first + (second - first) * x_fraction)
    return lines[0] + (lines[1] - lines[0]) * y_fraction


def fuse(cascade: nn.Module, colour: Tensor, aligned: Tensor, coverage: Tensor | None) -> tuple[Tensor, Tensor]:
    """The fused and enhanced images, not yet rounded. `colour` is from 0 to 1."""
    fused, enhanced = cascade(colour.permute(2, 0, 1)[None], aligned[None, None] / 255)
    if coverage is not None:
        fused = enhanced + (fused - enhanced) * coverage
    return 255 * fused[0].permute(1, 2, 0), 255 * enhanced[0].permute(1, 2, 0)


class TorchFusion(nn.Module):
    """Tone mapping, warp, cascade and blend."""

    def __init__(self, cascade: nn.Module, thermal: Size, visible: Size) -> None:
        super().__init__()
        self.cascade = cascade
        # Without a calibration the warp only scales. Where it shrinks, the CPU averages areas, so this does too.
        self.shrink = resizer(thermal, visible) if thermal[0] > visible[0] else None

    def forward(
        self, visible: Tensor, thermal: Tensor, window: Tensor, where: Tensor, coverage: Tensor, scalars: Tensor
    ) -> tuple[Tensor, ...]:
        """The fused, enhanced and aligned thermal images as uint8, and a sum that is NaN if any pixel is."""
        white, only_scaled, shift = scalars[0], scalars[1], scalars[2:]
        grey = rounded(curve(torch, thermal, window, torch.searchsorted))
        aligned = sampled(grey, where, shift)
        if self.shrink is not None:
            aligned = torch.where(only_scaled > 0, self.shrink(grey[None, None])[0, 0], aligned)
        aligned = rounded(aligned)
        fused, enhanced = fuse(self.cascade, (visible / white).clamp(max=1), aligned, coverage)
        return *(to_bytes(image).contiguous() for image in (fused, enhanced, aligned)), fused.sum()
