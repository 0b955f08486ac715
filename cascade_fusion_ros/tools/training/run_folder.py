"""The files of a run, and which of them a resumed run may replace."""

import json
from argparse import Namespace
from pathlib import Path

from cascade_fusion_ros.base.errors import FusionError, InputError
from cascade_fusion_ros.networks.adapter_file import load_adapter
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.tools.outputs import GrowingFolder, Outputs
from cascade_fusion_ros.tools.training.checkpoint import read_state
from cascade_fusion_ros.tools.training.config import ADAPTER, CHANGEABLE, MODEL

CHECKPOINT, HISTORY = "checkpoint.pt", "history.json"


def open_run(arguments: Namespace, result: str) -> GrowingFolder:
    """`result` is MODEL or ADAPTER."""
    folder, resume = arguments.output, arguments.resume
    if not resume and any((folder / name).exists() for name in (CHECKPOINT, MODEL, ADAPTER)):
        raise InputError(f"{folder} already holds a run; pass --resume, or choose another folder")
    names = [CHECKPOINT, HISTORY, result]
    return Outputs(arguments).growing(folder, "run", names, resume=resume, adopts=lambda x: resume and _is_of_run(x))


def _is_of_run(path: Path) -> bool:
    """Releases up to 0.2.0 kept no record of what they wrote, so a file is judged by the checkpoint beside it."""
    try:
        state = read_state(path.with_name(CHECKPOINT))
        if path.name == HISTORY:
            history = json.loads(path.read_bytes())
            return bool(history == state["history"][: len(history)])
        if path.name == CHECKPOINT:
            return True
        config = (load_adapter if path.name == ADAPTER else load_model)(path).config
    except (FusionError, ValueError, TypeError):
        return False
    return all(config.get(key) == value for key, value in state["config"].items() if key not in CHANGEABLE)
