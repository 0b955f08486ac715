"""Giving out the bags that are not done yet, and waiting for them."""

from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.base.files import clear_leftovers, scratch_folder
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.tools.outputs import GrowingFolder
from cascade_fusion_ros.tools.recordings.bag_files import unpacking_folder
from cascade_fusion_ros.tools.survey.job import Job
from cascade_fusion_ros.tools.survey.provenance import Summary, finished_summary, state_of
from cascade_fusion_ros.tools.survey.workers import Submit

Outcome = tuple[str, str | None]  # a bag's name, and why it gave no results
_BAR = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"


def still_to_do(bags: Mapping[str, Path], top: GrowingFolder, settings: Summary) -> dict[str, Path]:
    """Results of other settings, or of another bag, are replaced only with --overwrite."""
    to_do = {}
    for name, bag in bags.items():
        output, earlier, state = top.folder(name), None, None
        with suppress(InputError, OSError):  # its job meets the same, and names it
            earlier, state = finished_summary(output), state_of(bag)
        if earlier:
            changed = [key for key in settings if earlier.get(key) != settings[key]]
            if not changed and earlier["bag_files"] == state:
                continue
            if not top.overwrite and (changed or earlier["bag"] != str(bag)):
                what = f"other settings ({', '.join(changed)})" if changed else earlier["bag"]
                raise InputError(f"{output.path} holds the results of {what}; pass --overwrite to replace them")
        to_do[name] = bag
    return to_do


def _bytes_of(bag: Path) -> int:
    with suppress(OSError):
        return 1 + int(sum(file["bytes"] for file in state_of(bag).values()))
    return 1


def _share_done(job: Job) -> float:
    with suppress(OSError, ValueError):  # it has not begun, or is writing just now
        return min(float(job.progress.read_text()), 1)
    return 0


def run_jobs(
    bags: Mapping[str, Path], top: GrowingFolder, parameters: Parameters, settings: Summary,
    workers: Callable[[], AbstractContextManager[Submit]],
) -> Generator[Outcome, None, None]:  # fmt: skip
    """Each bag's outcome, as it comes."""
    sizes = {name: _bytes_of(bag) for name, bag in bags.items()}
    total = sum(sizes.values())
    try:
        with (
            scratch_folder(top.target) as progress,
            workers() as submit,
            tqdm(total=total, bar_format=_BAR, leave=False, smoothing=0) as bar,
        ):
            jobs = {
                name: Job(bag, replace(top.folder(name), overwrite=True), parameters, settings, progress / name)
                for name, bag in bags.items()
            }
            # The largest go first, so that no worker is left alone with one at the end.
            waiting = {submit(jobs[name]): name for name in sorted(jobs, key=lambda name: -sizes[name])}
            while waiting:
                for future in wait(waiting, 1, FIRST_COMPLETED).done:
                    error = future.exception()
                    yield waiting.pop(future), one_line(error) if error else future.result()
                bar.n = total - sum(sizes[name] * (1 - _share_done(jobs[name])) for name in waiting.values())
                bar.set_description_str(f"{len(jobs) - len(waiting)} of {len(jobs)} bags")
    finally:
        for folder in (top.target, unpacking_folder()):  # of workers that died or were stopped
            clear_leftovers(folder)
