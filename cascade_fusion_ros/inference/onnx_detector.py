"""A YOLOv5 graph in ONNX Runtime: a user's export, or a checkpoint that we converted."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from onnx import numpy_helper

from cascade_fusion_ros.base.boxes import find_classes
from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.inference import kernels
from cascade_fusion_ros.inference.checkpoint_graph import converted
from cascade_fusion_ros.inference.devices import open_session, run_session
from cascade_fusion_ros.inference.engine import NOT_FINITE, DetectorInput, on_host
from cascade_fusion_ros.inference.letterbox import Letterbox
from cascade_fusion_ros.networks.adapter_file import NO_HEAT, heat
from cascade_fusion_ros.networks.constants import class_channels


def _only_classes(weights: Path, adapter: Path | None, wanted: Sequence[str]) -> bytes:
    """A checkpoint's graph without the other classes' channels, which are most of the head's work."""
    graph = converted(weights, adapter)
    (entry,) = (item for item in graph.metadata_props if item.key == "names")
    names = list(ast.literal_eval(entry.value).values())
    kept = find_classes(names, wanted)
    entry.value = str(dict(enumerate(names[index] for index in kept)))
    for tensor in (tensor for tensor in graph.graph.initializer if ".convs." in tensor.name):
        values = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(values[class_channels(len(values), len(names), kept)], tensor.name))
    return bytes(graph.SerializeToString())


class OnnxDetector:
    problem: str | None = None

    def __init__(self, path: Path, adapter: Path | None, wanted: Sequence[str], device: str, threads: int) -> None:
        exported = path.suffix.lower() == ".onnx"
        graph = str(path) if exported else _only_classes(path, adapter, wanted)
        try:
            self._session = open_session(graph, threads, device)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error
        self.description, self._input = f"{device} (ONNX Runtime)", self._session.get_inputs()[0]
        self._two_streams = adapter is not None
        self._coverages: tuple[Array | None, dict[Size, Array]] = None, {}
        metadata = self._session.get_modelmeta().custom_metadata_map
        try:
            self.stride = int(metadata.get("stride", 32))
            names = ast.literal_eval(metadata.get("names", "[]"))
            names = [str(names[index]) for index in range(len(names))]
        except (ValueError, SyntaxError, LookupError, TypeError) as error:
            raise ModelError(f"{path} has unreadable 'names' or 'stride' metadata") from error
        if exported and (kind := _other_kind(self._session, metadata)):
            raise ModelError(f"{path} is {kind}; give a detection model from YOLOv5's export.py")
        sides = self._input.shape[:1:-1]
        self.fixed_canvas: Size | None = tuple(sides) if all(isinstance(side, int) for side in sides) else None
        count = self._count_classes(path, names) if exported else len(names)
        # Exports from before v6.2 carry no names. COCO's first class is the only one we can be sure of.
        names = names or ["person" if count == 80 and index == 0 else str(index) for index in range(count)]
        self.classes = {index: names[index] for index in find_classes(names, wanted)}

    def _count_classes(self, path: Path, names: list[str]) -> int:
        width, height = self.fixed_canvas or (640, 640)
        shape = self._rows(np.zeros((height, width, 3), np.uint8)).shape
        if len(shape) != 2 or shape[0] < shape[1] or shape[1] < 6 or (names and shape[1] != 5 + len(names)):
            raise ModelError(
                f"{path} gives an output of shape {shape}, not YOLOv5's rows of 5 + classes: it is a "
                "YOLOv8 or later model, or has NMS built in"
            )
        return int(shape[1] - 5)

    def _rows(self, bgr: Array, **others: Array) -> Array:
        planes = np.empty((1, 3, *bgr.shape[:2]), np.float32)
        for source, target in zip(cv2.split(bgr), planes[0, ::-1], strict=True):
            np.multiply(source, np.float32(1 / 255), out=target)
        planes = planes.astype(np.float16 if "float16" in self._input.type else np.float32, copy=False)
        return run_session(self._session, **{self._input.name: planes}, **others)[0][0].astype(np.float32, copy=False)

    def _heat(self, sight: DetectorInput, letterbox: Letterbox) -> Array:
        if sight.thermal is None:
            return np.full(letterbox.canvas[::-1], NO_HEAT, np.float32)
        thermal, warmths = resize(sight.thermal, letterbox.inner), np.empty(256, np.float32)
        kernels.measure_thermal(kernels.rows(thermal), warmths)
        if sight.coverage is None:
            return letterbox.pad(cv2.LUT(thermal, heat(warmths)), NO_HEAT)
        if self._coverages[0] is not sight.coverage:
            self._coverages = sight.coverage, {}
        scaled = self._coverages[1]
        if letterbox.inner not in scaled:
            scaled[letterbox.inner] = resize(sight.coverage, letterbox.inner)
        return letterbox.pad(heat(cv2.LUT(thermal, warmths) * scaled[letterbox.inner]), NO_HEAT)

    def run(self, sight: DetectorInput, letterboxes: Sequence[Letterbox]) -> Array:
        """The head's rows, in the image's pixels."""
        sight, found = DetectorInput._make(map(on_host, sight)), []
        for letterbox in letterboxes:
            others = {"heat": self._heat(sight, letterbox)[None, None]} if self._two_streams else {}
            found.append(letterbox.undo(self._rows(letterbox.apply(sight.image), **others)))
        rows = np.concatenate(found)
        # NaN fails every threshold, and would pass for an empty road.
        if not np.isfinite(rows).all():
            raise ModelError(NOT_FINITE)
        return rows


def _other_kind(session: Any, metadata: dict[str, str]) -> str | None:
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
