"""cascade-fusion extract."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError, printable
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.networks.download import cached_weights
from cascade_fusion_ros.tools.datasets.writer import ANNOTATIONS, ExistingFrames, next_part, write_set
from cascade_fusion_ros.tools.outputs import Outputs
from cascade_fusion_ros.tools.recordings.bag_files import folder_around
from cascade_fusion_ros.tools.recordings.bag_source import BagSource
from cascade_fusion_ros.tools.recordings.extraction import Extraction, doubtful_times
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source import Source
from cascade_fusion_ros.tools.recordings.source_factory import open_source
from cascade_fusion_ros.tools.recordings.summary import summary
from cascade_fusion_ros.tools.survey.hard_negatives import ReviewExtraction
from cascade_fusion_ros.tools.survey.review import ReviewedBag, locate_bags, read_review

log = logging.getLogger(__name__)

_NO_WEIGHTS = "there are no detector weights; run 'cascade-fusion download yolov5n', or give --weights"
_DEFAULT_EVERY_S, _DEFAULT_MOST = 0.5, 50


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input", type=Path, nargs="?",
        help="a bag, a video, or a folder of videos or frames. With --review: where the bags are, if they have moved",
    )  # fmt: skip
    add("--output", type=Path, required=True, help="the set's folder")
    add("--add", action="store_true", help="add to the set that is there, in a new folder inside it")
    add("--review", type=Path, metavar="FILE", help="take the frames that show the tracks marked on a survey's page")
    add(
        "--every", type=options.positive, metavar="SECONDS",
        help=f"the least time between two frames (default: {_DEFAULT_EVERY_S}); a frame like the last one is skipped",
    )  # fmt: skip
    add("--doubtful", action="store_true", help="take only the frames that the tracker was least sure of")
    add("--most", type=int, metavar="N", help=f"how many of those to take at most (default: {_DEFAULT_MOST})")
    options.add_detector(parser)
    options.add_topics(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def _check(arguments: Namespace) -> None:
    if not (arguments.input or arguments.review):
        raise InputError("name a recording, or give --review")
    if arguments.add and arguments.overwrite:
        raise InputError("give --add or --overwrite, not both")
    if arguments.most is not None and (arguments.most < 1 or not arguments.doubtful):
        raise InputError("--most takes a number from 1, and goes with --doubtful")
    if arguments.review and (arguments.doubtful or arguments.every):
        raise InputError("--review chooses the frames itself, so it takes neither --doubtful nor --every")


def run(arguments: Namespace) -> None:
    _check(arguments)
    reviewed = locate_bags(read_review(arguments.review), arguments.input) if arguments.review else []
    paths = [bag.path for bag in reviewed] or [arguments.input]
    part = next_part(arguments.output) if arguments.add else ""
    outputs = Outputs(arguments, *paths, *(folder for path in paths for folder in folder_around(path)))
    output, existing = outputs.folder(arguments.output / part, "set"), ExistingFrames(arguments.output)
    unchanged = with_failed_camera = 0
    writer, damage = None, list[str]()
    with output.draft() as draft, ExitStack() as stack:
        for extraction in _from_review(reviewed, arguments) if reviewed else _from_recording(arguments):
            replay = extraction.replay
            classes = replay.stages.perception.detector.classes if replay.stages.perception else None
            writer = writer or stack.enter_context(write_set(draft, classes, part))
            for example in extraction.examples():
                if part and example in existing:
                    unchanged += 1
                else:
                    writer.add(example)
            unchanged += extraction.unchanged
            with_failed_camera += extraction.with_failed_camera
            damage += filter(None, [replay.source.damage])
            print(summary(replay))
        if not (writer and writer.examples):
            cause = f"{arguments.output} has its frames already" if unchanged else replay.no_output_error()
            raise InputError(f"nothing was taken from {arguments.review or arguments.input}: {cause}")

    unit, marks = "pairs" if len(replay.source.names) > 1 else "frames", sum(len(bag.marks) for bag in reviewed)
    spacing = f"{unit}, at least {arguments.every or _DEFAULT_EVERY_S:g} s apart"
    sampled = f"{'the most doubtful ' if arguments.doubtful else ''}{spacing}"
    print(
        "sampled  ",
        f"the {unit} that show a marked track, which is left as background; marks: {marks}" if marks else sampled,
    )
    print(
        f"kept      {writer.examples} {unit}; {unchanged} were like the last or in the set, and "
        f"{with_failed_camera} had a failed camera"
    )
    if classes:
        ignored = f", and {writer.ignored} ignored regions" if reviewed else ""
        print(
            f"boxes     {writer.boxes}, model-labelled{ignored}. To correct them in CVAT, make a task from "
            f"{output.path / writer.folder_to_label} with the labels {', '.join(classes)}, and upload {ANNOTATIONS} "
            "as 'CVAT 1.1'"
        )
    else:
        print(f"boxes     none: {_NO_WEIGHTS}")
    print(f"wrote     {output.path}")
    if damage:
        raise InputError(f"{'; '.join(damage)}. {output.path} holds what could be read")


def _from_recording(arguments: Namespace) -> Iterator[Extraction]:
    parameters = options.parameters(arguments, "yolov5n" if cached_weights().is_file() else None)
    topics, interval_s = (arguments.visible_topic, arguments.thermal_topic), arguments.every or _DEFAULT_EVERY_S
    with closing(open_source([arguments.input], topics=topics, cameras=parameters.fusion.cameras)) as source:
        allowed = _allowed_times(arguments, source, parameters, interval_s)
        if not parameters.detector:
            log.warning("the frames will have no boxes: %s", _NO_WEIGHTS)
        yield Extraction(Replay(source, parameters), interval_s, allowed)


def _allowed_times(
    arguments: Namespace, source: Source, parameters: Parameters, interval_s: float
) -> Callable[[int], bool]:
    if not arguments.doubtful:
        return lambda _: True
    if not parameters.detector:
        raise InputError(f"--doubtful needs the detector, and {_NO_WEIGHTS}")
    if not (times := doubtful_times(source, parameters, interval_s, arguments.most or _DEFAULT_MOST)):
        raise InputError(f"the tracker was in doubt in no frame of {arguments.input}; leave out --doubtful")
    return times.__contains__


def _from_review(bags: Sequence[ReviewedBag], arguments: Namespace) -> Iterator[ReviewExtraction]:
    """Each bag is read with the parameters of its survey, unless the user gives a parameter file."""
    if len({frozenset(bag.topics) for bag in bags}) > 1:
        raise InputError("the marked bags have different cameras; name one bag at a time, and give --add")
    for bag in bags:
        stored = [] if arguments.params_file else list(bag.parameters.items())
        parameters = options.parameters(Namespace(**vars(arguments) | {"set": stored + arguments.set}), "yolov5n")
        topics = bag.topics.get("visible"), bag.topics.get("thermal")
        with closing(BagSource(bag.path, *topics, "both" if all(topics) else next(iter(bag.topics)))) as source:
            print(printable(f"bag       {bag.path}"))
            yield ReviewExtraction(source, parameters, bag)
