"""Fusion on the CPU: the networks run in ONNX Runtime, and the work on each pixel in Numba kernels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.cameras.tone_mapping import tone
from cascade_fusion_ros.inference import kernels
from cascade_fusion_ros.inference.devices import open_session, run_session, thread_count
from cascade_fusion_ros.inference.engine import FusionImages, FusionInput
from cascade_fusion_ros.networks.constants import PAPER_REACH_PX, grid_size, half_size
from cascade_fusion_ros.networks.model_file import ModelFile

# The paper's IXNet holds about 1.5 KB for each pixel. Overlapping tiles give the same result in bounded memory.
_TILE_PX = 320


class CpuEngine:
    description = "cpu (ONNX Runtime)"
    problem: str | None = None

    def __init__(self, model: ModelFile, threads: int) -> None:
        self._session = open_session(model.graph(f"{model.architecture}_cpu").SerializeToString(), threads)
        self._cascade = self._drive if model.architecture == "drive" else self._paper
        self._threads = thread_count(threads)
        self._pool = ThreadPoolExecutor(max(1, self._threads - 1), "pixels")
        self._size: Size | None = None

    def run(self, job: FusionInput) -> tuple[Array, FusionImages]:
        images = np.empty((2, *job.visible.shape), np.uint8)  # the fused one and the enhanced one
        thermal = self._cascade(job, images)
        return images[0], FusionImages(images[0], images[1], thermal, job.warp.coverage)

    def _in_parallel(self, *calls: Callable[[], Any]) -> list[Any]:
        """Run the calls in parallel. Kernels release the GIL, so they can use the cores that ONNX Runtime left idle."""
        if self._threads == 1:
            return [call() for call in calls]
        others = [self._pool.submit(call) for call in calls[1:]]
        first = calls[0]()
        # A call that no thread has begun by now is finished sooner on this one.
        return [first, *(call() if x.cancel() else x.result() for call, x in zip(calls[1:], others, strict=True))]

    def _drive(self, job: FusionInput, images: Array) -> Array:
        """The `drive` model: predict coefficient maps from small images, and apply them to every pixel of `images`."""
        size, bgr = size_of(job.visible), kernels.rows(job.visible)
        if size != self._size:  # the buffers are reused, because new memory pages cost more than the arithmetic
            (width, height), half = (2 * side for side in grid_size(size)), half_size(size)
            self._small = np.empty((4, height, width), np.float32)
            self._half = self._small if half == (width, height) else np.empty((4, *half[::-1]), np.float32)
            self._size = size
        small, thermal_table = self._small, np.empty(256, np.float32)

        def shrink_thermal() -> tuple[Array, float, float]:
            thermal = job.warp(tone(job.thermal, job.window), job.shift)
            level, spread = kernels.measure_thermal(kernels.rows(thermal), thermal_table)
            kernels.shrink_thermal(kernels.rows(thermal), thermal_table, small[1])
            return thermal, level, spread

        targets = [small] if self._half is small else [small, self._half]
        shrink_visible = (partial(kernels.shrink_colour, bgr, job.white, planes) for planes in targets)
        thermal, level, spread = self._in_parallel(shrink_thermal, *shrink_visible)[0]

        scene = np.array([small[0].mean(), level, spread], np.float32).reshape(1, 3, 1, 1)
        outputs = run_session(
            self._session, y=small[None, :1], warm=small[None, 1:2], crcb=small[None, 2:], scene=scene
        )
        maps = np.concatenate(outputs, axis=1)[0]

        def draw(start: int, stop: int) -> None:
            image_rows = images.reshape(-1, *bgr.shape)
            kernels.apply_maps(
                bgr, job.white, kernels.rows(thermal), thermal_table, self._half, maps, image_rows, start, stop
            )
            _blend(images, job.warp.coverage, start, stop)

        edges = [size[1] * band // self._threads for band in range(self._threads + 1)]
        self._in_parallel(*(partial(draw, *band) for band in pairwise(edges)))
        return thermal

    def _paper(self, job: FusionInput, images: Array) -> Array:
        """The `paper` model, in tiles. Like `_drive`, it fills in `images` and returns the aligned thermal image."""
        thermal, margin = job.warp(tone(job.thermal, job.window), job.shift), PAPER_REACH_PX
        for top, left in product(*(range(0, side, _TILE_PX) for side in thermal.shape)):
            above, beside = min(top, margin), min(left, margin)
            window = np.s_[top - above : top + _TILE_PX + margin, left - beside : left + _TILE_PX + margin]
            visible = np.minimum(job.visible[window].transpose(2, 0, 1)[None] / np.float32(job.white), 1)
            results = run_session(self._session, visible=visible, thermal=thermal[window][None, None] / np.float32(255))
            tiles = np.concatenate(results)[..., above : above + _TILE_PX, beside : beside + _TILE_PX]
            images[:, top : top + _TILE_PX, left : left + _TILE_PX] = 255 * tiles.transpose(0, 2, 3, 1) + 0.5
        _blend(images, job.warp.coverage, 0, len(thermal))
        return thermal


def _blend(images: Array, coverage: Array | None, start: int, stop: int) -> None:
    if coverage is not None:
        kernels.fade(images.reshape(2, len(coverage), -1), kernels.rows(coverage), start, stop)
