"""What the launch files share. It runs in `ros2 launch`'s Python, which may lack our requirements."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction

from cascade_fusion_ros.nodes.environment import large_image_profile

PACKAGE = "cascade_fusion_ros"
_BOOLEAN = ["true", "false", "True", "False"]


def describe(
    arguments: Mapping[str, tuple[str | None, str]], start: Callable[[dict[str, Any]], Sequence[Action]]
) -> LaunchDescription:
    """Declare arguments by (default, description), and hand their values to `start`."""

    def run(context: LaunchContext) -> list[Action]:
        given: dict[str, Any] = {}
        for name, (default, _) in arguments.items():
            value = context.launch_configurations[name]
            given[name] = value.lower() == "true" if default in _BOOLEAN else value
        return list(start(given))

    declarations = [
        DeclareLaunchArgument(
            name, default_value=default, description=text, choices=_BOOLEAN if default in _BOOLEAN else None
        )
        for name, (default, text) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=run)])


def process_options(namespace: str) -> dict[str, Any]:
    return {"namespace": namespace, "output": "screen", "additional_env": large_image_profile(os.environ)}
