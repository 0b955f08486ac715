"""Converts fusion model files to PyTorch modules."""

import torch
from torch import nn

from cascade_fusion_ros.base.errors import ModelError, one_line
from cascade_fusion_ros.networks.drive import DriveCascade
from cascade_fusion_ros.networks.model_file import ModelFile
from cascade_fusion_ros.networks.paper import PaperCascade

ARCHITECTURES: dict[str, type[nn.Module]] = {"paper": PaperCascade, "drive": DriveCascade}


def to_module(model: ModelFile) -> nn.Module:
    network = ARCHITECTURES[model.architecture]()
    try:
        network.load_state_dict({name: torch.tensor(x) for name, x in model.weights.items()})
    except RuntimeError as error:
        raise ModelError(f"the weights do not fit '{model.architecture}': {one_line(error)}") from error
    return network.eval()
