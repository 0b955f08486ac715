"""A thread that always works on the newest input, so that a slow model skips frames and never builds a queue."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import DeviceLostError, FusionError, one_line
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor

log = logging.getLogger(__name__)

Item = TypeVar("Item")
_MAX_BATCH = 2  # the last pair before a bag loops arrives together with the first pair after it
_STOP_TIMEOUT_S = 20.0


class Slot(Generic[Item]):
    """Passes the newest immutable value from one thread to another. While it is closed, it discards what is put in.

    A value replaces only waiting values with the same `key`. So a frame that is only displayed never displaces one
    that the detector needs. `monitor` belongs to the node that takes from the slot, and counts what was replaced.
    """

    def __init__(self, monitor: Monitor, key: Callable[[Item], object] = lambda _: None) -> None:
        self.monitor, self._key = monitor, key
        self._changed = threading.Condition()
        self._waiting: list[Item] = []
        self._arrivals: dict[object, tuple[float, float]] = {}  # by key: the latest time, and the period
        self._open = False

    def set_open(self, is_open: bool) -> None:
        with self._changed:
            self._open, self._waiting = is_open, []
            self._changed.notify()

    def put(self, items: Sequence[Item]) -> None:
        with self._changed:
            if not (items and self._open):
                return
            self.monitor.record("input")
            keys = [self._key(item) for item in items]
            for key in set(keys):
                now = time.monotonic()
                self._arrivals[key] = now, now - self._arrivals.get(key, (-math.inf,))[0]
            waiting = [item for item in self._waiting if self._key(item) not in keys]
            waiting += [item for index, item in enumerate(items) if keys[index:].count(keys[index]) <= _MAX_BATCH]
            for _ in range(len(self._waiting) + len(items) - len(waiting)):
                self.monitor.skip(Cause.BUSY)
                self.monitor.record("busy")
            self._waiting = waiting
            self._changed.notify()

    def take(self, work_s: float = 0.0) -> Item | None:
        """Wait for a value. Returns None once the slot is closed.

        A taker that needs `work_s` for each value, and cannot keep up, would get values that are on average half a
        period old. So when the next value is due within half a period, it waits for that one. This costs a few
        results a second, and makes them fresher.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._open)
            if len(self._waiting) == 1:
                put_at, period_s = self._arrivals[self._key(self._waiting[0])]
                due_in_s = put_at + period_s - time.monotonic()
                if work_s > period_s and 0 < due_in_s < period_s / 2:
                    self._changed.wait(due_in_s + period_s / 4)
            return self._waiting.pop(0) if self._open else None


class Worker(Generic[Item]):
    """Calls `work` for each value from a slot. An exception becomes a fault, and the work goes on."""

    def __init__(self, slot: Slot[Item], work: Callable[[Item], None]) -> None:
        self._slot, self._work = slot, work
        self._busy_since: float | None = None
        self._fatal_error: DeviceLostError | None = None
        slot.set_open(True)
        self._thread = threading.Thread(target=self._run, name="inference", daemon=True)
        self._thread.start()

    @property
    def busy_s(self) -> float:
        """How long the current item has taken so far."""
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def check(self) -> None:
        """Raise, on the caller's thread, an error that the process cannot survive."""
        if self._fatal_error:
            raise self._fatal_error

    def stop(self) -> None:
        self._slot.set_open(False)
        self._thread.join(_STOP_TIMEOUT_S)

    def _run(self) -> None:
        monitor, durations_s = self._slot.monitor, deque([0.0], maxlen=3)  # their minimum ignores a single stall
        while not self._fatal_error and (item := self._slot.take(min(durations_s))) is not None:
            self._busy_since = started = time.monotonic()
            try:
                self._work(item)
            except DeviceLostError as error:
                self._fatal_error = error
            except FusionError as error:
                monitor.drop(Fault(Cause.MODEL_ERROR, Level.ERROR, f"the model failed: {one_line(error)}"))
            except Exception as error:  # whatever it was, the next frame may succeed
                if Cause.INTERNAL_ERROR not in (fault.cause for fault in monitor.faults()):
                    log.exception("internal error")
                message = f"internal error, with its traceback in the log: {type(error).__name__}: {one_line(error)}"
                monitor.drop(Fault(Cause.INTERNAL_ERROR, Level.ERROR, message))
            self._busy_since = None
            durations_s.append(time.monotonic() - started)
