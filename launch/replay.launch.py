"""A bag through the nodes on simulated time, with RViz. It also takes fusion.launch.py's arguments."""

from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_path
from launch import Action, LaunchContext, LaunchDescription
from launch.actions import IncludeLaunchDescription, Shutdown
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import Node

from cascade_fusion_ros.nodes.launching import PACKAGE, describe, process_options

ARGUMENTS = {
    "bag": (None, "A ROS 2 bag folder, or a .db3, .mcap or ROS 1 .bag file."),
    "visible": ("", "The visible topic in the bag. Empty finds it, where that is unambiguous."),
    "thermal": ("", "The thermal topic in the bag. Empty finds it, where that is unambiguous."),
    "loop": ("false", "Play for ever."),
    "rate": ("1.0", "Playback speed; 1 is real time."),
    "detect": ("false", "Start the detector."),
    "rviz": ("true", "Open RViz."),
    "namespace": ("", "The namespace of the nodes and of the replayed cameras."),
}


def start(given: dict[str, Any]) -> list[Action]:
    loop, detect, rviz = (given[name] for name in ("loop", "detect", "rviz"))
    shared = process_options(given["namespace"]) | {"package": PACKAGE}

    def played(event: Any, _: LaunchContext) -> list[Action]:
        # After a good run, RViz keeps showing the last picture.
        return [] if rviz and event.returncode == 0 else [Shutdown(reason="playback ended")]

    # Our player publishes the two cameras alone. `ros2 bag play` would also send a vehicle's
    # recorded commands out again.
    arguments = ["play", str(Path(given["bag"]).expanduser().absolute()), "--clock", f"--rate={given['rate']}"]
    arguments += [f"--{camera}-topic={given[camera]}" for camera in ("visible", "thermal") if given[camera]]
    player = Node(executable="cascade-fusion", arguments=arguments + ["--loop"] * loop, on_exit=played, **shared)
    ready = Node(
        executable="wait_for_nodes",
        arguments=["fusion_node", "detector_node"][: 1 + detect],
        on_exit=lambda event, _: [player] if event.returncode == 0 else [],
        **shared,
    )
    nodes = IncludeLaunchDescription(
        PythonLaunchDescriptionSource(str(get_package_share_path(PACKAGE) / "launch" / "fusion.launch.py")),
        launch_arguments={
            "visible": "visible/image_raw",
            "thermal": "thermal/image_raw",
            "use_sim_time": "true",
        }.items(),
    )
    return [nodes, ready]


def generate_launch_description() -> LaunchDescription:
    return describe(ARGUMENTS, start)
