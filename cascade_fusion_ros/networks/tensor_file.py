"""The container of model and adapter files: safetensors, with a format version, an architecture and a config."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from cascade_fusion_ros.base.errors import ModelError, one_line
from cascade_fusion_ros.base.files import staged
from cascade_fusion_ros.base.images import Array

WEIGHTS = Path(__file__).parent / "weights"


def save_tensors(
    path: Path, tensors: Mapping[str, Array], version: int, config: Mapping[str, Any], **metadata: str
) -> None:
    metadata |= {"format_version": str(version), "config": json.dumps(config)}
    with staged(path) as draft:
        draft.write_bytes(safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in tensors.items()}, metadata))


def load_tensors(
    path: Path, newest_version: int, architectures: Collection[str], expected: str
) -> tuple[dict[str, Array], dict[str, Any], dict[str, str]]:
    """Return the tensors as float32, the config and the metadata. `expected` describes the file in error messages."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (stated := metadata.get("format_version")) not in (None, *map(str, range(1, newest_version + 1))):
                raise ModelError(
                    f"{path} has format version {stated}, which is too new for this release; upgrade cascade_fusion_ros"
                )
            if stated is None or metadata.get("architecture") not in architectures:
                raise ModelError(f"{path} is not {expected}")
            tensors = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118
        config = json.loads(metadata.get("config", "{}"))
    except (safetensors.SafetensorError, OSError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is corrupt or not a safetensors file: {one_line(error)}") from error
    if not all(np.isfinite(value).all() for value in tensors.values()):
        raise ModelError(f"{path} is corrupt: its weights hold NaN or infinity")
    return tensors, config, metadata
