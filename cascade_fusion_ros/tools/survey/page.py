"""One page that needs no network: the moments worth a look, and each bag's timeline."""

import heapq
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

import jinja2

from cascade_fusion_ros.tools.survey.provenance import Summary, read_summary

_MOST_MOMENTS = 24
_URGENT_S = 4.0  # with more time than this to a collision, distance says more
_CELLS = 120  # of a timeline, so that a long bag makes the page no larger


def _urgency(track: Summary) -> tuple[float, float, float]:
    time_s, distance_m = (math.inf if x is None else x for x in (track["time_to_collision_s"], track["distance_m"]))
    return time_s if time_s < _URGENT_S else math.inf, distance_m, -track["height"]


def _tracks(name: str, summary: Summary) -> Iterator[Summary]:
    for track in summary["people"] + summary["others"]:
        yield track | {"bag": name, "urgent": math.isfinite(_urgency(track)[0])}


def _cells(spans: Iterable[tuple[float, float, Summary]], seconds: float) -> list[tuple[Summary | None, int]]:
    """From left to right: what to show, and over how many cells. A later span lies over an earlier one."""
    cells: list[Summary | None] = [None] * _CELLS
    for start_s, end_s, item in spans:
        first, last = (min(max(int(_CELLS * x / (seconds or 1)), 0), _CELLS - 1) for x in (start_s, end_s))
        cells[first : last + 1] = [item] * (last + 1 - first)
    return [(item, len(list(same))) for item, same in groupby(cells)]


def _with_timeline(name: str, summary: Summary) -> Summary:
    tracks = sorted(_tracks(name, summary), key=_urgency, reverse=True)
    faults = sorted(summary["faults"], key=lambda x: x["level"] == "ERROR")
    return summary | {
        "name": name,
        "track_cells": _cells(((x["first_s"], x["last_s"], x) for x in tracks), summary["seconds"]),
        "fault_cells": _cells(((x["start_s"], x["end_s"], x) for x in faults), summary["seconds"]),
    }


def write_page(path: Path, top: Path, names: Sequence[str], broken: Mapping[str, str], settings: Summary) -> None:
    """`names` are the bags that have results in `top`. One summary is held at a time."""

    def moments(*, in_metres: bool) -> list[Summary]:
        tracks = (track for name in names for track in _tracks(name, read_summary(top / name)))
        return heapq.nsmallest(
            _MOST_MOMENTS, (x for x in tracks if (x["distance_m"] is not None) == in_metres), _urgency
        )

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["link"] = lambda name: quote(os.fsencode(name))
    page = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).generate(
        names=names,
        broken=broken,
        settings=settings,
        urgent_s=_URGENT_S,
        in_metres=moments(in_metres=True),
        in_pixels=moments(in_metres=False),
        bags=(_with_timeline(name, read_summary(top / name)) for name in names),
    )
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(page)
