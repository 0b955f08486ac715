"""cascade-fusion evaluate."""

import json
import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

from tabulate import tabulate

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import check_output
from cascade_fusion_ros.base.settings import DEFAULT_MODEL, DetectorSettings, build
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.datasets.addresses import SPLITS
from cascade_fusion_ros.datasets.folders import PairFiles, SampleFiles, find_sets
from cascade_fusion_ros.evaluation import methods
from cascade_fusion_ros.evaluation.comparison import Comparison
from cascade_fusion_ros.evaluation.methods import Row
from cascade_fusion_ros.evaluation.precision import NMS_THRESHOLD
from cascade_fusion_ros.evaluation.tables import make_tables
from cascade_fusion_ros.inference.detector import Detector, find_adapter
from cascade_fusion_ros.networks.adapter_file import NIGHT
from cascade_fusion_ros.networks.download import cached_weights
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.rig.registration import Calibration

log = logging.getLogger(__name__)

_FUSED = "fused"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, help="a folder of pairs or of one camera's images, or a data.yaml")
    add("--split", choices=SPLITS, default="test", help="where the set has splits (default: test, or else val)")
    add("--model", action="append", help=f"a model to score; may be repeated (default: {DEFAULT_MODEL})")
    add("--fused", type=Path, metavar="DIR", help=f"another method's images, scored as the row '{_FUSED}'")
    add("--weights", metavar="FILE", help="YOLOv5 weights (default: the downloaded ones, if any)")
    add(
        "--adapter", action="append", metavar="auto|none|FILE",
        help=f"adds a row; may be repeated (default: auto, which is {NIGHT} if the weights are the stock yolov5n)",
    )  # fmt: skip
    add("--distant", action="store_const", const="always", help="take a second look for distant people, in every row")
    add("--class", dest="name", default="person", help="the class to score (default: person)")
    add("--score-threshold", type=float, help="for recall and false alarms (default: the detector's)")
    add(
        "--compare", nargs=2, action="append", metavar=("ROW", "RIVAL"),
        help="give one row's gain over another, with its interval; may be repeated",
    )  # fmt: skip
    add("--no-metrics", action="store_true", help="skip the six image metrics")
    add("--source", choices=["raw", "enhanced"], default="raw", help="the visible source of a model's MI, Qabf and VIF")
    add("--fault", choices=methods.FAULTS, help="spoil one camera first")
    add("--calibration", type=Path, metavar="FILE", help="for pairs that are not aligned")
    add("--device", default="auto")
    add("--json", action="store_true", help="print one object, row name to figures")
    add("--report", type=Path, metavar="DIR", help="write index.html here")
    options.add_overwrite(parser)


def _samples(arguments: Namespace) -> list[SampleFiles]:
    """The pairs, or else one camera's images: each row needs the same cameras throughout."""
    sets = find_sets(arguments.dataset, arguments.split, single=True)
    paired = [samples for samples in sets if isinstance(samples[0], PairFiles)]
    for first in (samples[0] for samples in sets if paired and not isinstance(samples[0], PairFiles)):
        log.warning("ignoring the set of %s: it has one camera, so give it on its own", first.visible or first.thermal)
    if not paired and len({samples[0].visible is None for samples in sets}) > 1:
        raise InputError(f"{arguments.dataset} holds visible sets and thermal sets, but no pairs; give one of them")
    if not paired and (arguments.fault or arguments.calibration):
        raise InputError(f"--fault and --calibration need pairs, but {arguments.dataset} has one camera")
    return [sample for samples in paired or sets for sample in samples]


def _detector(arguments: Namespace, adapter: str) -> Detector:
    # The stock rows mean the same on every device. An adapter's row is the product as it runs on this one.
    distant = arguments.distant or ("never" if adapter == "none" else "auto")
    values = {"weights": arguments.weights, "device": arguments.device, "score_threshold": arguments.score_threshold}
    values |= {"adapter": adapter, "distant": distant, "classes": [arguments.name], "nms_threshold": NMS_THRESHOLD}
    return Detector(build(DetectorSettings, {name: value for name, value in values.items() if value is not None}))


def _stock_detector(arguments: Namespace, *, labelled: bool) -> Detector | None:
    asked = arguments.weights or {*(arguments.adapter or ())} - {"auto", "none"}
    if labelled and (asked or (cached_weights().is_file() and find_spec("torch"))):
        return _detector(arguments, "none")
    if labelled or asked:
        reason = "give --weights; a .pt file needs PyTorch" if labelled else f"{arguments.dataset} has no labels"
        log.warning("no detection figures: %s", reason)
    return None


def _rows(arguments: Namespace, samples: Sequence[SampleFiles], calibration: Calibration | None) -> dict[str, Row]:
    def own_name(file: str) -> str:
        """A file that is called like another row must not take its place."""
        return own_name(f"./{file}") if file in (*methods.BASELINES, _FUSED, NIGHT, *rows) else file

    stock, first = _stock_detector(arguments, labelled=any(sample.labels for sample in samples)), samples[0]
    baselines = methods.BASELINES if isinstance(first, PairFiles) else ["visible" if first.visible else "thermal"]
    rows = {name: Row(methods.BASELINES[name], stock) for name in baselines}
    for model in dict.fromkeys(arguments.model or [DEFAULT_MODEL]):
        pipeline = Pipeline(None, model, arguments.device, calibration)
        method = methods.model_method(pipeline, enhanced_source=arguments.source == "enhanced")
        rows[own_name(model)] = Row(method, stock)
    if arguments.fused:
        rows[_FUSED] = Row(methods.folder_method(arguments.fused), stock)
    model = list(rows)[len(baselines)]
    for adapter in dict.fromkeys(arguments.adapter or ["auto"]):
        if stock and find_adapter(stock.weights, adapter):
            name = NIGHT if adapter.lower() == "auto" or adapter == NIGHT else own_name(adapter)
            rows[name] = Row(rows[model].method, _detector(arguments, adapter), picture_of=model)
    return rows


def _contests(asked: list[list[str]] | None, rows: Mapping[str, Row]) -> list[list[str]]:
    """Unless others are asked for: each adapter against the stock detector, and against the adapters before it."""
    for contest in asked or ():
        if len(rows.keys() & contest) < 2:
            raise InputError(f"--compare takes two different rows of {', '.join(rows)}, not {' and '.join(contest)}")
    adapters = {name: row.picture_of for name, row in rows.items() if row.picture_of}
    return asked or [*map(list, adapters.items()), *([later, earlier] for earlier, later in combinations(adapters, 2))]


def run(arguments: Namespace) -> None:
    samples = _samples(arguments)
    if arguments.report:
        check_output(arguments.report / "index.html", [], overwrite=arguments.overwrite)
    calibration = Calibration.load(arguments.calibration) if arguments.calibration else None
    rows = _rows(arguments, samples, calibration)
    contests = _contests(arguments.compare, rows)

    comparison = Comparison(rows, arguments.name, calibration, arguments.fault, with_metrics=not arguments.no_metrics)
    comparison.run(samples)
    figures = comparison.figures()
    tables = make_tables(figures, contests)
    if arguments.json:
        print(json.dumps(figures, indent=1))
    else:
        print("\n\n".join(tabulate(table, "firstrow", disable_numparse=True) for table in tables))
    if arguments.report:
        from cascade_fusion_ros.evaluation.report import write_report

        write_report(arguments.report / "index.html", str(arguments.dataset), comparison, tables)
