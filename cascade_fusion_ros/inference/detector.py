"""Finding objects in a picture, on any device."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cascade_fusion_ros.base.boxes import Box, find_classes
from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.base.settings import DetectorSettings, ThermalSettings
from cascade_fusion_ros.cameras.preparing import in_eight_bits
from cascade_fusion_ros.inference.devices import choose_device, onnx_has_cuda
from cascade_fusion_ros.inference.engine import DetectorInput, Pictures, Runner
from cascade_fusion_ros.inference.letterbox import Letterbox, canvas_for, suppress
from cascade_fusion_ros.inference.onnx_detector import OnnxDetector
from cascade_fusion_ros.inference.onnx_networks import CheckpointNetwork, ExportedNetwork
from cascade_fusion_ros.networks.adapter_file import NIGHT, adapter_path, load_adapter
from cascade_fusion_ros.networks.download import SHA256, cached_weights, checksum, find_weights
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint

log = logging.getLogger(__name__)

_OTHER_FORMATS = {
    ".engine": "a TensorRT engine",
    ".torchscript": "a TorchScript program",
    ".tflite": "a TensorFlow Lite model",
    ".pb": "a TensorFlow graph",
    ".weights": "a Darknet model",
    ".safetensors": "a safetensors file, perhaps a fusion model",
}
# The closer look: its zoom, and the heights in the usual input's pixels between which the two looks hand over.
_ZOOM, _NEAR_FROM_PX, _DISTANT_TO_PX = 1.5, 56, 80


class Aim(NamedTuple):
    """What the rig knows of where people are in a picture."""

    quarter_turns: int = 0  # of `np.rot90`, after which they stand upright
    horizon: float | None = None  # its row in the upright picture, as a share of the height; it may lie outside


class Backend(Runner, Protocol):
    classes: dict[int, str]  # the wanted score columns, and their names
    stride: int
    fixed_canvas: Size | None

    def run(self, sight: DetectorInput, letterboxes: Sequence[Letterbox]) -> Array:
        """The head's rows, in the image's pixels."""


def find_adapter(weights: Path, request: str) -> Path | None:
    """An adapter is a difference from one checkpoint, and would spoil any other."""
    if request.lower() == "none":
        return None
    if request.lower() == "auto":
        if checksum(weights) == SHA256:
            return adapter_path(NIGHT)
        if weights.name.lower() == cached_weights().name:
            log.warning("%s is damaged or not v7.0's, by its checksum, so it runs without the adapter", weights)
        return None
    if load_adapter(request).stock_sha256 != checksum(weights):
        raise ModelError(f"the adapter {request} was trained from other weights than {weights}; use those, or none")
    return adapter_path(request)


def torch_network(settings: DetectorSettings) -> Any:
    """The checkpoint in PyTorch, with its adapter, for the wanted classes alone."""
    from cascade_fusion_ros.networks.two_stream import TwoStream

    weights = find_weights(settings.weights)
    stock, adapter = load_checkpoint(weights), find_adapter(weights, settings.adapter)
    network = TwoStream(stock, load_adapter(adapter)) if adapter else stock
    network.keep_classes(find_classes(network.names, settings.classes))
    return network


def plan_looks(image: Size, side: int, stride: int, *, distant: bool) -> list[Letterbox]:
    """More pixels help small people and harm large ones, so each look answers for its own heights."""
    if not distant:
        return [Letterbox(image, canvas_for(image, side, stride), side)]
    pixel, closer = max(image) / side, round(_ZOOM * side)
    return [
        Letterbox(image, canvas_for(image, side, stride), side, (_NEAR_FROM_PX * pixel, math.inf)),
        Letterbox(image, canvas_for(image, closer, stride), closer, (0, _DISTANT_TO_PX * pixel)),
    ]


class Detector:
    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings  # the thresholds are read for each frame
        self.weights = find_weights(settings.weights)
        suffix, device = self.weights.suffix.lower(), choose_device(settings.device)
        if suffix in _OTHER_FORMATS:
            raise ModelError(f"{self.weights} is {_OTHER_FORMATS[suffix]}; give a YOLOv5 .pt or .onnx file")
        if suffix == ".onnx" and settings.device == "auto" and not onnx_has_cuda():
            device = "cpu"
        self.adapter = find_adapter(self.weights, settings.adapter)
        self.distant = settings.distant == "always" or (
            settings.distant == "auto" and device != "cpu" and bool(self.adapter)
        )
        self.backend: Backend
        if suffix == ".onnx":
            self.backend = OnnxDetector(
                ExportedNetwork(self.weights, settings.classes, settings.threads, device), device
            )
        elif device == "cpu":
            network = CheckpointNetwork(self.weights, self.adapter, settings.classes, settings.threads)
            self.backend = OnnxDetector(network, device)
        else:
            from cascade_fusion_ros.inference.detection_stage import TorchDetector

            self.backend = TorchDetector(torch_network(settings), device, compiled=settings.compile)
        if self.distant and self.backend.fixed_canvas:
            raise ModelError(f"{self.weights} has a fixed size, so it cannot take a closer look; set distant to never")

    @property
    def description(self) -> str:
        """The device and the runtime."""
        return self.backend.description

    @property
    def problem(self) -> str | None:
        """Why a slower path runs than the one that was asked for."""
        return self.backend.problem

    @property
    def model_name(self) -> str:
        return f"{self.weights.name} + {self.adapter.stem}" if self.adapter else self.weights.name

    @property
    def classes(self) -> list[str]:
        """The names of those that are reported."""
        return list(self.backend.classes.values())

    def change(self, settings: DetectorSettings) -> None:
        """Take new thresholds, classes or horizon. If they are refused, nothing changes."""
        if settings.classes != self.settings.classes:
            self.backend = Detector(settings).backend
        self.settings = settings

    def detect(self, bgr: Array) -> list[Box]:
        """The objects in any one image, in its pixels, best first."""
        return self.find(Pictures(in_eight_bits("visible", bgr, ThermalSettings())))

    def find(self, pictures: Pictures, least_score: float | None = None, aim: Aim | None = None) -> list[Box]:
        """The same for what fusion made."""
        settings, backend, size = self.settings, self.backend, size_of(pictures.fused)
        looks = plan_looks(size, settings.input_size, backend.stride, distant=self.distant)
        if canvas := backend.fixed_canvas:
            looks = [Letterbox(size, canvas, max(canvas))]
        both = self.adapter and pictures.enhanced is not None
        rows = backend.run(DetectorInput(*pictures[1:]) if both else DetectorInput(pictures.fused), looks)
        score = settings.score_threshold if least_score is None else least_score
        return suppress(rows, backend.classes, size, score, settings.nms_threshold)
