"""The objectives that train an adapter: for the two-stream detector, and for the thermal-only baseline."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.boxes import class_key
from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.networks.adapter_file import NO_THERMAL, AdapterFile, thermal_input
from cascade_fusion_ros.networks.drive import DriveCascade, lift_colour
from cascade_fusion_ros.networks.operators import colourise
from cascade_fusion_ros.networks.two_stream import TwoStream
from cascade_fusion_ros.networks.yolov5 import YoloV5
from cascade_fusion_ros.tools.training.adapted import Adapted
from cascade_fusion_ros.tools.training.augment import BatchRandom
from cascade_fusion_ros.tools.training.config import TrainingConfig
from cascade_fusion_ros.tools.training.crops import CLASSES
from cascade_fusion_ros.tools.training.data import Batch
from cascade_fusion_ros.tools.training.detection_loss import adapter_losses, keep_loss
from cascade_fusion_ros.tools.training.distillation import (
    answer_loss,
    corrected_by_labels,
    feature_loss,
    recorded_features,
)
from cascade_fusion_ros.tools.training.drive import render
from cascade_fusion_ros.tools.training.pruning import for_people_alone, make_pruner

_FUSED_PROBABILITY = 0.12  # that a crop is shown as the fused image alone, as a lone detector_node would get it
_INITIAL_THERMAL_GAIN = 0.7


def trained_classes(names: list[str]) -> list[int]:
    """The indices of person and, if the detector knows it, of car."""
    keys = [class_key(name) for name in names]
    if CLASSES[0] not in keys:
        raise ModelError(f"the detector has no class named person; it knows {', '.join(names[:10])}")
    return [keys.index(name) for name in CLASSES if name in keys]


def initial_adapter(stock: YoloV5, stock_sha256: str) -> AdapterFile:
    """An adapter that adds the thermal stream's response, less that to a uniform scene. Short runs gain from it."""
    network = TwoStream(stock, None)
    uniform = network.thermal(network.mix.weight.new_full((1, 1, 256, 256), NO_THERMAL))[0].flatten(1).median(1).values
    differences = _zero_differences(network)
    np.fill_diagonal(differences["mix.weight"][:, len(uniform) :, 0, 0], _INITIAL_THERMAL_GAIN)
    differences["mix.bias"] = -_INITIAL_THERMAL_GAIN * uniform.numpy()
    return AdapterFile(differences, {}, stock_sha256)


def _zero_differences(network: TwoStream) -> dict[str, Array]:
    return {name: np.zeros(x.shape, np.float32) for name, x in network.named_parameters()}


def _select_classes(rows: Tensor, classes: list[int]) -> Tensor:
    return torch.cat([rows[..., :5], *(rows[..., 5 + index, None] for index in classes)], dim=2)


class AdapterObjective(nn.Module):
    """What both objectives share. Their forward pass maps a batch to named losses."""

    network: Adapted

    def __init__(self, stock: YoloV5, start: AdapterFile) -> None:
        super().__init__()
        self.stock, self._start = stock, start
        self.classes = trained_classes(start.class_names(stock.names))

    def answer(self, batch: Batch) -> Tensor:
        """The head's rows, with the scores of the trained classes alone."""
        raise NotImplementedError

    def to_file(self, config: TrainingConfig) -> AdapterFile:
        raise NotImplementedError

    def _differences(self) -> dict[str, Array]:
        return {name: x.detach().cpu().numpy() for name, x in self.network.differences().items()}


