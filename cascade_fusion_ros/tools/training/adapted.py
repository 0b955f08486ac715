"""A frozen network with a trainable difference for each of its parameters."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cascade_fusion_ros.tools.training.pruning import Pruner

_ZERO_FILTER_UNIT = 0.1  # for a filter that is all zeros


class Difference(nn.Module):
    """One parameter's difference. A filter changes in units of its own root mean square, and also has a gain.

    With batch norm folded in, filters differ a thousandfold in size, and no one learning rate suits them.
    """

    unit: Tensor

    def __init__(self, frozen: Tensor, start: Tensor) -> None:
        super().__init__()
        self.gain: nn.Parameter | None = None
        unit = torch.ones_like(frozen)
        if frozen.ndim == 4:
            size = frozen.square().mean((1, 2, 3), keepdim=True).sqrt()
            unit, self.gain = torch.where(size > 0, size, _ZERO_FILTER_UNIT), nn.Parameter(torch.zeros_like(size))
        self.register_buffer("unit", unit, persistent=False)
        self.steps = nn.Parameter(start / unit)

    def forward(self, frozen: Tensor) -> Tensor:
        difference = self.unit * self.steps
        return difference if self.gain is None else difference.addcmul(frozen, self.gain)


class Adapted(nn.Module):
    """Only differences are trained, so weight decay pulls towards `frozen` and no checkpoint holds its weights."""

    def __init__(
        self, frozen: nn.Module, start: Mapping[str, Tensor], settled_layers: int, pruner: Pruner | None = None
    ) -> None:
        """`start` holds the parameters that training starts from. Each stream's `settled_layers` keep them."""
        super().__init__()
        self.frozen, self.pruner = frozen, pruner
        self._settled = {str(layer) for layer in range(settled_layers)}
        self.changes = nn.ModuleList(Difference(x, start[name] - x) for name, x in frozen.named_parameters())

    def differences(self) -> dict[str, Tensor]:
        parameters = self.frozen.named_parameters()
        return {name: change(x) for (name, x), change in zip(parameters, self.changes, strict=True)}

    def forward(self, *inputs: Tensor) -> Tensor:
        differences = self.differences()
        weights = {name: x + differences[name] for name, x in self.frozen.named_parameters()}
        weights |= {name: x.detach() for name, x in weights.items() if name.split(".")[1] in self._settled}
        if self.pruner is not None:
            weights = self.pruner(weights)
        result: Tensor = torch.func.functional_call(self.frozen, weights, inputs, tie_weights=False)
        return result
