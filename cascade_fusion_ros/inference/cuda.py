"""Fusion and detection on CUDA.

They are two graphs, so that a slow detector can skip frames without holding the picture back. What passes from one to
the other stays on the device.
"""

import numpy as np
from torch import Tensor, nn

from cascade_fusion_ros.base.images import Array, size_of
from cascade_fusion_ros.inference.engine import FusionInput, Pictures
from cascade_fusion_ros.inference.replay import StageRunner
from cascade_fusion_ros.inference.stages import FusionStage
from cascade_fusion_ros.networks.cascades import to_module
from cascade_fusion_ros.networks.model_file import ModelFile


class _InBytes(nn.Module):
    def __init__(self, stage: FusionStage) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        *pictures, checksum = self.stage(*inputs)
        return *((image + 0.5).byte().contiguous() for image in pictures), checksum


def _uploadable(image: Array) -> Array:
    if image.dtype == np.uint16:
        return image.view(np.int16)
    return image if image.dtype == np.uint8 else image.astype(np.float32, copy=False)


class TorchEngine(StageRunner):
    _kept = 3

    def __init__(self, model: ModelFile, device: str, *, compiled: bool = False) -> None:
        super().__init__(device, compiled=compiled)
        self._cascade = self._placed(to_module(model))

    def run(self, job: FusionInput) -> tuple[Array, Pictures]:
        # Sampling at a shift of zero is plain scaling, unless thermal shrinks. So a correction needs no new graph.
        shifted = any(job.shift) or job.thermal.shape[1] <= job.visible.shape[1]

        def make() -> nn.Module:
            return _InBytes(FusionStage(self._cascade, job.warp, size_of(job.thermal), shifted=shifted))

        values = (np.array(value, np.float32) for value in (job.white, job.window, job.shift))
        inputs = [_uploadable(job.visible), _uploadable(job.thermal), *values]
        (fused, _), pictures = self._run((job.warp, shifted), make, inputs)
        return fused.copy(), Pictures._make([*pictures, job.warp.coverage])
