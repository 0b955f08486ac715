"""What model and adapter files share: safetensors, with a format version, an architecture and a config."""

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
    path: Path, version: int, architectures: Collection[str], what: str
) -> tuple[dict[str, Array], dict[str, Any], dict[str, str]]:
    """The tensors as float32, the config and the metadata. Nothing in the file is executed."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (stated := metadata.get("format_version")) not in (None, str(version)):
                raise ModelError(
                    f"{path} has format version {stated}, and this release reads {version}; upgrade cascade_fusion_ros"
                )
            if stated is None or metadata.get("architecture") not in architectures:
                raise ModelError(f"{path} is not {what}")
            tensors = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118
        config = json.loads(metadata.get("config", "{}"))
    except (safetensors.SafetensorError, OSError, ValueError, TypeError) as error:
        raise ModelError(f"{path} is corrupt or not a safetensors file: {one_line(error)}") from error
    if not all(np.isfinite(value).all() for value in tensors.values()):
        raise ModelError(f"{path} is corrupt: its weights hold NaN or infinity")
    return tensors, config, metadata
