"""cascade-fusion demo."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing, suppress
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError, ModelError
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.networks.download import LICENCE, URL, cached_weights, download, find_weights
from cascade_fusion_ros.tools.outputs import Outputs
from cascade_fusion_ros.tools.recordings.demo_drive import DemoDrive
from cascade_fusion_ros.tools.recordings.source_factory import open_source

_STILLS_FPS = 5
_DOWNLOAD_TIMEOUT_S = 5.0


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, help="real pairs, two videos in a folder, or a bag (default: a synthetic drive)"
    )
    parser.add_argument(
        "--fps", type=options.positive, default=_STILLS_FPS, help="the frame rate of a folder (default: %(default)s)"
    )
    parser.add_argument("--seconds", type=options.positive, help="the length of the video (default: the whole drive)")
    parser.add_argument("--output", type=Path, default=Path("demo.mp4"))
    parser.add_argument("--save-bag", type=Path, metavar="FOLDER", help="only write the synthetic drive as a bag")
    parser.add_argument("--weights", metavar="FILE", help="YOLOv5 weights (default: yolov5n, downloaded once)")
    parser.add_argument("--url", default=URL, help="a mirror of yolov5n; the checksum stays the same")
    parser.add_argument("--no-download", action="store_true", help="go on without a detector if yolov5n is not there")
    for name in ("model", "device", "calibration"):
        parser.add_argument(f"--{name}", help="as for the fusion node")
    options.add_overwrite(parser)


def _weights(arguments: Namespace) -> Path | None:
    """None, with the reason printed, if the demo must do without a detector."""
    if arguments.weights:
        return find_weights(arguments.weights)
    with suppress(ModelError):  # a damaged download is fetched again
        return find_weights("yolov5n")
    if arguments.no_download:
        reason = "yolov5n has not been downloaded"
    else:
        print(f"fetching the detector's weights from {arguments.url} into {cached_weights().parent}")
        print(f"{LICENCE} --no-download does without them.", flush=True)
        try:
            return download(arguments.url, _DOWNLOAD_TIMEOUT_S)
        except ModelError as error:
            reason = str(error)
    print(f"warning: going on without a detector, so no people are marked: {reason}", file=sys.stderr)
    return None


def _save_bag(arguments: Namespace) -> None:
    if arguments.data:
        raise InputError(
            "--save-bag writes the synthetic drive; to convert your own recording, use 'cascade-fusion bag'"
        )
    with Outputs(Namespace(overwrite=arguments.overwrite)).folder(arguments.save_bag, "demo").draft() as draft:
        DemoDrive(arguments.seconds).save(draft)
    print(f"wrote the synthetic drive to {arguments.save_bag}")


def run(arguments: Namespace) -> None:
    if arguments.save_bag:
        _save_bag(arguments)
        return
    from cascade_fusion_ros.tools.demo.run import run_demo

    output = Outputs(arguments).file(arguments.output)
    parameters = {name: value for name in ("model", "device", "calibration") if (value := getattr(arguments, name))}
    source = (
        open_source([arguments.data], arguments.fps, points="auto") if arguments.data else DemoDrive(arguments.seconds)
    )
    with closing(source):
        if len(source.names) == 1:
            parameters["cameras"] = next(iter(source.names))
        if weights := _weights(arguments):
            parameters["weights"] = str(weights)
        if not arguments.data:
            print("in the synthetic drive the visible camera fails on purpose for a while, and the nodes report it")
        print("starting the nodes; a first start compiles for some seconds", flush=True)
        with output.draft() as draft:
            frames = run_demo(source, arguments.seconds, draft, parameters, "" if arguments.data else " (synthetic)")
    print(f"wrote {frames} frames to {arguments.output}")
    if not weights:
        print("to see people tracked, give --weights, or run 'cascade-fusion download yolov5n' first")
    if source.damage:
        raise InputError(f"{source.damage}. {arguments.output} holds what could be read")
