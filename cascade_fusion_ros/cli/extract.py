"""cascade-fusion extract."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.cli.bag import report
from cascade_fusion_ros.networks.download import cached_weights
from cascade_fusion_ros.tools.datasets.writer import ANNOTATIONS, Holdings, folder_to_draw_on, next_part, write_set
from cascade_fusion_ros.tools.outputs import Outputs
from cascade_fusion_ros.tools.recordings.bag_files import folder_around
from cascade_fusion_ros.tools.recordings.extraction import Extraction, doubtful_times
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source import Source
from cascade_fusion_ros.tools.recordings.source_factory import open_source

log = logging.getLogger(__name__)

_NO_WEIGHTS = "there are no detector weights; run 'cascade-fusion download yolov5n', or give --weights"
_USUAL_MOST = 50


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, help="a bag, a video, or a folder of videos or frames, of one camera or two")
    add("--output", type=Path, required=True, help="the set's folder")
    add("--add", action="store_true", help="add to the set that is there, in a new folder inside it")
    add(
        "--every", type=options.positive, default=0.5, metavar="SECONDS",
        help="the least time between two frames (default: 0.5); one like the last is skipped",
    )  # fmt: skip
    add("--doubtful", action="store_true", help="take only the frames that the tracker was least sure of")
    add("--most", type=int, metavar="N", help=f"how many of those to take at most (default: {_USUAL_MOST})")
    options.add_detector(parser)
    options.add_topics(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def _allowed(arguments: Namespace, source: Source, parameters: Parameters) -> Callable[[int], bool]:
    if not arguments.doubtful:
        return lambda _: True
    if not parameters.detector:
        raise InputError(f"--doubtful needs the detector, and {_NO_WEIGHTS}")
    if not (times := doubtful_times(source, parameters, arguments.every, arguments.most or _USUAL_MOST)):
        raise InputError(f"the tracker was in doubt in no frame of {arguments.input}; leave out --doubtful")
    return times.__contains__


def run(arguments: Namespace) -> None:
    if arguments.add and arguments.overwrite:
        raise InputError("give --add or --overwrite, not both")
    if arguments.most is not None and (arguments.most < 1 or not arguments.doubtful):
        raise InputError("--most takes a number from 1, and goes with --doubtful")
    path, whole = arguments.input, folder_around(arguments.input)
    part = next_part(arguments.output) if arguments.add else ""
    output, held = Outputs(arguments, *whole).folder(arguments.output / part, "set"), Holdings(arguments.output)
    parameters = options.parameters(arguments, "yolov5n" if cached_weights().is_file() else None)
    topics, repeated = (arguments.visible_topic, arguments.thermal_topic), 0
    with closing(open_source([path], topics=topics, cameras=parameters.fusion.cameras)) as source:
        allowed, replay = _allowed(arguments, source, parameters), Replay(source, parameters)
        extraction, perception = Extraction(replay, arguments.every, allowed), replay.stages.perception
        if not (classes := perception.detector.classes if perception else None):
            log.warning("the frames will have no boxes: %s", _NO_WEIGHTS)
        with output.draft() as draft, write_set(draft, classes, part) as writer:
            for example in extraction.examples():
                if part and example in held:
                    repeated += 1
                else:
                    writer.add(example)
            if not writer.examples:
                cause = f"{arguments.output} has its frames already" if repeated else replay.explain_nothing()
                raise InputError(f"nothing was taken from {path}: {cause}")
    unit = "pairs" if len(source.names) > 1 else "frames"
    pictures = output.path / folder_to_draw_on(source.names)
    report(
        replay,
        output.path,
        f"sampled   {'the most doubtful ' if arguments.doubtful else ''}{unit}, at least {arguments.every:g} s apart",
        f"kept      {writer.examples} {unit}; {extraction.alike + repeated} were like the last or in the set, and "
        f"{extraction.spoilt} had a blind camera",
        f"boxes     {writer.boxes}, model-labelled: correct them before you train or evaluate. In CVAT, make a task"
        f" from {pictures} with the labels {', '.join(classes)}, and upload {ANNOTATIONS} as 'CVAT 1.1'"
        if classes
        else f"boxes     none: {_NO_WEIGHTS}",
    )
