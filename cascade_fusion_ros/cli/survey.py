"""cascade-fusion survey."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cascade_fusion_ros.base.errors import InputError, printable
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.cli.bag import add_points
from cascade_fusion_ros.inference.devices import thread_count
from cascade_fusion_ros.tools.datasets.folders import natural_order
from cascade_fusion_ros.tools.outputs import GrowingFolder, Outputs
from cascade_fusion_ros.tools.survey import provenance, workers
from cascade_fusion_ros.tools.survey.bag_discovery import find_bags
from cascade_fusion_ros.tools.survey.page import PAGE, write_page
from cascade_fusion_ros.tools.survey.results import SUMMARY, Summary, read_summary
from cascade_fusion_ros.tools.survey.scheduler import run_jobs, still_to_do

_MIN_RATE_HZ = 0.5  # at a lower rate, the tracker cannot confirm anyone


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", type=Path, nargs="*", metavar="FOLDER_OR_BAG",
        help="folders are searched recursively; without any, the page is made again from the results in --output",
    )  # fmt: skip
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help=f"for {PAGE} and each bag's folder")
    parser.add_argument(
        "--rate", type=options.positive, metavar="HZ", help="detect in only this many frames a second (default: all)"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, default=1, metavar="N", help="bags at a time on this machine (default: 1)")
    where.add_argument("--ray", metavar="ADDRESS", help="a running Ray cluster that has the same paths, or auto")
    options.add_detector(parser)
    options.add_topics(parser)
    add_points(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def run(arguments: Namespace) -> None:
    if arguments.jobs < 1:
        raise InputError("--jobs takes a number from 1")
    if arguments.rate and arguments.rate < _MIN_RATE_HZ:
        raise InputError(f"--rate must be at least {_MIN_RATE_HZ} Hz, or nobody could be tracked")
    bags = find_bags(arguments.inputs) if arguments.inputs else {}
    survey = Outputs(arguments, *bags.values()).growing(arguments.output, "survey", [PAGE], resume=True)
    failures = _survey_bags(bags, survey, arguments) if bags else {}
    names = list(bags) or sorted((x.parent.name for x in survey.target.glob(f"*/{SUMMARY}")), key=natural_order)
    if not names:
        raise InputError(f"{arguments.output} holds no survey yet; name the bags, or a folder of bags")
    with survey.draft() as draft:
        broken = write_page(draft / PAGE, survey.target, names, failures)
    print(f"wrote {arguments.output / PAGE}")
    for name, why in broken.items():
        _show(f"broken: {name}", why)
    if broken:
        raise InputError(f"{len(broken)} of {len(names)} bags could not be read whole")


def _survey_bags(bags: Mapping[str, Path], survey: GrowingFolder, arguments: Namespace) -> dict[str, str]:
    """Survey the bags that are not yet done. Return the reason for each that gave no results."""
    parameters = provenance.with_absolute_paths(options.parameters(arguments, "yolov5n"))
    topics = {"visible": arguments.visible_topic, "thermal": arguments.thermal_topic, "points": arguments.points}
    settings = provenance.settings_of(parameters, topics, arguments.rate)
    to_do, failures = still_to_do(bags, survey, settings), dict[str, str]()
    print(f"bags found: {len(bags)}; done before: {len(bags) - len(to_do)}")
    if not to_do:
        return failures
    assert parameters.detector
    jobs, threads = min(arguments.jobs, len(to_do)), max(parameters.fusion.threads, parameters.detector.threads)
    resources: dict[str, Any] = {"threads": thread_count(threads, jobs)}
    start = partial(workers.processes, jobs)
    if arguments.ray is not None:
        gpus = int(any(stage.device.startswith("cuda") for stage in (parameters.fusion, parameters.detector)))
        # Ray shows every GPU to a job that asked for none, so with 'auto' all jobs would share the first one.
        resources = {"threads": threads or 1} | ({} if gpus else {"device": "cpu"})
        start = partial(workers.cluster, arguments.ray, threads or 1, gpus)
    with closing(run_jobs(to_do, survey, parameters, settings, resources, start)) as outcomes:
        for name, failure in outcomes:
            if failure:
                failures[name] = failure
            _show(name, failure or _in_brief(read_summary(survey.target / name)))
    return failures


def _show(name: str, text: str) -> None:
    tqdm.write(printable(f"{name}: {text}"))


def _in_brief(summary: Summary) -> str:
    found = [f"{heading}: {text}" for heading, text in summary["overview"] if heading in ("people", "others")]
    counts = [f"{key}: {len(summary[key])}" for key in ("encounters", "faults")]
    return "; ".join([f"{summary['seconds']:.0f} s", *found, *counts])
