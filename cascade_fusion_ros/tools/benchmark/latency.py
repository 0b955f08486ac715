"""Timing real nodes in separate processes, from the cameras' publish to the result's receipt."""

import math
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack

import psutil

from cascade_fusion_ros.base.errors import FusionError
from cascade_fusion_ros.base.images import Size
from cascade_fusion_ros.nodes.context import ros_context
from cascade_fusion_ros.tools.benchmark.probe import RATE_HZ, Probe
from cascade_fusion_ros.tools.benchmark.speed import Figures, peak_memory_mb, percentiles, sample_pair
from cascade_fusion_ros.tools.demo.isolation import isolate
from cascade_fusion_ros.tools.demo.processes import node_command, running
from cascade_fusion_ros.tools.demo.ros_helpers import spinning

_START_TIMEOUT_S = 60.0
_SETTLE_FRAMES = 30
_DRAIN_S, _IDLE_S = 2.0, 5.0


def time_nodes(name: str, program: str, parameters: Mapping[str, object], size: Size, seconds: float) -> list[Figures]:
    """One unbroken stream, with a row for each output."""
    isolate()
    with ros_context(), ExitStack() as stack:
        probe = Probe(sample_pair(size), detections="weights" in parameters)
        stack.enter_context(spinning(probe))
        log, started = stack.enter_context(tempfile.TemporaryFile()), time.monotonic()
        process = stack.enter_context(running(node_command(program, **parameters), log))
        while not all(probe.latencies_ms.values()):
            probe.send(1)
            if time.monotonic() - started > _START_TIMEOUT_S or process.poll() is not None:
                log.seek(0)
                raise FusionError(f"{name} gave no output: {log.read().decode(errors='replace')[-500:]}")
        shared = {"first_frame_s": time.monotonic() - started}
        stamps = probe.send(_SETTLE_FRAMES + math.ceil(seconds * RATE_HZ))[_SETTLE_FRAMES:]
        time.sleep(_DRAIN_S)
        shared["idle_cpu_percent"] = psutil.Process(process.pid).cpu_percent(min(seconds, _IDLE_S))
        shared["peak_mb"] = peak_memory_mb(process.pid)
    rows = []
    for topic, received in probe.latencies_ms.items():
        latencies = [received[stamp] for stamp in stamps if stamp in received]
        what = {"name": name, "topic": topic, "size": f"{size[0]}x{size[1]}"}
        rows.append(what | {"sent": len(stamps), "received": len(latencies)} | percentiles(latencies) | shared)
    return rows
