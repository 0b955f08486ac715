"""Taking the looks with NumPy and OpenCV, for a network in ONNX Runtime."""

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


class OnnxDetector:
    def __init__(self, network: CheckpointNetwork | ExportedNetwork, device: str) -> None:
        self._network, self.stride, self.fixed_canvas = network, network.stride, network.fixed_canvas
        self.description, self.problem = session_status(network.session, device)

    @property
    def classes(self) -> dict[int, str]:
        return self._network.classes

    def select(self, wanted: Sequence[str]) -> None:
        self._network.select(wanted)

    def run(self, given: DetectorInput, planner: PassPlanner, horizon: float | None, min_score: float) -> Array:
        plan, found = planner.plan(horizon), []
        upright = [None if x is None else _upright(on_host(x), plan.quarter_turns) for x in given]
        warmths = np.empty(256, np.float32)  # of each grey level; every look goes by the whole scene's
        if upright[1] is not None:
            kernels.measure_thermal(kernels.rows(upright[1]), warmths)
        for index, (look, place) in enumerate(zip(plan.looks, plan.places, strict=True)):
            (left, top), (width, height) = place[:2].astype(int), look.letterbox.image
            window = DetectorInput._make(
                None if x is None else x[top : top + height, left : left + width] for x in upright
            )
            planes = {"images": _rgb_planes(look.letterbox.apply(window.image))}
            if self._network.two_streams:
                planes["heat"] = _heat(window, warmths, look.letterbox)[None, None]
            rows = look.letterbox.undo(self._network.rows(min_score, **planes))
            rows[:, :2] += place[:2]
            found.append(rows[plan.answers(index, rows, plan.places)])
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


def _heat(window: DetectorInput, warmths: Array, letterbox: Letterbox) -> Array:
    if window.thermal is None:
        return np.full(letterbox.canvas[::-1], NO_THERMAL, np.float32)
    thermal = resize(window.thermal, letterbox.inner)
    if window.coverage is None:
        return letterbox.pad(cv2.LUT(thermal, thermal_input(warmths)), NO_THERMAL)
    coverage = cv2.resize(window.coverage, letterbox.inner)  # it is smooth, so the quick way cannot alias
    return letterbox.pad(thermal_input(cv2.LUT(thermal, warmths) * coverage), NO_THERMAL)
