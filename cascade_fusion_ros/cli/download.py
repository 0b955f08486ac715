"""cascade-fusion download."""

from argparse import ArgumentParser, Namespace

from cascade_fusion_ros.networks.download import LICENCE, URL, download


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=["yolov5n"])
    parser.add_argument("--url", default=URL, help="a mirror's URL or a local file; the checksum must be the same")


def run(arguments: Namespace) -> None:
    print(download(arguments.url))
    print(LICENCE)
