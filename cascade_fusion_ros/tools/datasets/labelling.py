"""Giving each image its labels, from wherever the set keeps them."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.addresses import Key
from cascade_fusion_ros.tools.datasets.annotations import Annotations
from cascade_fusion_ros.tools.datasets.catalogues import read_catalogue
from cascade_fusion_ros.tools.datasets.classes import YAML_SUFFIXES, ClassLists, Names, is_class_list
from cascade_fusion_ros.tools.datasets.labels import DEFAULT_CLASSES, LABEL_SUFFIXES, read_labels, readable_boxes
from cascade_fusion_ros.tools.datasets.shots import Index, Shot, plain_words
from cascade_fusion_ros.tools.datasets.splits import is_split_list
from cascade_fusion_ros.tools.datasets.tree import File, warn_ignored

log = logging.getLogger(__name__)

NAME_THE_CLASSES = "put a classes.txt beside them with the class names, one on each line from number 0, or a data.yaml"


@dataclass(frozen=True, eq=False)
class Label:
    """Where an image's labels are, and what it takes to read them."""

    file: File  # with the address of the image that it names
    source: Path  # the whole tree of label files, or the file about many images
    marks: Annotations | None = None  # already read, from such a file
    model_labelled: bool = False
    names: Names | None = None
    unnamed: bool = False  # the set has more classes than the default ones, and lists none

    def read(self) -> Annotations:
        return self.marks or read_labels(self.file.path, self.names, {0: "person"} if self.unnamed else DEFAULT_CLASSES)

    def __str__(self) -> str:
        return str(self.file.path) if self.marks is None else f"{self.file.address.stem} in {self.source}"


def _labels(files: Sequence[File], shots: Sequence[Shot], index: Index) -> Iterator[Label]:
    image_folders = {image.path.parent for shot in shots for image in shot.images}
    strays = []
    for path, folder in files:
        address = folder.file(path.stem)
        of_image = bool(index.at(address))
        if is_class_list(path) or path.suffix.lower() in (*YAML_SUFFIXES, ".cache"):
            continue
        if not of_image and (catalogue := read_catalogue(path)):
            # COCO's instances_NAME.json describes the folder NAME.
            subset = path.stem.partition("instances_")[2]
            home = (folder.enter(subset) if subset else folder).hinted(path.stem)
            for name, marks in catalogue.images:
                yield Label(File(path, home.follow(name)), path, marks, catalogue.model_labelled)
        elif not of_image and (is_split_list(path) or path.name.lower().startswith("readme")):
            continue
        elif path.suffix.lower() in LABEL_SUFFIXES and (
            of_image or folder.label_folder or (path.parent in image_folders and readable_boxes(path))
        ):
            yield Label(
                File(path, address), next((x for x in path.parents if x.name == folder.label_folder), path.parent)
            )
        elif folder.camera or folder.label_folder or index.named(address):
            strays.append(path)
    warn_ignored(strays, "it is no image, nor a label file of a known format in a folder named 'labels'")


def _match(labels: Sequence[Label], index: Index) -> dict[Label, Shot]:
    """The shots that the labels of one source mean. A label with an image's very name and folder comes first."""
    found = {label: index.at(label.file.address) for label in labels}
    taken = {shot for shots in found.values() for shot in shots}
    # A name of the same shape as those that fit is not decorated: its image is missing.
    shapes = {len(plain_words(shot.address.stem)) for shot in taken}
    for label in (label for label in labels if not found[label]):
        address = label.file.address
        shots = index.named(address)
        if not shots and len(plain_words(address.stem)) not in shapes:
            shots = index.decorated(address)
        found[label] = [shot for shot in shots if shot not in taken]
    owners: dict[tuple[Shot, str | None], Label] = {}
    for label, shots in found.items():
        if len(shots) > 1:
            first, second = (shot.images[0].path for shot in shots[:2])
            raise InputError(f"the labels {label} may be of {first} or of {second}; give them its folder and name")
        if shots and (rival := owners.setdefault((shots[0], label.file.address.camera), label)) is not label:
            raise InputError(f"{rival} and {label} label the same image; remove one")
    matched = {label: shots[0] for label, shots in found.items() if shots}
    if renamed := [x for x, shot in matched.items() if x.file.address.stem != shot.address.stem]:
        example = f"{renamed[0]} is taken for {matched[renamed[0]].images[0].path}"
        log.warning("%d labels are named a little unlike their images: %s", len(renamed), example)
    return matched


