"""Fusion on CUDA.

The detector has a CUDA graph of its own, so that it can skip frames without delaying the fused image. The images that
it reads stay on the device.
"""

from functools import partial

import numpy as np

from cascade_fusion_ros.base.images import Array, size_of
from cascade_fusion_ros.cameras.tone_curve import with_all_knots
from cascade_fusion_ros.inference.engine import FusionImages, FusionInput
from cascade_fusion_ros.inference.torch_fusion import TorchFusion
from cascade_fusion_ros.inference.torch_runner import TorchRunner
from cascade_fusion_ros.inference.transfer import ConstantArray, constant_coverage
from cascade_fusion_ros.networks.cascades import to_module
from cascade_fusion_ros.networks.model_file import ModelFile


class TorchEngine(TorchRunner):
    """There is one CUDA graph for each pair of image sizes. Everything else is an input of the graph."""

    _device_results = 3

    def __init__(self, model: ModelFile, device: str, *, compiled: bool = False) -> None:
        super().__init__(device, compiled=compiled)
        self._cascade = self._to_device(to_module(model))

    def run(self, job: FusionInput) -> tuple[Array, FusionImages]:
        warp, size = job.warp, size_of(job.visible)
        only_scaled = warp.only_scales and not any(job.shift)
        values = [
            job.visible,
            job.thermal,
            with_all_knots(job.window),
            ConstantArray(warp.pixel_map()),
            constant_coverage(warp.coverage, size),
            np.array([job.white, only_scaled, *job.shift], np.float32),
        ]
        results = self._run(None, partial(TorchFusion, self._cascade, size_of(job.thermal), size), values)
        fused, enhanced, thermal = results.on_device
        return results.on_host[0].copy(), FusionImages(fused, enhanced, thermal, warp.coverage)
