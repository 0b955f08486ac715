"""The labels of one image, whatever their format."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.images import Size

ANY_CLASS = ""  # the name of an ignored region that holds for every class
IGNORE_FLAGS = ("iscrowd", "is_crowd", "crowd", "ignore", "difficult")
KAIST_CLASSES = ("person", "people", "person?", "cyclist")
_IGNORE_NAMES = ("ignore", "ignored", "__ignore__", "ignored regions", "dontcare")


class Annotation(NamedTuple):
    box: Box
    ignored: bool  # a crowd or a doubtful object: to find it is no hit, and to miss it no miss


class Annotations(NamedTuple):
    marks: Sequence[Annotation] = ()
    size: tuple[float, float] = (0, 0)  # of the image that they were drawn on; 0 where the file does not say

    def on_image(self, size: Size) -> list[Annotation]:
        """Boxes follow the image if it was resized after labelling."""
        x, y = (actual / (drawn or actual) for actual, drawn in zip(size, self.size, strict=True))
        return [Annotation(box.scaled(x, y), ignored) for box, ignored in self.marks]


def drawn_size(width: str | float | None, height: str | float | None) -> tuple[float, float]:
    size = float(width or 0), float(height or 0)
    if not all(0 <= side < math.inf for side in size):
        raise ValueError(f"{width} by {height} is no image size")
    return size


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def extent(xs: Iterable[float], ys: Iterable[float]) -> list[float]:
    """The corners of the box around some points."""
    xs, ys = sorted(xs), sorted(ys)
    return [xs[0], ys[0], xs[-1], ys[-1]] if all(map(math.isfinite, xs + ys)) else [math.nan] * 4


def from_xywh(values: Iterable[str | float]) -> list[float]:
    left, top, width, height = map(float, values)
    return [left, top, left + width, top + height]


def mark(name: str, corners: Sequence[float], classes: Collection[str] = (), *, ignored: bool = False) -> Annotation:
    """One object. `classes` are all the set's names in lower case, which tell whether 'people' is one or a crowd."""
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
