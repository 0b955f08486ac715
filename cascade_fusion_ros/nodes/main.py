"""The nodes' entry points: start-up errors in one line, and a clean exit on SIGINT and SIGTERM."""

import os
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any

from cascade_fusion_ros.base.dependencies import explained_imports

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CRASHED = 70  # unlike a refusal, which is 1, this is worth a restart


def run(name: str) -> int:
    """`name` is that of a function in `programs`, or any other as `module:function`."""
    # Before the slow imports. Nothing is held yet, and an exception could be swallowed by one.
    for number in _SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))
    try:
        with explained_imports():
            from cascade_fusion_ros.base.errors import DeviceLostError, FusionError
            from cascade_fusion_ros.base.memory import keep_freed_memory
            from cascade_fusion_ros.nodes.context import ros_context, spin_until

            program = resolve_name(name if ":" in name else f"cascade_fusion_ros.nodes.programs:{name}")
    except ImportError as error:
        return _fail(name, error)

    stop: list[int] = []
    for number in _SIGNALS:
        signal.signal(number, lambda received, _: stop.append(received))
    try:
        with explained_imports(), ros_context(sys.argv), ExitStack() as stack:
            keep_freed_memory()
            nodes: list[Any] = []
            for node in program():
                nodes.append(node)
                stack.callback(node.destroy_node)
            for node in nodes:
                node.begin()
            # Each has an executor of its own, so that loading a model in one never holds up the other.
            pool = stack.enter_context(ThreadPoolExecutor())
            stack.callback(stop.append, 0)
            others = [pool.submit(spin_until, node, lambda: bool(stop)) for node in nodes[1:]]
            spin_until(nodes[0], lambda: bool(stop) or any(other.done() for other in others))
            for other in others:
                other.result()
    except DeviceLostError as error:
        _fail(name, error)
        os._exit(_CRASHED)  # freeing what the device holds may hang
    except (FusionError, ImportError) as error:
        return _fail(name, error)
    except Exception:
        traceback.print_exc()
        return _CRASHED
    finally:
        # Ctrl-C under ros2 launch comes twice: from the terminal, and passed on by launch.
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
    return 0


def _fail(name: str, error: Exception) -> int:
    print(f"{name}: error: {error}", file=sys.stderr)
    return 1


def fusion_node() -> int:
    return run("fusion_node")


def detector_node() -> int:
    return run("detector_node")


def fusion_detector_nodes() -> int:
    return run("fusion_detector_nodes")


def tracker_node() -> int:
    return run("tracker_node")


if __name__ == "__main__":
    sys.exit(run(sys.argv.pop(1)))
