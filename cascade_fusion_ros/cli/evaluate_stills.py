"""cascade-fusion evaluate, on stills."""

import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.base.settings import DetectorSettings, FusionSettings, build
from cascade_fusion_ros.inference.detector import Detector, find_adapter
from cascade_fusion_ros.networks.adapter_file import NIGHT
from cascade_fusion_ros.networks.download import cached_weights
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.source import RigSource
from cascade_fusion_ros.tools.datasets.folders import PairFiles, SampleFiles, check_class_names, find_frames, find_sets
from cascade_fusion_ros.tools.evaluation import methods
from cascade_fusion_ros.tools.evaluation.comparison import Comparison, MetricsByRow
from cascade_fusion_ros.tools.evaluation.methods import ComparisonRow
from cascade_fusion_ros.tools.evaluation.precision import NMS_THRESHOLD
from cascade_fusion_ros.tools.evaluation.tables import Table, make_tables
from cascade_fusion_ros.tools.outputs import Outputs

log = logging.getLogger(__name__)

DOWNLOADED = "yolov5n"
_FUSED, _PAGE = "fused", "index.html"


def _sets(root: Path, split: str, *, nobody: bool) -> list[list[SampleFiles]]:
    try:
        return find_sets(root, split, single=True)
    except InputError:
        if nobody:  # a plain folder of images is no set until it is said to be empty
            return find_frames(root)
        raise


def _samples(arguments: Namespace) -> list[SampleFiles]:
    """The pairs, or else the thermal images, or else the visible ones: each row needs the same cameras throughout."""

    def cameras(samples: Sequence[SampleFiles]) -> tuple[bool, bool]:
        return bool(samples[0].thermal), bool(samples[0].visible)

    sets = _sets(arguments.dataset[0], arguments.split, nobody=arguments.nobody)
    best = max(map(cameras, sets))
    for first in (samples[0] for samples in sets if cameras(samples) != best):
        log.warning("ignoring the set of %s: it has other cameras; give it on its own", first.visible or first.thermal)
    if not all(best) and (arguments.fault or arguments.calibration):
        raise InputError(f"--fault and --calibration need pairs, but {arguments.dataset[0]} has one camera")
    return [sample for samples in sets if cameras(samples) == best for sample in samples]


def _detector(settings: DetectorSettings, name: str, adapter: str) -> Detector:
    values = settings.model_dump() | {"adapter": adapter, "classes": [name]}
    if settings.nms_threshold == DetectorSettings().nms_threshold:
        values["nms_threshold"] = NMS_THRESHOLD
    if adapter == "none" and settings.distant == "auto":  # the stock rows mean the same on every device and rig
        values["distant"] = "never"
    return Detector(build(DetectorSettings, values))


def _stock_detector(arguments: Namespace, settings: DetectorSettings, *, labelled: bool) -> Detector | None:
    asked = arguments.weights or settings.weights != DOWNLOADED or {*(arguments.adapters or ())} - {"auto", "none"}
    if labelled and (asked or cached_weights().is_file()):
        return _detector(settings, arguments.name, "none")
    if labelled:
        log.warning("no detection metrics: run 'cascade-fusion download %s', or give --weights", DOWNLOADED)
    else:
        log.warning("no detection metrics: %s has no labels; give --nobody if it shows nobody", arguments.dataset[0])
    return None


def _fusion_settings(arguments: Namespace, parameters: Parameters) -> FusionSettings:
    """A set holds prepared images, so a vehicle's settings for its raw cameras would be applied twice."""
    vehicle = parameters.fusion
    settings = FusionSettings(**vehicle.model_dump(include={"model", "device", "threads", "compile"}))
    for_cameras = (vehicle.cameras, vehicle.thermal, parameters.ground.calibration)
    if for_cameras != (settings.cameras, settings.thermal, arguments.calibration or ""):
        log.warning("stills are read as they are: of cameras, thermal.* and calibration, only --calibration applies")
    return settings


def _rows(
    arguments: Namespace, parameters: Parameters, samples: Sequence[SampleFiles], calibration: Calibration | None
) -> dict[str, ComparisonRow]:
    def unique_name(file: str) -> str:
        """A file that is called like another row must not take its place."""
        return unique_name(f"./{file}") if file in (*methods.BASELINES, _FUSED, NIGHT, *rows) else file

    assert parameters.detector is not None
    detection, fusion, first = parameters.detector, _fusion_settings(arguments, parameters), samples[0]
    stock = _stock_detector(arguments, detection, labelled=arguments.nobody or any(x.labels for x in samples))
    baselines = methods.BASELINES if isinstance(first, PairFiles) else ["visible" if first.visible else "thermal"]
    rows = {name: ComparisonRow(methods.BASELINES[name], stock) for name in baselines}
    for model in dict.fromkeys(arguments.models or [fusion.model]):
        settings = fusion.model_copy(update={"model": model})
        method = methods.model_method(settings, calibration, enhanced_source=arguments.source == "enhanced")
        rows[unique_name(model)] = ComparisonRow(method, stock)
    if arguments.fused:
        rows[_FUSED] = ComparisonRow(methods.folder_method(arguments.fused), stock)
    model = list(rows)[len(baselines)]
    for adapter in dict.fromkeys(arguments.adapters or [detection.adapter]):
        if stock and (adapted := find_adapter(stock.weights, adapter)):
            name = adapted.stem if adapter.lower() == "auto" or adapter == NIGHT else unique_name(adapter)
            detector = _detector(detection, arguments.name, adapter)
            rows[name] = ComparisonRow(rows[model].method, detector, image_of=model)
    rig = RigSource(parameters).latest
    return {name: row._replace(rig=rig) for name, row in rows.items()}


def _comparisons(asked: list[list[str]] | None, rows: Mapping[str, ComparisonRow]) -> list[list[str]]:
    """Unless others are asked for: each adapter against the stock detector, and against the adapters before it."""
    for pair in asked or ():
        if len(rows.keys() & pair) < 2:
            raise InputError(f"--compare takes two different rows of {', '.join(rows)}, not {' and '.join(pair)}")
    adapters = {name: row.image_of for name, row in rows.items() if row.image_of}
    return asked or [*map(list, adapters.items()), *([later, earlier] for earlier, later in combinations(adapters, 2))]


def score_stills(arguments: Namespace, parameters: Parameters) -> tuple[MetricsByRow, list[Table]]:
    report = arguments.report and Outputs(arguments).growing(arguments.report, "report", [_PAGE])
    samples = _samples(arguments)
    check_class_names(samples, [arguments.name])
    calibration = Calibration.load(arguments.calibration) if arguments.calibration else None
    rows = _rows(arguments, parameters, samples, calibration)
    comparisons = _comparisons(arguments.compare, rows)

    with_metrics, nobody = not arguments.no_metrics, arguments.nobody
    comparison = Comparison(
        rows, arguments.name, calibration, arguments.fault, with_metrics=with_metrics, nobody=nobody
    )
    comparison.run(samples)
    metrics = comparison.metrics()
    tables = make_tables(metrics, comparisons)
    if report:
        from cascade_fusion_ros.tools.evaluation.report import write_report

        with report.draft() as draft:
            write_report(draft / _PAGE, str(arguments.dataset[0]), comparison, tables)
    return metrics, tables
