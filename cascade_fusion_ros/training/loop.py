"""The training loop: schedule, validation, checkpoints and torchrun."""

import copy
import json
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from cascade_fusion_ros.errors import ModelError
from cascade_fusion_ros.networks.cascades import to_file
from cascade_fusion_ros.training.checkpoint import Checkpoint
from cascade_fusion_ros.training.config import TrainingConfig
from cascade_fusion_ros.training.data import Batch, Batches
from cascade_fusion_ros.training.optimiser import Optimiser

log = logging.getLogger(__name__)

CHECKPOINT, MODEL, HISTORY = "checkpoint.pt", "model.safetensors", "history.json"
_WARM_UP_STEPS = 50
_MAX_GRADIENT_NORM = 1.0
_VALIDATION_BATCHES = 16

Sampler = Callable[[np.random.Generator], Batch]


@dataclass(frozen=True)
class Recipe:
    """What differs from one architecture to the other."""

    objective: nn.Module  # batch to named losses; its `network` is what ships
    training: Sampler
    validation: Sampler
    pairs: int
    score: Callable[[nn.Module], dict[str, float]] | None = None  # figures beside the loss


@contextmanager
def _process_group(device: torch.device) -> Iterator[tuple[int, int]]:
    """This process's rank, and the number of processes."""
    if "WORLD_SIZE" not in os.environ:
        yield 0, 1
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()


def _learning_rate(config: TrainingConfig, step: int, steps: int) -> float:
    if config.schedule == "constant":
        return config.learning_rate
    return config.learning_rate * min(1, (step + 1) / _WARM_UP_STEPS) * (1 + math.cos(math.pi * step / steps)) / 2


def _share(step: float, delay: int) -> float:
    """A delayed loss fades in over as many steps again: a sudden one would throw Adam off what was learnt."""
    if step >= 2 * delay:
        return 1.0
    return 0.0 if step < delay else float(0.01 ** (2 - step / delay))


def _losses(
    objective: nn.Module, batch: Batch, config: TrainingConfig, device: torch.device, step: float = math.inf
) -> dict[str, Tensor]:
    # Where the processor has no bfloat16, emulating it is several times slower than float32.
    native = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    with torch.autocast(device.type, torch.bfloat16, enabled=config.mixed_precision and native):
        terms = objective({name: value.to(device) for name, value in batch.items()})
    weights = {
        name: weight * _share(step, config.delays.get(name, 0)) for name, weight in config.losses.items() if weight
    }
    return {"loss": sum(weight * terms[name] for name, weight in weights.items()), **terms}


@torch.no_grad()
def _validate(objective: nn.Module, recipe: Recipe, config: TrainingConfig, device: torch.device) -> dict[str, float]:
    batches = Batches(recipe.validation, config.batch_size, seed=0, rank=0)
    terms = [_losses(objective, batches[index], config, device) for index in range(_VALIDATION_BATCHES)]
    figures = {name: float(np.mean([float(term[name]) for term in terms])) for name in terms[0]}
    return figures | (recipe.score(objective.get_submodule("network")) if recipe.score else {})


def train(recipe: Recipe, config: TrainingConfig, folder: Path, device: torch.device, *, resume: bool) -> None:
    """Train, and leave the model, a checkpoint and the validation history in `folder`."""
    objective = recipe.objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    averaged = copy.deepcopy(objective)
    parameters, means = ([x for x in module.parameters() if x.requires_grad] for module in (objective, averaged))
    optimizer = Optimiser(parameters, config.learning_rate, config.weight_decay, orthogonal=config.orthogonal_steps)
    checkpoint = Checkpoint(folder / CHECKPOINT, config, objective, averaged, optimizer)
    history = checkpoint.load() if resume else []

    with _process_group(device) as (rank, processes):
        learner = objective
        if processes > 1:
            learner = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        per_epoch = math.ceil(recipe.pairs * config.crops_per_pair / (config.batch_size * processes))
        steps = range(len(history) * per_epoch, config.epochs * per_epoch)
        batches = Batches(recipe.training, config.batch_size, config.seed, rank)
        workers = min(8, (os.cpu_count() or 1) // processes) if device.type == "cuda" else 0
        loader = torch.utils.data.DataLoader(batches, None, sampler=steps, num_workers=workers)
        progress = tqdm(loader, initial=steps.start, total=steps.stop, unit="step", disable=rank > 0, mininterval=1)
        try:
            for step, batch in enumerate(progress, steps.start):
                optimizer.zero_grad()
                _losses(learner, batch, config, device, step)["loss"].backward()
                if not nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM).isfinite():
                    raise ModelError(f"training diverged at step {step}; lower learning_rate")
                optimizer.update(_learning_rate(config, step, steps.stop))
                get_ema_multi_avg_fn(min(config.average, step / (step + 10)))(means, parameters, step)

                if (step + 1) % per_epoch == 0 and rank == 0:
                    history.append(_validate(averaged, recipe, config, device))
                    progress.set_postfix(epoch=len(history), validation=f"{history[-1]['loss']:.4f}")
                    to_file(averaged.get_submodule("network"), config.model_dump()).save(folder / MODEL)
                    checkpoint.save(history)
                    (folder / HISTORY).write_text(json.dumps(history, indent=1))
        finally:
            progress.close()
            # If it outlived the group, it would stop gloo's threads while holding the GIL, which they may be awaiting.
            del learner
