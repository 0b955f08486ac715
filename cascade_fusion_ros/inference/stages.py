"""A frame's work in PyTorch, from decoded images to the picture and the candidates.

A stage has fixed shapes and reads no value on the host, so that it can be replayed as a CUDA graph, compiled and
exported. What changes from frame to frame is an input. Images are (H, W, 3) or (H, W), from 0 to 255.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.cameras.tonecurve import curve
from cascade_fusion_ros.inference.letterbox import PADDING_GREY, Letterbox
from cascade_fusion_ros.networks.adapter_file import heat
from cascade_fusion_ros.networks.drive import measure_scene, warmth
from cascade_fusion_ros.networks.two_stream import TwoStream
from cascade_fusion_ros.rig.registration import Warp

CANDIDATES = 768


def _numbers(image: Tensor) -> Tensor:
    """uint16 travels as int16, since PyTorch has few operators for it."""
    return (image.int() & 0xFFFF).float() if image.dtype == torch.int16 else image.float()


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5).floor()


def _buffer(values: Array | None) -> Tensor | None:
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


def _resizer(source: Size, target: Size) -> nn.Module:
    axes = zip(source, target, (3, 2), strict=True)
    return nn.Sequential(*(_ResizeAxis(own, wanted, axis) for own, wanted, axis in axes if own != wanted))


class _Sample(nn.Module):
    """`Warp` in whole 256ths of a pixel, as on the CPU. `drive` can turn a grey level of rounding into several."""

    places: Tensor

    def __init__(self, warp: Warp, thermal: Size) -> None:
        super().__init__()
        self.register_buffer("places", _buffer(np.rint(256 * (warp.where().transpose(2, 0, 1) + 0.5))))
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
        self.align = _resizer(thermal, warp.size) if self._scaled else _Sample(warp, thermal)
        self.register_buffer("coverage", _buffer(warp.coverage))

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


class _Look(nn.Module):
    scale: Tensor
    offset: Tensor
    coverage: Tensor | None

    def __init__(self, letterbox: Letterbox, coverage: Array | None) -> None:
        super().__init__()
        self.letterbox, self.resize = letterbox, _resizer(letterbox.image, letterbox.inner)
        self.register_buffer("scale", _buffer(letterbox.scale))
        self.register_buffer("offset", _buffer(letterbox.offset))
        self.register_buffer("coverage", _buffer(None if coverage is None else resize(coverage, letterbox.inner)))

    def forward(self, network: nn.Module, image: Tensor, thermal: Tensor | None) -> Tensor:
        top, bottom, left, right = self.letterbox.margins
        rgb = self.resize(image.permute(2, 0, 1).flip(0)[None]).round()
        planes = [functional.pad(rgb, (left, right, top, bottom), value=PADDING_GREY) / 255]
        if isinstance(network, TwoStream):
            warm = rgb[:, :1] * 0
            if thermal is not None:
                thermal = self.resize(thermal.float()[None, None]).round() / 255
                warm = warmth(thermal, measure_scene(thermal, thermal))
                warm = warm if self.coverage is None else warm * self.coverage
            planes.append(heat(functional.pad(warm, (left, right, top, bottom))))
        rows = network(*planes)[0]
        boxes = rows[:, :4] * self.scale + self.offset
        return torch.cat([boxes, rows[:, 4:5] * self.letterbox.answers_for(boxes[:, 3:]), rows[:, 5:]], dim=1)


class DetectionStage(nn.Module):
    """Letterbox, detector and top-k."""

    def __init__(self, network: nn.Module, letterboxes: Sequence[Letterbox], coverage: Array | None) -> None:
        super().__init__()
        self.network, self.looks = network, nn.ModuleList(_Look(letterbox, coverage) for letterbox in letterboxes)
        self.two_streams, self._coverage = isinstance(network, TwoStream), coverage

    def forward(self, image: Tensor, thermal: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The best scores, their rows in the image's pixels, and a sum that NaN spoils."""
        rows = torch.cat([look(self.network, image.float(), thermal) for look in self.looks])
        scores = rows[:, 4] * rows[:, 5:].amax(1)
        best = scores.topk(min(CANDIDATES, int(scores.shape[0])))
        return best.values, rows[best.indices], scores.sum()
