"""A user's own table of people's true positions, measured with a tape, a lidar or a satellite receiver."""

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
_MAX_RANGE_M = 500


class PositionRow(NamedTuple):
    when: float  # a frame from 0, or seconds
    id: int | None
    x: float
    y: float


class PositionTable(NamedTuple):
    path: Path
    rows: list[PositionRow]
    timed: bool

    def positions(self, times_s: Sequence[float]) -> list[TruePosition]:
        """The positions at the frames with these times. Of several rows for one person, the nearest in time counts."""
        clock = np.array(times_s) if self.timed else np.arange(len(times_s))
        start = clock[0] if max(row.when for row in self.rows) < clock[0] else 0  # they count from the first frame
        tolerance = 0.501 * float(np.median(np.diff(clock))) if len(clock) > 1 else 0
        order, times = np.argsort(clock), start + np.array([row.when for row in self.rows])
        frames = order[np.searchsorted((clock[order][1:] + clock[order][:-1]) / 2, times)]
        offsets, positions = np.abs(clock[frames] - times), dict[object, TruePosition]()
        for index in np.argsort(offsets, kind="stable")[: np.count_nonzero(offsets <= tolerance)]:
            truth = TruePosition(int(frames[index]), *self.rows[index][1:])
            positions.setdefault(truth if truth.id is None else (truth.frame, truth.id), truth)
        if not positions:
            raise InputError(
                f"no row of {self.path} falls within the recording's {len(clock)} frames, which last from "
                f"{times_s[0]:.2f} to {times_s[-1]:.2f} s"
            )
        return list(positions.values())


def _normalised(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


def _columns(header: TextRow) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, title in enumerate(header.cells):
        name = _COLUMNS.get(_normalised(title))
        if name and columns.setdefault(name, index) != index:
            raise header.error(f"two columns give {name}; remove one")
    if not (columns.keys() >= {"x", "y"} and columns.keys() & {"frame", "time"}):
        found = ", ".join(header.cells)[:100]
        raise header.error(f"the header must name the columns frame or time_s, x_m and y_m, and it has {found}")
    return columns


def read_positions(path: Path) -> PositionTable:
    if len(rows := read_rows(path)) < 2:
        raise InputError(f"{path} needs a header, such as 'time_s,id,x_m,y_m', and a row for each measurement")
    header, columns, measured = rows[0], _columns(rows[0]), []
    ids: dict[str, int] = {}
    for row in rows[1:]:
        if len(row.cells) > len(header.cells):
            raise row.error(
                "it has more values than the header; with decimal commas, separate the values by semicolons"
            )
        when = frame_index(row, columns["frame"], 1) if "frame" in columns else row.number(columns["time"])
        name = dict(enumerate(row.cells)).get(columns.get("id", -1))
        x, y = row.number(columns["x"]), row.number(columns["y"])
        if not 0 < np.hypot(x, y) <= _MAX_RANGE_M:
            raise row.error(f"({x:g}, {y:g}) is not a position in sight; give metres from the vehicle's base frame")
        measured.append(PositionRow(when, ids.setdefault(_normalised(name), len(ids)) if name else None, x, y))
    return PositionTable(path, measured, "frame" not in columns)
