"""The demo: a recording played to the nodes in another process, and a video of what they publish."""

import math
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.logging import LoggingSeverity
from rclpy.node import Node
from sensor_msgs.msg import Image
from tqdm import tqdm

from cascade_fusion_ros.base.errors import FusionError
from cascade_fusion_ros.base.images import Size, fit, size_of
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.base.settings import FusionSettings, build
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import CAMERAS, OK, SECOND, Frame, FrameSet, payload_of, stamp_of
from cascade_fusion_ros.nodes.context import ros_context, spin_until
from cascade_fusion_ros.pipeline.drawing import side_by_side
from cascade_fusion_ros.tools.demo.isolation import isolate
from cascade_fusion_ros.tools.demo.player import Player
from cascade_fusion_ros.tools.demo.processes import node_command, running
from cascade_fusion_ros.tools.recordings.source import RigMessage, Source
from cascade_fusion_ros.tools.recordings.video import VideoWriter

_PANEL_SIDE = 640
_START_TIMEOUT_S, _FIRST_FRAME_S, _FRAME_S = 300.0, 20.0, 2.0
_MAX_PENDING = 60
_PAIRING = {"sync.max_wait_s": 10.0}  # so that the pairs follow from the stamps alone, however slow the playback is
_ROUTINE = re.compile(r"^\[INFO\]|no publisher on|no frames (on|from)|detections are too old")
_TIME = re.compile(r" \[\d+\.\d+\]")


class _Recorder(Node):
    """Writes a video frame once all the messages of its stamp have come."""

    def __init__(self, writer: VideoWriter, note: str, *, detecting: bool) -> None:
        super().__init__("demo_recorder")
        self._writer, self._note = writer, note
        self.topics = {camera: f"preview/{camera}" for camera in CAMERAS} | {
            "fused": "detections/image" if detecting else "preview/fused",
            "states": "fused/cameras",
        }
        self._pending: dict[int, dict[str, Any]] = {}
        self._size: Size | None = None
        self.frames = 0
        self.newest_ns: int | None = None
        for part, topic in self.topics.items():
            self.create_subscription(
                DiagnosticArray if part == "states" else Image, topic, partial(self._add, part), 30
            )

    def _add(self, part: str, message: Any) -> None:
        stamp_ns = stamp_of(message)
        parts = self._pending.setdefault(stamp_ns, {})
        parts[part] = message
        if len(parts) == len(self.topics):
            self._write(self._pending.pop(stamp_ns), stamp_ns)
        if len(self._pending) > _MAX_PENDING:
            del self._pending[min(self._pending)]

    def _write(self, parts: dict[str, Any], stamp_ns: int) -> None:
        states = {status.name: status.message for status in parts["states"].status}
        views = {x + self._note: decode(payload_of(parts[x])) if states[x] == OK else None for x in states}
        fused = decode(payload_of(parts["fused"]))
        views["fused"] = fused
        self._size = self._size or fit(size_of(fused), _PANEL_SIDE)
        self._writer.write(side_by_side(views, self._size), stamp_ns)
        self.frames, self.newest_ns = self.frames + 1, stamp_ns


class _PacedSource(Source):
    """Holds each frame back until the output before it has come, because a busy node would skip it.

    An intake like the node's tells which frames make an output.
    """

    stamped = True  # the video follows the recording's time, and not the playback's

    def __init__(self, source: Source, seconds: float | None, wait_for: Callable[[int], None]) -> None:
        self._source, self._length_ns = source, (seconds or math.inf) * SECOND
        self.names, self.points_topic, self._wait_for = source.names, source.points_topic, wait_for

    def rig_messages(self) -> list[RigMessage]:
        return self._source.rig_messages()

    def items(self) -> Iterator[Frame | RigMessage]:
        intake = CaptureStage(build(FusionSettings, _PAIRING), self.names, Monitor()).intake
        first_ns, due = None, list[FrameSet]()
        for item in self._source.items():
            if isinstance(item, Frame):
                first_ns = item.arrival_ns if first_ns is None else first_ns
                if item.arrival_ns - first_ns >= self._length_ns:
                    break
                self._wait(due)
                due = intake.add(item)
            yield item
        self._wait(due)

    def _wait(self, due: list[FrameSet]) -> None:
        if due:
            self._wait_for(due[-1].header.stamp_ns)


@contextmanager
def _node_log() -> Iterator[IO[bytes]]:
    """Collect the nodes' log, and print each warning once at the end. Those that every demo causes are left out."""
    with tempfile.TemporaryFile() as log:
        try:
            yield log
        finally:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            for line in dict.fromkeys(_TIME.sub("", line) for line in lines if not _ROUTINE.search(line)):
                print(line, file=sys.stderr)


def run_demo(source: Source, seconds: float | None, output: Path, parameters: dict[str, str], note: str) -> int:
    """Returns the number of frames written. `note` is added to the cameras' captions."""
    isolate()
    detecting = "weights" in parameters
    command = node_command("fusion_detector_nodes" if detecting else "fusion_node", **parameters, **_PAIRING)
    with VideoWriter(output) as writer, ros_context(), ExitStack() as stack:
        nodes = stack.enter_context(running(command, stack.enter_context(_node_log())))
        recorder = _Recorder(writer, note, detecting=detecting)
        stack.callback(recorder.destroy_node)

        def spin(done: Callable[[], bool], timeout_s: float) -> float:
            started = time.monotonic()
            spin_until(recorder, lambda: done() or time.monotonic() > started + timeout_s or nodes.poll() is not None)
            if nodes.poll() is not None:
                raise FusionError("a node stopped; its message is above")
            return time.monotonic() - started

        # A node reports diagnostics once it has warmed up.
        ready: set[str] = set()
        listener = recorder.create_subscription(
            DiagnosticArray, "/diagnostics", lambda message: ready.update(x.name for x in message.status), 10
        )
        spin(lambda: len(ready) > detecting, _START_TIMEOUT_S)
        recorder.destroy_subscription(listener)
        if len(ready) <= detecting:
            raise FusionError(f"the nodes did not start within {_START_TIMEOUT_S:.0f} s")

        total = source.frames // len(source.names) if source.frames and not (seconds or source.stamped) else None
        progress = stack.enter_context(tqdm(total=total, unit="frame", leave=False))
        timeout_s = _FRAME_S

        def wait_for(stamp_ns: int) -> None:
            """Wait with a timeout, because a pair that is unreadable or blank has no output."""
            nonlocal timeout_s
            waited_s = spin(lambda: recorder.newest_ns == stamp_ns, timeout_s if recorder.frames else _FIRST_FRAME_S)
            if recorder.newest_ns == stamp_ns:
                timeout_s = max(timeout_s, 3 * waited_s)
                progress.update()
            elif not recorder.frames:
                raise FusionError("the nodes gave no image; the reason is above")

        player = Player(_PacedSource(source, seconds, wait_for), clock=False)
        stack.callback(player.destroy_node)
        player.get_logger().set_level(LoggingSeverity.WARN)
        player.wait_for_listener()
        player.play(1.0, 1)
        if not recorder.frames:
            raise FusionError("no frames were paired; for a bag, 'cascade-fusion doctor' says why")
        return recorder.frames
