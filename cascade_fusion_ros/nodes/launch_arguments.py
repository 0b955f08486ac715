"""What the launch files' arguments mean for their processes.

This runs in `ros2 launch`'s Python, which has PyYAML and may lack our other requirements.
"""

import atexit
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from cascade_fusion_ros.cameras.topics import info_topic

Given = Mapping[str, str]  # the launch arguments, by name

_PARAMETERS = {
    "fusion_node": ("cameras", "model", "device", "calibration"),
    "detector_node": ("weights", "adapter", "device"),
}


def is_true(given: Given, name: str) -> bool:
    if given[name].lower() not in ("true", "false"):
        raise ValueError(f"{name} is '{given[name]}', which is neither true nor false")
    return given[name].lower() == "true"


def camera_remappings(given: Given) -> list[tuple[str, str]]:
    return [
        ("visible/image_raw", given["visible"]),
        ("thermal/image_raw", given["thermal"]),
        ("visible/camera_info", given["camera_info"] or info_topic(given["visible"])),
        ("thermal/camera_info", given["thermal_camera_info"] or info_topic(given["thermal"])),
    ]


def parameter_files(given: Given) -> list[Path]:
    """The user's, and then one with the arguments that are not empty."""
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    if files and not files[0].is_file():  # launch_ros would only warn, and run on defaults
        raise ValueError(f"params_file {files[0]} does not exist")
    shared = {}
    if is_true(given, "use_sim_time"):  # false leaves it to the file, or to an including file's SetParameter
        shared["use_sim_time"] = True
    if given["autostart"]:
        shared["autostart"] = is_true(given, "autostart")
    # ROS merges sections that are spelt alike, and applies them in the order of their first appearance.
    # So that ours come last, they lack the slash that the usual spelling starts with.
    sections = {}
    for node, names in _PARAMETERS.items():
        if values := {name: given[name] for name in names if given[name]} | shared:
            sections[f"**/{node}"] = {"ros__parameters": values}
    return [*files, _temporary_file(sections)] if sections else files


def _temporary_file(sections: Mapping[str, object]) -> Path:
    file = tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="launch_params_", suffix=".yaml")  # noqa: SIM115
    atexit.register(file.close)
    json.dump(sections, file, ensure_ascii=False)  # as JSON, a value stays text whatever YAML would make of it
    file.flush()
    return Path(file.name)


def base_frames(files: list[Path]) -> list[str]:
    """Each frame that the tracks may be in."""

    def named_in(tree: object) -> Iterator[str]:
        if isinstance(tree, dict):
            if frame := tree.get("base_frame"):
                yield str(frame).lstrip("/")
            for branch in tree.values():
                yield from named_in(branch)

    return sorted({"base_link", *(frame for file in files for frame in named_in(yaml.safe_load(file.read_bytes())))})


def player_arguments(given: Given) -> list[str]:
    arguments = ["play", str(Path(given["bag"]).expanduser().absolute()), "--clock", f"--rate={given['rate']}"]
    arguments += [f"--{camera}-topic={given[camera]}" for camera in ("visible", "thermal") if given[camera]]
    if given["cameras"]:
        arguments.append(f"--cameras={given['cameras']}")
    return [*arguments, "--loop"] if is_true(given, "loop") else arguments
