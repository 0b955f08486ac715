"""Taking the looks in PyTorch, as a stage: see `stages.py` for what a stage may do."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.base.boxes import find_classes
from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.inference.engine import DetectorInput
from cascade_fusion_ros.inference.letterbox import PADDING_GREY, Letterbox
from cascade_fusion_ros.inference.passes import PassPlan, PassPlanner, lens_window
from cascade_fusion_ros.inference.stage_runner import StageRunner
from cascade_fusion_ros.inference.stages import as_buffer, resizer
from cascade_fusion_ros.inference.transfer import Value, constant_coverage
from cascade_fusion_ros.networks.adapter_file import thermal_input
from cascade_fusion_ros.networks.drive import measure_scene, normalised_thermal
from cascade_fusion_ros.networks.two_stream import TwoStream

CANDIDATES = 768


class _Look(nn.Module):
    scale: Tensor
    offset: Tensor

    def __init__(self, letterbox: Letterbox, picture: Size) -> None:
        super().__init__()
        self.resize, self._margins = resizer(letterbox.image, letterbox.inner), letterbox.margins
        self._cuts = [(axis, side) for axis, side in enumerate(letterbox.image) if side < picture[axis]]
        self.register_buffer("scale", as_buffer(letterbox.scale))
        self.register_buffer("offset", as_buffer(letterbox.offset))

    def forward(self, network: nn.Module, planes: Sequence[Tensor], scene: Tensor | None, corner: Tensor) -> Tensor:
        """`planes` are RGB and, with a thermal `scene`, thermal and its coverage."""
        top, bottom, left, right = self._margins
        rgb, *others = (self.resize(self._window(plane, corner)) for plane in planes)
        inputs = [functional.pad(rgb.round(), (left, right, top, bottom), value=PADDING_GREY) / 255]
        if scene is not None:
            thermal, coverage = others
            warm = normalised_thermal(thermal.round() / 255, scene) * coverage
            inputs.append(thermal_input(functional.pad(warm, (left, right, top, bottom))))
        rows = network(*inputs)[0]
        boxes = rows[:, :4] * self.scale + self.offset
        return torch.cat([boxes[:, :2] + corner, boxes[:, 2:], rows[:, 4:]], dim=1)

    def _window(self, plane: Tensor, corner: Tensor) -> Tensor:
        """A slice would fix the window's place in the graph."""
        for axis, side in self._cuts:
            plane = plane.index_select(3 - axis, corner[axis].long() + torch.arange(side, device=plane.device))
        return plane


class DetectionStage(nn.Module):
    """The looks, the detector and top-k. It serves every plan of the same shapes."""

    def __init__(self, network: nn.Module, plan: PassPlan) -> None:
        super().__init__()
        self.network, self._plan = network, plan
        self.looks = nn.ModuleList(_Look(look.letterbox, plan.looks[0].letterbox.image) for look in plan.looks)

    def forward(self, places: Tensor, wanted: Tensor, image: Tensor, *heat_images: Tensor) -> tuple[Tensor, ...]:
        """The best scores, their rows in the upright picture's pixels, and a sum that NaN spoils.

        `places` are the plan's, flat. `wanted` is 1 or 0 for each class. Two streams take thermal and its coverage.
        """
        planes = [image.permute(2, 0, 1).flip(0)[None], *(plane[None, None] for plane in heat_images)]
        scene = measure_scene(planes[1], planes[1] / 255) if heat_images else None
        if turns := self._plan.quarter_turns:
            planes = [plane.rot90(turns, (2, 3)) for plane in planes]
        places, found = places.reshape(len(self.looks), -1), []
        for index, look in enumerate(self.looks):
            rows = look(self.network, planes, scene, places[index, :2])
            own = self._plan.answers(index, rows, places).float()
            found.append(torch.cat([rows[:, :4], rows[:, 4:5] * own[:, None], rows[:, 5:]], dim=1))
        rows = torch.cat(found)
        scores = rows[:, 4] * (rows[:, 5:] * wanted).amax(1)
        best = scores.topk(min(CANDIDATES, int(scores.shape[0])))
        return best.values, rows[best.indices], scores.sum()


class FixedDetection(nn.Module):
    """The stage for an export: upright, with one horizon, and for all of the network's classes."""

    places: Tensor
    wanted: Tensor
    coverage: Tensor

    def __init__(
        self, network: Any, settings: DetectorSettings, size: Size, coverage: Array | None, horizon: float | None
    ) -> None:
        super().__init__()
        planner = PassPlanner(
            size, settings.input_size, network.stride, settings.distant, lens=lens_window(coverage, 0)
        )
        plan = planner.plan(horizon)
        self.stage, self.two_streams = DetectionStage(network, plan), isinstance(network, TwoStream)
        self.register_buffer("places", as_buffer(plan.places.ravel()))
        self.register_buffer("wanted", torch.ones(len(network.names)))
        self.register_buffer("coverage", as_buffer(constant_coverage(coverage, size).array))

    def forward(self, image: Tensor, thermal: Tensor | None = None) -> tuple[Tensor, ...]:
        heat_images = () if thermal is None else (thermal, self.coverage)
        return self.stage(self.places, self.wanted, image, *heat_images)


class TorchDetector(StageRunner):
    """The network keeps all of its classes, so that a change of the wanted ones needs no new graph."""

    fixed_canvas: Size | None = None

    def __init__(self, network: Any, device: str, wanted: Sequence[str] = ("all",), *, compiled: bool = False) -> None:
        super().__init__(device, compiled=compiled)
        self.stride, self._names = network.stride, network.names
        self.select(wanted)
        self._network, self._prepared = self._placed(network), set[Hashable]()

    def select(self, wanted: Sequence[str]) -> None:
        self.classes = {index: self._names[index] for index in find_classes(self._names, wanted)}
        self._wanted = np.isin(np.arange(len(self._names)), list(self.classes)).astype(np.float32)

    def run(self, given: DetectorInput, planner: PassPlanner, horizon: float | None, min_score: float) -> Array:
        plan, images = planner.plan(horizon), self._images(given)
        if plan.shapes not in self._prepared:
            # A horizon may come and go while driving, so the graphs for both cases are captured at once.
            plans = {each.shapes: each for each in (planner.plan(None), planner.plan(0.5))}
            for each in plans.values():
                self._take(each, images)
            self._prepared = set(plans)
        return self._take(plan, images)

    def _images(self, given: DetectorInput) -> list[Value]:
        if not isinstance(self._network, TwoStream):
            return [given.image]
        width, height = size_of(given.image)
        thermal = np.zeros((height, width), np.uint8) if given.thermal is None else given.thermal  # it has no warmth
        return [given.image, thermal, constant_coverage(given.coverage, (width, height))]

    def _take(self, plan: PassPlan, images: Sequence[Value]) -> Array:
        make = partial(DetectionStage, self._network, plan)
        return self._run(plan.shapes, make, [plan.places.ravel(), self._wanted, *images]).on_host[1]
