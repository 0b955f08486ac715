"""Fusion model files: safetensors with the architecture, training config and format version."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.networks.tensor_file import WEIGHTS, load_tensors, save_tensors

FORMAT_VERSION = 1
SHIPPED = ("drive", "paper")  # also the names of the architectures
GRAPHS = Path(__file__).parent / "graphs"
_OTHER_KINDS = {".pt": "a PyTorch checkpoint", ".pth": "a PyTorch checkpoint", ".onnx": "an ONNX graph"}


@dataclass(frozen=True)
class ModelFile:
    architecture: str
    weights: dict[str, Array]
    config: dict[str, Any]

    def graph(self, name: str) -> onnx.ModelProto:
        """Return a shipped ONNX graph with these weights. Kernels check no bounds, so every shape is checked here."""
        model = onnx.load(GRAPHS / f"{name}.onnx")
        for slot in [slot for slot in model.graph.input if "." in slot.name]:
            key = slot.name.removeprefix("cascade.")
            if key not in self.weights:
                raise ModelError(f"the model file is incomplete: it lacks {key}")
            if (shape := self.weights[key].shape) != tuple(x.dim_value for x in slot.type.tensor_type.shape.dim):
                raise ModelError(f"the weights do not fit '{self.architecture}': {key} has shape {shape}")
            model.graph.initializer.append(onnx.numpy_helper.from_array(self.weights[key], slot.name))
            model.graph.input.remove(slot)
        return model

    def save(self, path: Path) -> None:
        save_tensors(path, self.weights, FORMAT_VERSION, self.config, architecture=self.architecture)


def load_model(model: str | Path) -> ModelFile:
    """Open a shipped model by name, or a file. Nothing in the file is executed."""
    shipped = WEIGHTS / f"{model}.safetensors"
    path = shipped if model in SHIPPED else Path(model).expanduser()
    if not path.is_file():
        raise ModelError(f"model '{model}' is neither a file nor one of {', '.join(SHIPPED)}")
    if kind := _OTHER_KINDS.get(path.suffix.lower()):
        raise ModelError(f"{path} is {kind}, not a fusion model (.safetensors); a detector is given as weights")
    weights, config, metadata = load_tensors(
        path, FORMAT_VERSION, SHIPPED, "a fusion model from 'cascade-fusion train'"
    )
    return ModelFile(metadata["architecture"], weights, config)
