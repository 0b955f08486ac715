"""The demo: a camera publisher and the nodes as separate processes, and a video of what they publish."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import Image

from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import payload_of, stamp_of
from cascade_fusion_ros.drawing import side_by_side
from cascade_fusion_ros.errors import FusionError
from cascade_fusion_ros.files import staged
from cascade_fusion_ros.images import Array, Size, fit, size_of
from cascade_fusion_ros.nodes.context import ros_context, spin_until
from cascade_fusion_ros.nodes.environment import isolate
from cascade_fusion_ros.nodes.processes import cli_command, node_command, running
from cascade_fusion_ros.recordings.video import VideoWriter

_PANEL_SIDE = 640
_START_TIMEOUT_S = 120.0
_DRAIN_S = 2.0
_MOST_PENDING = 60


class _Recorder(Node):
    def __init__(self, writer: VideoWriter, topics: dict[str, str]) -> None:
        super().__init__("demo_recorder")
        self._writer, self.topics = writer, topics
        self._pending: dict[int, dict[str, Array]] = {}
        self._size: Size | None = None
        self.frames = 0
        for caption, topic in topics.items():
            self.create_subscription(Image, topic, partial(self._on_image, caption), 30)

    def _on_image(self, caption: str, message: Image) -> None:
        stamp_ns = stamp_of(message)
        views = self._pending.setdefault(stamp_ns, {})
        views[caption] = decode(payload_of(message))
        if len(views) == len(self.topics):
            self._size = self._size or fit(size_of(views["fused"]), _PANEL_SIDE)
            self._writer.write(side_by_side({name: views[name] for name in self.topics}, self._size), stamp_ns)
            self.frames += 1
            del self._pending[stamp_ns]
        if len(self._pending) > _MOST_PENDING:
            del self._pending[min(self._pending)]


def run_demo(play_arguments: list[object], output: Path, fusion: dict[str, str], weights: Path | None) -> int:
    """Returns the number of frames written."""
    isolate()
    topics = {
        "visible": "preview/visible",
        "thermal": "preview/thermal",
        "fused": "detections/image" if weights else "fused/image",
    }
    with staged(output) as draft, VideoWriter(draft) as writer, ros_context(), ExitStack() as stack:
        recorder = _Recorder(writer, topics)
        stack.callback(recorder.destroy_node)
        nodes = [stack.enter_context(running(node_command("fusion_node", **fusion)))]
        if weights:
            nodes.append(stack.enter_context(running(node_command("detector_node", weights=str(weights)))))

        def spin(done: Any, timeout_s: float = float("inf")) -> None:
            deadline = time.monotonic() + timeout_s
            spin_until(
                recorder, lambda: done() or time.monotonic() > deadline or any(x.poll() is not None for x in nodes)
            )
            if any(x.poll() is not None for x in nodes):
                raise FusionError("a node stopped; its message is above")

        spin(lambda: all(recorder.count_publishers(topic) for topic in topics.values()), _START_TIMEOUT_S)
        player = stack.enter_context(running(cli_command("play", *play_arguments)))
        spin(lambda: player.poll() is not None)
        spin(lambda: False, _DRAIN_S if recorder.frames else 10 * _DRAIN_S * (not player.returncode))
        if player.returncode or not recorder.frames:
            raise FusionError("the demo did not play through; the reason is above")
        return recorder.frames
