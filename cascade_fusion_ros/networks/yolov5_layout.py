"""A YOLOv5 as plain data, from which both its PyTorch modules and its ONNX graph are made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cascade_fusion_ros.base.images import Array

Kind = Literal["conv", "conv_block", "bottleneck", "c3", "sppf", "upsample", "concat", "head"]
MERGE_LAYER = 4  # After this layer, at stride 8, an adapter's thermal stream is merged into the visible one.


@dataclass(frozen=True)
class Layer:
    """`yolov5.py` implements each kind. Adapter files name weights after `parts`, so those keys must not change."""

    kind: Kind
    parts: dict[str, "Layer"] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)

    def named_weights(self, name: str) -> dict[str, Array]:
        found = {f"{name}.{key}": values for key, values in self.weights.items()}
        for key, part in self.parts.items():
            found |= part.named_weights(f"{name}.{key}")
        return found


@dataclass(frozen=True)
class Layout:
    layers: list[Layer]  # the last is the head
    sources: list[list[int]]  # for each layer, the earlier ones that feed it; -1 is the previous layer
    names: list[str]  # of the classes
    strides: list[int]  # of the head's levels
    anchors_px: Array  # (level, anchor, width and height)


def class_channels(channels: int, classes: int, kept: Sequence[int]) -> list[int]:
    """The output channels of a head's convolution that hold the box, the objectness and the `kept` classes."""
    columns = [*range(5), *(5 + index for index in kept)]
    return [anchor + column for anchor in range(0, channels, 5 + classes) for column in columns]
