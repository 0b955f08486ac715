"""The running system's cameras as a source. It only subscribes."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import rclpy
from rclpy.exceptions import InvalidTopicNameException
from rclpy.logging import LoggingSeverity
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.validate_full_topic_name import validate_full_topic_name
from sensor_msgs.msg import PointCloud2

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.base.monitor import SILENCE_S, Fault, Level, Monitor
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import InputSettings
from cascade_fusion_ros.cameras.frames import Camera, Frame, cameras_of, frame_of
from cascade_fusion_ros.cameras.topics import info_topic
from cascade_fusion_ros.messages.definitions import IMAGE_TYPES
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD
from cascade_fusion_ros.nodes.context import spin_until
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.rig_inputs import DISCOVERY_S, RigInputs
from cascade_fusion_ros.tools.recordings.source import InfoMessage, RigMessage, ScanMessage, Source, TransformMessage
from cascade_fusion_ros.tools.recordings.topic_selection import (
    absolute,
    choose_cameras,
    choose_points,
    thermal_name_warnings,
)

_FOLLOW_S = 0.3


def _first_message(node: Node, topic: str) -> Any:
    messages: list[Any] = []
    source = InputSubscription(node, Monitor(), topic, messages.append, InputSettings(), "camera")
    deadline = time.monotonic() + DISCOVERY_S
    spin_until(node, lambda: bool(messages) or time.monotonic() > deadline)
    source.close()
    return next(iter(messages), None)


class _RigLog:
    """Collects CameraInfo and TF messages."""

    def __init__(self) -> None:
        self.messages: list[RigMessage] = []

    def add_info(self, camera: Camera, message: Any) -> None:
        self.messages.append(InfoMessage(camera, message, time.monotonic_ns()))

    def add_transforms(self, message: Any, *, static: bool) -> None:
        self.messages.append(TransformMessage(message, time.monotonic_ns(), static))

    def await_transforms(self, awaiting: bool) -> None:
        """doctor reports only the final rig, so it never waits for a transform."""


class LiveSource(Source):
    """It subscribes as the fusion node does, within a ROS context. `items` ends a little after `seconds`."""

    stamped = True

    def __init__(
        self, topics: Mapping[Camera, str | None], points: str, parameters: Parameters, seconds: float
    ) -> None:
        given, rig = absolute(topics), cameras_of(parameters.fusion.cameras)
        try:
            for name in given.values():
                validate_full_topic_name(name)
        except InvalidTopicNameException as error:
            raise InputError(one_line(error).removesuffix(" ^")) from error
        self._node = node = Node("cascade_fusion_doctor", enable_rosout=False, start_parameter_services=False)
        node.get_logger().set_level(LoggingSeverity.WARN)
        if not given.keys() >= set(rig) or points != "none":
            time.sleep(DISCOVERY_S)
        published = [
            name
            for name, types in node.get_topic_names_and_types()
            if set(IMAGE_TYPES) & set(types) and node.count_publishers(name)
        ]
        if not published and not given.keys() >= set(rig):
            raise InputError(
                "found no cameras: nothing publishes images; start the drivers, and compare the domain and "
                "discovery settings above with theirs"
            )
        # A given topic that nobody publishes is explained after listening.
        listing = f"the image topics are {', '.join(sorted(published))}"
        self.names = choose_cameras(published, given, partial(_first_message, node), listing, parameters.fusion.cameras)
        self._seconds, self._monitor, self._log = seconds, Monitor(), _RigLog()
        self._arrived: deque[Frame | ScanMessage] = deque()
        clouds = [name for name, types in node.get_topic_names_and_types() if POINT_CLOUD in types]
        self.points_topic, warnings = choose_points(clouds, points)
        self.warnings = [*thermal_name_warnings(self.names, given), *warnings]
        if self.points_topic:
            node.create_subscription(PointCloud2, self.points_topic, self._on_scan, qos_profile_sensor_data)
        self._rig_inputs = RigInputs(node, self._monitor, self._log, {x: info_topic(y) for x, y in self.names.items()})
        self._inputs = {
            x: InputSubscription(
                node, self._monitor, name, partial(self._on_image, x), getattr(parameters.fusion, x), x
            )
            for x, name in self.names.items()
        }

    def _on_image(self, camera: Camera, message: Any) -> None:
        self._arrived.append(frame_of(camera, message, time.monotonic_ns(), self._node.get_clock().now().nanoseconds))
        self._monitor.record(camera)

    def _on_scan(self, message: PointCloud2) -> None:
        self._arrived.append(ScanMessage(message, time.monotonic_ns()))

    def items(self) -> Iterator[Frame | ScanMessage]:
        end, followed = time.monotonic() + self._seconds + DISCOVERY_S, 0.0
        while (now := time.monotonic()) < end:
            if now - followed > _FOLLOW_S:
                followed = now
                self._rig_inputs.follow()
                for source in self._inputs.values():
                    source.follow()
            rclpy.spin_once(self._node, timeout_sec=_FOLLOW_S)
            while self._arrived:
                yield self._arrived.popleft()

    def rig_messages(self) -> list[RigMessage]:
        """Those that came while `items` was read."""
        return self._log.messages

    def qos(self) -> dict[Camera, str]:
        publishers = {x: self._node.get_publishers_info_by_topic(self.names[x]) for x in self.names}
        return {
            camera: " and ".join(sorted({x.qos_profile.reliability.name.lower() for x in infos}))
            for camera, infos in publishers.items()
        }

    def errors(self) -> list[Fault]:
        """Why a camera has sent nothing, or nothing lately."""
        ages = {camera: self._monitor.age_s(camera) for camera in self.names}
        silent = [camera for camera, age_s in ages.items() if age_s is None or age_s > SILENCE_S]
        dropped = [fault._replace(level=Level.ERROR) for fault in self._monitor.faults()]
        return [self._inputs[x].explain_silence() for x in silent] + dropped

    def close(self) -> None:
        self._node.destroy_node()
