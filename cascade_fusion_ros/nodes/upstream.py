"""What a fusion node in another process says beside its picture."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from rclpy.node import Node

from cascade_fusion_ros.base.errors import one_line
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.base.settings import TopicSettings
from cascade_fusion_ros.cameras.frames import CAMERAS, States
from cascade_fusion_ros.messages.wire import DIAGNOSTICS, STRING
from cascade_fusion_ros.nodes.inputs import InputSubscription
from cascade_fusion_ros.nodes.rig_inputs import RigInputs
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.rig.source import Mounting, RigSource


class Upstream(RigInputs):
    """The rig's messages, and the two topics that lie beside `info_topic` if a fusion node publishes that."""

    def __init__(self, node: Node, monitor: Monitor, rig: RigSource, info_topic: str) -> None:
        self._source, self._states = rig, States()
        folder = info_topic.rpartition("/")[0]
        self._beside = [
            InputSubscription(node, monitor, f"{folder}/mounting", self._on_mounting, TopicSettings(), "input", STRING),
            InputSubscription(
                node, monitor, f"{folder}/cameras", self._on_cameras, TopicSettings(), "input", DIAGNOSTICS
            ),
        ]
        super().__init__(node, monitor, rig, {"visible": info_topic})

    def with_cameras(self, result: Result) -> Result:
        """As resting on the cameras that the picture was made from."""
        return replace(result, capture=replace(result.capture, states=self._states)) if self._states else result

    def _on_cameras(self, message: Any) -> None:
        self._states = {status.name: status.message for status in message.status if status.name in CAMERAS}

    def _on_mounting(self, message: Any) -> None:
        try:
            self._source.add_mounting(Mounting.model_validate_json(message.data))
        except ValidationError as error:
            self._node.get_logger().warning(f"ignoring {self._beside[0].topic}: {one_line(error)[:200]}")

    def follow(self) -> None:
        for source in self._beside:
            source.follow()
        super().follow()

    def close(self) -> None:
        for source in self._beside:
            source.close()
        super().close()
