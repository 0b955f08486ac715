"""Writing a set of pairs that CVAT imports, and that this package reads as it is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import staged
from cascade_fusion_ros.base.images import Array, compress, fit, resize, size_of, to_grey
from cascade_fusion_ros.cameras.frames import CAMERAS
from cascade_fusion_ros.datasets.catalogues import MODEL_LABELLED

# CVAT's own names. The pictures to draw on are the fused ones.
ANNOTATIONS = "annotations.xml"
PICTURES = "images"

_THUMBNAIL_SIDE = 80
_CHANGED_LEVELS = 16
_CHANGED_SHARE = 0.002  # a distant person who has taken a step or two


class Novelty:
    """Tells whether a pair differs from the last one that did. Noise and a change of exposure do not count."""

    def __init__(self) -> None:
        self._last: list[Array] = []

    def __call__(self, *images: Array) -> bool:
        small = [resize(to_grey(x), fit(size_of(x), _THUMBNAIL_SIDE)).astype(np.float32) for x in images]
        if self._last and not any(map(_differ, self._last, small)):
            return False
        self._last = small
        return True


def _differ(old: Array, new: Array) -> bool:
    if old.shape != new.shape:
        return True
    gain = (float(new.mean()) + 1) / (float(old.mean()) + 1)
    return bool(np.mean(cv2.absdiff(old * gain, new) > _CHANGED_LEVELS) >= _CHANGED_SHARE)


class SetWriter:
    """Each pair goes to disk at once, so memory does not grow."""

    def __init__(self, folder: Path, annotations: IO[str] | None) -> None:
        self._folder, self._annotations = folder, annotations
        self.pairs = self.boxes = 0

    def add(self, stamp_ns: int, visible: Array, thermal: Array, fused: Array, boxes: Sequence[Box]) -> None:
        # CVAT sorts a task's images by name, and falls back on the id where it does not know a name.
        name = f"{self.pairs:06d}_{stamp_ns}.png"
        for folder, image in (("visible", visible), ("thermal", thermal), (PICTURES, fused)):
            (self._folder / folder / name).write_bytes(compress(image, ".png"))
        if self._annotations:
            width, height = size_of(fused)
            entry = ElementTree.Element("image", id=str(self.pairs), name=name, width=str(width), height=str(height))
            for box in boxes:
                sides = dict(zip(("xtl", "ytl", "xbr", "ybr"), (f"{x:.2f}" for x in box[1:5]), strict=True))
                ElementTree.SubElement(entry, "box", sides, label=box.name, source="auto", occluded="0", z_order="0")
            self._annotations.write(_text(entry))
        self.pairs += 1
        self.boxes += len(boxes)


def _text(element: ElementTree.Element) -> str:
    ElementTree.indent(element, level=1)
    return f"  {ElementTree.tostring(element, 'unicode')}\n"


@contextmanager
def _annotations(path: Path, classes: Sequence[str]) -> Iterator[IO[str]]:
    meta = ElementTree.Element("meta")
    ElementTree.SubElement(meta, "source").text = MODEL_LABELLED
    task = ElementTree.SubElement(meta, "task")
    ElementTree.SubElement(task, "mode").text = "annotation"
    labels = ElementTree.SubElement(task, "labels")
    for name in classes:
        ElementTree.SubElement(ElementTree.SubElement(labels, "label"), "name").text = name
    with path.open("w", encoding="utf-8") as file:
        file.write(f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n{_text(meta)}')
        yield file
        file.write("</annotations>\n")


@contextmanager
def write_set(folder: Path, classes: Sequence[str] | None) -> Iterator[SetWriter]:
    """The set appears whole or not at all. Without `classes` it has no labels, which is not the same as no people."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, so a set cannot replace it")
    with staged(folder.resolve()) as draft:
        for name in (*CAMERAS, PICTURES):
            (draft / name).mkdir(parents=True)
        with nullcontext() if classes is None else _annotations(draft / ANNOTATIONS, classes) as annotations:
            yield SetWriter(draft, annotations)
