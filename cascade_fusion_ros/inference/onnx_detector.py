"""The detector's ONNX Runtime backend: each pass is cropped and letterboxed with OpenCV, and then run."""

from collections.abc import Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, resize, turned
from cascade_fusion_ros.inference import kernels
from cascade_fusion_ros.inference.devices import session_status
from cascade_fusion_ros.inference.engine import DetectorInput, on_host
from cascade_fusion_ros.inference.letterbox import Letterbox
from cascade_fusion_ros.inference.onnx_networks import CheckpointNetwork, ExportedNetwork
from cascade_fusion_ros.inference.passes import PassPlanner
from cascade_fusion_ros.networks.adapter_file import NO_THERMAL, thermal_input
from cascade_fusion_ros.networks.yolov5_graph import IMAGE_INPUT, THERMAL_INPUT


class OnnxDetector:
    def __init__(self, network: CheckpointNetwork | ExportedNetwork, device: str) -> None:
        self._network, self.stride, self.fixed_canvas = network, network.stride, network.fixed_canvas
        self.description, self.problem = session_status(network.session, device)

    @property
    def classes(self) -> dict[int, str]:
        return self._network.classes

    def select(self, wanted: Sequence[str]) -> None:
        self._network.select(wanted)

    def run(self, inputs: DetectorInput, planner: PassPlanner, horizon: float | None, min_score: float) -> Array:
        plan, found = planner.plan(horizon), []
        upright = [None if x is None else _upright(on_host(x), plan.quarter_turns) for x in inputs]
        thermal_table = np.empty(256, np.float32)  # every pass normalises by the whole image's statistics
        if upright[1] is not None:
            kernels.measure_thermal(kernels.rows(upright[1]), thermal_table)
        for index, (each, bounds) in enumerate(zip(plan.passes, plan.bounds, strict=True)):
            (left, top), (width, height) = bounds[:2].astype(int), each.letterbox.image
            crop = DetectorInput._make(
                None if x is None else x[top : top + height, left : left + width] for x in upright
            )
            planes = {IMAGE_INPUT: _rgb_planes(each.letterbox.apply(crop.image))}
            if self._network.two_streams:
                planes[THERMAL_INPUT] = _thermal_plane(crop, thermal_table, each.letterbox)[None, None]
            rows = each.letterbox.undo(self._network.rows(min_score, **planes))
            rows[:, :2] += bounds[:2]
            found.append(rows[plan.owns(index, rows, plan.bounds)])
        return np.concatenate(found)


def _upright(image: Array, quarter_turns: int) -> Array:
    """`np.rot90`, whose copy would take many times as long."""
    return turned(
        image, transpose=quarter_turns in (1, 3), flip_x=quarter_turns in (2, 3), flip_y=quarter_turns in (1, 2)
    )


def _rgb_planes(bgr: Array) -> Array:
    planes = np.empty((1, 3, *bgr.shape[:2]), np.float32)
    for source, target in zip(cv2.split(bgr), planes[0, ::-1], strict=True):
        np.multiply(source, np.float32(1 / 255), out=target)
    return planes


def _thermal_plane(crop: DetectorInput, thermal_table: Array, letterbox: Letterbox) -> Array:
    """The thermal stream's input. `thermal_table` holds the normalised value of each grey level."""
    if crop.thermal is None:
        return np.full(letterbox.canvas[::-1], NO_THERMAL, np.float32)
    thermal = resize(crop.thermal, letterbox.inner)
    if crop.coverage is None:
        return letterbox.pad(cv2.LUT(thermal, thermal_input(thermal_table)), NO_THERMAL)
    coverage = cv2.resize(crop.coverage, letterbox.inner)  # it is smooth, so bilinear sampling cannot alias
    return letterbox.pad(thermal_input(cv2.LUT(thermal, thermal_table) * coverage), NO_THERMAL)
