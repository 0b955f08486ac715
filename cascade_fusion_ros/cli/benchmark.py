"""cascade-fusion benchmark."""

import json
import platform
from argparse import ArgumentParser, Namespace

from tabulate import tabulate
from tqdm import tqdm

from cascade_fusion_ros.base.settings import DEFAULT_MODEL
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.inference.devices import choose_device, thread_count
from cascade_fusion_ros.networks.model_file import SHIPPED
from cascade_fusion_ros.tools.benchmark.speed import RIG, WHOLE, Figures, time_subjects

_SIZES = [(640, 480), (1280, 1024), (1920, 1080)]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", action="append", help="may be repeated (default: the shipped models)")
    parser.add_argument("--device", action="append", help="may be repeated (default: cpu, and cuda if there is one)")
    parser.add_argument(
        "--size", action="append", type=options.image_size, metavar="WIDTHxHEIGHT", help="may be repeated"
    )
    parser.add_argument("--weights", default="", metavar="FILE", help="time this detector too")
    parser.add_argument("--seconds", type=options.positive, default=3.0, help="for each row (default: 3)")
    parser.add_argument("--ros", action="store_true", help="also time real nodes, at 30 Hz")
    parser.add_argument(
        "--ros-seconds",
        type=options.positive,
        default=10.0,
        help="for each stream of --ros (default: 10)",
    )
    parser.add_argument("--adapter", default="auto", help="the detector's adapter in --ros (default: auto)")
    parser.add_argument("--distant", default="auto", help="the detector's horizon crop in --ros (default: auto)")
    parser.add_argument("--compile", action="store_true", help="on CUDA, also time torch.compile")
    parser.add_argument("--json", action="store_true")


def run(arguments: Namespace) -> None:
    models, sizes = arguments.model or SHIPPED, arguments.size or _SIZES
    devices = list(dict.fromkeys(map(choose_device, arguments.device or ["cpu", "auto"])))
    devices += [f"{device}, compiled" for device in devices if device != "cpu" and arguments.compile]
    names = [*models, *([RIG] if "drive" in models else []), *([WHOLE] if arguments.weights else [])]
    subjects = [(name, device) for device in devices for name in names]
    tables = {
        "models": [
            row
            for size in tqdm(sizes, leave=False)
            for row in time_subjects(subjects, size, arguments.weights, arguments.seconds)
        ]
    }
    device = devices[-1].partition(",")[0]
    if arguments.ros:
        tables |= _time_ros(arguments, device)
    if arguments.json:
        print(json.dumps({"machine": platform.machine(), "threads": thread_count(0), **tables}, indent=1))
        return
    print("\n\n".join(tabulate(rows, "keys", floatfmt=".2f") for rows in tables.values()))


def _time_ros(arguments: Namespace, device: str) -> dict[str, list[Figures]]:
    from cascade_fusion_ros.tools.benchmark.latency import time_nodes

    fusion: dict[str, object] = {"model": (arguments.model or [DEFAULT_MODEL])[0], "device": device}
    chains = {
        "pass-through": ("cascade_fusion_ros.tools.benchmark.pass_through:program", {}),
        "fusion": ("fusion_node", fusion),
    }
    if arguments.weights:
        chains["fusion and detector"] = (
            "fusion_detector_nodes",
            fusion
            | {
                "weights": arguments.weights,
                "adapter": arguments.adapter,
                "distant": arguments.distant,
                "horizon": 0.5,
            },
        )
    runs = [(name, *nodes, size) for size in arguments.size or _SIZES[:2] for name, nodes in chains.items()]
    return {"ros": [row for run in tqdm(runs, leave=False) for row in time_nodes(*run, arguments.ros_seconds)]}
