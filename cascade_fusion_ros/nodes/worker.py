"""A thread that always works on the newest input, so that a slow model never builds a queue."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import DeviceLostError, FusionError, one_line
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor

log = logging.getLogger(__name__)

Item = TypeVar("Item")
_MOST_ITEMS = 2  # the last pair before a bag loops comes together with the first one after
_STOP_TIMEOUT_S = 20.0


class Slot(Generic[Item]):
    """The latest value, between two threads. While it is closed, what is put into it is gone."""

    def __init__(self) -> None:
        self.monitor = Monitor()  # the taker's
        self._changed = threading.Condition()
        self._items: list[Item] = []
        self._open = False

    def set_open(self, is_open: bool) -> None:
        with self._changed:
            self._open, self._items = is_open, []
            self._changed.notify()

    def put(self, items: Sequence[Item]) -> None:
        """Replace whatever is waiting."""
        with self._changed:
            if not (items and self._open):
                return
            self.monitor.record("input")
            for _ in range(len(self._items) + max(0, len(items) - _MOST_ITEMS)):
                self.monitor.skip(Cause.BUSY)
                self.monitor.record("busy")
            self._items = list(items[-_MOST_ITEMS:])
            self._changed.notify()

    def take(self) -> Item | None:
        """Waits for a value. None once it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or not self._open)
            return self._items.pop(0) if self._open else None


class Worker(Generic[Item]):
    def __init__(self, slot: Slot[Item], work: Callable[[Item], None]) -> None:
        self._slot, self._work = slot, work
        self._started: float | None = None
        self._lost: DeviceLostError | None = None
        slot.set_open(True)
        self._thread = threading.Thread(target=self._run, name="inference", daemon=True)
        self._thread.start()

    @property
    def busy_s(self) -> float:
        """How long the present item has taken."""
        started = self._started
        return 0.0 if started is None else time.monotonic() - started

    def check(self) -> None:
        """Raises, on the caller's thread, what the process cannot survive."""
        if self._lost:
            raise self._lost

    def stop(self) -> None:
        self._slot.set_open(False)
        self._thread.join(_STOP_TIMEOUT_S)

    def _run(self) -> None:
        monitor = self._slot.monitor
        while not self._lost and (item := self._slot.take()) is not None:
            self._started = time.monotonic()
            try:
                self._work(item)
            except DeviceLostError as error:
                self._lost = error
            except FusionError as error:
                monitor.drop(Fault(Cause.MODEL_ERROR, Level.ERROR, f"the model failed: {one_line(error)}"))
            except Exception as error:  # whatever it was, the next frame may succeed
                if Cause.INTERNAL_ERROR not in (fault.cause for fault in monitor.faults()):
                    log.exception("internal error")
                message = f"internal error, with its traceback in the log: {type(error).__name__}: {one_line(error)}"
                monitor.drop(Fault(Cause.INTERNAL_ERROR, Level.ERROR, message))
            self._started = None
