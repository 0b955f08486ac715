"""Fusion and detection on CUDA.

They are two graphs, so that a slow detector can skip frames without holding the picture back. What passes from one to
the other stays on the device.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.inference.engine import DetectorInput, FusionInput, Pictures
from cascade_fusion_ros.inference.letterbox import Letterbox
from cascade_fusion_ros.inference.replay import StageRunner
from cascade_fusion_ros.inference.stages import DetectionStage, FusionStage
from cascade_fusion_ros.networks.cascades import to_module
from cascade_fusion_ros.networks.model_file import ModelFile


class _Step(nn.Module):
    """A stage in half precision, with its results sorted into those for the host and those that stay."""

    def __init__(self, stage: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.stage, self._half = stage, device.type == "cuda"

    def forward(self, *inputs: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        with torch.autocast("cuda", torch.float16, enabled=self._half, cache_enabled=False):
            *results, checksum = self.stage(*inputs)
        if isinstance(self.stage, DetectionStage):
            return [*results, checksum], []
        pictures = [(image + 0.5).byte().contiguous() for image in results]
        return [pictures[0], checksum], pictures


def _uploadable(image: Array) -> Array:
    if image.dtype == np.uint16:
        return image.view(np.int16)
    return image if image.dtype == np.uint8 else image.astype(np.float32, copy=False)


def _placed(network: Any, device: torch.device) -> nn.Module:
    return network.to(device, memory_format=torch.channels_last)


class TorchEngine(StageRunner):
    def __init__(self, model: ModelFile, device: str, *, compiled: bool = False) -> None:
        super().__init__(device, compiled=compiled)
        self._cascade = _placed(to_module(model), self.device)

    def run(self, job: FusionInput) -> tuple[Array, Pictures]:
        # Sampling at a shift of zero is plain scaling, unless thermal shrinks. So a correction needs no new graph.
        shifted = any(job.shift) or job.thermal.shape[1] <= job.visible.shape[1]

        def make() -> nn.Module:
            return _Step(FusionStage(self._cascade, job.warp, size_of(job.thermal), shifted=shifted), self.device)

        values = (np.array(value, np.float32) for value in (job.white, job.window, job.shift))
        inputs = [_uploadable(job.visible), _uploadable(job.thermal), *values]
        (fused, _), pictures = self._run((job.warp, shifted), make, inputs, keep=True)
        return fused.copy(), Pictures._make([*pictures, job.warp.coverage])


class TorchDetector(StageRunner):
    fixed_canvas: Size | None = None

    def __init__(self, network: Any, device: str, *, compiled: bool = False) -> None:
        super().__init__(device, compiled=compiled)
        self.stride, self.classes = network.stride, dict(enumerate(network.names))
        self._network = _placed(network, self.device)

    def run(self, sight: DetectorInput, letterboxes: Sequence[Letterbox]) -> Array:
        def make() -> nn.Module:
            return _Step(DetectionStage(self._network, letterboxes, sight.coverage), self.device)

        # The stage keeps the coverage alive, so its identity cannot pass to another.
        images = [image for image in sight[:2] if image is not None]
        return self._run((*letterboxes, id(sight.coverage)), make, images)[0][1]
