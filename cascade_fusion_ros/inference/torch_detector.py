"""The detector's PyTorch backend, for CUDA and the export. Its modules keep the rules in `torch_runner.py`."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.base.boxes import find_classes
from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.inference.engine import DetectorInput
from cascade_fusion_ros.inference.letterbox import PADDING_GREY, Letterbox
from cascade_fusion_ros.inference.passes import PassPlan, PassPlanner
from cascade_fusion_ros.inference.torch_fusion import as_buffer, resizer
from cascade_fusion_ros.inference.torch_runner import TorchRunner
from cascade_fusion_ros.inference.transfer import Value, constant_coverage
from cascade_fusion_ros.networks.adapter_file import thermal_input
from cascade_fusion_ros.networks.drive import measure_scene, normalised_thermal
from cascade_fusion_ros.networks.two_stream import TwoStream

CANDIDATES = 768  # the number of output rows that leave the device


class _PassModule(nn.Module):
    """Crops and letterboxes the images, runs the network, and maps its boxes back to the image."""

    scale: Tensor
    offset: Tensor

    def __init__(self, letterbox: Letterbox, image_size: Size) -> None:
        super().__init__()
        self.resize, self._margins = resizer(letterbox.image, letterbox.inner), letterbox.margins
        self._cropped_axes = [(axis, side) for axis, side in enumerate(letterbox.image) if side < image_size[axis]]
        self.register_buffer("scale", as_buffer(letterbox.scale))
        self.register_buffer("offset", as_buffer(letterbox.offset))

    def forward(self, network: nn.Module, planes: Sequence[Tensor], scene: Tensor | None, corner: Tensor) -> Tensor:
        """`planes` are RGB and, if there are thermal `scene` statistics, the thermal image and its coverage."""
        top, bottom, left, right = self._margins
        rgb, *others = (self.resize(self._crop(plane, corner)) for plane in planes)
        inputs = [functional.pad(rgb.round(), (left, right, top, bottom), value=PADDING_GREY) / 255]
        if scene is not None:
            thermal, coverage = others
            normalised = normalised_thermal(thermal.round() / 255, scene) * coverage
            inputs.append(thermal_input(functional.pad(normalised, (left, right, top, bottom))))
        rows = network(*inputs)[0]
        boxes = rows[:, :4] * self.scale + self.offset
        return torch.cat([boxes[:, :2] + corner, boxes[:, 2:], rows[:, 4:]], dim=1)

    def _crop(self, plane: Tensor, corner: Tensor) -> Tensor:
        """A slice would make the crop's position a constant of the graph."""
        for axis, side in self._cropped_axes:
            plane = plane.index_select(3 - axis, corner[axis].long() + torch.arange(side, device=plane.device))
        return plane


class DetectionModule(nn.Module):
    """Runs all inference passes and keeps the best rows. It serves every plan with the same `shapes`."""

    def __init__(self, network: nn.Module, plan: PassPlan) -> None:
        super().__init__()
        self.network, self._plan = network, plan
        self.passes = nn.ModuleList(_PassModule(each.letterbox, plan.passes[0].letterbox.image) for each in plan.passes)

    def forward(self, bounds: Tensor, wanted: Tensor, image: Tensor, *thermal_planes: Tensor) -> tuple[Tensor, ...]:
        """The best scores, their rows in the upright image's pixels, and a sum that is NaN if any score is.

        `bounds` are the plan's, flattened. `wanted` is 1 or 0 for each class. For a two-stream network,
        `thermal_planes` are the thermal image and its coverage.
        """
        planes = [image.permute(2, 0, 1).flip(0)[None], *(plane[None, None] for plane in thermal_planes)]
        scene = measure_scene(planes[1], planes[1] / 255) if thermal_planes else None
        for _ in range(self._plan.quarter_turns):  # the ONNX exporter has no rot90
            planes = [plane.transpose(2, 3).flip(2) for plane in planes]
        bounds, found = bounds.reshape(len(self.passes), -1), []
        for index, each in enumerate(self.passes):
            rows = each(self.network, planes, scene, bounds[index, :2])
            owned = self._plan.owns(index, rows, bounds).float()
            found.append(torch.cat([rows[:, :4], rows[:, 4:5] * owned[:, None], rows[:, 5:]], dim=1))
        rows = torch.cat(found)
        scores = rows[:, 4] * (rows[:, 5:] * wanted).amax(1)
        best = scores.topk(min(CANDIDATES, int(scores.shape[0])))
        return best.values, rows[best.indices], scores.sum()


class TorchDetector(TorchRunner):
    """The network keeps all of its classes, so that a change of the wanted ones needs no new graph."""

    fixed_canvas: Size | None = None

    def __init__(self, network: Any, device: str, wanted: Sequence[str] = ("all",), *, compiled: bool = False) -> None:
        super().__init__(device, compiled=compiled)
        self.stride, self._names = network.stride, network.names
        self.select(wanted)
        self._network, self._captured = self._to_device(network), set[Hashable]()

    def select(self, wanted: Sequence[str]) -> None:
        self.classes = {index: self._names[index] for index in find_classes(self._names, wanted)}
        self._wanted = np.isin(np.arange(len(self._names)), list(self.classes)).astype(np.float32)

    def run(self, inputs: DetectorInput, planner: PassPlanner, horizon: float | None, min_score: float) -> Array:
        plan, images = planner.plan(horizon), self._images(inputs)
        if plan.shapes not in self._captured:
            # A horizon may come and go while driving, so the graphs for both cases are captured at once.
            plans = {each.shapes: each for each in (planner.plan(None), planner.plan(0.5))}
            for each in plans.values():
                self._run_plan(each, images)
            self._captured = set(plans)
        return self._run_plan(plan, images)

    def _images(self, inputs: DetectorInput) -> list[Value]:
        if not isinstance(self._network, TwoStream):
            return [inputs.image]
        width, height = size_of(inputs.image)
        thermal = np.zeros((height, width), np.uint8) if inputs.thermal is None else inputs.thermal
        return [inputs.image, thermal, constant_coverage(inputs.coverage, (width, height))]

    def _run_plan(self, plan: PassPlan, images: Sequence[Value]) -> Array:
        make = partial(DetectionModule, self._network, plan)
        return self._run(plan.shapes, make, [plan.bounds.ravel(), self._wanted, *images]).on_host[1]
