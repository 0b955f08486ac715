"""Taking the looks with NumPy and OpenCV, for a network in ONNX Runtime."""

from collections.abc import Sequence

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.inference import kernels
from cascade_fusion_ros.inference.engine import DetectorInput, on_host
from cascade_fusion_ros.inference.letterbox import Letterbox
from cascade_fusion_ros.inference.onnx_networks import CheckpointNetwork, ExportedNetwork
from cascade_fusion_ros.networks.adapter_file import NO_HEAT, heat


def _rgb_planes(bgr: Array) -> Array:
    planes = np.empty((1, 3, *bgr.shape[:2]), np.float32)
    for source, target in zip(cv2.split(bgr), planes[0, ::-1], strict=True):
        np.multiply(source, np.float32(1 / 255), out=target)
    return planes


class OnnxDetector:
    problem: str | None = None

    def __init__(self, network: CheckpointNetwork | ExportedNetwork, device: str) -> None:
        self._network, self.description = network, f"{device} (ONNX Runtime)"
        self.classes, self.stride, self.fixed_canvas = network.classes, network.stride, network.fixed_canvas
        self._coverages: tuple[Array | None, dict[Size, Array]] = None, {}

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
            others = {"heat": self._heat(sight, letterbox)[None, None]} if self._network.two_streams else {}
            rows = self._network.rows(0.001, images=_rgb_planes(letterbox.apply(sight.image)), **others)
            found.append(letterbox.undo(rows))
        return np.concatenate(found)
