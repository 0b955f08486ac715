"""A frame's work in PyTorch, from decoded images to the picture.

A stage has fixed shapes and reads no value on the host, so that it can be replayed as a CUDA graph, compiled and
exported. What changes from frame to frame is an input. Images are (H, W, 3) or (H, W), from 0 to 255.
"""

import numpy as np
import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.cameras.tonecurve import curve
from cascade_fusion_ros.rig.registration import Warp


def _numbers(image: Tensor) -> Tensor:
    """uint16 travels as int16, since PyTorch has few operators for it."""
    return (image.int() & 0xFFFF).float() if image.dtype == torch.int16 else image.float()


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5).floor()


def as_buffer(values: Array | None) -> Tensor | None:
    return None if values is None else torch.tensor(values, dtype=torch.float32)


class _ResizeAxis(nn.Module):
    """`images.resize` along one axis, with OpenCV's own weights."""

    places: Tensor
    weights: Tensor

    def __init__(self, source: int, target: int, axis: int) -> None:
        super().__init__()
        matrix = torch.from_numpy(resize(np.eye(source, dtype=np.float32), (target, source)))
        weights, places = matrix.topk(int((matrix > 0).sum(0).max()), dim=0)
        self.register_buffer("places", places)
        self.register_buffer("weights", weights[..., None] if axis == 2 else weights)
        self._axis = axis

    def forward(self, image: Tensor) -> Tensor:
        taps = [image.index_select(self._axis, self.places[k]) * self.weights[k] for k in range(len(self.places))]
        return sum(taps[1:], taps[0])


def resizer(source: Size, target: Size) -> nn.Module:
    axes = zip(source, target, (3, 2), strict=True)
    return nn.Sequential(*(_ResizeAxis(own, wanted, axis) for own, wanted, axis in axes if own != wanted))


class _Sample(nn.Module):
    """`Warp` in whole 256ths of a pixel, as on the CPU. `drive` can turn a grey level of rounding into several."""

    places: Tensor

    def __init__(self, warp: Warp, thermal: Size) -> None:
        super().__init__()
        self.register_buffer("places", as_buffer(np.rint(256 * (warp.where().transpose(2, 0, 1) + 0.5))))
        self._size = thermal

    def forward(self, image: Tensor, shift: Tensor) -> Tensor:
        axes = []
        for axis, side in enumerate(self._size):
            place, period = self.places[axis] + (256 * shift[axis]).round(), 512 * side
            mirrored = (place - period * (place / period).round()).abs()
            place = (mirrored / 256 - 0.5).clamp(0, side - 1)
            axes.append((place.floor().int(), place.ceil().int(), place - place.floor()))
        (left, right, across), (top, bottom, down) = axes
        pixels, lines = image.flatten(), []
        for row in (top * self._size[0], bottom * self._size[0]):
            first, second = pixels[row + left], pixels[row + right]
            lines.append(first + (second - first) * across)
        return lines[0] + (lines[1] - lines[0]) * down


class FusionStage(nn.Module):
    """Tone mapping, warp, cascade and blend."""

    coverage: Tensor | None

    def __init__(self, cascade: nn.Module, warp: Warp, thermal: Size, *, shifted: bool = False) -> None:
        super().__init__()
        self.cascade, self._scaled = cascade, warp.plain and not shifted
        self.align = resizer(thermal, warp.size) if self._scaled else _Sample(warp, thermal)
        self.register_buffer("coverage", as_buffer(warp.coverage))

    def forward(
        self, visible: Tensor, thermal: Tensor, white: Tensor, window: Tensor, shift: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The fused and enhanced images and the aligned thermal one, not yet rounded, and a sum that NaN spoils."""
        grey = _rounded(curve(torch, _numbers(thermal), window))
        grey = _rounded(self.align(grey[None, None]) if self._scaled else self.align(grey, shift)[None, None])
        colour = (_numbers(visible).permute(2, 0, 1)[None] / white).clamp(max=1)
        fused, enhanced = self.cascade(colour, grey / 255)
        if self.coverage is not None:
            fused = enhanced + (fused - enhanced) * self.coverage
        return 255 * fused[0].permute(1, 2, 0), 255 * enhanced[0].permute(1, 2, 0), grey[0, 0], fused.sum()
