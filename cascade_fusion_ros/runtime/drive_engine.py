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


def _scale(sources: Array | list[Array], targets: Array) -> Array:
    for source, target in zip(sources, targets, strict=True):
        if len(source) == len(target) and target.size / source.size in (2, 4):
            drive_kernels.widen(source, target)
        else:
            cv2.resize(source, size_of(target), target)
    return targets


def _sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


class _Workspace:
    """All that belongs to one image size. Planes of four are Y, warmth, Cr and Cb."""

    def __init__(self, model: ModelFile, threads: int, size: Size) -> None:
        (width, height), half = grid_size(size), half_size(size)
        self.size = size
        self.full, self.grid = _planes(size, 4), _planes((width, height), 4)
        self.thumbnails, self.enhanced_thumbnails = (_planes((2 * width, 2 * height), 4) for _ in range(2))
        self.half, self.half_extra = _planes(half, 2), _planes(half, 3)
        self.wide_maps, self.wide_colour = _planes((size[0], height), 6), _planes((size[0], half[1]), 2)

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
        y, warm, cr, cb = space.full
        unit = np.float32(1 / (256**visible.itemsize - 1))
        drive_kernels.to_ycrcb(_read_only(visible), unit, y.ravel(), cr.ravel(), cb.ravel())
        level, spread = _thermal_statistics(thermal)
        cv2.LUT(thermal, np.arcsinh((_LEVELS - level) / (WARMTH_UNIT * spread**0.5)), warm)

        maps, colour = self._plan(level, spread)
        drive_kernels.fuse_luma(y, warm, _scale(maps, space.wide_maps))
        crcb = space.thumbnails[2:]
        if crcb.shape != space.half.shape:
            crcb = _scale(space.full[2:], space.half)
        extra = _scale(colour, space.half_extra)
        crcb += extra[:2]
        lifted = self._colourise(y, crcb) if enhanced else None
        crcb *= extra[2]
        return Rendered(self._colourise(warm, crcb), lifted)

    def _plan(self, level: float, spread: float) -> tuple[list[Array], list[Array]]:
        """The six maps for Y; and tint and saturation."""
        space = self._space
        thumbnails = _scale(space.full, space.thumbnails)
        grid = _scale(thumbnails, space.grid)
        coarse = cv2.resize(grid[0], None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
        brightness = cv2.mean(coarse)[0]
        mean = min(max(brightness, 1e-3), MID_GREY)
        lift = math.log(min(MID_GREY / (1 - MID_GREY) * (1 - mean) / mean, MAX_GAIN))
        context = np.array([brightness, level, math.log(spread) + 3, lift], np.float32).reshape(1, 4, 1, 1)
        coarse = run_session(space.llenet, coarse=coarse[None, None], lift=context[:, 3:])[0, 0]
        darkness = cv2.resize(coarse, size_of(grid[0]))

        light = formulas.illumination(thumbnails[0], cv2.resize(darkness, size_of(thumbnails[0])))
        np.divide(thumbnails, light, out=space.enhanced_thumbnails)
        space.enhanced_thumbnails[1] = thumbnails[1]
        head = run_session(space.ixnet, thumbnails=space.enhanced_thumbnails[None], context=context)[0]
        if not np.isfinite(head).all():
            raise ModelError(NOT_FINITE)

        gain = 1 / formulas.illumination(grid[0], darkness)
        *maps, saturation = formulas.read_maps(head, grid[0] * gain, grid[1], _sigmoid)
        extra = grid[2:] * (gain**COLOUR_POWER - 1)
        tint = [cv2.blur(plane, (3, 3), borderType=cv2.BORDER_CONSTANT) for plane in extra]
        return [darkness, *maps], [*tint, saturation]

    def _colourise(self, y: Array, crcb: Array) -> Array:
        bgr = np.empty((*y.shape, 3), np.uint8)
        drive_kernels.to_bgr(y, _scale(crcb, self._space.wide_colour), bgr.reshape(len(y), -1))
        return bgr


def _read_only(image: Array) -> Array:
    """Numba would compile once more for an array that can be written to."""
    flat = image.reshape(-1)
    flat.flags.writeable = False
    return flat


def _thermal_statistics(thermal: Array) -> tuple[float, float]:
    """The mean and the spread. Pixels are whole, so the mean deviation is linear between whole levels."""
    level = cv2.mean(thermal)[0]
    below, above = (cv2.mean(cv2.absdiff(thermal, (float(whole),) * 4))[0] for whole in (int(level), int(level) + 1))
    return level / 255, (below + (above - below) * (level % 1)) / 255 + MIN_SPREAD
