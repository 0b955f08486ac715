"""Giving each sample its labels, from wherever the set keeps them."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.class_names import CLASS_FILE, nearest_class_names
from cascade_fusion_ros.tools.datasets.exports import read_export
from cascade_fusion_ros.tools.datasets.labels import Annotations, ClassNames, read_labels, readable_boxes
from cascade_fusion_ros.tools.datasets.layouts import (
    CAMERA_NAMES,
    LABEL_FOLDER,
    Location,
    locate,
    split_named,
    warn_ignored,
)
from cascade_fusion_ros.tools.datasets.samples import Entry, Index, words
from cascade_fusion_ros.tools.datasets.splits import SPLIT_LIST

log = logging.getLogger(__name__)

NAME_THE_CLASSES = "put a classes.txt beside them with the class names, one on each line from number 0, or a data.yaml"


@dataclass(frozen=True, eq=False)
class Label:
    """Where an image's labels are, and what it takes to read them."""

    path: Path
    location: Location  # of the image that it refers to
    source: Path  # the folder of label files, or the export
    annotations: Annotations | None = None  # set if they have been read from an export
    model_labelled: bool = False
    class_names: ClassNames | None = None
    unnamed_classes: bool = False  # the set has more than the default classes, and does not name them

    def read(self) -> Annotations:
        return self.annotations or read_labels(self.path, self.class_names, person_only=self.unnamed_classes)

    def __str__(self) -> str:
        return str(self.path) if self.annotations is None else f"{self.location.stem} in {self.source}"


def _find_labels(root: Path, files: Sequence[Path], image_folders: set[Path], index: Index) -> Iterator[Label]:
    strays = []
    for file in (x for x in files if not CLASS_FILE.fullmatch(x.name) and x.suffix != ".cache"):
        path, location = root / file, locate(file.with_suffix(""))
        has_image = bool(index.exact(location))
        label_folder = next((root / x for x in file.parents if LABEL_FOLDER.fullmatch(x.name.lower())), None)
        if not has_image and (export := read_export(path)):
            # A name such as instances_thermal_val.json stands for the folders thermal/val.
            folder = file.parent.joinpath(*(x for x in words(file.stem) if x in CAMERA_NAMES or split_named(x)))
            for name, annotations in export.images:
                yield Label(path, locate(f"{folder}/{name}"), path, annotations, export.model_labelled)
        elif not has_image and (SPLIT_LIST.fullmatch(file.name) or file.name.lower().startswith("readme")):
            continue
        elif file.suffix.lower() in (".txt", ".xml") and (
            has_image or label_folder or (path.parent in image_folders and readable_boxes(path))
        ):
            yield Label(path, location, label_folder or path.parent)
        elif location.camera or label_folder or index.by_name(location):
            strays.append(path)
    warn_ignored(strays, "it is neither an image nor a label file of a known format in a folder named 'labels'")


def _match(labels: Sequence[Label], index: Index) -> dict[Label, Entry]:
    """The sample of each label from one source. A label with exactly an image's name and folder takes precedence."""
    found = {label: index.exact(label.location) for label in labels}
    taken = {entry for entries in found.values() for entry in entries}
    # A name with as many words as the exact matches is not decorated: its image is missing.
    plain_lengths = {len(words(entry.location.stem)) for entry in taken}
    owners: dict[tuple[Entry, str | None], Label] = {}
    for label, exact in found.items():
        decorated = len(words(label.location.stem)) not in plain_lengths
        entries = exact or [x for x in index.by_name(label.location, decorated=decorated) if x not in taken]
        if len(entries) > 1:
            first, second = (entry.images[0] for entry in entries[:2])
            raise InputError(f"the labels {label} may be of {first} or of {second}; give them its folder and name")
        if entries and (other := owners.setdefault((entries[0], label.location.camera), label)) is not label:
            raise InputError(f"{other} and {label} label the same image; remove one")
    matched = {label: entry for (entry, _), label in owners.items()}
    if renamed := [label for label, entry in matched.items() if label.location.stem != entry.location.stem]:
        example = f"{renamed[0]} is taken for {matched[renamed[0]].images[0]}"
        log.warning("%d labels are named a little unlike their images: %s", len(renamed), example)
    return matched


def _priority(label: Label) -> tuple[object, ...]:
    """Where two sources label one image, prefer an export or a label folder, with boxes, on the visible image."""
    dedicated = label.annotations is not None or bool(LABEL_FOLDER.fullmatch(label.source.name.lower()))
    filled = label.annotations is None or bool(label.annotations.objects)
    return dedicated, filled, label.location.camera != "thermal", label.source


def _choose(matched: Mapping[Label, Entry]) -> dict[Entry, Label]:
    # Once a model-labelled file has been corrected, it is out of date, even for the images that were left out.
    corrected = {entry for label, entry in matched.items() if not label.model_labelled}
    outdated = {label.source for label, entry in matched.items() if label.model_labelled and entry in corrected}
    chosen, warnings = dict[Entry, Label](), set[str]()
    for label in sorted((label for label in matched if label.source not in outdated), key=_priority, reverse=True):
        best = chosen.setdefault(matched[label], label)
        if best.source != label.source:
            warnings.add(f"{best.source} and {label.source} label the same images; the first is used")
        elif best.model_labelled:
            warnings.add(f"the boxes in {best.source} are model-labelled and have not been corrected")
    for warning in sorted(warnings):
        log.warning("%s", warning)
    return chosen


def _add_class_names(labels: dict[Entry, Label], root: Path, names: ClassNames | None) -> None:
    nearest_names, guessed = cache(nearest_class_names), defaultdict(list)
    for entry, label in labels.items():
        if label.path.suffix.lower() == ".txt":
            labels[entry] = replace(label, class_names=names or nearest_names(label.path.parent, root))
            if labels[entry].class_names is None:
                guessed[entry.location.set_folders].append(entry)
    for entries in guessed.values():
        paths = (labels[entry].path for entry in entries)
        if path := next((x for x in paths if any(box.name.isdecimal() for box in readable_boxes(x))), None):
            advice = f"0 is taken as person; to be sure, and to use the other labels, {NAME_THE_CLASSES}"
            log.warning("%s has class numbers beyond 2, and its set names none. %s", path, advice)
            labels.update({entry: replace(labels[entry], unnamed_classes=True) for entry in entries})


def match_labels(
    root: Path, files: Sequence[Path], entries: Sequence[Entry], index: Index, names: ClassNames | None
) -> dict[Entry, Label]:
    """`files` are the paths from `root` of all but the images. `names` override the nearest list of classes."""
    by_source = defaultdict(list)
    for label in _find_labels(root, files, {path.parent for entry in entries for path in entry.images}, index):
        by_source[label.source].append(label)
    matched = {label: entry for labels in by_source.values() for label, entry in _match(labels, index).items()}
    chosen = _choose(matched)
    # Labels without an image are harmless only if no image near them lacks labels, or has just a model's.
    orphans = [x for labels in by_source.values() for x in labels if x not in matched and not x.model_labelled]
    unlabelled = [entry for entry in entries if entry not in chosen or chosen[entry].model_labelled]
    for label in {(x.location.folders, x.location.split): x for x in reversed(orphans)}.values():
        if lacking := index.nearby(label.location, unlabelled) if len(unlabelled) < len(entries) else unlabelled:
            raise InputError(
                f"{len(orphans)} labels match no image, such as {label}, while {lacking[0].images[0]} has none; "
                "give each the name of its image, or remove it"
            )
    warn_ignored(orphans, "no image has that name")
    _add_class_names(chosen, root, names)
    return chosen
