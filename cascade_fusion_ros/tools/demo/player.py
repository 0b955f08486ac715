"""Publishing a recording as camera topics."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, PointCloud2

from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.cameras.frames import SECOND, Frame, stamp_of
from cascade_fusion_ros.messages.point_cloud import point_cloud_bytes, read_points
from cascade_fusion_ros.messages.wire import TRANSFORMS, camera_info_bytes, message_bytes
from cascade_fusion_ros.nodes.endpoints import installed_type
from cascade_fusion_ros.rig.intrinsics import Intrinsics
from cascade_fusion_ros.tools.demo.ros_helpers import make_header, payload_message
from cascade_fusion_ros.tools.recordings.source import InfoMessage, RigMessage, ScanMessage, Source

_DEPTH, _TF_DEPTH = 10, 100
_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_SETTLE_S = 0.5  # a writer sees its reader a little before the reader sees it


class Player(Node):
    """A bag keeps its stamps. Folders and videos have none, and are stamped as a live camera would be."""

    def __init__(self, source: Source, *, clock: bool) -> None:
        super().__init__("player")
        self._source = source
        self._outputs: dict[str, Any] = {}
        self._clock_output = self.create_publisher(Clock, "/clock", _DEPTH) if clock else None
        self._infos = {x: self.create_publisher(CameraInfo, f"{x}/camera_info", _LATCHED) for x in source.names}
        self._points = self.create_publisher(PointCloud2, "points", _DEPTH) if source.points_topic else None
        self._transforms: dict[str, Any] = {}
        self._fixed_links: dict[str, Any] = {}
        # So that the rig is known before the first frame.
        for message in source.rig_messages():
            self._publish_rig(message)
        for item in source.items():  # a topic's type is that of its first frame
            if isinstance(item, Frame) and item.camera not in self._outputs:
                kind = type(payload_message(item.payload, make_header(0, "")))
                self._outputs[item.camera] = self.create_publisher(kind, f"{item.camera}/image_raw", _DEPTH)
            if len(self._outputs) == len(source.names):
                return
        raise InputError(source.damage or "the recording does not hold frames of every camera")

    def _publish_rig(self, item: RigMessage) -> None:
        if isinstance(item, ScanMessage):
            assert self._points
            scan = item.message
            with suppress(FrameError):  # One damaged scan does not end the playback.
                self._points.publish(point_cloud_bytes(read_points(scan), stamp_of(scan), scan.header.frame_id))
            return
        if isinstance(item, InfoMessage):
            header = stamp_of(item.message), item.message.header.frame_id
            self._infos[item.camera].publish(camera_info_bytes(Intrinsics.of(item.message), *header))
            return
        topic, links = "/tf_static" if item.static else "/tf", item.message.transforms
        if item.static:  # a late reader gets the last message alone
            self._fixed_links |= {link.child_frame_id: link for link in links}
            links = list(self._fixed_links.values())
        if topic not in self._transforms:
            qos = _LATCHED if item.static else _TF_DEPTH
            self._transforms[topic] = self.create_publisher(installed_type(TRANSFORMS), topic, qos)
        self._transforms[topic].publish(message_bytes(TRANSFORMS, links))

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
            if isinstance(item, Frame):
                header = make_header(item.stamp_ns if self._source.stamped else epoch_ns + due_ns, item.frame_id)
                self._outputs[item.camera].publish(payload_message(item.payload, header))
            else:
                self._publish_rig(item)
        for output in self._outputs.values():
            output.wait_for_all_acked(Duration(seconds=2))

    def _timeline(self, loops: int | None) -> Iterator[tuple[int, int, Frame | RigMessage]]:
        """Each item with the time since playing began, and its time in the recording."""
        start_ns = 0
        for _ in count() if loops is None else range(loops):
            first_ns, elapsed_ns = None, start_ns
            for item in self._source.items():
                first_ns = item.arrival_ns if first_ns is None else first_ns
                elapsed_ns = start_ns + item.arrival_ns - first_ns
                yield elapsed_ns, item.arrival_ns, item
            start_ns = elapsed_ns + self._source.period_ns
