"""One thread that always works on the newest input, so that a slow model never builds a queue."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from cascade_fusion_ros.base.errors import FusionError, one_line
from cascade_fusion_ros.pipeline.monitor import Level, Monitor

log = logging.getLogger(__name__)

Job = TypeVar("Job")
_MOST_JOBS = 2  # the last pair before a bag loops comes together with the first one after
_STOP_TIMEOUT_S = 20.0


class Worker(Generic[Job]):
    def __init__(self, work: Callable[[Job], None], monitor: Monitor) -> None:
        self._work, self._monitor = work, monitor
        self._changed = threading.Condition()
        self._jobs: list[Job] = []
        self._stopping = False
        self._started: float | None = None
        self._thread = threading.Thread(target=self._run, name="inference", daemon=True)
        self._thread.start()

    def offer(self, jobs: Sequence[Job]) -> None:
        """Replace whatever is waiting."""
        if not jobs:
            return
        with self._changed:
            for _ in range(len(self._jobs) + max(0, len(jobs) - _MOST_JOBS)):
                self._monitor.drop("busy")
                self._monitor.record("busy")
            self._jobs = list(jobs[-_MOST_JOBS:])
            self._changed.notify()

    @property
    def busy_s(self) -> float:
        """How long the current job has taken."""
        started = self._started
        return 0.0 if started is None else time.monotonic() - started

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(_STOP_TIMEOUT_S)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._started = None
                self._changed.wait_for(lambda: self._jobs or self._stopping)
                if self._stopping:
                    return
                job, self._started = self._jobs.pop(0), time.monotonic()
            try:
                self._work(job)
            except FusionError as error:
                self._monitor.drop("model_error", f"the model failed: {one_line(error)}", Level.ERROR)
            except Exception as error:  # whatever it was, the next frame may succeed
                if "internal_error" not in (fault.cause for fault in self._monitor.faults()):
                    log.exception("internal error")
                message = f"internal error, with its traceback in the log: {type(error).__name__}: {one_line(error)}"
                self._monitor.drop("internal_error", message, Level.ERROR)
