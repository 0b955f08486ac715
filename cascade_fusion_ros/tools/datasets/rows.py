"""Text files that hold a table."""

import csv
import math
from pathlib import Path
from typing import NamedTuple

from cascade_fusion_ros.base.errors import InputError, one_line

MAX_TABLE_BYTES = 256 << 20


class TextRow(NamedTuple):
    path: Path
    line: int
    cells: list[str]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")

    def number(self, column: int) -> float:
        if column >= len(self.cells):
            raise self.error(f"it ends after {len(self.cells)} values, and at least {column + 1} are needed")
        try:
            value = float(self.cells[column].replace(",", "."))  # a comma that separates no cells is a decimal one
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"value {column + 1} is {self.cells[column][:40]!r}, but it must be a plain number")
        return value

    def numbers(self, start: int, stop: int) -> list[float]:
        return [self.number(column) for column in range(start, stop)]

    def integer(self, column: int) -> int:
        if not (value := self.number(column)).is_integer():
            raise self.error(f"value {column + 1} is {value:g}, but it must be a whole number")
        return int(value)


def read_rows(path: Path) -> list[TextRow]:
    """Without empty rows and '# ' comments. Semicolons, tabs, commas or spaces separate cells, as in row one."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is larger than {MAX_TABLE_BYTES >> 20} MiB; give one drive's rows at a time")
        lines = enumerate(path.read_text("utf-8-sig").splitlines(), 1)
        filled = {number: line for number, line in lines if line.strip(" \t,;#") and not line.startswith("# ")}
        first = next(iter(filled.values()), "").strip()
        separator = next((x for x in ";\t," if x in first), " ")
        table = csv.reader(filled.values(), delimiter=separator, skipinitialspace=True, strict=True)
        return [TextRow(path, number, _trimmed(cells)) for number, cells in zip(filled, table, strict=False)]
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as that") from error
    except (OSError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {one_line(error)}") from error


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells
