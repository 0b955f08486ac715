"""The detector's ONNX Runtime backends, for a PyTorch checkpoint that we convert and for a user's own ONNX export."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import find_classes
from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array, Size, resize, turned
from cascade_fusion_ros.inference import kernels
from cascade_fusion_ros.inference.devices import open_session, run_session, session_status
from cascade_fusion_ros.inference.engine import DetectorInput, on_host
from cascade_fusion_ros.inference.letterbox import Letterbox
from cascade_fusion_ros.inference.passes import PassPlanner
from cascade_fusion_ros.networks.adapter_file import NO_THERMAL, load_adapter, thermal_input
from cascade_fusion_ros.networks.yolov5_file import read_checkpoint
from cascade_fusion_ros.networks.yolov5_graph import IMAGE_INPUT, THERMAL_INPUT, decode, write_graph


class _OnnxDetector(ABC):
    """Crops and letterboxes the images for each pass, and maps the network's boxes back."""

    fixed_canvas: Size | None = None
    two_streams = False

    def _open(self, path: Path, graph: bytes | str, threads: int, device: str) -> None:
        try:
            self.session = open_session(graph, threads, device)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error
        self.description, self.problem = session_status(self.session, device)

    @abstractmethod
    def rows(self, min_score: float, **planes: Array) -> Array:
        """The output rows that may reach this score. `planes` are the graph's inputs, by name."""

    def run(self, inputs: DetectorInput, planner: PassPlanner, horizon: float | None, min_score: float) -> Array:
        plan, found = planner.plan(horizon), []
        upright = DetectorInput._make(None if x is None else _upright(on_host(x), plan.quarter_turns) for x in inputs)
        thermal_table = np.empty(256, np.float32)  # every pass normalises by the whole image's statistics
        if upright.thermal is not None:
            kernels.measure_thermal(kernels.rows(upright.thermal), thermal_table)
        for index, (each, bounds) in enumerate(zip(plan.passes, plan.bounds, strict=True)):
            (left, top), (width, height) = bounds[:2].astype(int), each.letterbox.image
            region = np.s_[top : top + height, left : left + width]
            crop = DetectorInput._make(None if x is None else x[region] for x in upright)
            planes = {IMAGE_INPUT: kernels.to_rgb_planes(kernels.rows(each.letterbox.apply(crop.image)))}
            if self.two_streams:
                planes[THERMAL_INPUT] = _thermal_plane(crop, thermal_table, each.letterbox)[None, None]
            rows = each.letterbox.undo(self.rows(min_score, **planes))
            rows[:, :2] += bounds[:2]
            found.append(rows[plan.owns(index, rows, plan.bounds)])
        return np.concatenate(found)


class CheckpointDetector(_OnnxDetector):
    """A .pt file and its adapter, as an ONNX graph that computes the wanted classes alone."""

    def __init__(self, path: Path, adapter: Path | None, wanted: Sequence[str], threads: int) -> None:
        self._path, self._threads = path, threads
        self._layout, self._adapter = read_checkpoint(path), load_adapter(adapter) if adapter else None
        self.stride, self.two_streams = max(self._layout.strides), adapter is not None
        self.select(wanted)

    def select(self, wanted: Sequence[str]) -> None:
        names = self._adapter.class_names(self._layout.names) if self._adapter else self._layout.names
        kept = find_classes(names, wanted)
        graph = write_graph(self._layout, self._adapter, kept)
        self._open(self._path, graph.SerializeToString(), self._threads, "cpu")
        self.classes = dict(enumerate(names[index] for index in kept))

    def rows(self, min_score: float, **planes: Array) -> Array:
        return decode(run_session(self.session, **planes), self._layout, min_score)


class ExportedDetector(_OnnxDetector):
    """An .onnx file from YOLOv5's export.py."""

    def __init__(self, path: Path, wanted: Sequence[str], threads: int, device: str) -> None:
        self._open(path, str(path), threads, device)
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
        self.fixed_canvas = tuple(sides) if all(isinstance(side, int) for side in sides) else None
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
        return run_session(self.session, **{self._input.name: images})[0][0]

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


def _upright(image: Array, quarter_turns: int) -> Array:
    """`np.rot90`, whose copy would take many times as long."""
    return turned(
        image, transpose=quarter_turns in (1, 3), flip_x=quarter_turns in (2, 3), flip_y=quarter_turns in (1, 2)
    )


def _thermal_plane(crop: DetectorInput, thermal_table: Array, letterbox: Letterbox) -> Array:
    """The thermal stream's input. `thermal_table` holds the normalised value of each grey level."""
    if crop.thermal is None:
        return np.full(letterbox.canvas[::-1], NO_THERMAL, np.float32)
    thermal = resize(crop.thermal, letterbox.inner)
    if crop.coverage is None:
        return letterbox.pad(cv2.LUT(thermal, thermal_input(thermal_table)), NO_THERMAL)
    coverage = cv2.resize(crop.coverage, letterbox.inner)  # it is smooth, so bilinear sampling cannot alias
    return letterbox.pad(thermal_input(cv2.LUT(thermal, thermal_table) * coverage), NO_THERMAL)
