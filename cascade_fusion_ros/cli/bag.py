"""cascade-fusion bag."""

from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, closing
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import check_output
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.recordings.bag_source import BagSource
from cascade_fusion_ros.recordings.conversion import Conversion, Sink
from cascade_fusion_ros.recordings.sinks import open_sink


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a ROS 2 bag folder, or a .db3, .mcap or ROS 1 .bag file")
    parser.add_argument("--output", type=Path, required=True, help="a new bag folder, or an .mp4")
    parser.add_argument("--images", action="store_true", help="write a folder of PNG images instead of a bag")
    parser.add_argument("--keep-topics", action="store_true", help="carry all the original topics into the new bag")
    options.add_detector(parser)
    options.add_topics(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> int:
    settings, path = options.pipeline_settings(arguments), arguments.input
    # A file of a bag folder stands for that folder, whose other files are the user's input too.
    whole = path.parent if path.is_file() and (path.parent / "metadata.yaml").exists() else path
    check_output(
        arguments.output, [path if arguments.output.suffix.lower() == ".mp4" else whole], overwrite=arguments.overwrite
    )
    with closing(BagSource(path, arguments.visible_topic, arguments.thermal_topic)) as source:
        pipeline = Pipeline.from_settings(settings, options.detector_settings(arguments, settings))
        sink = open_sink(
            arguments.output, images=arguments.images, panels=True, originals=source if arguments.keep_topics else None
        )
        return convert(Conversion(source, pipeline), sink, arguments.output)


def convert(conversion: Conversion, sink: AbstractContextManager[Sink], output: Path) -> int:
    with sink as write:
        conversion.run(write)
    print(f"{conversion.summary()}\nwrote     {output}")
    if conversion.source.damage:
        raise InputError(f"{conversion.source.damage}. {output} holds what could be read")
    return 0
