"""Writing a data set in the layout that CVAT imports, which `train` and `evaluate` also read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, compress, fit, read_image, resize, size_of, to_grey
from cascade_fusion_ros.tools.datasets.labels import MODEL_LABELLED

ANNOTATIONS = "annotations.xml"  # CVAT's own name

_THUMBNAIL_SIDE = 80
_CHANGED_LEVELS = 16  # a thumbnail's pixel has changed if it differs by more grey levels
_CHANGED_FRACTION = 0.002  # of the pixels, as when a distant person has taken a step or two
_IGNORE_ATTRIBUTE = {
    "name": "ignore", "mutable": "False", "input_type": "checkbox", "default_value": "false", "values": "false",
}  # fmt: skip


class Example(NamedTuple):
    stamp_ns: int
    images: Mapping[str, Array]  # by camera
    fused: Array
    boxes: Sequence[Box]
    ignored: Sequence[Box] = ()  # regions that count neither as an object nor as background


class Novelty:
    """Tells whether a pair differs from the last one that did. Noise and a change of exposure do not count."""

    def __init__(self) -> None:
        self._last: list[Array] = []

    def __call__(self, *images: Array) -> bool:
        small = list(map(_thumbnail, images))
        if self._last and not any(map(_differ, self._last, small)):
            return False
        self._last = small
        return True


def _thumbnail(image: Array) -> Array:
    return resize(to_grey(image), fit(size_of(image), _THUMBNAIL_SIDE)).astype(np.float32)


def _differ(old: Array, new: Array) -> bool:
    if old.shape != new.shape:
        return True
    gain = (float(new.mean()) + 1) / (float(old.mean()) + 1)
    return bool(np.mean(cv2.absdiff(old * gain, new) > _CHANGED_LEVELS) >= _CHANGED_FRACTION)


class ExistingFrames:
    """The frames already in a set. Added again, their model-labelled boxes would contradict corrected ones."""

    def __init__(self, root: Path) -> None:
        self._paths: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for path in root.rglob("*_*.png"):
            self._paths[path.parent.name, path.stem.rpartition("_")[2]].append(path)

    def __contains__(self, example: Example) -> bool:
        # Videos and simulations all start at the same stamp, so the images are compared too.
        camera, image = next(iter(example.images.items()))
        same_stamp = self._paths.get((camera, str(example.stamp_ns)), ())
        return any(not _differ(_thumbnail(read_image(path)), _thumbnail(image)) for path in same_stamp)


def next_part(root: Path) -> str:
    """The name of a new folder in an existing set. It is empty if there is no set yet."""
    if not (root.is_dir() and any(root.iterdir())):
        return ""
    return next(name for number in count(1) if not (root / (name := f"added-{number}")).exists())


class SetWriter:
    """Each example goes to disk at once, so memory does not grow."""

    def __init__(self, folder: Path, annotations: IO[str] | None, prefix: str) -> None:
        self._folder, self._annotations, self._prefix = folder, annotations, prefix
        self.examples = self.boxes = self.ignored = 0
        self.folder_to_label = "images"  # of the fused images, or of the only camera

    def add(self, example: Example) -> None:
        # CVAT sorts a task's images by name, and falls back on the id where it does not know a name.
        name = f"{self._prefix}{self.examples:06d}_{example.stamp_ns}.png"
        if len(example.images) == 1:
            (self.folder_to_label,) = example.images
        for folder, image in {self.folder_to_label: example.fused, **example.images}.items():
            (self._folder / folder).mkdir(exist_ok=True)
            (self._folder / folder / name).write_bytes(compress(image, ".png"))
        if self._annotations:
            width, height = map(str, size_of(example.fused))
            entry = ElementTree.Element("image", id=str(self.examples), name=name, width=width, height=height)
            for box in example.boxes:
                _add_box(entry, box)
            for box in example.ignored:
                ElementTree.SubElement(_add_box(entry, box), "attribute", name="ignore").text = "true"
            self._annotations.write(_text(entry))
        self.examples += 1
        self.boxes += len(example.boxes)
        self.ignored += len(example.ignored)


def _add_box(image: ElementTree.Element, box: Box) -> ElementTree.Element:
    sides = dict(zip(("xtl", "ytl", "xbr", "ybr"), (f"{x:.2f}" for x in box[1:5]), strict=True))
    return ElementTree.SubElement(image, "box", sides, label=box.name, source="auto", occluded="0", z_order="0")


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
        label = ElementTree.SubElement(labels, "label")
        ElementTree.SubElement(label, "name").text = name
        attribute = ElementTree.SubElement(ElementTree.SubElement(label, "attributes"), "attribute")
        for field, value in _IGNORE_ATTRIBUTE.items():
            ElementTree.SubElement(attribute, field).text = value
    with path.open("w", encoding="utf-8") as file:
        file.write(f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n{_text(meta)}')
        yield file
        file.write("</annotations>\n")


@contextmanager
def write_set(folder: Path, classes: Sequence[str] | None, part: str = "") -> Iterator[SetWriter]:
    """Without `classes` the set is unlabelled, which is not the same as showing nobody.

    The images of a `part` have its name as a prefix, so that they cannot be matched with another part's labels.
    """
    folder.mkdir()
    with nullcontext() if classes is None else _annotations(folder / ANNOTATIONS, classes) as annotations:
        yield SetWriter(folder, annotations, f"{part}_" if part else "")
