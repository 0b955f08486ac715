"""The detector in PyTorch, as a stage: see `stages.py` for what a stage may do."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.inference.engine import DetectorInput
from cascade_fusion_ros.inference.letterbox import PADDING_GREY, Letterbox
from cascade_fusion_ros.inference.replay import StageRunner
from cascade_fusion_ros.inference.stages import as_buffer, resizer
from cascade_fusion_ros.networks.adapter_file import heat
from cascade_fusion_ros.networks.drive import measure_scene, warmth
from cascade_fusion_ros.networks.two_stream import TwoStream

CANDIDATES = 768


class _Look(nn.Module):
    scale: Tensor
    offset: Tensor
    coverage: Tensor | None

    def __init__(self, letterbox: Letterbox, coverage: Array | None) -> None:
        super().__init__()
        self.letterbox, self.resize = letterbox, resizer(letterbox.image, letterbox.inner)
        self.register_buffer("scale", as_buffer(letterbox.scale))
        self.register_buffer("offset", as_buffer(letterbox.offset))
        self.register_buffer("coverage", as_buffer(None if coverage is None else resize(coverage, letterbox.inner)))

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


class TorchDetector(StageRunner):
    fixed_canvas: Size | None = None

    def __init__(self, network: Any, device: str, *, compiled: bool = False) -> None:
        super().__init__(device, compiled=compiled)
        self.stride, self.classes = network.stride, dict(enumerate(network.names))
        self._network = self._placed(network)

    def run(self, sight: DetectorInput, letterboxes: Sequence[Letterbox]) -> Array:
        def make() -> nn.Module:
            return DetectionStage(self._network, letterboxes, sight.coverage)

        # The stage keeps the coverage alive, so its identity cannot pass to another.
        images = [image for image in sight[:2] if image is not None]
        return self._run((*letterboxes, id(sight.coverage)), make, images).on_host[1]
