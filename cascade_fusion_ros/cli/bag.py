"""cascade-fusion bag."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.tools.outputs import Outputs
from cascade_fusion_ros.tools.recordings import sinks
from cascade_fusion_ros.tools.recordings.bag_files import folder_around
from cascade_fusion_ros.tools.recordings.bag_sink import ALL_TOPICS, TOPICS_WITHOUT_IMAGES, bag_sink
from cascade_fusion_ros.tools.recordings.bag_source import BagSource
from cascade_fusion_ros.tools.recordings.people import People
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.summary import summary


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a ROS 2 bag folder, or a .db3, .mcap or ROS 1 .bag file")
    parser.add_argument("--output", type=Path, required=True, help="a new bag folder, or an .mp4")
    parser.add_argument("--images", action="store_true", help="write a folder of PNG images instead of a bag")
    parser.add_argument("--keep-topics", action="store_true", help="copy all the original topics into the new bag")
    parser.add_argument("--no-pictures", action="store_true", help="leave the fused images out of the new bag")
    options.add_detector(parser)
    options.add_topics(parser)
    add_points(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def add_points(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--points-topic", dest="points", default="auto", metavar="TOPIC",
        help="the PointCloud2 topic to take ranges from, or none (default: the only one, if there is only one)",
    )  # fmt: skip


def run(arguments: Namespace) -> None:
    is_video = sinks.is_mp4(arguments.output)
    outputs = Outputs(arguments, *([] if is_video else folder_around(arguments.input)))
    output, parameters = sinks.claim(outputs, arguments.output), options.parameters(arguments)
    if (arguments.keep_topics or arguments.no_pictures) and (is_video or arguments.images):
        raise InputError(f"{'--keep-topics' if arguments.keep_topics else '--no-pictures'} needs a bag as the output")
    if arguments.no_pictures and not parameters.detector:
        raise InputError("--no-pictures leaves only what the detector finds; give --weights too")
    if arguments.points not in ("auto", "none") and not parameters.detector:
        raise InputError("--points-topic gives ranges to what the detector finds; give --weights too")
    cameras = arguments.visible_topic, arguments.thermal_topic, parameters.fusion.cameras
    with closing(BagSource(arguments.input, *cameras, arguments.points if parameters.detector else "none")) as source:
        replay, items = Replay(source, parameters), None
        people = People(replay)
        with output.draft() as draft, ExitStack() as stack:
            if is_video:
                write = stack.enter_context(sinks.video_sink(draft, sinks.with_inputs))
            elif arguments.images:
                write = stack.enter_context(sinks.image_sink(draft))
            else:
                stored = TOPICS_WITHOUT_IMAGES if arguments.no_pictures else ALL_TOPICS
                copied = {topic.name for topic in source.files.counts if arguments.keep_topics}
                bag = stack.enter_context(bag_sink(draft, stored, copied))
                write, items = bag.write, source.items(bag.copy if arguments.keep_topics else None)
            for replayed in replay.outputs(items):
                people.add(replayed)
                write(replayed)
    report(replay, arguments.output, people=people)


def report(replay: Replay, output: Path, people: People | None = None) -> None:
    """Print the summary, and raise if the recording is damaged."""
    print(summary(replay, people), f"wrote     {output}", sep="\n")
    if replay.source.damage:
        raise InputError(f"{replay.source.damage}. {output} holds what could be read")
