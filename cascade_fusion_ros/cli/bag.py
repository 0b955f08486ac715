"""cascade-fusion bag."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.tools.outputs import Outputs
from cascade_fusion_ros.tools.recordings import sinks
from cascade_fusion_ros.tools.recordings.bag_files import folder_around
from cascade_fusion_ros.tools.recordings.bag_sink import EVERYTHING, FINDINGS, bag_sink
from cascade_fusion_ros.tools.recordings.bag_source import BagSource
from cascade_fusion_ros.tools.recordings.people import People
from cascade_fusion_ros.tools.recordings.replay import Replay, Replayed
from cascade_fusion_ros.tools.recordings.summary import summary


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a ROS 2 bag folder, or a .db3, .mcap or ROS 1 .bag file")
    parser.add_argument("--output", type=Path, required=True, help="a new bag folder, or an .mp4")
    parser.add_argument("--images", action="store_true", help="write a folder of PNG images instead of a bag")
    parser.add_argument("--keep-topics", action="store_true", help="carry all the original topics into the new bag")
    parser.add_argument("--no-pictures", action="store_true", help="leave the fused pictures out of the new bag")
    options.add_detector(parser)
    options.add_topics(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> None:
    path, video = arguments.input, sinks.is_mp4(arguments.output)
    whole = [] if video else folder_around(path)
    output, parameters = sinks.claim(Outputs(arguments, *whole), arguments.output), options.parameters(arguments)
    if (arguments.keep_topics or arguments.no_pictures) and (video or arguments.images):
        raise InputError(f"{'--keep-topics' if arguments.keep_topics else '--no-pictures'} needs a bag as the output")
    if arguments.no_pictures and not parameters.detector:
        raise InputError("--no-pictures leaves only what the detector finds; give --weights too")
    stored = FINDINGS if arguments.no_pictures else EVERYTHING
    topics = arguments.visible_topic, arguments.thermal_topic
    with closing(BagSource(path, *topics, parameters.fusion.cameras)) as source:
        replay = Replay(source, parameters)
        people = People(replay)
        with output.draft() as draft:
            if video or arguments.images:
                with sinks.video_sink(draft, sinks.with_inputs) if video else sinks.image_sink(draft) as write:
                    write_all(people.watching(replay.results()), write)
            elif arguments.keep_topics:
                with bag_sink(draft, stored, {topic.name for topic in source.files.counts}) as bag:
                    write_all(people.watching(replay.results(source.items_copying(bag.carry))), bag.write)
            else:
                with bag_sink(draft, stored) as bag:
                    write_all(people.watching(replay.results()), bag.write)
    report(replay, arguments.output, people=people)


def write_all(results: Iterable[Replayed], write: sinks.Sink) -> None:
    for replayed in results:
        write(replayed)


def report(replay: Replay, output: Path, *more: str, people: People | None = None) -> None:
    """Print the summary, and raise if the recording is damaged."""
    print(summary(replay, people), *more, f"wrote     {output}", sep="\n")
    if replay.source.damage:
        raise InputError(f"{replay.source.damage}. {output} holds what could be read")
