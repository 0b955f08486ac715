"""cascade-fusion evaluate."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tabulate import tabulate

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.settings import DEFAULT_MODEL
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.cli.bag import add_points
from cascade_fusion_ros.cli.evaluate_drive import is_drive, score_drive
from cascade_fusion_ros.cli.evaluate_stills import DOWNLOADED, score_stills
from cascade_fusion_ros.tools.datasets.layouts import SPLITS
from cascade_fusion_ros.tools.evaluation.methods import FAULTS
from cascade_fusion_ros.tools.evaluation.tables import drive_table


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "dataset", type=Path, nargs="+",
        help="stills (a folder or a data.yaml), a drive (a bag, a folder, or one or two videos), or KITTI's boxes",
    )  # fmt: skip
    add("--nobody", action="store_true", help="there is nobody in it, so whatever is found is false")
    add("--model", action="append", dest="models", help=f"may be repeated for stills (default: {DEFAULT_MODEL})")
    add("--weights", metavar="FILE", help="YOLOv5 weights (default: the downloaded ones)")
    add(
        "--adapter", action="append", dest="adapters", metavar="auto|none|FILE",
        help="repeat it to compare adapters, such as before and after training (default: auto, the shipped one)",
    )  # fmt: skip
    add(
        "--distant", action="store_const", const="always", help="add the enlarged pass for distant people, in every row"
    )
    add("--score-threshold", type=float, help="the lowest score to report (default: the detector's)")
    add(
        "--class", dest="name", metavar="NAME",
        help="for stills, the class to score (default: person); for a drive, the labels' classes that are people, "
        "as names or numbers with commas between them",
    )  # fmt: skip
    add("--calibration", metavar="FILE", help="for cameras that are not aligned, and for ranges")
    add("--device")
    add("--json", action="store_true", help="print one object, from each row's name to its metrics")
    options.add_settings(parser)

    add = parser.add_argument_group("drives").add_argument
    add("--labels", type=Path, metavar="FILE", help="in MOT's or KITTI's format (default: the drive's gt.txt)")
    add(
        "--places", dest="positions", type=Path, metavar="CSV", help="measured positions: frame or time_s, id, x_m, y_m"
    )
    add("--fps", type=options.positive, help="the rate of a folder of frames; it makes them a drive")
    options.add_cameras(parser)
    options.add_topics(parser)
    add_points(parser)

    add = parser.add_argument_group("stills").add_argument
    add("--split", choices=SPLITS, default="test", help="where the set has splits (default: test, or else val)")
    add("--fused", type=Path, metavar="DIR", help="another method's images, scored as the row 'fused'")
    add(
        "--compare", nargs=2, action="append", metavar=("ROW", "RIVAL"),
        help="give one row's gain over another, with its interval; may be repeated",
    )  # fmt: skip
    add("--no-metrics", action="store_true", help="skip the six image metrics")
    add("--source", choices=["raw", "enhanced"], default="raw", help="the visible source of a model's MI, Qabf and VIF")
    add("--fault", choices=FAULTS, help="simulate a fault in one camera")
    add("--report", type=Path, metavar="DIR", help="write index.html here")
    options.add_overwrite(parser)


def run(arguments: Namespace) -> None:
    for path in arguments.dataset:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    parameters = options.parameters(arguments, DOWNLOADED)
    if is_drive(arguments):
        metrics = score_drive(arguments, parameters)
        tables = [drive_table(metrics)]
    else:
        arguments.name = arguments.name or "person"
        metrics, tables = score_stills(arguments, parameters)
    if arguments.json:
        print(json.dumps(metrics, indent=1))
    else:
        print("\n\n".join(tabulate(table, "firstrow", disable_numparse=True) for table in tables))
