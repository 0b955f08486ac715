"""Training the adapter `night`, and the detector on thermal alone that it is compared with."""

import torch
from torch import Tensor, nn

from cascade_fusion_ros.networks.adapter_file import NO_THERMAL, AdapterFile, thermal_input
from cascade_fusion_ros.networks.drive import DriveCascade, lift_colour
from cascade_fusion_ros.networks.operators import colourise
from cascade_fusion_ros.networks.two_stream import TwoStream
from cascade_fusion_ros.networks.yolov5 import YoloV5
from cascade_fusion_ros.tools.training.adapted import Adapted
from cascade_fusion_ros.tools.training.augment import BatchRandom
from cascade_fusion_ros.tools.training.data import Batch
from cascade_fusion_ros.tools.training.detection_loss import adapter_losses, keep_loss
from cascade_fusion_ros.tools.training.drive import render

_FUSED_SHARE = 0.12  # of the crops, which it sees as a detector node on its own would
_FIRST_MIX = 0.7


def _first_guess(stock: YoloV5) -> TwoStream:
    """Add what the thermal stream sees beyond an even scene. Short runs gain from not having to learn that."""
    network = TwoStream(stock, None)
    even = network.thermal(network.mix.weight.new_full((1, 1, 256, 256), NO_THERMAL))[0].flatten(1).median(1).values
    assert network.mix.bias is not None
    network.mix.weight[:, len(even) :, 0, 0].diagonal().fill_(_FIRST_MIX)
    network.mix.bias.copy_(-_FIRST_MIX * even)
    return network


class AdapterObjective(nn.Module):
    """What both detectors share. `classes` are the places of person and, if there is one, of car."""

    network: Adapted

    def __init__(self, stock: YoloV5, classes: list[int]) -> None:
        super().__init__()
        self.stock, self.classes = stock, classes

    def answer(self, batch: Batch) -> Tensor:
        """The head's rows for `classes`."""
        raise NotImplementedError

    def labelled_rows(self, rows: Tensor) -> Tensor:
        return torch.cat([rows[..., :5], *(rows[..., 5 + index, None] for index in self.classes)], dim=2)

    def differences(self) -> dict[str, Tensor]:
        """By the names of `TwoStream`'s parameters."""
        return self.network.differences()


class NightObjective(AdapterObjective):
    def __init__(
        self, stock: YoloV5, classes: list[int], start: AdapterFile | None, drive: DriveCascade, settled_layers: int
    ) -> None:
        super().__init__(stock, classes)
        first = TwoStream(stock, start) if start else _first_guess(stock)
        self.network = Adapted(TwoStream(stock, None), dict(first.named_parameters()), settled_layers)
        self.drive = drive.requires_grad_(False)

    def _inputs(self, batch: Batch, fused_share: float) -> tuple[Tensor, Tensor]:
        plan, fused, enhanced, warm = render(self.drive, batch)
        alone = BatchRandom(warm).chance(fused_share)
        colour = lift_colour(batch["visible"], plan.tint, torch.where(alone, plan.saturation, 1))
        rgb = colourise(torch.where(alone, fused, enhanced), colour).flip(1)
        return rgb.contiguous(memory_format=torch.channels_last), thermal_input(warm * ~alone)

    def answer(self, batch: Batch) -> Tensor:
        return self.labelled_rows(self.network(*self._inputs(batch, fused_share=0)))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        rgb, warm = self._inputs(batch, _FUSED_SHARE)
        rows = self.network(rgb, warm)

        unlabelled = rows.new_ones(len(rows), rows.shape[2] - 5)
        unlabelled[:, self.classes] -= batch["labelled"][:, : len(self.classes)]
        # The stock detector can teach only where the visible camera works.
        seen = batch["alive"][:, 0].flatten().nonzero()[:, 0]
        kept = keep_loss(rows[seen], self.stock(rgb[seen]), unlabelled[seen]) if len(seen) else rows[:0]
        losses = adapter_losses(self.labelled_rows(rows), batch["boxes"], batch["labelled"])
        return losses | {"keep": kept.sum() / len(rows)}


class ThermalObjective(AdapterObjective):
    """The stock network, fine-tuned on the thermal image as a grey picture. It has no second stream."""

    def __init__(self, stock: YoloV5, classes: list[int], start: AdapterFile | None, settled_layers: int) -> None:
        super().__init__(stock, classes)
        self.network = Adapted(stock, dict(TwoStream(stock, start).visible.named_parameters("layers")), settled_layers)

    def answer(self, batch: Batch) -> Tensor:
        grey = batch["thermal"].expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        return self.labelled_rows(self.network(grey))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return adapter_losses(self.answer(batch), batch["boxes"], batch["labelled"])

    def differences(self) -> dict[str, Tensor]:
        nothing = {name: torch.zeros_like(x) for name, x in TwoStream(self.stock, None).named_parameters()}
        return nothing | {name.replace("layers", "visible", 1): x for name, x in super().differences().items()}
