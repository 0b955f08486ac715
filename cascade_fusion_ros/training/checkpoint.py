"""The state from which a stopped run goes on."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from cascade_fusion_ros.errors import InputError, one_line
from cascade_fusion_ros.files import staged
from cascade_fusion_ros.settings import flatten
from cascade_fusion_ros.training.config import TrainingConfig

FORMAT_VERSION = 1
History = list[dict[str, float]]  # validation figures, one entry for each finished epoch


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    config: TrainingConfig
    objective: nn.Module
    averaged: nn.Module
    optimizer: torch.optim.Optimizer

    def save(self, history: History) -> None:
        state = {
            "format_version": FORMAT_VERSION,
            "config": self.config.model_dump(),
            "history": history,
            "objective": _trained(self.objective),
            "averaged": _trained(self.averaged),
            "optimizer": self.optimizer.state_dict(),
        }
        with staged(self.path) as draft:
            torch.save(state, draft)

    def load(self) -> History:
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            version = state["format_version"]
        except (OSError, RuntimeError, pickle.UnpicklingError, EOFError, LookupError) as error:
            raise InputError(f"cannot resume from {self.path}: {one_line(error)[:200]}") from error
        if version != FORMAT_VERSION:
            raise InputError(f"{self.path} has format version {version}; this release reads {FORMAT_VERSION}")
        stored = flatten(state["config"])
        for name, value in flatten(self.config.model_dump()).items():
            if name != "epochs" and stored.get(name) != value:
                raise InputError(f"{self.path} was trained with {name} = {stored.get(name)}, not {value}")
        self.objective.load_state_dict(state["objective"], strict=False)
        self.averaged.load_state_dict(state["averaged"], strict=False)
        self.optimizer.load_state_dict(state["optimizer"])
        return list(state["history"])


def _trained(module: nn.Module) -> dict[str, torch.Tensor]:
    """Without the frozen detector, whose weights are not ours to pass on."""
    return {name: value.detach() for name, value in module.named_parameters() if value.requires_grad}
