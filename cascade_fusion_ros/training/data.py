"""Training pairs: loading, the validation cut, and batches that depend only on their step."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cascade_fusion_ros.datasets.folders import PairFiles
from cascade_fusion_ros.datasets.pairs import Pair, load_pair
from cascade_fusion_ros.errors import InputError

Batch = dict[str, Tensor]
_RUN = 8
_CACHED_PAIRS = 512


class Split(NamedTuple):
    training: list[PairFiles]
    validation: list[PairFiles]


def split_pairs(sets: Sequence[Sequence[PairFiles]], share: float) -> Split:
    """Hold out runs of neighbours from each set, because neighbours look alike."""
    split = Split([], [])
    for pairs in sets:
        held = max(1, round(share * len(pairs))) if len(pairs) > 1 else 0
        runs = max(1, round(held / _RUN))
        length = held // runs
        starts = [int((run + 0.5) * len(pairs) / runs - length / 2) for run in range(runs)]
        chosen = {start + offset for start in starts for offset in range(length)}
        for index, pair in enumerate(pairs):
            (split.validation if index in chosen else split.training).append(pair)
    if not split.validation:
        raise InputError("training needs at least two pairs in one set")
    return split


@lru_cache(_CACHED_PAIRS)
def cached_pair(files: PairFiles) -> Pair:
    return load_pair(files)


class Batches(torch.utils.data.Dataset[Batch]):
    """Batch number `step` is the same in every run, so a resumed run equals an unbroken one."""

    def __init__(self, sample: Callable[[np.random.Generator], Batch], size: int, seed: int, rank: int) -> None:
        self._sample, self._size, self._seed, self._rank = sample, size, seed, rank

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self._seed, self._rank, step])
        return torch.utils.data.default_collate([self._sample(rng) for _ in range(self._size)])
