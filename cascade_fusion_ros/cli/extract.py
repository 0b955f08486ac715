"""cascade-fusion extract."""

import logging
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

from cascade_fusion_ros.base.files import check_output
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, FrameSet
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.cli.bag import report
from cascade_fusion_ros.datasets.writing import ANNOTATIONS, PICTURES, Novelty, write_set
from cascade_fusion_ros.networks.download import cached_weights
from cascade_fusion_ros.recordings.opening import open_source
from cascade_fusion_ros.recordings.replay import Replay

log = logging.getLogger(__name__)

_NO_WEIGHTS = "there are no detector weights; run 'cascade-fusion download yolov5n', or give --weights"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a bag as for 'bag', or a folder with a video from each camera")
    parser.add_argument("--output", type=Path, required=True, help="a new folder for the set")
    parser.add_argument(
        "--every", type=options.positive, default=0.5, metavar="SECONDS",
        help="the least time between two pairs (default: 0.5); a pair like the last one is skipped",
    )  # fmt: skip
    options.add_detector(parser)
    options.add_topics(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> None:
    path, output = arguments.input, arguments.output
    parameters = options.parameters(arguments, "yolov5n" if cached_weights().is_file() else None)
    # A file of a bag folder stands for that folder, whose other files are the user's input too.
    whole = path.parent if path.is_file() and (path.parent / "metadata.yaml").exists() else path
    check_output(output, [whole], overwrite=arguments.overwrite)
    last_ns, alike, spoilt, is_new = None, 0, 0, Novelty()

    def due(frames: FrameSet) -> bool:
        waited = last_ns is None or abs(frames.frames[0].arrival_ns - last_ns) >= arguments.every * SECOND
        return waited and len(frames.frames) == len(CAMERAS)

    with closing(open_source([path], topics=(arguments.visible_topic, arguments.thermal_topic))) as source:
        if not parameters.detector:
            log.warning("the pairs will have no boxes: %s", _NO_WEIGHTS)
        replay = Replay(source, parameters)
        perception = replay.stages.perception
        classes = list(perception.detector.classes) if perception else None
        with write_set(output, classes) as writer:
            for replayed in replay.results(wanted=due):
                last_ns, result = replayed.log_ns, replayed.result
                visible, thermal = result.visible, result.thermal
                if visible is None or thermal is None or result.fused is None:
                    spoilt += 1
                elif is_new(visible, thermal):
                    writer.add(result.capture.header.stamp_ns, visible, thermal, result.fused, result.detections or [])
                else:
                    alike += 1
    report(
        replay,
        output,
        f"sampled   one pair in every {arguments.every:g} s",
        f"kept      {writer.pairs} pairs; {alike} were like the last, and {spoilt} had a blind camera",
        f"boxes     {writer.boxes}, model-labelled: correct them before you train or evaluate. In CVAT, make a task"
        f" from {output / PICTURES} with the labels {', '.join(classes)}, and upload {ANNOTATIONS} as 'CVAT 1.1'"
        if classes
        else f"boxes     none: {_NO_WEIGHTS}",
    )
