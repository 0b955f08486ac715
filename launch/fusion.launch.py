"""Starts the fusion node, and optionally the detector and RViz."""

from collections.abc import Sequence

from ament_index_python.packages import get_package_share_path
from launch import Action, LaunchDescription

from cascade_fusion_ros.nodes.launch_arguments import Arguments, base_frames, is_true, parameter_files, remappings
from cascade_fusion_ros.nodes.supervision import PACKAGE, Supervisor, describe

ARGUMENTS = {
    "visible": ("visible/image_raw", "The visible camera's topic."),
    "thermal": ("thermal/image_raw", "The thermal camera's topic."),
    "camera_info": ("", "The visible camera's CameraInfo topic. Empty takes the one beside the image."),
    "thermal_camera_info": ("", "The thermal camera's CameraInfo topic. Empty takes the one beside the image."),
    "points": ("points", "A lidar's or depth camera's PointCloud2 topic, from which the detector measures ranges."),
    "cameras": ("", "both, thermal or visible. Empty leaves the parameter as it is: both."),
    "namespace": ("", "The namespace of the nodes and their outputs."),
    "params_file": ("", "A parameter file like config/params.yaml. The other arguments win over it."),
    "model": ("", "drive, paper or a file. Empty leaves the parameter as it is: drive."),
    "device": ("", "auto, cpu or cuda. Empty leaves the parameter as it is: auto."),
    "calibration": ("", "A file from 'cascade-fusion calibrate'."),
    "detect": ("false", "Run the detector too, in the same process."),
    "weights": ("", "The detector's YOLOv5 .pt or .onnx file. Empty takes the downloaded yolov5n."),
    "adapter": ("", "The detector's adapter. Empty leaves the parameter as it is."),
    "autostart": ("", "false leaves the nodes to a lifecycle manager. Empty leaves the parameter as it is: true."),
    "rviz": ("false", "Open RViz."),
    "use_sim_time": ("false", "Follow /clock."),
}
FIXED_FRAME = "cascade_fusion"


def nodes(arguments: Arguments, supervisor: Supervisor, private_tf: Sequence[tuple[str, str]] = ()) -> Action:
    # No name is given, since it would rename both nodes of one process alike.
    return supervisor.restarting(
        "fusion_detector_nodes" if is_true(arguments, "detect") else "fusion_node",
        namespace=arguments["namespace"],
        parameters=parameter_files(arguments),
        remappings=[*remappings(arguments), *private_tf],
    )


def rviz(arguments: Arguments, supervisor: Supervisor, **options: object) -> list[Action]:
    # RViz needs a fixed frame that leads to the tracks'. It gets one on private topics, apart from the vehicle's TF.
    topics = [("/tf", "rviz/tf"), ("/tf_static", "rviz/tf_static")]
    if not is_true(arguments, "detect"):
        topics.append(("detections/image", "preview/fused"))
    shared = {"namespace": arguments["namespace"], "remappings": topics}
    actions = []
    for frame in base_frames(parameter_files(arguments)):
        link = ["--frame-id", FIXED_FRAME, "--child-frame-id", frame]
        actions.append(supervisor.process("static_transform_publisher", "tf2_ros", arguments=link, **shared))
    view = ["-d", str(get_package_share_path(PACKAGE) / "config" / "fusion.rviz")]
    # On simulated time, the markers stay while a bag is paused.
    clock = [{"use_sim_time": True}] if is_true(arguments, "use_sim_time") else []
    return [*actions, supervisor.process("rviz2", "rviz2", arguments=view, parameters=clock, **shared, **options)]


def start(arguments: Arguments, supervisor: Supervisor) -> list[Action]:
    viewer = rviz(arguments, supervisor) if is_true(arguments, "rviz") else []
    return [nodes(arguments, supervisor), *viewer]


def generate_launch_description() -> LaunchDescription:
    return describe(ARGUMENTS, start)
