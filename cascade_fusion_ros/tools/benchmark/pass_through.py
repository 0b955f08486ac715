"""The benchmark's baseline: a node that receives both cameras and only passes the visible image on."""

from rclpy.node import Node
from sensor_msgs.msg import Image

from cascade_fusion_ros.nodes.endpoints import QUEUE_DEPTH


class PassThroughNode(Node):
    def __init__(self) -> None:
        super().__init__("pass_through_node")
        publisher = self.create_publisher(Image, "fused/image", QUEUE_DEPTH)
        self.create_subscription(Image, "visible/image_raw", publisher.publish, QUEUE_DEPTH)
        self.create_subscription(Image, "thermal/image_raw", lambda _: None, QUEUE_DEPTH)

    def begin(self) -> None:
        """It has no lifecycle."""


def program() -> list[Node]:
    return [PassThroughNode()]