def _merit(label: Label) -> tuple[object, ...]:
    """Where two sources label an image, the one that is more surely meant has the greater merit."""
    filled = label.marks is None or bool(label.marks.marks)
    address = label.file.address
    return bool(address.label_folder) or label.marks is not None, filled, address.camera != "thermal", label.source


def _choose(matched: Mapping[Label, Shot]) -> dict[Shot, Label]:
    # Once a file of the model's labels has been corrected, it is out of date, even for images that were left out.
    corrected = {shot for label, shot in matched.items() if not label.model_labelled}
    outdated = {label.source for label, shot in matched.items() if label.model_labelled and shot in corrected}
    chosen: dict[Shot, Label] = {}
    notes: dict[str, None] = {}
    for label in sorted((label for label in matched if label.source not in outdated), key=_merit, reverse=True):
        best = chosen.setdefault(matched[label], label)
        if best.source != label.source:
            notes[f"{best.source} and {label.source} label the same images; the first is used"] = None
        elif best.model_labelled:
            notes[f"the boxes in {best.source} are model-labelled and have not been corrected"] = None
    for note in notes:
        log.warning("%s", note)
    return chosen


def _refuse_lost(orphans: Sequence[Label], unlabelled: Sequence[Shot], index: Index, *, any_matched: bool) -> None:
    """Labels without an image are harmless only if no image near them lacks labels."""
    for label in {(x.file.address.folders, x.file.address.split): x for x in reversed(orphans)}.values():
        if bare := index.within_reach(label.file.address, unlabelled) if any_matched else unlabelled:
            raise InputError(
                f"{len(orphans)} labels match no image, such as {label}, while {bare[0].images[0].path} has none; "
                "give each the name of its image, or remove it"
            )
    warn_ignored(orphans, "no image has that name")


def _with_names(labels: Mapping[Shot, Label], names: Names | None) -> dict[Shot, Label]:
    nearest_names = cache(ClassLists())
    named, guessed = dict(labels), defaultdict[Key, list[Shot]](list)
    for shot, label in labels.items():
        if label.file.path.suffix.lower() == ".txt":
            named[shot] = replace(label, names=names or nearest_names(label.file.path.parent))
            if named[shot].names is None:
                guessed[shot.address.set].append(shot)
    for shots in guessed.values():
        paths = (labels[shot].file.path for shot in shots)
        if path := next((x for x in paths if any(box.name.isdecimal() for box in readable_boxes(x))), None):
            log.warning(
                "%s has class numbers beyond 2, and its set names none. 0 is taken as person; to be sure, and to use "
                "the other labels, %s", path, NAME_THE_CLASSES,
            )  # fmt: skip
            named |= {shot: replace(labels[shot], unnamed=True) for shot in shots}
    return named


def find_labels(shots: Sequence[Shot], files: Sequence[File], index: Index, names: Names | None) -> dict[Shot, Label]:
    """`names` stand in for the lists of classes that lie near the labels."""
    sources = defaultdict(list)
    for label in _labels(files, shots, index):
        sources[label.source].append(label)
    matched = {label: shot for labels in sources.values() for label, shot in _match(labels, index).items()}
    chosen = _choose(matched)
    orphans = [label for labels in sources.values() for label in labels if label not in matched]
    # The model's labels are no answer to corrected ones that went astray.
    unlabelled = [shot for shot in shots if shot not in chosen or chosen[shot].model_labelled]
    _refuse_lost(
        [x for x in orphans if not x.model_labelled], unlabelled, index, any_matched=len(unlabelled) < len(shots)
    )
    return _with_names(chosen, names)
