"""Label files that describe one image each: YOLO text, bbGt text and Pascal VOC XML."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.tools.datasets.annotations import (
    IGNORE_FLAGS,
    KAIST_CLASSES,
    Annotation,
    Annotations,
    drawn_size,
    extent,
    from_xywh,
    is_set,
    mark,
)
from cascade_fusion_ros.tools.datasets.classes import Names

LABEL_SUFFIXES = (".txt", ".xml")
DEFAULT_CLASSES = {0: "person", 1: "bicycle", 2: "car"}  # COCO's first three
_MAX_MIB = 4
_BBGT_IGNORE = 10  # the field after the name, the box, the occlusion and the visible part


@contextmanager
def reading(path: Path, max_mib: int) -> Iterator[None]:
    """Turn whatever is wrong with a label file into one message."""
    try:
        if path.stat().st_size > max_mib << 20:
            raise ValueError(f"it is larger than {max_mib} MiB")
        yield
    except (OSError, ValueError, LookupError, RecursionError, ElementTree.ParseError) as error:
        raise InputError(f"cannot read the labels {path}: {one_line(error)}") from error


@contextmanager
def naming(part: str) -> Iterator[None]:
    """Say in which part of a file a fault lies."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{part}: {error} is missing or unknown") from error
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        raise ValueError(f"{part}: {error}") from error


def read_labels(path: Path, names: Names | None = None, guesses: Names = DEFAULT_CLASSES) -> Annotations:
    """`names` are the set's own, where it lists them. Else a number that is not among `guesses` is its own name."""
    with reading(path, _MAX_MIB):
        if path.suffix.lower() == ".xml":
            return _read_voc(path)
        text = path.read_text("utf-8-sig")
        is_bbgt = re.match(r"\s*%\s*bbgt", text, re.IGNORECASE)
        marks = []
        for number, line in enumerate(text.splitlines(), 1):
            if (fields := split_fields(line)) and not (is_bbgt and fields[0].startswith("%")):
                with naming(f"line {number}, {line[:60]!r}"):
                    marks.append(_bbgt_row(fields) if is_bbgt else _yolo_row(line, fields, names, guesses))
        return Annotations(marks) if is_bbgt else Annotations(marks, (1, 1))


def readable_boxes(path: Path) -> list[Box]:
    """None at all from a file that is no label file, or a broken one."""
    with suppress(InputError):
        return [box for box, _ in read_labels(path).marks]
    return []


def split_fields(line: str) -> list[str]:
    """The fields of a line, between spaces, tabs, commas or semicolons, without a # comment."""
    return line.partition("#")[0].replace(";", " ").replace(",", " ").split()


def _yolo_row(line: str, fields: list[str], names: Names | None, guesses: Names) -> Annotation:
    try:
        index, *values = map(float, fields)
    except ValueError:
        index, values = -1, []
    # Decimal commas would pass for the corners of a polygon.
    is_polygon = len(values) >= 6 and len(values) % 2 == 0 and ("." in line or "," not in line)
    in_range = index >= 0 and float(index).is_integer() and all(-0.01 <= value <= 1.01 for value in values)
    if not (in_range and (is_polygon or len(values) == 4)):
        raise ValueError(
            "it is not 'class x y width height' or 'class x y x y x y ...', with fractions from 0 to 1 "
            "and a decimal point"
        )
    if names is not None and index not in names:
        raise ValueError(f"the set's list of classes has no number {index:.0f}")
    name = (names or guesses).get(int(index), str(int(index)))
    x, y, w, h = values[:4]
    corners = extent(values[::2], values[1::2]) if is_polygon else [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
    return mark(name, corners, names.values() if names else ())


def _bbgt_row(fields: list[str]) -> Annotation:
    if not 10 <= len(fields) <= 12:
        raise ValueError("it is not a name and the 9 to 11 numbers of a bbGt row")
    ignored = len(fields) > _BBGT_IGNORE and float(fields[_BBGT_IGNORE]) != 0
    return mark(fields[0], from_xywh(fields[1:5]), KAIST_CLASSES, ignored=ignored)


def _read_voc(path: Path) -> Annotations:
    root = ElementTree.parse(path).getroot()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise ValueError(f"its root is <{root.tag}>, not Pascal VOC's <annotation>")
    from_kaist = "kaist" in f"{root.findtext('folder')} {root.findtext('source/database')}".lower()
    marks = []
    for number, item in enumerate(root.iter("object"), 1):
        with naming(f"object {number}"):
            box = {side.tag: side.text or "" for side in item.iterfind("bndbox/*")}
            sized = "w" in box  # as KAIST's later XML is
            sides = [float(box[tag]) for tag in ("xywh" if sized else ("xmin", "ymin", "xmax", "ymax"))]
            flags = {x.tag: x.text for x in item}
            flags |= {x.findtext("name", "").lower(): x.findtext("value") for x in item.iterfind("attributes/*")}
            marks.append(
                mark(
                    item.findtext("name", ""),
                    from_xywh(sides) if sized else sides,
                    KAIST_CLASSES if from_kaist or sized else (),
                    ignored=any(is_set(flags.get(flag)) for flag in IGNORE_FLAGS),
                )
            )
    return Annotations(marks, drawn_size(root.findtext("size/width"), root.findtext("size/height")))