class NightObjective(AdapterObjective):
    def __init__(
        self,
        stock: YoloV5,
        start: AdapterFile,
        teacher: AdapterFile | None,
        drive: DriveCascade,
        config: TrainingConfig,
    ) -> None:
        first_pruning = config.pruning is not None and start.pruning is None
        if first_pruning:
            start = for_people_alone(start, stock, trained_classes(stock.names)[0])
        super().__init__(stock, start)
        first = TwoStream(stock, start)
        frozen = TwoStream(stock, replace(start, differences=_zero_differences(first)))
        pruner = make_pruner(frozen, stock, config.pruning, from_silu=first_pruning) if config.pruning else None
        self.network = Adapted(frozen, dict(first.named_parameters()), config.settled_layers, pruner)
        self.drive, self.teacher = drive.requires_grad_(False), TwoStream(stock, teacher) if teacher else None
        self._config = config
        if self.teacher:
            self.teacher.keep_classes(trained_classes(self.teacher.names)[:1])

    def inputs(self, batch: Batch, fused_probability: float = 0) -> tuple[Tensor, Tensor]:
        """The two streams' inputs, as the fusion stage would prepare them."""
        coefficients, fused, enhanced, normalised = render(self.drive, batch)
        fused_only = BatchRandom(normalised).chance(fused_probability)
        colour = lift_colour(batch["visible"], coefficients.tint, torch.where(fused_only, coefficients.saturation, 1))
        rgb = colourise(torch.where(fused_only, fused, enhanced), colour).flip(1)
        return rgb.contiguous(memory_format=torch.channels_last), thermal_input(normalised * ~fused_only)

    def answer(self, batch: Batch) -> Tensor:
        return _select_classes(self.network(*self.inputs(batch)), self.classes)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        rgb, thermal = self.inputs(batch, _FUSED_PROBABILITY)
        with recorded_features(self.network.frozen) as features:
            all_rows = self.network(rgb, thermal)
        rows = _select_classes(all_rows, self.classes)
        losses = adapter_losses(rows, batch["boxes"], batch["labelled"]) | {"keep": self._keep(all_rows, rgb, batch)}
        if self.teacher:
            with recorded_features(self.teacher) as teacher_features:
                teacher_rows = self.teacher(rgb, thermal)
            if self._config.labels_overrule_teacher:
                teacher_rows = corrected_by_labels(teacher_rows, rows, batch["boxes"])
            losses["teacher_answers"] = answer_loss(rows, teacher_rows, self._config.temperature)
            losses["teacher_features"] = feature_loss(features, teacher_features)
        return losses

    def _keep(self, rows: Tensor, rgb: Tensor, batch: Batch) -> Tensor:
        """Hold the classes that have no labels to the stock detector, in the crops where the visible camera works."""
        crops = batch["alive"][:, 0].flatten().nonzero()[:, 0]
        if self._start.pruning or not len(crops):
            return rows.new_zeros(())
        unlabelled = rows.new_ones(len(rows), rows.shape[2] - 5)
        unlabelled[:, self.classes] -= batch["labelled"][:, : len(self.classes)]
        return keep_loss(rows[crops], self.stock(rgb[crops]), unlabelled[crops]).sum() / len(rows)

    def to_file(self, config: TrainingConfig) -> AdapterFile:
        adapter = replace(self._start, differences=self._differences(), config=config.model_dump())
        return self.network.pruner.without_pruned_channels(adapter) if self.network.pruner else adapter


class ThermalObjective(AdapterObjective):
    """The stock network, fine-tuned on the thermal image as a grey image. It has no second stream."""

    def __init__(self, stock: YoloV5, start: AdapterFile, config: TrainingConfig) -> None:
        super().__init__(stock, start)
        first = dict(TwoStream(stock, start).visible.named_parameters("layers"))
        self.network = Adapted(stock, first, config.settled_layers)

    def answer(self, batch: Batch) -> Tensor:
        grey = batch["thermal"].expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        return _select_classes(self.network(grey), self.classes)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return adapter_losses(self.answer(batch), batch["boxes"], batch["labelled"])

    def to_file(self, config: TrainingConfig) -> AdapterFile:
        differences = _zero_differences(TwoStream(self.stock, None))
        differences |= {name.replace("layers", "visible", 1): x for name, x in self._differences().items()}
        return replace(self._start, differences=differences, config=config.model_dump())
