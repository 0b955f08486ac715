"""Timing a feature and its plain baseline in turns, so that a machine whose speed drifts slows both alike."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from cascade_fusion_ros.tools.benchmark.speed import Figures, time_runs

Work = Callable[[], object]
_TURNS = 3


class Case(NamedTuple):
    name: str
    work: Work
    baseline: str
    parts: Sequence[Work]  # each is timed alone, and the times are added
    items: int = 1  # frames or steps in one run of each


def time_case(case: Case, seconds: float) -> Figures:
    works = [case.work, *case.parts]
    for work in works:
        work()
    turn_s = seconds / (_TURNS * len(works))
    turns = [[median(time_runs(work, turn_s, 1)) for work in works] for _ in range(_TURNS)]
    own, *parts = (median(times) / case.items for times in zip(*turns, strict=True))
    return {
        "name": case.name,
        "ms": own,
        "baseline": case.baseline,
        "baseline_ms": sum(parts),
        "ratio": own / sum(parts),
    }
