"""Options that several commands share."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import read_yaml
from cascade_fusion_ros.base.images import MAX_SIDE, Size
from cascade_fusion_ros.base.settings import (
    DetectorSettings,
    FusionNodeSettings,
    PipelineSettings,
    build,
    flatten,
    leaves,
)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.removesuffix(":").strip(), value


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def image_size(text: str) -> Size:
    match = re.fullmatch(r"(\d+)x(\d+)", text.lower())
    if not match or not all(0 < int(side) <= MAX_SIDE for side in match.groups()):
        raise ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT, up to {MAX_SIDE}")
    return int(match[1]), int(match[2])


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def add_topics(parser: ArgumentParser) -> None:
    for camera in ("visible", "thermal"):
        parser.add_argument(
            f"--{camera}-topic", metavar="TOPIC", help="in a bag; found by itself where that is unambiguous"
        )


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--params-file", type=Path, metavar="FILE", help="the fusion node's ROS parameter file")
    parser.add_argument(
        "--set", type=assignment, action="append", default=[], metavar="NAME=VALUE",
        help="any parameter of the fusion node, such as thermal.black_hot=true",
    )  # fmt: skip


def add_pipeline(parser: ArgumentParser) -> None:
    for name in ("model", "device", "calibration"):
        field = PipelineSettings.model_fields[name]
        parser.add_argument(f"--{name}", help=f"{field.description} Default: {field.default or 'none'}.")
    add_settings(parser)


def add_detector(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--weights", metavar="FILE", help="detect with this YOLOv5 file, or with the downloaded 'yolov5n'"
    )
    parser.add_argument("--adapter", help="auto (night, if the weights are the stock yolov5n), none, or a file")
    parser.add_argument("--distant", action="store_const", const="always", help="take a second look for distant people")
    parser.add_argument("--classes", nargs="+", help="the classes to detect (default: person)")
    parser.add_argument("--score-threshold", type=float, help="the least score to report")


def detector_settings(arguments: Namespace, fusion: PipelineSettings) -> DetectorSettings | None:
    """None without --weights."""
    if not arguments.weights:
        return None
    given = {
        name: value for name in DetectorSettings.model_fields if (value := getattr(arguments, name, None)) is not None
    }
    return build(DetectorSettings, fusion.model_dump(include={"device", "threads", "compile"}) | given)


def pipeline_settings(arguments: Namespace) -> PipelineSettings:
    values = _node_parameters(arguments.params_file) if arguments.params_file else {}
    values |= dict(arguments.set)
    values |= {name: value for name in ("model", "device", "calibration") if (value := getattr(arguments, name, None))}
    return build(FusionNodeSettings, values)


def _node_parameters(path: Path) -> dict[str, Any]:
    """What a ROS parameter file gives the fusion node."""
    known = dict(leaves(FusionNodeSettings))
    values, found = {}, False
    for key, value in flatten(read_yaml(path)).items():
        node, marker, name = key.partition(".ros__parameters.")
        own = re.split("[./]", node)[-1] == "fusion_node"
        found |= bool(marker) and (own or node.endswith("*"))
        if (own and name != "use_sim_time") or (node.endswith("*") and name in known):
            values[name] = value
    if not found:
        raise InputError(f"{path} has no ros__parameters for fusion_node or /**")
    return values
