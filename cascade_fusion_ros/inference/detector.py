"""The YOLOv5 detector: it opens the weights on a device, plans the inference passes, and returns boxes."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

from cascade_fusion_ros.base.boxes import Box, find_classes
from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.base.settings import DetectorSettings, ThermalSettings
from cascade_fusion_ros.cameras.preprocessing import to_uint8
from cascade_fusion_ros.inference.devices import choose_device, onnx_has_cuda
from cascade_fusion_ros.inference.engine import DetectorInput, FusionImages, Runner
from cascade_fusion_ros.inference.letterbox import non_max_suppression
from cascade_fusion_ros.inference.onnx_detector import CheckpointDetector, ExportedDetector
from cascade_fusion_ros.inference.passes import Crop, PassPlanner, thermal_crop, unrotate_boxes, upright_size
from cascade_fusion_ros.inference.passes import CropHint as CropHint
from cascade_fusion_ros.networks.adapter_file import NIGHT, adapter_path, load_adapter
from cascade_fusion_ros.networks.download import SHA256, cached_weights, checksum, find_weights
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint

log = logging.getLogger(__name__)
_planner = lru_cache(8)(PassPlanner)  # a planner remembers what it has worked out

_OTHER_FORMATS = {
    ".engine": "a TensorRT engine",
    ".torchscript": "a TorchScript program",
    ".tflite": "a TensorFlow Lite model",
    ".pb": "a TensorFlow graph",
    ".weights": "a Darknet model",
    ".safetensors": "a safetensors file, perhaps a fusion model",
}


class Backend(Runner, Protocol):
    """Runs the planned passes, with ONNX Runtime or with PyTorch."""

    stride: int
    fixed_canvas: Size | None
    classes: dict[int, str]  # the wanted score columns, and their names

    def select(self, wanted: Sequence[str]) -> None:
        """Report other classes. If they are refused, nothing changes."""

    def run(self, inputs: DetectorInput, planner: PassPlanner, horizon: float | None, min_score: float) -> Array:
        """The network's output rows in the upright image's pixels. Those below `min_score` may be left out."""


def find_adapter(weights: Path, request: str) -> Path | None:
    """The file that the `adapter` setting means. An adapter fits only the checkpoint that it was trained from."""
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


def _open_backend(settings: DetectorSettings, weights: Path, adapter: Path | None) -> Backend:
    suffix, device = weights.suffix.lower(), choose_device(settings.device)
    if suffix in _OTHER_FORMATS:
        raise ModelError(f"{weights} is {_OTHER_FORMATS[suffix]}; give a YOLOv5 .pt or .onnx file")
    if suffix == ".onnx":
        if settings.device == "auto" and not onnx_has_cuda():
            device = "cpu"
        return ExportedDetector(weights, settings.classes, settings.threads, device)
    if device == "cpu":
        return CheckpointDetector(weights, adapter, settings.classes, settings.threads)
    from cascade_fusion_ros.inference.torch_detector import TorchDetector

    every_class = torch_network(settings.model_copy(update={"classes": ["all"]}))
    return TorchDetector(every_class, device, settings.classes, compiled=settings.compile)


class Detector:
    """An instance may be used by one thread at a time."""

    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings  # the thresholds are read for each frame
        self.weights = find_weights(settings.weights)
        self.adapter = find_adapter(self.weights, settings.adapter)
        self.backend = _open_backend(settings, self.weights, self.adapter)
        self._thermal_view: tuple[Array | None, int, Crop | None] = None, 0, None  # a coverage, its turns, its crop
        if settings.distant == "always" and self.backend.fixed_canvas:
            raise ModelError(f"{self.weights} has a fixed size, so it cannot run a second pass; set distant to never")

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
        """The names of the classes that are reported."""
        return list(self.backend.classes.values())

    def change(self, settings: DetectorSettings) -> None:
        """Take new thresholds, classes or horizon. If they are refused, nothing changes."""
        if settings.classes != self.settings.classes:
            self.backend.select(settings.classes)
        self.settings = settings

    def detect(self, bgr: Array) -> list[Box]:
        """The objects in any one image, in its pixels, best first."""
        return self.find(FusionImages(to_uint8("visible", bgr, ThermalSettings())))

    def find(self, images: FusionImages, min_score: float | None = None, hint: CropHint | None = None) -> list[Box]:
        """The objects in the results of fusion. Without a hint, the image is upright and has the `horizon` setting."""
        settings, backend = self.settings, self.backend
        hint = hint or CropHint(horizon=settings.horizon if settings.horizon >= 0 else None)
        turns, score = hint.quarter_turns % 4, settings.score_threshold if min_score is None else min_score
        size, crop = upright_size(size_of(images.fused), turns), self._thermal_crop(images.coverage, turns)
        canvas = backend.fixed_canvas
        planner = _planner(size, settings.input_size, backend.stride, settings.distant, turns, crop, canvas)
        two_streams = self.adapter and images.enhanced is not None
        inputs = DetectorInput(*images[1:]) if two_streams else DetectorInput(images.fused)
        rows = backend.run(inputs, planner, hint.horizon, score)
        boxes = non_max_suppression(rows, backend.classes, size, score, settings.nms_threshold)
        return unrotate_boxes(boxes, size, turns)

    def _thermal_crop(self, coverage: Array | None, quarter_turns: int) -> Crop | None:
        known_coverage, known_turns, crop = self._thermal_view
        if coverage is not known_coverage or quarter_turns != known_turns:
            crop = thermal_crop(coverage, quarter_turns, crop)
            self._thermal_view = coverage, quarter_turns, crop
        return crop
