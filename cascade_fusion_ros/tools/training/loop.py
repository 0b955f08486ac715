"""The training loop: schedule, validation, checkpoints and torchrun."""

import copy
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.tools.outputs import GrowingFolder
from cascade_fusion_ros.tools.training.checkpoint import Checkpoint, own_state
from cascade_fusion_ros.tools.training.config import TrainingConfig
from cascade_fusion_ros.tools.training.data import Batch, Batches, Sampler
from cascade_fusion_ros.tools.training.optimiser import Optimiser
from cascade_fusion_ros.tools.training.run_folder import CHECKPOINT, HISTORY

_WARM_UP_STEPS = 50
_MAX_GRADIENT_NORM = 1.0
_VALIDATION_BATCHES = 16


@dataclass(frozen=True)
class Recipe:
    """What differs from one architecture to the other."""

    objective: nn.Module  # batch to named losses
    training: Callable[[nn.Module, np.random.Generator, int], Sampler]  # for an epoch: of these weights and crops
    validation: Sampler
    pairs: int
    export: Callable[[nn.Module, Path], None]  # writes what ships of an objective
    augment: Callable[[Batch], Batch] | None = None  # on the device
    score: Callable[[nn.Module], dict[str, float]] | None = None  # an objective's figures beside the loss
    stock_sha256: str = ""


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


@cache
def has_bfloat16(device_type: str) -> bool:
    """In hardware. Emulating it is several times slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def weighted_losses(
    objective: nn.Module, batch: Batch, config: TrainingConfig, device: torch.device, step: float = math.inf
) -> dict[str, Tensor]:
    with torch.autocast(device.type, torch.bfloat16, enabled=config.mixed_precision and has_bfloat16(device.type)):
        terms = objective(batch)
    weights = {
        name: weight * _share(step, config.delays.get(name, 0)) for name, weight in config.losses.items() if weight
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


def train(recipe: Recipe, config: TrainingConfig, output: GrowingFolder, device: torch.device) -> Path:
    """Train, and leave a checkpoint, the validation history and the returned file in `output`."""
    objective = recipe.objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    averaged = copy.deepcopy(objective).eval()
    parameters = [x for x in objective.parameters() if x.requires_grad]
    values, means = (list(own_state(module).values()) for module in (objective, averaged))
    optimizer = Optimiser(parameters, config)
    checkpoint = Checkpoint(output.path / CHECKPOINT, config, recipe.stock_sha256, objective, averaged, optimizer)
    history = checkpoint.load() if output.resume else []

    def save() -> None:
        with output.draft() as draft:
            recipe.export(averaged, draft / config.result)
            checkpoint.save(history, draft / CHECKPOINT)
            (draft / HISTORY).write_text(json.dumps(history, indent=1))

    with _process_group(device) as (rank, processes):
        if len(history) >= config.epochs and rank == 0:
            save()  # the run may have been killed between its last files
        learner = objective
        if processes > 1:
            learner = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        per_epoch = math.ceil(recipe.pairs * config.crops_per_pair / (config.batch_size * processes))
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
                    _average(means, values, min(config.average, step / (step + 10)))
                    progress.update()

                if rank == 0:
                    history.append(_validate(averaged, recipe, config, device))
                    progress.set_postfix(epoch=len(history), validation=f"{history[-1]['loss']:.4f}")
                    save()
        finally:
            progress.close()
            # If it outlived the group, it would stop gloo's threads while holding the GIL, which they may be awaiting.
            del learner
    return output.path / config.result
