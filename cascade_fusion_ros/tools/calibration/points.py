"""Reading point pairs that someone picked in both cameras' images."""

import re
from pathlib import Path

import numpy as np

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.tools.datasets.labels import split_fields

COLUMNS = ["thermal_x", "thermal_y", "visible_x", "visible_y"]
_MAX_BYTES = 1 << 20


def read_points(path: Path, visible: Size, thermal: Size) -> tuple[Array, Array]:
    """Thermal and visible pixels, each (N, 2). A header line may give the columns in another order, among others."""
    rows, header = [], COLUMNS
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is larger than 1 MiB")
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            fields = split_fields(re.sub(r"(thermal|visible)[ -]", r"\1_", line.lower().replace('"', " ")))
            if set(fields) >= set(COLUMNS):
                header = fields
            elif fields:
                rows.append(_row(fields, header, (*thermal, *visible), number))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the points {path}: {one_line(error)}") from error
    points = np.reshape(rows, (-1, 4))
    return points[:, :2], points[:, 2:]


def _row(fields: list[str], header: list[str], limits: tuple[int, ...], number: int) -> list[float]:
    try:
        row = [float(fields[header.index(name)]) for name in COLUMNS] if len(fields) == len(header) else []
    except ValueError:
        row = []
    if not row:
        raise ValueError(f"line {number} is not '{' '.join(header)}', in numbers with a decimal point")
    for name, value, limit in zip(COLUMNS, row, limits, strict=True):
        if not -1 <= value <= limit:
            raise ValueError(f"line {number}: {name} {value:g} lies outside the image's {limit} pixels")
    return row
