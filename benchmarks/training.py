"""A training step of the adapter, beside the forward pass that it contains."""

from itertools import count
from pathlib import Path

import numpy as np
import torch

from benchmarks.turns import Case
from cascade_fusion_ros.base.settings import DEFAULT_MODEL
from cascade_fusion_ros.inference.devices import choose_device
from cascade_fusion_ros.tools.datasets.folders import find_sets
from cascade_fusion_ros.tools.training import loop
from cascade_fusion_ros.tools.training.config import load_config
from cascade_fusion_ros.tools.training.data import Batches, split_sets
from cascade_fusion_ros.tools.training.optimiser import Optimiser
from cascade_fusion_ros.tools.training.recipes import Sources, make_recipe


def training_step(data: Path, weights: str, device: str) -> Case:
    config, where, steps = load_config("night", {}), torch.device(choose_device(device)), count()
    split = split_sets([list(pairs) for pairs in find_sets(data)], config.validation_share)
    recipe = make_recipe(config, Sources(split, None, None, weights, DEFAULT_MODEL), where)
    objective = recipe.objective.to(where, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = Optimiser([x for x in objective.parameters() if x.requires_grad], config)
    sampler = recipe.training(objective, np.random.default_rng(0), config.batch_size)
    batches = Batches(sampler, config.batch_size, config.seed, 0)
    ready = loop.prepare_batch(batches[0], recipe, where)

    def step() -> float:
        optimiser.zero_grad()
        loss = loop.weighted_losses(objective, loop.prepare_batch(batches[next(steps)], recipe, where), config, where)[
            "loss"
        ]
        loss.backward()
        optimiser.update(0.0)
        return loss.item()

    @torch.no_grad()
    def forward() -> float:
        return loop.weighted_losses(objective, ready, config, where)["loss"].item()

    return Case("a training step of night", step, "its forward pass", [forward])
