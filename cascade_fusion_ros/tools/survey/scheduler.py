"""Handing the bags that are not yet done to the workers, and waiting for their results."""

import logging
import tempfile
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.base.files import clear_leftovers, scratch_folder
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.tools.outputs import GrowingFolder
from cascade_fusion_ros.tools.survey.job import DiskFullError, Job
from cascade_fusion_ros.tools.survey.provenance import finished_summary, state_of
from cascade_fusion_ros.tools.survey.results import Summary
from cascade_fusion_ros.tools.survey.review import changed_parameters
from cascade_fusion_ros.tools.survey.workers import Submit

log = logging.getLogger(__name__)

Outcome = tuple[str, str | None]  # a bag's name, and why it gave no results
_BAR = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"


def still_to_do(bags: Mapping[str, Path], survey: GrowingFolder, settings: Summary) -> dict[str, Path]:
    """The bags without current results. Results from other settings or another bag need --overwrite to be replaced."""
    to_do = {}
    for name, bag in bags.items():
        output, stored, state = survey.folder(name), None, None
        with suppress(InputError, OSError):  # its job will meet the same error, and report it
            stored, state = finished_summary(output), state_of(bag)
        if stored:
            changed = [key for key in settings if stored.get(key) != settings[key]]
            if {"format_version", "version"} & {*changed} and not survey.overwrite:
                changed = _changed_by_the_user(stored, settings)
                if not changed and stored["bag_files"] == state:
                    log.warning(
                        "%s: keeping the results of release %s; --overwrite renews them", name, stored["version"]
                    )
            if not changed and stored["bag_files"] == state:
                continue
            if not survey.overwrite and (changed or stored["bag"] != str(bag)):
                what = f"other settings ({', '.join(changed)})" if changed else stored["bag"]
                raise InputError(f"{output.path} holds the results of {what}; pass --overwrite to replace them")
        to_do[name] = bag
    return to_do


def _changed_by_the_user(stored: Summary, settings: Summary) -> list[str]:
    """Defaults and shipped weights differ between releases, so only what the user has given now is compared."""

    def given(summary: Summary) -> Summary:
        topics = {f"{name} topic": x for name, x in summary["given_topics"].items() if x != "auto"}
        parameters = changed_parameters(summary)
        # A file may have moved, so its content is compared.
        files = {name: file["sha256"] for name, file in summary["weights"].items() if name in parameters}
        return parameters | files | topics | {"rate": summary.get("rate_hz")}

    before = given(stored)
    return [name for name, value in given(settings).items() if value is not None and before.get(name) != value]


def _bytes_of(bag: Path) -> int:
    with suppress(OSError):
        return 1 + int(sum(file["bytes"] for file in state_of(bag).values()))
    return 1


def _fraction_done(job: Job) -> float:
    with suppress(OSError, ValueError):  # it has not begun, or is writing just now
        return min(float(job.progress.read_text()), 1)
    return 0


def run_jobs(
    bags: Mapping[str, Path], survey: GrowingFolder, parameters: Parameters, settings: Summary,
    resources: dict[str, Any], workers: Callable[[], AbstractContextManager[Submit]],
) -> Generator[Outcome, None, None]:  # fmt: skip
    """Yield each bag's outcome as soon as it is known."""
    sizes = {name: _bytes_of(bag) for name, bag in bags.items()}
    total = sum(sizes.values())
    try:
        with (
            scratch_folder(survey.target) as progress,
            workers() as submit,
            tqdm(total=total, bar_format=_BAR, leave=False, smoothing=0) as bar,
        ):
            jobs = {
                name: Job(
                    bag, replace(survey.folder(name), overwrite=True), parameters, settings, resources, progress / name
                )
                for name, bag in bags.items()
            }
            # The largest go first, so that no worker is left alone with one at the end.
            waiting = {submit(jobs[name]): name for name in sorted(jobs, key=lambda name: -sizes[name])}
            while waiting:
                for future in wait(waiting, 1, FIRST_COMPLETED).done:
                    if isinstance(error := future.exception(), DiskFullError):
                        raise DiskFullError(getattr(error, "cause", error))  # Ray wraps it with a traceback
                    yield waiting.pop(future), one_line(error) if error else future.result()
                bar.n = total - sum(sizes[name] * (1 - _fraction_done(jobs[name])) for name in waiting.values())
                bar.set_description_str(f"{len(jobs) - len(waiting)} of {len(jobs)} bags")
    finally:
        for folder in (survey.target, Path(tempfile.gettempdir())):  # of workers that died or were stopped
            clear_leftovers(folder)
