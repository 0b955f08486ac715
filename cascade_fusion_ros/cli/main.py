"""cascade-fusion: night vision from a visible and a thermal camera."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module, metadata

from cascade_fusion_ros.base.dependencies import explained_imports

COMMANDS = {
    "doctor": "check a bag or the running cameras, and print the launch line and parameters to use",
    "fuse": "fuse two images, two folders or two videos",
    "bag": "convert a bag into a bag, a video or images",
    "survey": "find the people and faults in many bags, and write a page to review them",
    "play": "publish a recording as camera topics",
    "demo": "run the nodes on a night drive and write a video",
    "calibrate": "register the thermal camera to the visible one, or import a calibration",
    "extract": "take training frames from a recording, or from the marks of a review",
    "evaluate": "measure image quality and people found",
    "train": "train or fine-tune a model",
    "benchmark": "measure speed and memory",
    "export": "write a model as one ONNX file",
    "download": "fetch the detector's weights",
}


class _Version(argparse.Action):
    """It is looked up only when asked for, so that the commands also run in a checkout that is not installed."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        try:
            print(parser.prog, metadata.version("cascade_fusion_ros"))
        except metadata.PackageNotFoundError:
            parser.exit(_fail("this checkout is not installed; its version stands in package.xml"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="cascade-fusion", description=__doc__)
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()}
    name = argv[0] if argv and argv[0] in COMMANDS else parser.parse_args(argv).command
    logging.basicConfig(format="warning: %(message)s")
    try:
        with explained_imports():
            return _run(name, parsers[name], argv[1:])
    except ImportError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        return 130


def _run(name: str, parser: argparse.ArgumentParser, argv: Sequence[str]) -> int:
    from cascade_fusion_ros.base.errors import FusionError, one_line, printable
    from cascade_fusion_ros.base.memory import keep_freed_memory

    keep_freed_memory()
    # OpenMP's idle threads spin, so PyTorch nearly stalls when another process wants one of its cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Only the chosen command is imported: some need PyTorch, and some ROS.
    command = import_module(f"cascade_fusion_ros.cli.{name}")
    command.add_arguments(parser)
    # As an exception, a termination or a closed terminal also removes unfinished outputs. Under nohup the run goes on.
    handled = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, signal.default_int_handler) for number in handled}
    try:
        return int(command.run(parser.parse_args(argv)) or 0)
    except (FusionError, OSError) as error:
        return _fail(printable(one_line(error)))
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
