"""`drive` on the CPU. It mirrors networks/drive.py, and a test holds the two together.

ONNX Runtime gets the convolutions only: its resizing and pooling of single planes would take longer
than they do. Large buffers are kept, because fresh pages cost more than the arithmetic.
"""

import cv2
import numpy as np

from cascade_fusion_ros import formulas
from cascade_fusion_ros.constants import COLOUR_POWER, MAX_GAIN, MID_GREY, MIN_SPREAD, WARMTH_UNIT, grid_size, half_size
from cascade_fusion_ros.errors import ModelError
from cascade_fusion_ros.images import Array, Size, size_of
from cascade_fusion_ros.model_file import ModelFile
from cascade_fusion_ros.runtime import drive_graph, drive_kernels
from cascade_fusion_ros.runtime.devices import open_session, run_session
from cascade_fusion_ros.runtime.engine import NOT_FINITE, Rendered
from cascade_fusion_ros.runtime.graph import Graph

_LEVELS = np.arange(256, dtype=np.float32) / 255


def _planes(size: Size, count: int) -> Array:
    return np.empty((count, size[1], size[0]), np.float32)


def _scale(sources: Array | list[Array], targets: Array) -> Array:
    for source, target in zip(sources, targets, strict=True):
        cv2.resize(source, size_of(target), target)
    return targets


def _sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


class _Buffers:
    """Planes of four are Y, warmth, Cr and Cb."""

    def __init__(self, size: Size) -> None:
        grid, half = grid_size(size), half_size(size)
        self.size = size
        self.full, self.grid = _planes(size, 4), _planes(grid, 4)
        self.thumbnails = _planes((2 * grid[0], 2 * grid[1]), 4)
        self.half, self.half_extra = _planes(half, 2), _planes(half, 3)
        self.wide_maps, self.wide_colour = _planes((size[0], grid[1]), 6), _planes((size[0], half[1]), 2)


class DriveEngine:
    description = "cpu (ONNX Runtime)"

    def __init__(self, model: ModelFile, threads: int) -> None:
        self._buffers = _Buffers((1, 1))
        graph = Graph(model.weights)
        darkness = drive_graph.llenet(graph.input("coarse", [1, 1, "h", "w"]), graph.input("lift", [1, 1, 1, 1]))
        graph.output("darkness", darkness, [1, 1, "h", "w"])
        self._llenet = open_session(graph.serialise(), 1)
        graph = Graph(model.weights)
        maps = drive_graph.ixnet(graph.input("thumbnails", [1, 4, "h", "w"]), graph.input("context", [1, 4, 1, 1]))
        graph.output("maps", maps, [1, 8, "grid_h", "grid_w"])
        self._ixnet = open_session(graph.serialise(), threads)

    def run(self, visible: Array, thermal: Array, *, enhanced: bool) -> Rendered:
        if size_of(visible) != self._buffers.size:
            self._buffers = _Buffers(size_of(visible))
        buffers = self._buffers
        y, warm, cr, cb = buffers.full
        unit = np.float32(1 / np.iinfo(visible.dtype).max)
        drive_kernels.to_ycrcb(_read_only(visible), unit, y.ravel(), cr.ravel(), cb.ravel())
        level, spread = _thermal_statistics(thermal)
        cv2.LUT(thermal, np.arcsinh((_LEVELS - level) / (WARMTH_UNIT * spread**0.5)), warm)

        maps, colour = self._plan(level, spread)
        drive_kernels.fuse_luma(y, warm, _scale(maps, buffers.wide_maps))
        crcb, extra = _scale(buffers.full[2:], buffers.half), _scale(colour, buffers.half_extra)
        crcb += extra[:2]
        lifted = self._colourise(y, crcb) if enhanced else None
        crcb *= extra[2]
        return Rendered(self._colourise(warm, crcb), lifted)

    def _plan(self, level: float, spread: float) -> tuple[list[Array], list[Array]]:
        """The six maps for Y; and tint and saturation."""
        thumbnails = _scale(self._buffers.full, self._buffers.thumbnails)
        grid = _scale(thumbnails, self._buffers.grid)
        coarse = cv2.resize(grid[0], None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
        brightness = float(coarse.mean())
        mean = min(max(brightness, 1e-3), MID_GREY)
        lift = np.log(min(MID_GREY / (1 - MID_GREY) * (1 - mean) / mean, MAX_GAIN))
        context = np.array([brightness, level, np.log(spread) + 3, lift], np.float32).reshape(1, 4, 1, 1)
        coarse = run_session(self._llenet, coarse=coarse[None, None], lift=context[:, 3:])[0, 0]
        darkness = cv2.resize(coarse, size_of(grid[0]))

        gain = 1 / formulas.illumination(thumbnails[0], cv2.resize(darkness, size_of(thumbnails[0])))
        thumbnails[0] *= gain
        thumbnails[2:] *= gain
        head = run_session(self._ixnet, thumbnails=thumbnails[None], context=context)[0]
        if not np.isfinite(cv2.sumElems(head.reshape(8, -1))[0] + coarse.sum()):
            raise ModelError(NOT_FINITE)

        gain = 1 / formulas.illumination(grid[0], darkness)
        *maps, saturation = formulas.read_maps(head, grid[0] * gain, grid[1], _sigmoid)
        tint = [
            cv2.blur(plane, (3, 3), borderType=cv2.BORDER_CONSTANT) for plane in grid[2:] * (gain**COLOUR_POWER - 1)
        ]
        return [darkness, *maps], [*tint, saturation]

    def _colourise(self, y: Array, crcb: Array) -> Array:
        bgr = np.empty((*y.shape, 3), np.uint8)
        drive_kernels.to_bgr(y, _scale(crcb, self._buffers.wide_colour), bgr.reshape(len(y), -1))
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
