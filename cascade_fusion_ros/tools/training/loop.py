"""The training loop: schedule, validation, checkpoints and torchrun."""

import copy
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.tools.outputs import GrowingFolder
from cascade_fusion_ros.tools.training.checkpoint import Checkpoint, trained_state
from cascade_fusion_ros.tools.training.config import CHECKPOINT, HISTORY, TrainingConfig
from cascade_fusion_ros.tools.training.data import Batch, Batches, Sampler
from cascade_fusion_ros.tools.training.optimiser import Optimiser, has_bfloat16

_WARM_UP_STEPS = 50
_MAX_GRADIENT_NORM = 1.0
_VALIDATION_BATCHES = 16


@dataclass(frozen=True)
class Recipe:
    """What differs between the architectures."""

    objective: nn.Module  # maps a batch to named losses
    training: Callable[[nn.Module, np.random.Generator, int], Sampler]  # an epoch's, given the model and crop count
    validation: Sampler
    frame_count: int
    export: Callable[[nn.Module, Path], None]  # writes an objective's model or adapter file
    augment: Callable[[Batch], Batch] | None = None  # on the device
    score: Callable[[nn.Module], dict[str, float]] | None = None  # an objective's figures beside the loss
    stock_sha256: str = ""
    after_step: Callable[[int, int], None] | None = None  # given the numbers of finished steps and of all steps


class Outcome(NamedTuple):
    """The file that a run wrote, and the validation figures of the weights that it started from and ended with."""

    path: Path
    before: dict[str, float]
    after: dict[str, float]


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


def _fade_in(step: float, delay: int) -> float:
    """A delayed loss fades in over as many steps again: a sudden one would throw Adam off what was learnt."""
    if step >= 2 * delay:
        return 1.0
    return 0.0 if step < delay else float(0.01 ** (2 - step / delay))


def prepare_batch(batch: Batch, recipe: Recipe, device: torch.device) -> Batch:
    torch.manual_seed(int(batch.pop("seed")))
    batch = {name: value.to(device, non_blocking=True) for name, value in batch.items()}
    return recipe.augment(batch) if recipe.augment else batch


def _average(means: list[Tensor], values: list[Tensor], decay: float) -> None:
    for mean, value in zip(means, values, strict=True):
        if mean.is_floating_point():
            mean.lerp_(value, 1 - decay)
        else:
            mean.copy_(value)


@torch.no_grad()
def _blended(trained: nn.Module, start: nn.Module, start_fraction: float) -> nn.Module:
    """Interpolating the weights towards the start brings back some of what fine-tuning has forgotten (WiSE-FT)."""
    blended = copy.deepcopy(trained)
    for parameter, first in zip(blended.parameters(), start.parameters(), strict=True):
        parameter.lerp_(first, start_fraction)
    return blended


def weighted_losses(
    objective: nn.Module, batch: Batch, config: TrainingConfig, device: torch.device, step: float = math.inf
) -> dict[str, Tensor]:
    with torch.autocast(device.type, torch.bfloat16, enabled=config.mixed_precision and has_bfloat16(device.type)):
        terms = objective(batch)
    weights = {
        name: weight * _fade_in(step, config.delays.get(name, 0)) for name, weight in config.losses.items() if weight
    }
    return {"loss": sum(weight * terms[name] for name, weight in weights.items()), **terms}


@torch.no_grad()
def _validate(objective: nn.Module, recipe: Recipe, config: TrainingConfig, device: torch.device) -> dict[str, float]:
    batches = Batches(recipe.validation, config.batch_size, seed=0, rank=0)
    prepared = (prepare_batch(batches[index], recipe, device) for index in range(_VALIDATION_BATCHES))
    terms = [weighted_losses(objective, batch, config, device) for batch in prepared]
    figures = {name: float(np.mean([float(term[name]) for term in terms])) for name in terms[0]}
    return figures | (recipe.score(objective) if recipe.score else {})


def _loader(batches: Batches, steps: range, device: torch.device, processes: int) -> Iterable[Batch]:
    workers = min(8, (os.cpu_count() or 1) // processes) if device.type == "cuda" else 0
    # Forked workers share the frames in memory. Any other kind would copy them.
    forked: dict[str, Any] = {"multiprocessing_context": "fork", "pin_memory": True} if workers else {}
    return torch.utils.data.DataLoader(batches, None, sampler=steps, num_workers=workers, **forked)


def train(recipe: Recipe, config: TrainingConfig, output: GrowingFolder, device: torch.device) -> Outcome | None:
    """Train, and leave a checkpoint, the history and the result in `output`. Only rank 0 returns an outcome."""
    objective = recipe.objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    averaged, start = (copy.deepcopy(objective).eval() for _ in range(2))
    parameters = [x for x in objective.parameters() if x.requires_grad]
    values, means = (list(trained_state(module).values()) for module in (objective, averaged))
    optimizer = Optimiser(parameters, config)
    checkpoint = Checkpoint(output.path / CHECKPOINT, config, recipe.stock_sha256, objective, averaged, optimizer)
    history = checkpoint.load() if output.resume else []

    def save(result: nn.Module) -> None:
        with output.draft() as draft:
            recipe.export(result, draft / config.result)
            checkpoint.save(history, draft / CHECKPOINT)
            (draft / HISTORY).write_text(json.dumps(history, indent=1))

    with _process_group(device) as (rank, processes):
        finished_earlier = len(history) >= config.epochs
        learner = objective
        if processes > 1:
            learner = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        per_epoch = math.ceil(recipe.frame_count * config.crops_per_pair / (config.batch_size * processes))
        total = config.epochs * per_epoch
        progress = tqdm(initial=len(history) * per_epoch, total=total, unit="step", disable=rank > 0, mininterval=1)
        try:
            for epoch in range(len(history), config.epochs):
                steps = range(epoch * per_epoch, (epoch + 1) * per_epoch)
                rng = np.random.default_rng([config.seed, rank, epoch, 1])
                sampler = recipe.training(averaged, rng, per_epoch * config.batch_size)
                batches = Batches(sampler, config.batch_size, config.seed, rank)
                for step, batch in zip(steps, _loader(batches, steps, device, processes), strict=True):
                    optimizer.zero_grad()
                    losses = weighted_losses(learner, prepare_batch(batch, recipe, device), config, device, step)
                    losses["loss"].backward()
                    if not nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM).isfinite():
                        raise ModelError(f"training diverged at step {step}; lower learning_rate")
                    optimizer.update(_learning_rate(config, step, total))
                    if recipe.after_step:
                        recipe.after_step(step + 1, total)
                    _average(means, values, min(config.average, step / (step + 10)))
                    progress.update()

                if rank == 0:
                    result = _blended(averaged, start, config.start_share)
                    history.append(_validate(result, recipe, config, device))
                    progress.set_postfix(epoch=len(history), validation=f"{history[-1]['loss']:.4f}")
                    save(result)
        finally:
            progress.close()
            # If it outlived the group, it would stop gloo's threads while holding the GIL, which they may be awaiting.
            del learner
    if rank > 0:
        return None
    result = _blended(averaged, start, config.start_share)
    if finished_earlier:
        save(result)  # The run may have been killed between its last files, or start_share may have changed.
    after = _validate(result, recipe, config, device) if finished_earlier else history[-1]
    return Outcome(output.path / config.result, _validate(start, recipe, config, device), after)
