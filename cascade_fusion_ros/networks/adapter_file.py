"""Adapter files: our trained differences from a stock YOLOv5, which they are useless without."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.networks.tensor_file import WEIGHTS, load_tensors, save_tensors

FORMAT_VERSION = 1
NIGHT = "night"  # the shipped adapter, and the name of its architecture
NO_THERMAL = 0.38  # the heat of a dead thermal camera, and of whatever lies outside its view
THERMAL_STEM = "thermal.0.conv.weight"  # it reads one channel, and its difference may be stored for three


def thermal_input(warmth: Any) -> Any:
    """The thermal stream's input, from `drive`'s warmth as a number, an array or a tensor."""
    return NO_THERMAL + 0.25 * warmth


@dataclass(frozen=True)
class AdapterFile:
    differences: dict[str, Array]  # by the name of the parameter of `TwoStream` that each is added to
    config: dict[str, Any]
    stock_sha256: str  # of the checkpoint that they were trained from

    def added_to(self, weights: Mapping[str, Array]) -> dict[str, Array]:
        if odd := weights.keys() ^ self.differences.keys():
            raise ModelError(f"the adapter does not fit these detector weights: only one of them has {min(odd)}")
        sums = {}
        for name, values in weights.items():
            difference = self.differences[name]
            if name == THERMAL_STEM and difference.ndim == values.ndim:
                difference = difference.sum(1, keepdims=True)
            if difference.shape != values.shape:
                raise ModelError(
                    f"the adapter does not fit these detector weights: its {name} has the shape "
                    f"{difference.shape}, not {values.shape}"
                )
            sums[name] = values + difference
        return sums

    def save(self, path: Path) -> None:
        halves = {name: value.astype(np.float16) for name, value in self.differences.items()}
        save_tensors(path, halves, FORMAT_VERSION, self.config, architecture=NIGHT, stock_sha256=self.stock_sha256)


def adapter_path(adapter: str | Path) -> Path:
    """The file of the shipped adapter, or the given one."""
    path = WEIGHTS / f"{NIGHT}.safetensors" if adapter == NIGHT else Path(adapter)
    if not path.expanduser().is_file():
        raise ModelError(f"adapter '{adapter}' is neither a file nor {NIGHT}")
    return path.expanduser()


def is_adapter(name: str | Path) -> bool:
    """Whether this names an adapter, and not a fusion model or anything else."""
    try:
        with safetensors.safe_open(adapter_path(name), "numpy") as file:
            return bool((file.metadata() or {}).get("architecture") == NIGHT)
    except (safetensors.SafetensorError, OSError, ModelError):
        return False


def load_adapter(adapter: str | Path) -> AdapterFile:
    """Open the shipped adapter by name, or a file, as float32. Nothing in the file is executed."""
    path, what = adapter_path(adapter), f"a detector adapter from 'cascade-fusion train --config {NIGHT}'"
    differences, config, metadata = load_tensors(path, FORMAT_VERSION, [NIGHT], what)
    if "stock_sha256" not in metadata:
        raise ModelError(f"{path} is not {what}")
    return AdapterFile(differences, config, metadata["stock_sha256"])
