"""Initialising, spinning and shutting down rclpy."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.nodes.environment import large_image_profile

_LOGGING_ERRORS = ("failed to initialize logging", "Failed opening file")  # for the folder, and for a file in it


@contextmanager
def ros_context(arguments: Sequence[str] = ()) -> Iterator[None]:
    """Initialise ROS with our DDS profile, and shut it down afterwards."""
    os.environ.update(large_image_profile(os.environ))
    try:
        # rclpy's own handlers would shut the context down while a worker thread is still publishing.
        rclpy.init(args=list(arguments), signal_handler_options=SignalHandlerOptions.NO)
    except Exception as error:  # its errors share no base class
        cause = one_line(error).partition(", at ")[0]
        if cause.startswith(_LOGGING_ERRORS):
            raise InputError(f"ROS cannot write its log; set ROS_LOG_DIR to a writable folder ({cause})") from error
        raise InputError(f"bad ROS arguments or environment: {cause}") from error
    try:
        yield
    finally:
        rclpy.try_shutdown()


def spin_until(node: Node, done: Callable[[], bool]) -> None:
    """Spin a node on this thread. `done` is asked after each callback, and at least five times a second."""
    executor = SingleThreadedExecutor(context=node.context)
    executor.add_node(node)
    try:
        while not done():
            executor.spin_once(0.2)
    finally:
        executor.remove_node(node)
        executor.shutdown()
