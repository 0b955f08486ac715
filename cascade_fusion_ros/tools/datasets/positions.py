"""A user's own table of where people stood: measured with a tape, a lidar or a satellite receiver."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.drive_labels import TruePosition, frame_index
from cascade_fusion_ros.tools.datasets.rows import TextRow, read_rows

_COLUMNS = {"frame": "frame", "times": "time", "time": "time", "xm": "x", "x": "x", "ym": "y", "y": "y", "id": "id"}
_FARTHEST_M = 500


class Measurement(NamedTuple):
    when: float  # a frame from 0, or seconds
    id: int | None
    x: float
    y: float


class Measurements(NamedTuple):
    path: Path
    rows: list[Measurement]
    timed: bool

    def places(self, times_s: Sequence[float]) -> list[TruePosition]:
        """At the frames with these times. Someone who was measured more often has their nearest measurement."""
        clock = np.array(times_s) if self.timed else np.arange(len(times_s))
        start = clock[0] if max(row.when for row in self.rows) < clock[0] else 0  # they count from the first frame
        reach = 0.501 * float(np.median(np.diff(clock))) if len(clock) > 1 else 0
        order, whens = np.argsort(clock), start + np.array([row.when for row in self.rows])
        frames = order[np.searchsorted((clock[order][1:] + clock[order][:-1]) / 2, whens)]
        misses, places = np.abs(clock[frames] - whens), dict[object, TruePosition]()
        for index in np.argsort(misses, kind="stable")[: np.count_nonzero(misses <= reach)]:
            place = TruePosition(int(frames[index]), *self.rows[index][1:])
            places.setdefault(place if place.id is None else (place.frame, place.id), place)
        if not places:
            raise InputError(
                f"no row of {self.path} falls within the recording's {len(clock)} frames, which last from "
                f"{times_s[0]:.2f} to {times_s[-1]:.2f} s"
            )
        return list(places.values())


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def _columns(header: TextRow) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, title in enumerate(header.cells):
        name = _COLUMNS.get(_plain(title))
        if name and columns.setdefault(name, index) != index:
            raise header.error(f"two columns give {name}; remove one")
    if not (columns.keys() >= {"x", "y"} and columns.keys() & {"frame", "time"}):
        found = ", ".join(header.cells)[:100]
        raise header.error(f"the header must name the columns frame or time_s, x_m and y_m, and it has {found}")
    return columns


def read_measurements(path: Path) -> Measurements:
    if len(rows := read_rows(path)) < 2:
        raise InputError(f"{path} needs a header, such as 'time_s,id,x_m,y_m', and a row for each measurement")
    header, columns, measured = rows[0], _columns(rows[0]), []
    ids: dict[str, int] = {}
    for row in rows[1:]:
        if len(row.cells) > len(header.cells):
            raise row.error("it has more values than the header; with decimal commas, part the values by semicolons")
        when = frame_index(row, columns["frame"], 1) if "frame" in columns else row.number(columns["time"])
        name = dict(enumerate(row.cells)).get(columns.get("id", -1))
        x, y = row.number(columns["x"]), row.number(columns["y"])
        if not 0 < np.hypot(x, y) <= _FARTHEST_M:
            raise row.error(f"({x:g}, {y:g}) is no place in sight; give metres from the vehicle's base frame")
        measured.append(Measurement(when, ids.setdefault(_plain(name), len(ids)) if name else None, x, y))
    return Measurements(path, measured, "frame" not in columns)
