"""The whole pipeline as one ONNX graph of fixed sizes: raw frames in, the fused image and the candidate boxes out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.settings import DetectorSettings, ThermalSettings
from cascade_fusion_ros.cameras.tone_curve import curve, scene_window
from cascade_fusion_ros.cameras.tone_mapping import cropped, fixed_window
from cascade_fusion_ros.inference.passes import CropHint, PassPlanner, thermal_crop, upright_size
from cascade_fusion_ros.inference.torch_detector import CANDIDATES, DetectionModule
from cascade_fusion_ros.inference.torch_fusion import as_buffer, fuse, resizer, rounded, sampled, to_bytes
from cascade_fusion_ros.inference.transfer import constant_coverage
from cascade_fusion_ros.networks.two_stream import TwoStream
from cascade_fusion_ros.rig.registration import Warp
from cascade_fusion_ros.tools.export.fusion_graphs import to_onnx


def bisect(edges: Tensor, values: Tensor) -> Tensor:
    """`torch.searchsorted`, in operators that ONNX has."""
    count, passed = int(edges.shape[0]), torch.zeros_like(values, dtype=torch.int64)
    for bit in reversed(range(count.bit_length())):
        further = torch.minimum(passed + 2**bit, torch.tensor(count))
        passed = torch.where(edges[further - 1] < values, further, passed)
    return passed


class FixedDetection(nn.Module):
    """The detector for one orientation and horizon. It gives CANDIDATES rows, in the camera's own pixels."""

    bounds: Tensor
    wanted: Tensor
    coverage: Tensor

    def __init__(
        self, network: Any, settings: DetectorSettings, size: Size, coverage: Array | None, hint: CropHint
    ) -> None:
        super().__init__()
        self._turns, self._upright = hint.quarter_turns, upright_size(size, hint.quarter_turns)
        crop = thermal_crop(coverage, self._turns)
        planner = PassPlanner(self._upright, settings.input_size, network.stride, settings.distant, self._turns, crop)
        plan = planner.plan(hint.horizon)
        self.module = DetectionModule(network, plan)
        self.register_buffer("bounds", as_buffer(plan.bounds.ravel()))
        self.register_buffer("wanted", torch.ones(len(network.names)))
        self.register_buffer("coverage", as_buffer(constant_coverage(coverage, size).array))

    def forward(self, fused: Tensor, enhanced: Tensor, thermal: Tensor) -> Tensor:
        two_streams = isinstance(self.module.network, TwoStream)
        images = [enhanced.round(), thermal, self.coverage] if two_streams else [fused.round()]
        rows, (width, height) = self.module(self.bounds, self.wanted, *images)[1], self._upright
        for _ in range(self._turns):
            rows = torch.cat([height - rows[:, 1:2], rows[:, :1], rows[:, 3:4], rows[:, 2:3], rows[:, 4:]], dim=1)
            width, height = height, width
        if missing := CANDIDATES - int(rows.shape[0]):  # a very small input has fewer anchors
            rows = torch.cat([rows, torch.zeros(missing, int(rows.shape[1]))])
        return rows


class WholeFrame(nn.Module):
    """Fusion and then detection. The tone curve is measured on each frame alone, without smoothing."""

    coverage: Tensor | None

    def __init__(self, cascade: nn.Module, warp: Warp, detection: Any, settings: ThermalSettings, bits: int) -> None:
        super().__init__()
        self.cascade, self.detection, self.resize = cascade, detection, resizer(warp.thermal_size, warp.size)
        self._warp, self._settings, self._bits = warp, settings, bits
        self.register_buffer("coverage", as_buffer(warp.coverage))

    def forward(self, visible: Tensor, thermal: Tensor) -> tuple[Tensor, ...]:
        aligned = rounded(self._aligned(self._tone_mapped(thermal.float()[0, :, :, 0])))
        fused, enhanced = fuse(self.cascade, visible.float()[0] / 255, aligned, self.coverage)
        images = to_bytes(fused[None]), to_bytes(enhanced[None])
        if self.detection is None:
            return images
        return *images, self.detection(fused, enhanced, aligned)[None]

    def _tone_mapped(self, thermal: Tensor) -> Tensor:
        values = cropped(thermal, self._settings)
        if (fixed := fixed_window(self._settings, np.dtype(np.uint8 if self._bits == 8 else np.float32))) is None:
            window = scene_window(torch, values, counts=self._bits == 16, black_hot=self._settings.black_hot)
        else:
            window = torch.from_numpy(fixed)
        return rounded(curve(torch, values, window, bisect))

    def _aligned(self, grey: Tensor) -> Tensor:
        if self._warp.only_scales:
            return self.resize(grey[None, None])[0, 0]
        return sampled(grey, torch.tensor(self._warp.pixel_map()), torch.zeros(2))

    def graph(self, precision: torch.dtype) -> onnx.ModelProto:
        """`precision` is the networks'. Raw thermal goes in as float32, because TensorRT has no 16-bit integers."""
        width, height = self._warp.thermal_size
        height += self._settings.crop_top + self._settings.crop_bottom
        inputs = {
            "visible": torch.zeros(1, *self._warp.size[::-1], 3, dtype=torch.uint8),
            "thermal": torch.zeros(1, height, width, 1, dtype=torch.uint8 if self._bits == 8 else torch.float32),
        }
        shapes: dict[str, Sequence[int]] = dict.fromkeys(("fused", "enhanced"), inputs["visible"].shape)
        if self.detection is not None:
            shapes["candidates"] = 1, CANDIDATES, 5 + len(self.detection.wanted)
        with torch.autocast("cpu", torch.float16, enabled=precision == torch.float16, cache_enabled=False):
            model = to_onnx(self, inputs, list(shapes))
        for output in model.graph.output:  # the exporter loses track of some sizes, and would leave them symbolic
            for axis, side in zip(output.type.tensor_type.shape.dim, shapes[output.name], strict=True):
                axis.dim_value = side
        return model
