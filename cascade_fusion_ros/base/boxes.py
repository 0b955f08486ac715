"""Bounding boxes and their class names."""

from collections.abc import Sequence
from typing import NamedTuple

from cascade_fusion_ros.base.errors import InputError

_SYNONYMS = {"people": "person", "pedestrian": "person", "pedestrians": "person", "persons": "person"}


class Box(NamedTuple):
    """A bounding box in pixels: a detection, or a ground-truth label with a score of 1."""

    name: str
    left: float
    top: float
    right: float
    bottom: float
    score: float = 1.0
    id: int | None = None  # The ID of its track, if it has one.

    @property
    def xywh(self) -> list[float]:
        return [self.left, self.top, self.right - self.left, self.bottom - self.top]

    def scaled(self, x: float, y: float) -> "Box":
        return self._replace(left=self.left * x, top=self.top * y, right=self.right * x, bottom=self.bottom * y)


def class_key(name: str) -> str:
    """The form in which class names are compared: data sets spell 'person' in several ways."""
    key = name.strip().lower()
    return _SYNONYMS.get(key, key)


def is_person_class(name: str) -> bool:
    return class_key(name) == "person"


def find_classes(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The indices of the wanted classes among a detector's class names."""
    keys = [class_key(name) for name in names]
    if [class_key(name) for name in wanted] == ["all"]:
        return list(range(len(names)))
    for name in wanted:
        if class_key(name) not in keys:
            raise InputError(f"the detector has no class '{name}'; it has {', '.join(names[:100])}")
    return sorted({keys.index(class_key(name)) for name in wanted})
