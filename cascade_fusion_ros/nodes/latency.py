"""Timing real nodes in separate processes, from the cameras' publish to the result's receipt."""

import tempfile
import time
from contextlib import ExitStack
from typing import Any

import psutil
from rclpy.node import Node
from sensor_msgs.msg import Image

from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, stamp_of
from cascade_fusion_ros.detection.interface import DETECTIONS
from cascade_fusion_ros.errors import FusionError
from cascade_fusion_ros.evaluation.speed import Row, peak_memory_mb, percentiles, sample_pair
from cascade_fusion_ros.images import Size
from cascade_fusion_ros.nodes.context import ros_context, spinning
from cascade_fusion_ros.nodes.environment import isolate
from cascade_fusion_ros.nodes.messages import make_header, message_type, payload_message
from cascade_fusion_ros.nodes.processes import node_command, running

_PERIOD_NS = SECOND // 30
_START_TIMEOUT_S = 60.0
_SETTLE_FRAMES = 30
_DRAIN_S, _IDLE_S = 2.0, 5.0


class _Probe(Node):
    """Both cameras, and the receiver. A frame's stamp is the steady time at which it was sent."""

    def __init__(self, size: Size, topic: str, kind: Any) -> None:
        super().__init__("latency_probe")
        self._messages = [payload_message(encode(image), make_header(0, "probe")) for image in sample_pair(size)]
        self._cameras = [self.create_publisher(Image, f"{camera}/image_raw", 5) for camera in CAMERAS]
        self.latencies_ms: dict[int, float] = {}
        self.create_subscription(kind, topic, self._on_result, 30)

    def _on_result(self, message: Any) -> None:
        self.latencies_ms[stamp_of(message)] = (time.monotonic_ns() - stamp_of(message)) / 1e6

    def send(self, frames: int) -> list[int]:
        stamps, started = [], time.monotonic_ns()
        for frame in range(frames):
            time.sleep(max(0, started + frame * _PERIOD_NS - time.monotonic_ns()) / SECOND)
            stamps.append(time.monotonic_ns())
            for publisher, message in zip(self._cameras, self._messages, strict=True):
                message.header = make_header(stamps[-1], "probe")
                message.data[0] ^= 1  # a picture that never changes would count as frozen
                publisher.publish(message)
        time.sleep(_PERIOD_NS / SECOND)
        return stamps


def time_nodes(
    name: str, nodes: dict[str, dict[str, str]], size: Size, seconds: float, *, first_start: bool = False
) -> Row:
    """`nodes` gives each node's parameters. Memory and idle load are those of the first.

    On a first start they find no compiled kernels.
    """
    isolate()
    topic, kind = ("detections", message_type(DETECTIONS)) if "detector_node" in nodes else ("fused/image", Image)
    with ros_context(), ExitStack() as stack:
        probe = _Probe(size, topic, kind)
        stack.enter_context(spinning(probe))
        log = stack.enter_context(tempfile.TemporaryFile())
        prefix = ["env", f"NUMBA_CACHE_DIR={stack.enter_context(tempfile.TemporaryDirectory())}"] if first_start else []
        commands = [prefix + node_command(node, **values) for node, values in nodes.items()]
        started = time.monotonic()
        processes = [stack.enter_context(running(command, log)) for command in commands]
        while not probe.latencies_ms:
            probe.send(1)
            if time.monotonic() - started > _START_TIMEOUT_S or any(
                process.poll() is not None for process in processes
            ):
                log.seek(0)
                raise FusionError(f"{name} gave no output: {log.read().decode(errors='replace')[-500:]}")
        first_s = time.monotonic() - started

        stamps = probe.send(_SETTLE_FRAMES + round(seconds * SECOND / _PERIOD_NS))[_SETTLE_FRAMES:]
        time.sleep(_DRAIN_S)
        idle_percent = psutil.Process(processes[0].pid).cpu_percent(_IDLE_S)
        latencies = [probe.latencies_ms[stamp] for stamp in stamps if stamp in probe.latencies_ms]
        return {
            "name": name,
            "size": f"{size[0]}x{size[1]}",
            "sent": len(stamps),
            "received": len(latencies),
            **percentiles(latencies),
            "first_frame_s": first_s,
            "idle_cpu_percent": idle_percent,
            "peak_mb": peak_memory_mb(processes[0].pid),
        }
