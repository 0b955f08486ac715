"""The fusion node, and if asked the detector and RViz."""

from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_path
from launch import LaunchDescription
from launch.actions import Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from cascade_fusion_ros.cameras.topics import info_topic
from cascade_fusion_ros.nodes.launching import PACKAGE, describe, process_options

ARGUMENTS = {
    "visible": ("visible/image_raw", "The visible camera's topic."),
    "thermal": ("thermal/image_raw", "The thermal camera's topic."),
    "camera_info": ("", "The visible camera's CameraInfo topic. Empty takes the one beside the image."),
    "namespace": ("", "The namespace of the nodes and their outputs."),
    "params_file": ("", "A parameter file like config/params.yaml. The other arguments win over it."),
    "model": ("", "drive, paper or a file. Empty leaves the parameter as it is: drive."),
    "device": ("", "auto, cpu or cuda. Empty leaves the parameter as it is: auto."),
    "calibration": ("", "A file from 'cascade-fusion calibrate'."),
    "detect": ("false", "Start the detector."),
    "weights": ("", "The detector's YOLOv5 .pt or .onnx file. Empty takes the downloaded yolov5n."),
    "rviz": ("false", "Open RViz."),
    "use_sim_time": ("false", "Follow /clock."),
}


def start(given: dict[str, Any]) -> list[Node]:
    detect, rviz, simulated = (given[name] for name in ("detect", "rviz", "use_sim_time"))
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    if files and not files[0].is_file():  # launch_ros would only warn, and run on defaults
        raise RuntimeError(f"params_file {files[0]} does not exist")
    shared = process_options(given["namespace"])

    def node(executable: str, names: list[str], **options: Any) -> Node:
        overrides = {name: ParameterValue(given[name], value_type=str) for name in names if given[name]}
        parameters = [*files, overrides | ({"use_sim_time": True} if simulated else {})]
        # Without a node there is no output, and that must not look like a running system.
        return Node(
            package=PACKAGE,
            executable=executable,
            name=executable,
            parameters=parameters,
            on_exit=Shutdown(),
            **shared,
            **options,
        )

    remappings = [
        ("visible/image_raw", given["visible"]),
        ("thermal/image_raw", given["thermal"]),
        ("visible/camera_info", given["camera_info"] or info_topic(given["visible"])),
    ]
    nodes = [node("fusion_node", ["model", "device", "calibration"], remappings=remappings)]
    if detect:
        nodes.append(node("detector_node", ["weights", "device"]))
    if rviz:
        # RViz needs its fixed frame to exist. It gets one on topics of its own, off the vehicle's TF.
        private_tf = [("/tf", "rviz/tf"), ("/tf_static", "rviz/tf_static")]
        frames = ["--frame-id", "cascade_fusion", "--child-frame-id", "cascade_fusion_view"]
        view = ["-d", str(get_package_share_path(PACKAGE) / "config" / "fusion.rviz")]
        nodes += [
            Node(
                package="tf2_ros",
                executable="static_transform_publisher",
                arguments=frames,
                remappings=private_tf,
                **shared,
            ),
            Node(package="rviz2", executable="rviz2", arguments=view, remappings=private_tf, **shared),
        ]
    return nodes


def generate_launch_description() -> LaunchDescription:
    return describe(ARGUMENTS, start)
