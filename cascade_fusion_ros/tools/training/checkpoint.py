"""Checkpoints: the state from which a stopped run is resumed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.errors import InputError, ModelError, one_line
from cascade_fusion_ros.base.settings import build, flatten
from cascade_fusion_ros.networks.torch_file import read_arrays
from cascade_fusion_ros.tools.training.config import TrainingConfig

# Format 1 has no buffers, which keep their first values, and no config entries that came later, which have defaults.
FORMAT_VERSION = 2
History = list[dict[str, float]]  # validation figures, one entry for each finished epoch


def trained_state(objective: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers that training changes. A frozen detector's weights are not ours to pass on."""
    trained = {name for name, x in objective.named_parameters() if x.requires_grad}
    parts = {name.partition(".")[0] for name in trained}
    buffers = {name for name, _ in objective.named_buffers() if name.partition(".")[0] in parts}
    return {name: x for name, x in objective.state_dict().items() if name in trained or name in buffers}


def read_state(path: Path) -> dict[str, Any]:
    try:
        state: dict[str, Any] = read_arrays(path, torch.from_numpy)
        version = state["format_version"]
    except (OSError, ModelError, LookupError, TypeError) as error:
        raise InputError(f"cannot resume from {path}: {one_line(error)[:200]}") from error
    if version not in (1, FORMAT_VERSION):
        raise InputError(f"{path} has format version {version}; this release reads 1 and {FORMAT_VERSION}")
    return state


def stored_config(path: Path) -> TrainingConfig:
    return build(TrainingConfig, flatten(read_state(path)["config"]), f"config in {path}")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    config: TrainingConfig
    stock_sha256: str  # of the detector that an adapter is a difference from
    objective: nn.Module
    averaged: nn.Module
    optimizer: torch.optim.Optimizer

    def save(self, history: History, draft: Path) -> None:
        state = {
            "format_version": FORMAT_VERSION,
            "config": self.config.model_dump(),
            "stock_sha256": self.stock_sha256,
            "history": history,
            "objective": trained_state(self.objective),
            "averaged": trained_state(self.averaged),
            "optimizer": self.optimizer.state_dict(),
        }
        torch.save(state, draft)

    def load(self) -> History:
        state = read_state(self.path)
        if state.get("stock_sha256", "") != self.stock_sha256:
            raise InputError(f"{self.path} was trained from other detector weights; give the same --weights")
        for module, stored in ((self.objective, state["objective"]), (self.averaged, state["averaged"])):
            own = trained_state(module)
            if state["format_version"] == 1:
                stored = {name: x for name, x in module.named_buffers() if name in own} | stored
            if {name: x.shape for name, x in own.items()} != {name: x.shape for name, x in stored.items()}:
                raise InputError(
                    f"{self.path} is damaged, or its run began with another --init: the weights do not fit"
                )
            module.load_state_dict(module.state_dict() | stored)
        self.optimizer.load_state_dict(state["optimizer"])
        return list(state["history"])
