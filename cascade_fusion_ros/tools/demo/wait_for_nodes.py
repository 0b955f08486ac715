"""wait_for_nodes: exits once the named nodes publish diagnostics, which they do after warming up."""

import sys

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.utilities import remove_ros_args

from cascade_fusion_ros.nodes.context import ros_context, spin_until


def main() -> int:
    with ros_context(sys.argv):
        node = Node("wait_for_nodes")
        waiting = {f"{node.get_namespace().rstrip('/')}/{name}" for name in remove_ros_args(sys.argv)[1:]}

        def on_diagnostics(message: DiagnosticArray) -> None:
            waiting.difference_update(status.hardware_id for status in message.status)

        node.create_subscription(DiagnosticArray, "/diagnostics", on_diagnostics, 10)
        try:
            spin_until(node, lambda: not waiting)
        except KeyboardInterrupt:
            return 1
        finally:
            node.destroy_node()
    return 0
