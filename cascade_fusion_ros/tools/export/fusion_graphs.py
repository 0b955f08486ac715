"""The fusion networks' ONNX graphs, exported from PyTorch.

The shipped graphs hold no weights, so they serve every model of their architecture. After a change to a network, write
them anew with `python -m cascade_fusion_ros.tools.export.fusion_graphs`.
"""

import io
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from cascade_fusion_ros.inference.torch_fusion import to_bytes
from cascade_fusion_ros.networks.drive import DriveCascade
from cascade_fusion_ros.networks.model_file import GRAPHS
from cascade_fusion_ros.networks.paper import PaperCascade

_OPSET = 13  # old enough for the TensorRT of every Jetson that runs Humble
PLANE_AXES, _PIXEL_AXES = {2: "height", 3: "width"}, {1: "height", 2: "width"}


def to_onnx(module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], **options: Any) -> onnx.ModelProto:
    data = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The newer exporter writes opset 18 and up, takes ten times as long, and is missing from JetPack's PyTorch.
        options = {"opset_version": _OPSET, "input_names": list(inputs), "output_names": outputs} | options
        torch.onnx.export(module.eval(), tuple(inputs.values()), data, dynamo=False, **options)  # type: ignore[arg-type]
    return onnx.load_from_string(data.getvalue())


class _CoefficientMaps(DriveCascade):
    def forward(self, y: Tensor, warm: Tensor, crcb: Tensor, scene: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return tuple(self.coefficients_from_planes(y, warm, crcb, scene))


class _Cascade(nn.Module):
    def __init__(self, cascade: nn.Module) -> None:
        super().__init__()
        self.cascade = cascade

    def forward(self, *images: Tensor) -> tuple[Tensor, ...]:
        results = self.cascade(*(image.float().permute(0, 3, 1, 2) / 255 for image in images))
        return tuple(to_bytes(255 * image.permute(0, 2, 3, 1)) for image in results)


def shipped_graphs() -> dict[str, onnx.ModelProto]:
    """For each architecture: what the CPU engine runs, and the whole cascade for `cascade-fusion export`."""

    def graph(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], axes: dict[int, str]) -> Any:
        # Equal weights would be merged into one input.
        for parameter in module.parameters():
            nn.init.normal_(parameter)
        dynamic = {name: axes for name in inputs if name != "scene"}
        dynamic |= {name: {axis: f"{name}_{side}" for axis, side in axes.items()} for name in outputs}
        return to_onnx(module, inputs, outputs, dynamic_axes=dynamic, export_params=False, do_constant_folding=False)

    def planes(**channels: int) -> dict[str, Tensor]:
        return {name: torch.zeros(1, count, 48, 64) for name, count in channels.items()}

    thumbnails = planes(y=1, warm=1, crcb=2) | {"scene": torch.ones(1, 3, 1, 1)}
    maps = ["darkness", "keep", "heat", "offset", "hot", "threshold", "saturation", "tint"]
    pair, images = planes(visible=3, thermal=1), ["fused", "enhanced"]
    pixels = {name: image.permute(0, 2, 3, 1).byte() for name, image in pair.items()}
    return {
        "drive_cpu": graph(_CoefficientMaps(), thumbnails, maps, PLANE_AXES),
        "paper_cpu": graph(PaperCascade(), pair, images, PLANE_AXES),
        "drive": graph(_Cascade(DriveCascade()), pixels, images, _PIXEL_AXES),
        "paper": graph(_Cascade(PaperCascade()), pixels, images, _PIXEL_AXES),
    }


if __name__ == "__main__":
    for name, shipped in shipped_graphs().items():
        onnx.save(shipped, GRAPHS / f"{name}.onnx")
        print(f"wrote {GRAPHS / name}.onnx", file=sys.stderr)
