"""Plays a bag through the nodes on simulated time, and shows the result in RViz."""

import runpy
from pathlib import Path

from launch import Action, LaunchDescription
from launch.actions import OpaqueFunction

from cascade_fusion_ros.nodes.launch_arguments import is_true, player_arguments
from cascade_fusion_ros.nodes.supervision import Supervisor, describe

ARGUMENTS = {
    "bag": (None, "A ROS 2 bag folder, or a .db3, .mcap or ROS 1 .bag file."),
    "visible": ("", "The visible topic in the bag. Empty finds it, where that is unambiguous."),
    "thermal": ("", "The thermal topic in the bag. Empty finds it, where that is unambiguous."),
    "points": ("", "The PointCloud2 topic in the bag. Empty finds it, where that is unambiguous."),
    "loop": ("false", "Play for ever."),
    "rate": ("1.0", "Playback speed; 1 is real time."),
    "detect": ("false", "Run the detector too, in the same process."),
    "rviz": ("true", "Open RViz."),
    "namespace": ("", "The namespace of the nodes and of the replayed cameras."),
}
PASSED_ON = ("cameras", "params_file", "model", "device", "calibration", "weights", "adapter")
FUSION = runpy.run_path(str(Path(__file__).with_name("fusion.launch.py")))
# What the nodes get in place of fusion.launch.py's other arguments.
FROM_THE_PLAYER = {
    "visible": "visible/image_raw",
    "thermal": "thermal/image_raw",
    "points": "points",
    "camera_info": "",
    "thermal_camera_info": "",
    "autostart": "true",
    "use_sim_time": "true",
}
# A recorded transform must not reach a vehicle's TF, nor the vehicle's the replay.
PRIVATE_TF = [("/tf", "replay/tf"), ("/tf_static", "replay/tf_static")]


def start(arguments: dict[str, str], supervisor: Supervisor) -> list[Action]:
    for_nodes, namespace = arguments | FROM_THE_PLAYER, arguments["namespace"]
    if is_true(arguments, "rviz"):  # it keeps showing the last image, until it is closed
        viewer, ending = FUSION["rviz"](for_nodes, supervisor, on_exit=supervisor.end_with), []
    else:
        viewer, ending = [], [OpaqueFunction(function=supervisor.stop)]
    # Our player publishes the cameras and TF alone. `ros2 bag play` would also send a vehicle's commands out again.
    player = supervisor.step(
        "cascade-fusion", ending, namespace=namespace, arguments=player_arguments(arguments), remappings=PRIVATE_TF
    )
    names = ["fusion_node", "detector_node"] if is_true(arguments, "detect") else ["fusion_node"]
    waiting = supervisor.step("wait_for_nodes", [player], namespace=namespace, arguments=names)
    return [FUSION["nodes"](for_nodes, supervisor, PRIVATE_TF), waiting, *viewer]


def generate_launch_description() -> LaunchDescription:
    return describe(ARGUMENTS | {name: FUSION["ARGUMENTS"][name] for name in PASSED_ON}, start)
