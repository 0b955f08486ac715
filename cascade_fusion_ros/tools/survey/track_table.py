"""A survey's tracks.csv, which has one row for each track in each frame."""

import csv
import math
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.pipeline.result import Result

FORMAT_VERSION = 2  # of tracks.csv and summary.json
TRACKS = "tracks.csv"
COLUMNS = (
    *("time_s", "stamp_ns", "id", "class", "sighted", "score", "left", "top", "right", "bottom"),
    *("x_m", "y_m", "z_m", "vx_m_s", "vy_m_s", "distance_m", "range_sigma_m", "time_to_collision_s", "format_version"),
    *("range_source", "vehicle_speed_m_s"),  # format 1 lacks these
)
_FORMULA_STARTS = ("=", "+", "-", "@")


class Measurement(NamedTuple):
    """A row of a track that was detected in its frame, and not merely predicted. What is unknown is None."""

    id: int
    time_s: float
    stamp_ns: int
    box: Box
    position: complex | None  # x + iy in the base frame, in metres
    velocity: complex  # relative to the vehicle, in m/s; 0 if it is unknown
    distance_m: float | None
    time_to_collision_s: float | None
    vehicle_speed_m_s: float | None


def rounded(value: float | None) -> float | None:
    """A number as a survey stores it: with three decimals, or None if it is unknown or infinite."""
    return round(float(value), 3) if value is not None and math.isfinite(value) else None


def rows_of(result: Result, time_s: float, vehicle_speed_m_s: float | None) -> Iterator[list[object]]:
    for track in result.tracks or ():
        # A class name comes from the weights file, and a spreadsheet must not run it as a formula.
        name = f"'{track.name}" if track.name.lstrip().startswith(_FORMULA_STARTS) else track.name
        metric: list[float | None] = [None] * 8
        range_source = None
        if result.in_base_frame and track.position is not None and track.velocity is not None:
            metric = [*track.position, *track.velocity[:2], track.distance, track.range_sigma_m]
            metric.append(track.time_to_collision_s)
            range_source = track.range_source
        yield [
            *(rounded(time_s), result.capture.header.stamp_ns, track.id, name, int(track.sighted)),
            *map(rounded, [track.score, *track.box[1:5], *metric]),
            *(FORMAT_VERSION, range_source, rounded(vehicle_speed_m_s)),
        ]


def read_frames(folder: Path) -> Iterator[list[Measurement]]:
    """The measurements of each frame that has any, from a table of any format."""
    try:
        with (folder / TRACKS).open(newline="", encoding="utf-8-sig") as file:
            measurements = (_measurement(row) for row in csv.DictReader(file) if row["sighted"] == "1")
            for _, frame in groupby(measurements, key=lambda x: (x.time_s, x.stamp_ns)):
                yield list(frame)
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        raise InputError(f"{folder / TRACKS} was changed, perhaps by a spreadsheet: {one_line(error)}") from error


def _measurement(row: dict[str, str]) -> Measurement:
    def optional(column: str) -> float | None:
        return float(row[column]) if row.get(column) else None

    left, top, right, bottom, score = (float(row[x]) for x in ("left", "top", "right", "bottom", "score"))
    return Measurement(
        int(row["id"]),
        float(row["time_s"]),
        int(row["stamp_ns"]),
        Box(row["class"], left, top, right, bottom, score),
        complex(float(row["x_m"]), float(row["y_m"])) if row["x_m"] else None,
        complex(optional("vx_m_s") or 0, optional("vy_m_s") or 0),
        optional("distance_m"),
        optional("time_to_collision_s"),
        optional("vehicle_speed_m_s"),
    )
