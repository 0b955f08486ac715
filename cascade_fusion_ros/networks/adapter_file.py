"""Adapter files. An adapter holds our trained differences from a stock YOLOv5, and is useless without those weights.

Format 1 has one float16 difference for each parameter of `TwoStream`. Format 2 is a pruned adapter. It also lists
the classes and the channels that it keeps, and both of its streams use ReLU instead of SiLU until they are merged.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.networks.tensor_file import WEIGHTS, load_tensors, save_tensors

FORMAT_VERSION = 2
NIGHT = "night"  # the shipped adapter for all classes, and the architecture that every adapter file states
NIGHT_FAST = "night-fast"  # the shipped pruned adapter, for people alone
NO_THERMAL = 0.38  # the thermal stream's input for a dead thermal camera, and outside that camera's view
THERMAL_STEM = "thermal.0.conv.weight"  # It reads one channel, but its difference may be stored for three.
_MISMATCH = "the adapter does not fit these detector weights"


def thermal_input(normalised_thermal: Any) -> Any:
    """The thermal stream's input, from normalised thermal as a number, an array or a tensor."""
    return NO_THERMAL + 0.25 * normalised_thermal


class KeptChannels(NamedTuple):
    """Rising indices into the channels of one stock convolution."""

    outputs: Array
    inputs: Array


@dataclass(frozen=True)
class Pruning:
    channels: dict[str, KeptChannels]  # by the name of the convolution
    classes: list[int]  # indices into the stock detector's classes

    def apply(self, name: str, values: Array) -> Array:
        """Return the kept part of a convolution's weight or bias."""
        kept = self.channels[name.rpartition(".")[0]][: values.ndim]
        if not all((np.diff([-1, *x, size]) > 0).all() for x, size in zip(kept, values.shape, strict=False)):
            raise ModelError(f"{_MISMATCH}: it keeps channels that {name} does not have")
        return values[np.ix_(*kept)]


@dataclass(frozen=True)
class AdapterFile:
    differences: dict[str, Array]  # by the name of the parameter of `TwoStream` that each is added to
    config: dict[str, Any]
    stock_sha256: str  # of the checkpoint that they were trained from
    pruning: Pruning | None = None

    def class_names(self, stock_names: Sequence[str]) -> list[str]:
        return [name for index, name in enumerate(stock_names) if not self.pruning or index in self.pruning.classes]

    def added_to(self, weights: Mapping[str, Array]) -> dict[str, Array]:
        """Return the adapted parameters, given the stock ones."""
        if unmatched := weights.keys() ^ self.differences.keys():
            raise ModelError(f"{_MISMATCH}: only one of them has {min(unmatched)}")
        sums = {}
        for name, stock in weights.items():
            values, difference = self.pruning.apply(name, stock) if self.pruning else stock, self.differences[name]
            if name == THERMAL_STEM and difference.ndim == values.ndim:
                difference = difference.sum(1, keepdims=True)
            if difference.shape != values.shape:
                raise ModelError(f"{_MISMATCH}: its {name} has the shape {difference.shape}, not {values.shape}")
            sums[name] = values + difference
        return sums

    def save(self, path: Path) -> None:
        tensors: dict[str, Array] = {name: value.astype(np.float16) for name, value in self.differences.items()}
        if self.pruning:
            tensors["kept.classes"] = np.array(self.pruning.classes, np.int32)
            for name, kept in self.pruning.channels.items():
                tensors |= {f"kept.{name}.{side}": x.astype(np.int32) for side, x in kept._asdict().items()}
        version = FORMAT_VERSION if self.pruning else 1
        save_tensors(path, tensors, version, self.config, architecture=NIGHT, stock_sha256=self.stock_sha256)


def adapter_path(adapter: str | Path) -> Path:
    """The file of a shipped adapter, or the given file."""
    path = WEIGHTS / f"{adapter}.safetensors" if adapter in (NIGHT, NIGHT_FAST) else Path(adapter).expanduser()
    if not path.is_file():
        raise ModelError(f"adapter '{adapter}' is neither a file nor {NIGHT} or {NIGHT_FAST}")
    return path


def load_adapter(adapter: str | Path) -> AdapterFile:
    """Open a shipped adapter by name, or a file, as float32. Nothing in the file is executed."""
    path, expected = adapter_path(adapter), f"a detector adapter from 'cascade-fusion train --config {NIGHT}'"
    tensors, config, metadata = load_tensors(path, FORMAT_VERSION, [NIGHT], expected)
    try:
        pruning = None if metadata["format_version"] == "1" else _pop_pruning(tensors)
        return AdapterFile(tensors, config, metadata["stock_sha256"], pruning)
    except KeyError as error:
        raise ModelError(f"{path} is not {expected}: it lacks {error}") from error


def _pop_pruning(tensors: dict[str, Array]) -> Pruning:
    def pop(name: str) -> Array:
        return tensors.pop(f"kept.{name}").ravel().astype(int)

    convolutions = {name.rpartition(".")[0] for name in tensors if not name.startswith("kept.")}
    channels = {name: KeptChannels(pop(f"{name}.outputs"), pop(f"{name}.inputs")) for name in convolutions}
    return Pruning(channels, pop("classes").tolist())
