"""AdamW, with an option to orthogonalise the steps of the inner convolutions (as Muon does)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cascade_fusion_ros.tools.training.config import TrainingConfig

_MOMENTUM = 0.95
_LEAST_CHANNELS = 16
_ADAM_STEP = 0.2  # the typical size of an Adam step, in learning rates


def _orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values set to about 1."""
    # In single precision, the decomposition fails now and then on a layer with dead channels.
    matrix = matrix.double() / (matrix.abs().max() + 1e-30)
    values, vectors = torch.linalg.eigh(matrix @ matrix.T)
    return (vectors * (values.clamp(min=0) + 1e-5 * values[-1] + 1e-6).rsqrt()) @ vectors.T @ matrix


class Optimiser(torch.optim.AdamW):
    """Orthogonal steps move a small network along its weak directions too, and so need fewer steps."""

    def __init__(self, parameters: Sequence[Tensor], config: TrainingConfig) -> None:
        betas = (0.9, config.second_moment)
        super().__init__(parameters, config.learning_rate, betas, weight_decay=config.weight_decay, fused=True)
        self._inner = [
            x
            for x in parameters
            if config.orthogonal_steps and x.ndim == 4 and len(x) >= _LEAST_CHANNELS <= x[0].numel()
        ]

    @torch.no_grad()
    def update(self, rate: float) -> None:
        group = self.param_groups[0]
        group["lr"] = rate
        for weight in self._inner:
            if weight.grad is not None:
                if not self.state[weight]:  # AdamW cannot restore a state that has no step
                    self.state[weight] = {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
                momentum = self.state[weight]["momentum"]
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                step = _orthogonal(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                weight.mul_(1 - rate * group["weight_decay"])
                weight.sub_(step.reshape(weight.shape), alpha=rate * _ADAM_STEP * step.shape[1] ** 0.5)
                weight.grad = None  # so that Adam passes over it
        self.step()
