"""Options that several commands share."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import MAX_SIDE, Size
from cascade_fusion_ros.base.parameters import NODES, Parameters
from cascade_fusion_ros.tools.parameter_file import read_parameters

_OF_PIPELINE = ("model", "device", "calibration", "cameras")
_OF_DETECTOR = ("weights", "adapter", "distant", "classes", "score_threshold")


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
    parser.add_argument("--params-file", type=Path, metavar="FILE", help="the nodes' ROS parameter file")
    parser.add_argument(
        "--set", type=assignment, action="append", default=[], metavar="NAME=VALUE",
        help="any parameter of the nodes, such as thermal.black_hot=true",
    )  # fmt: skip


def _add_parameter(parser: ArgumentParser, name: str) -> None:
    field = NODES["fusion_node"][name]
    parser.add_argument(f"--{name}", help=f"{field.description} Default: {field.default or 'none'}.")


def add_cameras(parser: ArgumentParser) -> None:
    _add_parameter(parser, "cameras")


def add_pipeline(parser: ArgumentParser) -> None:
    for name in _OF_PIPELINE:
        _add_parameter(parser, name)
    add_settings(parser)


def add_detector(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--weights", metavar="FILE", help="detect with this YOLOv5 file, or with the downloaded 'yolov5n'"
    )
    parser.add_argument("--adapter", help="auto, night, night-fast, none, or a file")
    parser.add_argument("--distant", nargs="?", const="always", help="auto, lean, never, or always if given alone")
    parser.add_argument("--classes", nargs="+", help="the classes to detect (default: person)")
    parser.add_argument("--score-threshold", type=float, help="the minimum detection score to report")


def _sets_the_detector(tree: Parameters) -> bool:
    """Whether any parameter that only the detector has differs from its default."""
    values, fields = tree.values("detector_node"), NODES["detector_node"]
    return any(values[name] != fields[name].default for name in fields.keys() - NODES["fusion_node"].keys())


def parameters(arguments: Namespace, weights: str | None = None) -> Parameters:
    """Build the settings from the parameter file, then --set, then the command's options. A later source wins.

    The detector runs if it is given weights, or if the file changes anything of it. `weights` is the command's default.
    """
    given = dict(arguments.set)
    given |= {name: x for name in (*_OF_PIPELINE, *_OF_DETECTOR) if (x := getattr(arguments, name, None)) is not None}
    tree = Parameters()
    if arguments.params_file:
        what = f"parameter in {arguments.params_file}"
        for node, values in read_parameters(arguments.params_file).items():
            tree = tree.started_with(node, values, what)
        if weights is None and "weights" not in given and not _sets_the_detector(tree):
            tree = tree.model_copy(update={"detector": None})
    if weights is not None and not (tree.detector and tree.detector.weights):
        given.setdefault("weights", weights)
    return tree.changed(given)


def fusion_parameters(arguments: Namespace) -> Parameters:
    """Like `parameters`, for a command that runs no detector. The detector's part of a parameter file is ignored."""
    for name in dict(arguments.set).keys() & NODES["detector_node"].keys() - NODES["fusion_node"].keys():
        raise InputError(f"{name} is for the detector, which this command does not run")
    return parameters(arguments).model_copy(update={"detector": None})
