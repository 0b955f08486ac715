"""Timing the models, each in a process of its own."""

import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.base.memory import keep_freed_memory
from cascade_fusion_ros.base.settings import ThermalSettings
from cascade_fusion_ros.cameras.tone_mapping import ToneMapper
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.rig.registration import Calibration, scaling
from cascade_fusion_ros.tools.recordings.synthetic import night_drive

Figures = dict[str, Any]
FLOOR, RIG, WHOLE = "floor", "drive, raw and calibrated", "the same, with the detector"
_RAW_SIZE = (640, 512)


def sample_pair(size: Size) -> tuple[Array, Array]:
    visible, counts = next(night_drive(1, size))
    return visible, ToneMapper(ThermalSettings())(counts, 0)


def opencv_floor(visible: Array, thermal: Array) -> Callable[[], Array]:
    """The least that any fusion does: to YCrCb, the maximum with thermal, and back."""

    def work() -> Array:
        y, cr, cb = cv2.split(cv2.cvtColor(visible, cv2.COLOR_BGR2YCrCb))
        return cv2.cvtColor(cv2.merge([cv2.max(y, thermal), cr, cb]), cv2.COLOR_YCrCb2BGR)

    return work


def percentiles(times_ms: Sequence[float]) -> Figures:
    median, tail = np.percentile(times_ms, [50, 99]).tolist() if times_ms else (None, None)
    return {"median_ms": median, "p99_ms": tail}


def peak_memory_mb(pid: int) -> float:
    """The most that a process has had resident."""
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def subject(name: str, device: str, weights: str, pair: tuple[Array, Array]) -> Callable[[], object]:
    """A function that does one frame's work."""
    keep_freed_memory()  # page faults would make the floor five times slower, and flatter every ratio
    if name == FLOOR:
        return opencv_floor(*pair)
    device, _, compiled = device.partition(", ")
    if name in (RIG, WHOLE):  # as on a vehicle: a 16-bit core, whose view is narrower than the visible camera's
        size = size_of(pair[0])
        matrix = scaling(_RAW_SIZE, size) @ np.array([[0.8, 0.01, 60], [-0.01, 0.8, 50], [0, 0, 1]])
        pair, rig = (pair[0], next(night_drive(1, _RAW_SIZE))[1]), Calibration.from_matrix(matrix, size, _RAW_SIZE)
        detector: Figures = {"weights": weights, "horizon": 0.5} if name == WHOLE else {}
        pipeline = Pipeline(device=device, calibration=rig, compile=bool(compiled), **detector)
    else:
        pipeline = Pipeline(None, name, device, compile=bool(compiled))
    pipeline.process(*pair)
    if problem := pipeline.fusion.problem or (pipeline.perception and pipeline.perception.problem):
        raise ModelError(f"{name} on {device} would not be timed as it is named: {problem}")
    return partial(pipeline.process, *pair)


def time_runs(work: Callable[[], object], seconds: float, min_runs: int = 3) -> list[float]:
    """The milliseconds of each run in a tight loop."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < min_runs or time.perf_counter() < deadline:
        started = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - started))
    return times


def _time(name: str, device: str, weights: str, pair: tuple[Array, Array], seconds: float) -> Figures:
    work = subject(name, device, weights, pair)
    work()
    times = time_runs(work, seconds)
    return {"runs": len(times), **percentiles(times), "peak_mb": peak_memory_mb(os.getpid())}


def time_subjects(subjects: Sequence[tuple[str, str]], size: Size, weights: str, seconds: float) -> list[Figures]:
    """Each (name, device) in a process of its own, so that its peak memory is its own."""
    pair, rows = sample_pair(size), []
    for name, device in [(FLOOR, "cpu"), *subjects]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(_time, name, device, weights, pair, seconds).result()
        rows.append({"name": name, "device": device, "size": f"{size[0]}x{size[1]}", **figures})
        rows[-1]["times_floor"] = figures["median_ms"] / rows[0]["median_ms"]
    return rows
