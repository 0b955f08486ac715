"""`drive` on the CPU. It mirrors networks/drive.py, and a test holds the two together.

ONNX Runtime gets the convolutions only: its resizing and pooling of single planes would take longer
than they do. Large buffers are kept, because fresh pages cost more than the arithmetic.
"""

import math

import cv2
import numpy as np

from cascade_fusion_ros import formulas
from cascade_fusion_ros.constants import COLOUR_POWER, MAX_GAIN, MID_GREY, MIN_SPREAD, WARMTH_UNIT, grid_size, half_size
from cascade_fusion_ros.errors import ModelError
from cascade_fusion_ros.images import Array, Size, size_of
from cascade_fusion_ros.model_file import ModelFile
from cascade_fusion_ros.runtime import drive_graph, drive_kernels
from cascade_fusion_ros.runtime.devices import keep_freed_memory, open_session, run_session
from cascade_fusion_ros.runtime.engine import NOT_FINITE, Rendered
from cascade_fusion_ros.runtime.graph import Graph

_LEVELS = np.arange(256, dtype=np.float32) / 255


def _planes(size: Size, count: int) -> Array:
    return np.empty((count, size[1], size[0]), np.float32)


def _sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


class _Workspace:
    """All that belongs to one image size. Planes of four are Y, warmth, Cr and Cb."""

    def __init__(self, model: ModelFile, threads: int, size: Size) -> None:
        (width, height), half = grid_size(size), half_size(size)
        self.size = size
        self.grid, self.maps = _planes((width, height), 4), _planes((width, height), 9)
        self.thumbnails, self.enhanced_thumbnails = (_planes((2 * width, 2 * height), 4) for _ in range(2))
        self.half = self.thumbnails if half == (2 * width, 2 * height) else _planes(half, 4)

        # With fixed shapes, ONNX Runtime settles layouts and memory once.
        graph, coarse = Graph(model.weights), [1, 1, height // 8, width // 8]
        graph.output(
            "darkness", drive_graph.llenet(graph.input("coarse", coarse), graph.input("lift", [1] * 4)), coarse
        )
        self.llenet = open_session(graph.serialise(), 1)
        graph = Graph(model.weights)
        inputs = graph.input("thumbnails", [1, 4, 2 * height, 2 * width]), graph.input("context", [1, 4, 1, 1])
        graph.output("maps", drive_graph.ixnet(*inputs), [1, 8, height, width])
        self.ixnet = open_session(graph.serialise(), threads)


class DriveEngine:
    description = "cpu (ONNX Runtime)"

    def __init__(self, model: ModelFile, threads: int) -> None:
        keep_freed_memory()
        self._model, self._threads = model, threads
        self._space = _Workspace(model, threads, (640, 480))

    def run(self, visible: Array, thermal: Array, *, enhanced: bool) -> Rendered:
        if size_of(visible) != self._space.size:
            self._space = _Workspace(self._model, self._threads, size_of(visible))
        space = self._space
        bgr, thermal, unit = _rows(visible), _rows(thermal), np.float32(1 / (256**visible.itemsize - 1))
        level, deviation = drive_kernels.level_and_deviation(thermal)
        level, spread = level / 255, deviation / 255 + MIN_SPREAD
        warmths = np.arcsinh((_LEVELS - level) / (WARMTH_UNIT * spread**0.5))
        drive_kernels.shrink_warmth(thermal, warmths, space.thumbnails[1])
        drive_kernels.shrink_colour(bgr, unit, space.thumbnails)
        if space.half is not space.thumbnails:
            drive_kernels.shrink_colour(bgr, unit, space.half)
        self._plan(level, spread)
        images = np.empty((1 + enhanced, *visible.shape), np.uint8)
        drive_kernels.apply_plan(bgr, unit, thermal, warmths, space.half, space.maps, images.reshape(-1, *bgr.shape))
        return Rendered(images[0], images[1] if enhanced else None)

    def _plan(self, level: float, spread: float) -> None:
        """From the workspace's thumbnails to its maps."""
        space = self._space
        grid, darkness = space.grid, space.maps[0]
        cv2.resize(_stacked(space.thumbnails), size_of(_stacked(grid)), _stacked(grid))
        coarse = cv2.resize(grid[0], None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
        brightness = cv2.mean(coarse)[0]
        mean = min(max(brightness, 1e-3), MID_GREY)
        lift = math.log(min(MID_GREY / (1 - MID_GREY) * (1 - mean) / mean, MAX_GAIN))
        context = np.array([brightness, level, math.log(spread) + 3, lift], np.float32).reshape(1, 4, 1, 1)
        coarse = run_session(space.llenet, coarse=coarse[None, None], lift=context[:, 3:])[0, 0]
        cv2.resize(coarse, size_of(darkness), darkness)

        drive_kernels.brighten(space.thumbnails, darkness, space.enhanced_thumbnails)
        head = run_session(space.ixnet, thumbnails=space.enhanced_thumbnails[None], context=context)[0]
        if not np.isfinite(head).all():
            raise ModelError(NOT_FINITE)

        gain = 1 / formulas.illumination(grid[0], darkness)
        np.stack(formulas.read_maps(head, grid[0] * gain, grid[1], _sigmoid), out=space.maps[1:7])
        for extra, tint in zip(grid[2:] * (gain**COLOUR_POWER - 1), space.maps[7:], strict=True):
            cv2.blur(extra, (3, 3), tint, borderType=cv2.BORDER_CONSTANT)


def _stacked(planes: Array) -> Array:
    """One tall plane. Halving it exactly mixes no rows of two planes."""
    return planes.reshape(-1, planes.shape[2])


def _rows(image: Array) -> Array:
    """Packed and read-only, because Numba would compile once more for any other kind of array."""
    rows = np.ascontiguousarray(image).reshape(len(image), -1)
    rows.flags.writeable = False
    return rows
