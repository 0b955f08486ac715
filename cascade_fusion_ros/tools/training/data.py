"""Training frames: the validation split, a cache of bounded size, and batches that depend only on their step."""

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, Size, fit, resize, size_of
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.datasets.folders import SampleFiles
from cascade_fusion_ros.tools.datasets.pairs import load_pair

Batch = dict[str, Tensor]
Sampler = Callable[[np.random.Generator, int], list[Batch]]  # the crops of one batch, given its size
Sets = list[list[SampleFiles]]
CACHE_BYTES = 2 << 30
_VALIDATION_RUN_FRAMES = 8


class Split(NamedTuple):
    training: Sets
    validation: Sets


def split_sets(sets: Sequence[Sequence[SampleFiles]], fraction: float) -> Split:
    """Hold out runs of consecutive frames from each set, because neighbouring frames look alike."""
    split = Split([], [])
    for frames in filter(None, sets):
        held = max(1, round(fraction * len(frames))) if len(frames) > 1 else 0
        runs = max(1, round(held / _VALIDATION_RUN_FRAMES))
        length = held // runs
        starts = [int((run + 0.5) * len(frames) / runs - length / 2) for run in range(runs)]
        chosen = {start + offset for start in starts for offset in range(length)}
        split.training.append([files for index, files in enumerate(frames) if index not in chosen])
        if chosen:
            split.validation.append([frames[index] for index in sorted(chosen)])
    if not split.validation:
        raise InputError("training needs at least two pairs in one set")
    return split


class Scene(NamedTuple):
    """One frame's aligned images and labels. A camera that the set lacks is black."""

    visible: Array
    thermal: Array
    boxes: list[Box] | None
    ignored: Sequence[Box] = ()  # crowds and doubtful objects

    @property
    def size(self) -> Size:
        return size_of(self.thermal)

    @property
    def people(self) -> list[Box]:
        return [box for box in self.boxes or [] if box.name == "person"]


def from_image(image: Array) -> Tensor:
    """A uint8 image, grey or BGR, as (C, H, W) in [0, 1]."""
    return torch.from_numpy(image.reshape(*image.shape[:2], -1)).permute(2, 0, 1).contiguous() / 255


def overlaps(a: Box, b: Box) -> bool:
    return a.left < b.right and b.left < a.right and a.top < b.bottom and b.top < a.bottom


class Scenes:
    """Reads every frame once, so that a bad file stops the run at its start, and caches as many as fit.

    The loader's workers are forked afterwards and share the cache. The rest is read when it is drawn.
    """

    def __init__(
        self, sets: Sets, calibration: Calibration | None, long_side: int | None, empty: Set[SampleFiles] = frozenset()
    ) -> None:
        """The `empty` frames are known to show nobody, and are aligned already."""
        self.empty = empty
        self._calibration, self._long_side = calibration, long_side
        self._cache: dict[SampleFiles, Scene] = {}
        self.boxes: dict[SampleFiles, list[Box] | None] = {}
        free_bytes = CACHE_BYTES
        for files in tqdm(
            dict.fromkeys(x for each in sets for x in each), "reading", unit="frame", leave=False, mininterval=1
        ):
            frame = self[files]
            self.boxes[files] = frame.boxes
            free_bytes -= frame.visible.nbytes * bool(files.visible) + frame.thermal.nbytes * bool(files.thermal)
            if free_bytes >= 0:
                self._cache[files] = frame

    def __getitem__(self, files: SampleFiles) -> Scene:
        if files in self._cache:
            return self._cache[files]
        pair = load_pair(files)._replace(boxes=[]) if files in self.empty else load_pair(files, self._calibration)
        full = next(size_of(image) for image in (pair.visible, pair.thermal) if image is not None)
        width, height = size = fit(full, min(max(full), self._long_side or max(full)))
        x, y = width / full[0], height / full[1]

        def scaled(boxes: Sequence[Box]) -> list[Box]:
            return [box.scaled(x, y) for box in boxes]

        return Scene(
            np.broadcast_to(np.uint8(0), (height, width, 3)) if pair.visible is None else resize(pair.visible, size),
            np.broadcast_to(np.uint8(0), (height, width)) if pair.thermal is None else resize(pair.thermal, size),
            pair.boxes and scaled(pair.boxes),
            scaled(pair.ignored),
        )


class Batches(torch.utils.data.Dataset[Batch]):
    """Batch number `step` is the same in every run, so a resumed run equals an unbroken one."""

    def __init__(self, sample: Sampler, size: int, seed: int, rank: int) -> None:
        self._sample, self._size, self._seed, self._rank = sample, size, seed, rank

    def __getitem__(self, step: int) -> Batch:
        """The batch's `seed` is for the augmentation, which happens later on the device."""
        rng = np.random.default_rng([self._seed, self._rank, step])
        batch: Batch = torch.utils.data.default_collate(self._sample(rng, self._size))
        return batch | {"seed": torch.tensor(rng.integers(1 << 62))}
