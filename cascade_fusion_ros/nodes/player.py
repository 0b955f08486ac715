"""Publishing a recording as camera topics."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, RegionOfInterest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Frame, stamp_of
from cascade_fusion_ros.messages.wire import message_bytes
from cascade_fusion_ros.nodes.messages import make_header, payload_message
from cascade_fusion_ros.recordings.source import Info, Source, Transforms

_DEPTH = 10
_KEPT = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_TF, _WORLD_FRAMES = "tf2_msgs/msg/TFMessage", ("odom", "map", "world", "earth")
_SETTLE_S = 0.5  # a writer sees its reader a little before the reader sees it


class Player(Node):
    """A bag keeps its stamps. Folders and videos have none, and are stamped as a live camera would be."""

    def __init__(self, source: Source, *, clock: bool) -> None:
        super().__init__("player")
        self._source = source
        self._outputs: dict[str, Any] = {}
        self._clock_output = self.create_publisher(Clock, "/clock", _DEPTH) if clock else None
        self._infos = {camera: self.create_publisher(CameraInfo, f"{camera}/camera_info", _KEPT) for camera in CAMERAS}
        self._publish_rig(source.rig_messages())
        for item in source.items():  # a topic's type is that of its first frame
            if isinstance(item, Frame) and item.camera not in self._outputs:
                kind = type(payload_message(item.payload, make_header(0, "")))
                self._outputs[item.camera] = self.create_publisher(kind, f"{item.camera}/image_raw", _DEPTH)
            if len(self._outputs) == 2:
                return
        raise InputError(source.damage or "the recording does not hold frames of both cameras")

    def _publish_rig(self, known: list[Info | Transforms]) -> None:
        """Once, for all readers to come, so that the rig is known before the first frame."""
        for item in known:
            if isinstance(item, Info):
                self._infos[item.camera].publish(_camera_info(item.message))
        if links := _fixed_links([item for item in known if isinstance(item, Transforms)]):
            from tf2_msgs.msg import TFMessage

            data = message_bytes(_TF, links)
            self.create_publisher(TFMessage, "/tf_static", _KEPT).publish(data)

    def wait_for_listener(self) -> None:
        topics = " and ".join(output.topic_name for output in self._outputs.values())
        self.get_logger().info(f"waiting for a subscriber to {topics}")
        while not all(output.get_subscription_count() for output in self._outputs.values()):
            time.sleep(0.02)
        time.sleep(_SETTLE_S)

    def play(self, rate: float, loops: int | None) -> None:
        """`loops` of None plays for ever."""
        started_ns, epoch_ns = time.monotonic_ns(), self.get_clock().now().nanoseconds
        for elapsed_ns, log_ns, item in self._timeline(loops):
            due_ns = round(elapsed_ns / rate)
            time.sleep(max(0, started_ns + due_ns - time.monotonic_ns()) / SECOND)
            if self._clock_output:
                self._clock_output.publish(
                    Clock(clock=make_header(log_ns if self._source.stamped else epoch_ns + due_ns, "").stamp)
                )
            if isinstance(item, Info):
                self._infos[item.camera].publish(_camera_info(item.message))
            else:
                header = make_header(item.stamp_ns if self._source.stamped else epoch_ns + due_ns, item.frame_id)
                self._outputs[item.camera].publish(payload_message(item.payload, header))
        for output in self._outputs.values():
            output.wait_for_all_acked(Duration(seconds=2))

    def _timeline(self, loops: int | None) -> Iterator[tuple[int, int, Frame | Info]]:
        """Each item with the time since playing began, and its time in the recording."""
        start_ns = 0
        for _ in count() if loops is None else range(loops):
            first_ns, elapsed_ns = None, start_ns
            for item in self._source.items():
                if isinstance(item, Frame | Info):
                    first_ns = item.arrival_ns if first_ns is None else first_ns
                    elapsed_ns = start_ns + item.arrival_ns - first_ns
                    yield elapsed_ns, item.arrival_ns, item
            start_ns = elapsed_ns + self._source.period_ns


def _fixed_links(messages: list[Transforms]) -> list[Any]:
    """How the vehicle is built, and not where it was: that would be false as a static transform."""
    links: dict[str, Any] = {}
    moving = set()
    for link, static in ((link, item.static) for item in messages for link in item.message.transforms):
        child = link.child_frame_id
        moved = child in links and links[child].transform != link.transform
        if (moved and not static) or link.header.frame_id.rpartition("/")[2] in _WORLD_FRAMES:
            moving.add(child)
        links[child] = link
    return [link for child, link in links.items() if child not in moving]


def _camera_info(stored: Any) -> CameraInfo:
    roi = stored.roi
    return CameraInfo(
        header=make_header(stamp_of(stored), stored.header.frame_id),
        roi=RegionOfInterest(
            x_offset=roi.x_offset,
            y_offset=roi.y_offset,
            height=roi.height,
            width=roi.width,
            do_rectify=bool(roi.do_rectify),
        ),
        **{name: getattr(stored, name) for name in ("height", "width", "distortion_model", "binning_x", "binning_y")},
        **{name: getattr(stored, name).tolist() for name in "dkrp"},
    )
