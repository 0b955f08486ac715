"""Turning the launch files' arguments into remappings, parameter files and command lines.

This runs in `ros2 launch`'s Python, which has PyYAML and may lack our other requirements.
"""

import atexit
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from cascade_fusion_ros.cameras.topics import info_topic

Arguments = Mapping[str, str]  # the launch arguments, by name

_PARAMETERS = {
    "fusion_node": ("cameras", "model", "device", "calibration"),
    "detector_node": ("weights", "adapter", "device"),
}


def is_true(arguments: Arguments, name: str) -> bool:
    if arguments[name].lower() not in ("true", "false"):
        raise ValueError(f"{name} is '{arguments[name]}', which is neither true nor false")
    return arguments[name].lower() == "true"


def remappings(arguments: Arguments) -> list[tuple[str, str]]:
    return [
        ("visible/image_raw", arguments["visible"]),
        ("thermal/image_raw", arguments["thermal"]),
        ("visible/camera_info", arguments["camera_info"] or info_topic(arguments["visible"])),
        ("thermal/camera_info", arguments["thermal_camera_info"] or info_topic(arguments["thermal"])),
        ("points", arguments["points"]),
    ]


def parameter_files(arguments: Arguments) -> list[Path]:
    """The user's parameter file, followed by one that holds the arguments that are not empty."""
    files = [Path(arguments["params_file"]).expanduser()] if arguments["params_file"] else []
    if files and not files[0].is_file():  # launch_ros would only warn, and run on defaults
        raise ValueError(f"params_file {files[0]} does not exist")
    shared = {}
    if is_true(arguments, "use_sim_time"):  # false leaves it to the file, or to an including file's SetParameter
        shared["use_sim_time"] = True
    if arguments["autostart"]:
        shared["autostart"] = is_true(arguments, "autostart")
    # ROS merges sections that are spelt alike, and applies them in the order of their first appearance.
    # So that ours come last, they lack the slash that the usual spelling starts with.
    sections = {}
    for node, names in _PARAMETERS.items():
        if values := {name: arguments[name] for name in names if arguments[name]} | shared:
            sections[f"**/{node}"] = {"ros__parameters": values}
    return [*files, _temporary_file(sections)] if sections else files


def _temporary_file(sections: Mapping[str, object]) -> Path:
    file = tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="launch_params_", suffix=".yaml")  # noqa: SIM115
    atexit.register(file.close)
    json.dump(sections, file, ensure_ascii=False)  # as JSON, a value stays text whatever YAML would make of it
    file.flush()
    return Path(file.name)


def base_frames(files: list[Path]) -> list[str]:
    """Each TF frame that the tracks may be published in."""

    def named_in(tree: object) -> Iterator[str]:
        if isinstance(tree, dict):
            if frame := tree.get("base_frame"):
                yield str(frame).lstrip("/")
            for branch in tree.values():
                yield from named_in(branch)

    return sorted({"base_link", *(frame for file in files for frame in named_in(yaml.safe_load(file.read_bytes())))})


def player_arguments(arguments: Arguments) -> list[str]:
    command = ["play", str(Path(arguments["bag"]).expanduser().absolute()), "--clock", f"--rate={arguments['rate']}"]
    command += [f"--{name}-topic={arguments[name]}" for name in ("visible", "thermal", "points") if arguments[name]]
    if arguments["cameras"]:
        command.append(f"--cameras={arguments['cameras']}")
    return [*command, "--loop"] if is_true(arguments, "loop") else command
