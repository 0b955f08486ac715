"""The nodes' executables. A start-up error is one line, and SIGINT and SIGTERM end the process cleanly."""

import os
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pkgutil import resolve_name
from typing import Any

from cascade_fusion_ros.base.dependencies import explained_imports

# For each executable, what creates its nodes. It is imported only once the signal handlers are in place.
_PROGRAMS = {
    "fusion_node": "cascade_fusion_ros.nodes.fusion:program",
    "fusion_detector_nodes": "cascade_fusion_ros.nodes.detector:combined_program",
    "detector_node": "cascade_fusion_ros.nodes.detector:program",
    "tracker_node": "cascade_fusion_ros.nodes.tracker:program",
}
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_EXIT_REFUSED = 1  # starting again would give the same error
_EXIT_CRASHED = 70  # a restart may help


def run(name: str) -> int:
    """Run an executable's nodes, or those that any other `module:function` yields, and return the exit code."""
    # During the slow imports nothing needs cleaning up, and an exception could be swallowed by one of them.
    for number in _SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))
    try:
        with explained_imports():
            from cascade_fusion_ros.base.errors import DeviceLostError, FusionError
            from cascade_fusion_ros.base.memory import keep_freed_memory
            from cascade_fusion_ros.nodes.context import ros_context, spin_until

            program = resolve_name(_PROGRAMS.get(name, name))
    except ImportError as error:
        return _report(name, error)

    stop_requests: list[int] = []  # not an Event, whose lock a signal handler must not take
    for number in _SIGNALS:
        signal.signal(number, lambda received, _: stop_requests.append(received))
    try:
        with explained_imports(), ros_context(sys.argv), ExitStack() as stack:
            keep_freed_memory()
            nodes: list[Any] = []
            for node in program():
                nodes.append(node)
                stack.callback(node.destroy_node)
            for node in nodes:
                node.begin()
            # Each node has its own executor, so that loading a model in one never delays the other.
            pool = stack.enter_context(ThreadPoolExecutor())
            stack.callback(stop_requests.append, 0)
            others = [pool.submit(spin_until, node, lambda: bool(stop_requests)) for node in nodes[1:]]
            spin_until(nodes[0], lambda: bool(stop_requests) or any(other.done() for other in others))
            for other in others:
                other.result()
    except DeviceLostError as error:
        _report(name, error)
        os._exit(_EXIT_CRASHED)  # freeing the device's memory may hang
    except (FusionError, ImportError) as error:
        return _report(name, error)
    except Exception:
        traceback.print_exc()
        return _EXIT_CRASHED
    finally:
        # Under ros2 launch, Ctrl-C arrives twice: from the terminal, and passed on by launch.
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
    return 0


def _report(name: str, error: Exception) -> int:
    print(f"{name}: error: {error}", file=sys.stderr)
    return _EXIT_REFUSED


fusion_node = partial(run, "fusion_node")
fusion_detector_nodes = partial(run, "fusion_detector_nodes")
detector_node = partial(run, "detector_node")
tracker_node = partial(run, "tracker_node")

if __name__ == "__main__":
    sys.exit(run(sys.argv.pop(1)))
