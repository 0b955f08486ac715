"""Counts, rates and named faults: what diagnostics and the summary of a conversion are made from."""

import math
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from enum import IntEnum
from itertools import islice, pairwise
from statistics import median
from typing import NamedTuple

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError

SILENCE_S = 1.5  # without a frame, a stream has stopped
SILENT_PERIODS = 2.2  # unless it is so slow that this many of its periods are longer; one lost frame is no silence
_PERIOD_EVENTS, _MIN_PERIOD_EVENTS = 8, 3
_WINDOW_S = 2.0  # of rates and medians, and how long a passing fault is shown
_SAMPLES = 120  # that are kept of each event

Events = deque[tuple[float, float]]  # the time and the value of each


class Level(IntEnum):
    OK = 0
    WARN = 1
    ERROR = 2


class Fault(NamedTuple):
    cause: Cause
    level: Level
    message: str
    subject: str = ""  # the camera or the input that it is about

    @property
    def name(self) -> str:
        """It stays the same while the figures in the message change."""
        return _name(self.cause, self.subject)


def _name(cause: Cause, subject: str) -> str:
    return f"{subject}_{cause.value}" if subject else cause.value


def _period_s(events: Events) -> float | None:
    times = [when for when, _ in islice(reversed(events), _PERIOD_EVENTS)]
    return median(after - before for after, before in pairwise(times)) if len(times) >= _MIN_PERIOD_EVENTS else None


def _is_silence(wait_s: float, events: Events) -> bool:
    return wait_s > SILENCE_S and wait_s > SILENT_PERIODS * (_period_s(events) or 0)


class Monitor:
    """Safe to use from several threads."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._drops: Counter[str] = Counter()
        self._events: defaultdict[str, Events] = defaultdict(lambda: deque(maxlen=_SAMPLES))
        self._totals: defaultdict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
        self._unbroken_since: dict[str, float] = {}
        self._faults: dict[str, tuple[float, Fault]] = {}  # by name, with the time at which each ends

    def record(self, name: str, value: float = 0.0) -> None:
        """Count an event, such as a frame, with a value that was measured for it."""
        with self._lock:
            self._counts[name] += 1
            total, most = self._totals[name]
            self._totals[name] = total + value, max(most, value)
            now, events = self._clock(), self._events[name]
            if not events or _is_silence(now - events[-1][0], events):
                self._unbroken_since[name] = now
            events.append((now, value))

    def skip(self, cause: Cause, subject: str = "") -> None:
        """Count a lost frame."""
        with self._lock:
            self._drops[_name(cause, subject)] += 1

    def warn(self, fault: Fault) -> None:
        """A fault that lasts for two seconds."""
        with self._lock:
            self._faults[fault.name] = self._clock() + _WINDOW_S, fault

    def set_fault(self, key: str, fault: Fault | None) -> None:
        """A fault that lasts until another, or None, is set under the same key."""
        with self._lock:
            if fault:
                self._faults[key] = math.inf, fault
            else:
                self._faults.pop(key, None)

    def drop(self, fault: Fault) -> None:
        """A frame that was lost by a fault."""
        self.skip(fault.cause, fault.subject)
        self.warn(fault)

    def drop_frame(self, error: FrameError, subject: str, topic: str) -> None:
        self.drop(Fault(error.cause, Level.WARN, f"dropped a frame of {topic}: {error}", subject))

    def count(self, name: str) -> int:
        return self._counts[name]

    def overall(self, name: str) -> tuple[float, float]:
        """The mean and the largest of all values."""
        with self._lock:
            total, most = self._totals[name]
            return total / max(1, self._counts[name]), most

    def drops(self) -> dict[str, int]:
        with self._lock:
            return dict(sorted(self._drops.items()))

    def faults(self) -> list[Fault]:
        with self._lock:
            return [fault for end, fault in self._faults.values() if self._clock() <= end]

    def _recent(self, name: str) -> list[tuple[float, float]]:
        with self._lock:
            start = self._clock() - _WINDOW_S
            return [event for event in self._events[name] if event[0] > start]

    def rate_hz(self, name: str) -> float:
        events = self._recent(name)
        span = events[-1][0] - events[0][0] if events else 0
        return (len(events) - 1) / span if span else len(events) / _WINDOW_S

    def typical(self, name: str) -> float | None:
        """The median of the recent values."""
        events = self._recent(name)
        return median(value for _, value in events) if events else None

    def age_s(self, name: str) -> float | None:
        with self._lock:
            return self._clock() - self._events[name][-1][0] if self._events[name] else None

    def period_s(self, name: str) -> float | None:
        """The median time between the last few events, however long ago they were."""
        with self._lock:
            return _period_s(self._events[name])

    def is_silence(self, name: str, wait_s: float) -> bool:
        """Whether a wait this long means that these events have stopped."""
        with self._lock:
            return _is_silence(wait_s, self._events[name])

    def flowing_s(self, name: str) -> float:
        """For how long these events have come without a silence. It is 0 during one."""
        age_s = self.age_s(name)
        if age_s is None or self.is_silence(name, age_s):
            return 0.0
        return self._clock() - age_s - self._unbroken_since[name]
