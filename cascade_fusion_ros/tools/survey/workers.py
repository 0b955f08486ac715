"""Where jobs run: in processes on this machine, or on a Ray cluster. Either gives a future for each job."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from queue import SimpleQueue

from tqdm import tqdm

from cascade_fusion_ros.base.errors import FusionError, InputError, one_line
from cascade_fusion_ros.tools.survey.job import Job, survey_bag

Submit = Callable[[Job], Future[str | None]]


def _start_worker(lifeline: Connection) -> None:
    """Make the worker end as soon as the survey does, even if the survey is killed."""

    def end_with_survey() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # its default lock is a semaphore, which that exit would leave behind
    logging.basicConfig(format="warning: %(message)s")
    threading.Thread(target=end_with_survey, daemon=True).start()


@contextmanager
def processes(count: int) -> Iterator[Submit]:
    """Start local workers. Each has a pool of its own, because a process that dies fails all the jobs of its pool."""
    context = multiprocessing.get_context("spawn")
    lifeline, held_end = context.Pipe(duplex=False)
    new_pool = partial(ProcessPoolExecutor, 1, context, _start_worker, (lifeline,))
    idle: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()
    for _ in range(count):
        idle.put(new_pool())

    def run(job: Job) -> str | None:
        pool = idle.get()
        try:
            return pool.submit(survey_bag, job).result()
        except BrokenProcessPool:
            pool = new_pool()
            return "its process was killed or crashed, perhaps for lack of memory"
        finally:
            idle.put(pool)

    with lifeline, ThreadPoolExecutor(count) as threads, held_end:
        try:
            yield lambda job: threads.submit(run, job)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
    while not idle.empty():
        idle.get().shutdown()


@contextmanager
def cluster(address: str, cores: int, gpus: int) -> Iterator[Submit]:
    """Join a running Ray cluster, and never start one. Ray gives the job of a worker that died to another."""
    source = "--ray"
    if address == "auto" and os.environ.get("RAY_ADDRESS"):  # as in Ray, the variable then decides
        address, source = os.environ["RAY_ADDRESS"], "RAY_ADDRESS"
    # For these addresses Ray would start a cluster, whose head node contacts the clouds' metadata services.
    if address in ("", "local"):
        raise InputError(f"{source} must be the address of a running cluster; for this machine alone, use --jobs")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError as error:
        raise FusionError("--ray needs Ray; in our source folder, run: pip install '.[ray]'") from error
    try:
        ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {one_line(error)}") from error
    try:
        if not any(x["Resources"].get("CPU", 0) >= cores and x["Resources"].get("GPU", 0) >= gpus for x in ray.nodes()):
            logging.getLogger(__name__).warning("waiting for a node with %d cores and %d GPUs", cores, gpus)
        remote = ray.remote(num_cpus=cores, num_gpus=gpus)(survey_bag)
        yield lambda job: remote.remote(job).future()
    finally:
        ray.shutdown()
