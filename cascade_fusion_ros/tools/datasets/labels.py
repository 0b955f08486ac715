"""The labels of one image, and the formats that have a file for each image: YOLO, bbGt and Pascal VOC."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.base.images import Size

ANY_CLASS = ""  # the name of an ignored region that holds for every class
IGNORE_FLAGS = ("iscrowd", "is_crowd", "crowd", "ignore", "difficult")
MODEL_LABELLED = "model-labelled by cascade-fusion"  # CVAT's meta/source, which its exports do not carry over
_KAIST_CLASSES = ("person", "people", "person?", "cyclist")
_IGNORE_NAMES = ("ignore", "ignored", "__ignore__", "ignored regions", "dontcare")
_DEFAULT_CLASSES = {0: "person", 1: "bicycle", 2: "car"}  # COCO's first three
_MAX_MIB = 4
_BBGT_IGNORE_FIELD = 10  # after the name, the box, the occlusion and the visible part

ClassNames = Mapping[int, str]


class Annotation(NamedTuple):
    box: Box
    ignored: bool  # a crowd or a doubtful object: it counts neither as a miss nor as a false positive


class Annotations(NamedTuple):
    objects: Sequence[Annotation] = ()
    size: tuple[float, float] = (0, 0)  # of the image that they were drawn on; 0 where the file does not say

    def on_image(self, size: Size) -> list[Annotation]:
        """Boxes follow the image if it was resized after labelling."""
        x, y = (actual / (drawn or actual) for actual, drawn in zip(size, self.size, strict=True))
        return [Annotation(box.scaled(x, y), ignored) for box, ignored in self.objects]


def drawn_size(width: str | float | None, height: str | float | None) -> tuple[float, float]:
    size = float(width or 0), float(height or 0)
    if not all(0 <= side < math.inf for side in size):
        raise ValueError(f"{width} by {height} is no image size")
    return size


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def bounding_box(xs: Iterable[float], ys: Iterable[float]) -> list[float]:
    """The corners of the box around some points."""
    xs, ys = sorted(xs), sorted(ys)
    return [xs[0], ys[0], xs[-1], ys[-1]] if all(map(math.isfinite, xs + ys)) else [math.nan] * 4


def from_xywh(values: Iterable[str | float]) -> list[float]:
    left, top, width, height = map(float, values)
    return [left, top, left + width, top + height]


def make_object(
    name: str, corners: Sequence[float], classes: Collection[str] = (), *, ignored: bool = False
) -> Annotation:
    """`classes` are all the set's names in lower case, which tell whether 'people' is one person or a crowd."""
    left, top, right, bottom = corners
    name = name.strip().lower()
    if not (name and all(map(math.isfinite, corners)) and right >= left and bottom >= top):
        raise ValueError("it needs a name, and a box whose width and height are not negative")
    crowd = name == "crowd" or (name == "people" and "person" in classes)
    if crowd or name.startswith("person?") or (name == "cyclist" and "person?" in classes):
        return Annotation(Box("person", left, top, right, bottom), True)
    if name in _IGNORE_NAMES:
        return Annotation(Box(ANY_CLASS, left, top, right, bottom), True)
    return Annotation(Box(class_key(name), left, top, right, bottom), ignored)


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
def in_part(part: str) -> Iterator[None]:
    """Add the part of the file that is being read to an error's message."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{part}: {error} is missing or unknown") from error
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        raise ValueError(f"{part}: {error}") from error


def read_labels(path: Path, names: ClassNames | None = None, *, person_only: bool = False) -> Annotations:
    """Without `names`, the default classes apply, or with `person_only` just class 0. Others go by their numbers."""
    guesses = {0: "person"} if person_only else _DEFAULT_CLASSES
    with reading(path, _MAX_MIB):
        if path.suffix.lower() == ".xml":
            return _read_voc(path)
        text = path.read_text("utf-8-sig")
        is_bbgt = re.match(r"\s*%\s*bbgt", text, re.IGNORECASE)
        objects = []
        for number, line in enumerate(text.splitlines(), 1):
            if (fields := split_fields(line)) and not (is_bbgt and fields[0].startswith("%")):
                with in_part(f"line {number}, {line[:60]!r}"):
                    objects.append(_bbgt_row(fields) if is_bbgt else _yolo_row(line, fields, names, guesses))
        return Annotations(objects) if is_bbgt else Annotations(objects, (1, 1))


def readable_boxes(path: Path) -> list[Box]:
    """The boxes in a file, or none if it is broken or not a label file."""
    with suppress(InputError):
        return [box for box, _ in read_labels(path).objects]
    return []


def split_fields(line: str) -> list[str]:
    """The fields of a line, between spaces, tabs, commas or semicolons, without a # comment."""
    return line.partition("#")[0].replace(";", " ").replace(",", " ").split()


def _yolo_row(line: str, fields: list[str], names: ClassNames | None, guesses: ClassNames) -> Annotation:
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
    corners = bounding_box(values[::2], values[1::2]) if is_polygon else [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
    return make_object(name, corners, names.values() if names else ())


def _bbgt_row(fields: list[str]) -> Annotation:
    if not 10 <= len(fields) <= 12:
        raise ValueError("it is not a name and the 9 to 11 numbers of a bbGt row")
    ignored = len(fields) > _BBGT_IGNORE_FIELD and float(fields[_BBGT_IGNORE_FIELD]) != 0
    return make_object(fields[0], from_xywh(fields[1:5]), _KAIST_CLASSES, ignored=ignored)


def _read_voc(path: Path) -> Annotations:
    root = ElementTree.parse(path).getroot()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise ValueError(f"its root is <{root.tag}>, not Pascal VOC's <annotation>")
    from_kaist = "kaist" in f"{root.findtext('folder')} {root.findtext('source/database')}".lower()
    objects = []
    for number, item in enumerate(root.iter("object"), 1):
        with in_part(f"object {number}"):
            box = {side.tag: side.text or "" for side in item.iterfind("bndbox/*")}
            sized = "w" in box  # as KAIST's later XML is
            sides = [float(box[tag]) for tag in ("xywh" if sized else ("xmin", "ymin", "xmax", "ymax"))]
            flags = {x.tag: x.text for x in item}
            flags |= {x.findtext("name", "").lower(): x.findtext("value") for x in item.iterfind("attributes/*")}
            corners, classes = from_xywh(sides) if sized else sides, _KAIST_CLASSES if from_kaist or sized else ()
            ignored = any(is_set(flags.get(flag)) for flag in IGNORE_FLAGS)
            objects.append(make_object(item.findtext("name", ""), corners, classes, ignored=ignored))
    return Annotations(objects, drawn_size(root.findtext("size/width"), root.findtext("size/height")))
