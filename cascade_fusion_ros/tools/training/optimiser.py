"""AdamW, with the option of Muon (Jordan et al., 2024) for the inner convolutions: orthogonalised momentum steps."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

_MOMENTUM = 0.95
_MIN_CHANNELS = 16
_NEWTON_SCHULZ_STEPS, _NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)


class OptimiserConfig(Protocol):
    """The entries of a training config that the optimiser reads."""

    learning_rate: float
    second_moment: float
    weight_decay: float
    orthogonal_steps: bool
    orthogonal_gain: float


@cache
def has_bfloat16(device_type: str) -> bool:
    """Whether the hardware has it. Emulating it is several times slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def _orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with all its singular values set to about 1, by Newton-Schulz iteration."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if has_bfloat16(matrix.device.type) else torch.float)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Optimiser(torch.optim.AdamW):
    """Orthogonal steps move a small network along its weak directions too, and so need fewer steps."""

    def __init__(self, parameters: Sequence[Tensor], config: OptimiserConfig) -> None:
        betas = (0.9, config.second_moment)
        super().__init__(parameters, config.learning_rate, betas, weight_decay=config.weight_decay, fused=True)
        self._orthogonal_gain = config.orthogonal_gain
        self._inner = [
            x for x in parameters if config.orthogonal_steps and x.ndim == 4 and len(x) >= _MIN_CHANNELS <= x[0].numel()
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
                weight.sub_(step.reshape(weight.shape), alpha=rate * self._orthogonal_gain * step.shape[1] ** 0.5)
                weight.grad = None  # so that Adam skips it
        self.step()
