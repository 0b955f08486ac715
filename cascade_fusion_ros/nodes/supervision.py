"""Starting, restarting and stopping the processes of our launch files, without touching those of an including file.

This runs in `ros2 launch`'s Python, which may lack our requirements.
"""

from collections.abc import Callable, Mapping
from typing import Any

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, EmitEvent, GroupAction, OpaqueFunction
from launch.event_handlers import OnShutdown
from launch.events.process import ShutdownProcess
from launch.logging import get_logger
from launch_ros.actions import Node

PACKAGE = "cascade_fusion_ros"
_EXIT_REFUSED = 1  # a node's exit code for a bad parameter or file, which a restart would not mend
_RESTART_DELAY_S = 1.0


class Supervisor:
    """The processes of one launch file. When they have all stopped, a launch with no other processes ends."""

    def __init__(self, context: LaunchContext) -> None:
        self._context = context
        self._scope = dict(context.launch_configurations)  # such as a namespace that an including file pushed
        self._processes: list[Node] = []
        self._stopped = False

    def process(self, executable: str, package: str = PACKAGE, **options: Any) -> Node:
        self._processes.append(Node(package=package, executable=executable, output="screen", **options))
        return self._processes[-1]

    def restarting(self, executable: str, **options: Any) -> Node:
        """A process that is restarted whenever it exits, unless it refused to start."""

        def on_exit(event: Any, _: LaunchContext) -> list[Action]:
            return self._fail(f"{executable} refused to start") if event.returncode == _EXIT_REFUSED else []

        return self.process(executable, respawn=True, respawn_delay=_RESTART_DELAY_S, on_exit=on_exit, **options)

    def step(self, executable: str, then: list[Action], **options: Any) -> Node:
        """A process that must succeed, and the actions that follow once it has."""

        def on_exit(event: Any, context: LaunchContext) -> list[Action]:
            if event.returncode or self._stopped or context.is_shutdown:
                return self.end_with(event, context)
            enter = OpaqueFunction(function=lambda context: context.launch_configurations.update(self._scope))
            return [GroupAction([enter, *then])]

        return self.process(executable, on_exit=on_exit, **options)

    def end_with(self, event: Any, context: LaunchContext) -> list[Action]:
        """An `on_exit` handler that stops all our processes when this one ends."""
        if self._stopped or context.is_shutdown:
            return []
        return self._fail(f"{event.process_name} failed") if event.returncode else self.stop()

    def stop(self, *_: object) -> list[Action]:
        self._stopped = True
        return [EmitEvent(event=ShutdownProcess(process_matcher=lambda action: action in self._processes))]

    def _fail(self, cause: str) -> list[Action]:
        def set_exit_code(*_: object) -> None:
            raise RuntimeError(f"{PACKAGE}: {cause}")

        get_logger(PACKAGE).error(cause)
        # Only an exception makes launch exit with an error. This handler runs last, so that no other is skipped.
        self._context.register_event_handler(OnShutdown(on_shutdown=set_exit_code), append=True)
        return self.stop()


def describe(
    arguments: Mapping[str, tuple[str | None, str]], start: Callable[[dict[str, str], Supervisor], list[Action]]
) -> LaunchDescription:
    """Declare the arguments, each with its default and description, and hand their values to `start`."""

    def run(context: LaunchContext) -> list[Action]:
        return start({name: context.launch_configurations[name] for name in arguments}, Supervisor(context))

    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in arguments.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=run)])
