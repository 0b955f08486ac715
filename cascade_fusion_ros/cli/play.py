"""cascade-fusion play."""

from argparse import ArgumentParser, Namespace
from contextlib import closing, suppress
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.settings import FusionSettings, build
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.cli.bag import add_points
from cascade_fusion_ros.tools.recordings.source_factory import open_source


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        nargs="+",
        help="a bag, a video, a folder with one camera or both, or a visible and a thermal folder or video",
    )
    parser.add_argument(
        "--loop", nargs="?", type=int, const=0, default=1, metavar="TIMES", help="repeat: for ever, or this many times"
    )
    parser.add_argument("--rate", type=options.positive, default=1.0, help="playback speed; 1 is real time")
    parser.add_argument("--fps", type=options.positive, default=30.0, help="the frame rate of a folder (default: 30)")
    parser.add_argument("--clock", action="store_true", help="publish /clock, for nodes on simulated time")
    parser.add_argument("--no-wait", action="store_true", help="start without waiting for a subscriber")
    options.add_topics(parser)
    add_points(parser)
    options.add_cameras(parser)
    parser.add_argument("--ros-args", nargs="...", default=[], help="remappings and the like; must come last")


def run(arguments: Namespace) -> None:
    from cascade_fusion_ros.nodes.context import ros_context
    from cascade_fusion_ros.tools.demo.player import Player

    cameras = build(FusionSettings, {"cameras": arguments.cameras or "both"}).cameras
    topics = arguments.visible_topic, arguments.thermal_topic
    source = open_source(arguments.source, arguments.fps, topics, cameras, points=arguments.points)
    with closing(source), ros_context(["--ros-args", *arguments.ros_args]), suppress(KeyboardInterrupt):
        player = Player(source, clock=arguments.clock)
        try:
            if not arguments.no_wait:
                player.wait_for_listener()
            player.play(arguments.rate, arguments.loop or None)
        finally:
            player.destroy_node()
    if source.damage:
        raise InputError(source.damage)
