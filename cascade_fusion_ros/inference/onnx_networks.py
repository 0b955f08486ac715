"""YOLOv5 networks in ONNX Runtime: a PyTorch checkpoint that we convert, or a user's own ONNX export."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cascade_fusion_ros.base.boxes import find_classes
from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.inference.devices import open_session, run_session
from cascade_fusion_ros.inference.engine import NOT_FINITE
from cascade_fusion_ros.networks.adapter_file import load_adapter
from cascade_fusion_ros.networks.yolov5_file import read_checkpoint
from cascade_fusion_ros.networks.yolov5_graph import IMAGE_INPUT, decode, write_graph


def _open(path: Path, graph: bytes | str, threads: int, device: str) -> Any:
    try:
        return open_session(graph, threads, device)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def _finite(outputs: list[Array]) -> list[Array]:
    """NaN fails every threshold, and would pass for an empty road."""
    if not all(np.isfinite(output).all() for output in outputs):
        raise ModelError(NOT_FINITE)
    return outputs


class CheckpointNetwork:
    """A .pt file and its adapter, as an ONNX graph that computes the wanted classes alone."""

    fixed_canvas: Size | None = None

    def __init__(self, path: Path, adapter: Path | None, wanted: Sequence[str], threads: int) -> None:
        self._path, self._threads = path, threads
        self._layout, self._adapter = read_checkpoint(path), load_adapter(adapter) if adapter else None
        self.stride, self.two_streams = max(self._layout.strides), adapter is not None
        self.select(wanted)

    def select(self, wanted: Sequence[str]) -> None:
        names = self._adapter.class_names(self._layout.names) if self._adapter else self._layout.names
        kept = find_classes(names, wanted)
        graph = write_graph(self._layout, self._adapter, kept)
        self.session = _open(self._path, graph.SerializeToString(), self._threads, "cpu")
        self.classes = dict(enumerate(names[index] for index in kept))

    def rows(self, min_score: float, **planes: Array) -> Array:
        """The output rows that may reach this score. `planes` are the graph's inputs, by name."""
        return decode(_finite(run_session(self.session, **planes)), self._layout, min_score)


class ExportedNetwork:
    """An .onnx file from YOLOv5's export.py."""

    two_streams = False

    def __init__(self, path: Path, wanted: Sequence[str], threads: int, device: str) -> None:
        self.session = _open(path, str(path), threads, device)
        metadata = self.session.get_modelmeta().custom_metadata_map
        try:
            self.stride = int(metadata.get("stride", 32))
            names = ast.literal_eval(metadata.get("names", "[]"))
            names = [str(names[index]) for index in range(len(names))]
        except (ValueError, SyntaxError, LookupError, TypeError) as error:
            raise ModelError(f"{path} has unreadable 'names' or 'stride' metadata") from error
        if kind := _unsupported_kind(self.session, metadata):
            raise ModelError(f"{path} is {kind}; give a detection model from YOLOv5's export.py")
        self._input = self.session.get_inputs()[0]
        sides = self._input.shape[:1:-1]
        self.fixed_canvas: Size | None = tuple(sides) if all(isinstance(side, int) for side in sides) else None
        count = self._count_classes(path, names)
        # Exports from before v6.2 carry no names. COCO's first class is the only one we can be sure of.
        self._names = names or ["person" if count == 80 and index == 0 else str(index) for index in range(count)]
        self.select(wanted)

    def select(self, wanted: Sequence[str]) -> None:
        self.classes = {index: self._names[index] for index in find_classes(self._names, wanted)}

    def _count_classes(self, path: Path, names: list[str]) -> int:
        width, height = self.fixed_canvas or (640, 640)
        shape = self._run(np.zeros((1, 3, height, width), np.float32)).shape
        if len(shape) != 2 or shape[0] < shape[1] or shape[1] < 6 or (names and shape[1] != 5 + len(names)):
            raise ModelError(
                f"{path} gives an output of shape {shape}, not YOLOv5's rows of 5 + classes: it is a "
                "YOLOv8 or later model, or has NMS built in"
            )
        return int(shape[1] - 5)

    def _run(self, images: Array) -> Array:
        images = images.astype(np.float16 if "float16" in self._input.type else np.float32, copy=False)
        return _finite(run_session(self.session, **{self._input.name: images})[:1])[0][0]

    def rows(self, min_score: float, **planes: Array) -> Array:
        rows = self._run(planes[IMAGE_INPUT])
        return rows[rows[:, 4] > min_score].astype(np.float32, copy=False)


def _unsupported_kind(session: Any, metadata: dict[str, str]) -> str | None:
    """What the model is instead, if it is not a YOLOv5 detector."""
    inputs, ranks = session.get_inputs(), [len(output.shape) for output in session.get_outputs()]
    if "task" in metadata:
        return f"a '{metadata['task']}' model of the ultralytics package (YOLOv8 or later)"
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].shape[1] != 3 or "float" not in inputs[0].type:
        return "a model that does not take one RGB image"
    if isinstance(batch := inputs[0].shape[0], int) and batch != 1:
        return f"exported for batches of {batch}, not of 1"
    if min(ranks) > 3:
        return "a YOLOv5 whose heads are not decoded, as older and NPU exports are, so its anchors are unknown"
    if ranks[0] == 2:
        return "a classifier, or a model with NMS built in"
    return "a segmentation model" if ranks[1:] == [4] else None
