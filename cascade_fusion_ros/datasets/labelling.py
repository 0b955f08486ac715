"""Giving each image its labels, from wherever the set keeps them."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.datasets.addresses import Address, is_label_folder
from cascade_fusion_ros.datasets.catalogues import read_catalogue
from cascade_fusion_ros.datasets.classes import YAML_SUFFIXES, ClassLists, Names, is_class_list
from cascade_fusion_ros.datasets.labels import LABEL_SUFFIXES
from cascade_fusion_ros.datasets.moments import Index, Label, Moment
from cascade_fusion_ros.datasets.splits import is_split_list
from cascade_fusion_ros.datasets.tree import File, warn_ignored

log = logging.getLogger(__name__)


class _Source(NamedTuple):
    """A folder of label files, or one file about many images."""

    path: Path
    home: Address
    labels: list[Label]
    model_labelled: bool = False


def _label_folder(file: File) -> tuple[Path, Address]:
    """The folder that holds a whole tree of label files, such as KAIST's."""
    below = 0
    for folder in file.path.parents if file.address.holds_labels else ():
        if is_label_folder(folder.name):
            return folder, file.address._replace(place=file.address.place[: len(file.address.place) - below])
        below += len(Address().enter(folder.name).place)
    return file.path.parent, file.address


def _sources(files: Sequence[File], moments: Sequence[Moment], index: Index) -> Iterator[_Source]:
    stems = {moment.address.stem for moment in moments}
    homes: dict[Path, tuple[Path, Address]] = {}
    folders: dict[Path, _Source] = {}
    strays = []
    for file in files:
        path, folder = file
        address = folder.file(path.stem)
        of_image = address.stem in stems if folder.holds_labels else address.key in index
        if is_class_list(path) or path.suffix.lower() in (*YAML_SUFFIXES, ".cache"):
            continue
        if not of_image and (catalogue := read_catalogue(path)):
            # COCO's instances_NAME.json describes the folder NAME.
            subset = path.stem.partition("instances_")[2]
            home = (folder.enter(subset) if subset else folder).hinted(path.stem)
            labels = [Label(File(path, home.follow(name)), marks) for name, marks in catalogue.images]
            yield _Source(path, home, labels, catalogue.model_labelled)
        elif not of_image and (is_split_list(path) or path.name.lower().startswith("readme")):
            continue
        elif path.suffix.lower() in LABEL_SUFFIXES and (of_image or folder.holds_labels):
            top, home = homes.get(path.parent) or homes.setdefault(path.parent, _label_folder(file))
            folders.setdefault(top, _Source(top, home, [])).labels.append(Label(File(path, address)))
        elif of_image or folder.camera or folder.holds_labels:
            strays.append(path)
    warn_ignored(strays, "it is no image, and no label file of a known format")
    yield from folders.values()


def _merit(offer: tuple[_Source, Label]) -> tuple[object, ...]:
    """Where two sources label an image, the one that is more surely meant has the greater merit."""
    source, label = offer
    filled = label.marks is None or bool(label.marks.marks)
    address = label.file.address
    return address.holds_labels or label.marks is not None, filled, address.camera != "thermal", source.path


def _refuse_rivals(source: _Source, label: Label, offered: Sequence[tuple[_Source, Label]]) -> None:
    own = label.file.address
    for other_source, other in offered:
        if other_source is source and (other.file.address.camera, other.file.address.split) == (own.camera, own.split):
            if label.marks is None:
                raise InputError(f"{other.file.path} and {label.file.path} label the same image; remove one")
            raise InputError(f"{source.path} has two images named {own.stem}, and the folders do not tell them apart")


def attach_labels(moments: Sequence[Moment], files: Sequence[File], index: Index, names: Names | None) -> None:
    """Set each moment's label. `names` stand in for the lists of classes that lie near the labels."""
    offers: dict[Moment, list[tuple[_Source, Label]]] = defaultdict(list)
    for source in _sources(files, moments, index):
        found = index.find(source.home, [label.file.address for label in source.labels])
        unused = []
        for label, meant in zip(source.labels, found, strict=True):
            for moment in meant:
                _refuse_rivals(source, label, offers[moment])
                offers[moment].append((source, label))
            if not meant:
                unused.append(label.file.path if label.marks is None else f"{label.file.address.stem} in {source.path}")
        warn_ignored(unused, "no image has that name")

    # Once a set has corrected labels, the model's are out of date, even for images that those leave out.
    corrected = {x.address.set for x, offered in offers.items() if not all(s.model_labelled for s, _ in offered)}
    nearest_names = cache(ClassLists())
    notes: dict[str, None] = {}
    for moment, offered in offers.items():
        if moment.address.set in corrected:
            offered[:] = [offer for offer in offered if not offer[0].model_labelled]
        if not offered:
            continue
        source, label = max(offered, key=_merit)
        if source.model_labelled:
            notes[f"the boxes in {source.path} are model-labelled and have not been corrected"] = None
        for other in (other for other, _ in offered if other is not source):
            notes[f"{source.path} and {other.path} label the same images; the first is used"] = None
        if label.file.path.suffix.lower() == ".txt":
            label = replace(label, names=names or nearest_names(label.file.path.parent))
        moment.label = label
    for note in notes:
        log.warning("%s", note)
