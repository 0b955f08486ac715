"""cascade-fusion survey."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from functools import partial
from pathlib import Path

from tqdm import tqdm

from cascade_fusion_ros.base.errors import InputError, printable
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.inference.devices import thread_count
from cascade_fusion_ros.tools.outputs import Outputs
from cascade_fusion_ros.tools.survey import provenance, workers
from cascade_fusion_ros.tools.survey.bag_discovery import find_bags
from cascade_fusion_ros.tools.survey.page import write_page
from cascade_fusion_ros.tools.survey.scheduler import run_jobs, still_to_do

_PAGE = "index.html"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="FOLDER_OR_BAG", help="folders are searched in depth")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help=f"for {_PAGE} and each bag's folder")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, default=1, metavar="N", help="bags at a time on this machine (default: 1)")
    where.add_argument("--ray", metavar="ADDRESS", help="a running Ray cluster that has the same paths, or auto")
    options.add_detector(parser)
    options.add_topics(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


def _show(name: str, text: str) -> None:
    tqdm.write(printable(f"{name}: {text}"))


def run(arguments: Namespace) -> None:
    if arguments.jobs < 1:
        raise InputError("--jobs takes a number from 1")
    bags = find_bags(arguments.inputs)
    top = Outputs(arguments, *bags.values()).growing(arguments.output, "survey", [_PAGE], resume=True)
    parameters = provenance.with_whole_paths(options.parameters(arguments, "yolov5n"))
    settings = provenance.settings_of(
        parameters, {"visible": arguments.visible_topic, "thermal": arguments.thermal_topic}
    )
    to_do, failures = still_to_do(bags, top, settings), dict[str, str]()
    print(f"bags found: {len(bags)}; done before: {len(bags) - len(to_do)}")
    if to_do:
        assert parameters.detector
        jobs, threads = min(arguments.jobs, len(to_do)), max(parameters.fusion.threads, parameters.detector.threads)
        if arguments.ray is None:
            threads = thread_count(threads, jobs)
            start = partial(workers.processes, jobs)
        else:
            threads, gpus = threads or 1, int(parameters.detector.device.startswith("cuda"))
            start = partial(workers.cluster, arguments.ray, threads, gpus)
        with closing(run_jobs(to_do, top, parameters.changed({"threads": threads}), settings, start)) as outcomes:
            for name, failure in outcomes:
                if failure:
                    failures[name] = failure
                _show(name, failure or _in_brief(provenance.read_summary(top.target / name)))

    names = [name for name in bags if name not in failures]
    reasons = {name: failures.get(name) or provenance.read_summary(top.target / name)["damage"] for name in bags}
    broken = {name: why for name, why in reasons.items() if why}
    with top.draft() as draft:
        write_page(draft / _PAGE, top.target, names, broken, settings)
    print(f"wrote {arguments.output / _PAGE}")
    for name, why in broken.items():
        _show(f"broken: {name}", why)
    if broken:
        raise InputError(f"{len(broken)} of {len(bags)} bags could not be read whole")


def _in_brief(summary: provenance.Summary) -> str:
    found = [f"{heading}: {text}" for heading, text in summary["overview"] if heading in ("people", "others")]
    return "; ".join([f"{summary['seconds']:.0f} s", *found, f"faults: {len(summary['faults'])}"])
