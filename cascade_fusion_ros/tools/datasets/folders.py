"""Finding the sets of images in a folder, with their labels. This is the entry point for reading a data set."""

import filecmp
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, overload

import numpy as np

from cascade_fusion_ros.base.boxes import class_key
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import read_image
from cascade_fusion_ros.tools.datasets import layouts, splits
from cascade_fusion_ros.tools.datasets.class_names import names_in_yaml, read_data_yaml
from cascade_fusion_ros.tools.datasets.label_matching import NAME_THE_CLASSES, Label, match_labels
from cascade_fusion_ros.tools.datasets.labels import Annotations
from cascade_fusion_ros.tools.datasets.layouts import LAYOUTS, is_image, list_files, locate, warn_ignored
from cascade_fusion_ros.tools.datasets.samples import Entry, Index, pair_images

log = logging.getLogger(__name__)

_IMAGES_TO_CHECK_FOR_COLOUR = 5
_MAX_TINT = 4  # grey levels between the channels of a grey image that was saved as a colour JPEG


@dataclass(frozen=True)
class SampleFiles:
    """One moment, as one camera or both recorded it."""

    name: str  # the path below the camera's folder, without its suffix; from the root where sets share such paths
    visible: Path | None
    thermal: Path | None
    label: Label | None = field(default=None, compare=False, repr=False)

    @property
    def labels(self) -> Path | None:
        """The file that labels it, or None if it is not labelled."""
        return self.label.path if self.label else None


@dataclass(frozen=True)
class PairFiles(SampleFiles):
    visible: Path
    thermal: Path

    def __post_init__(self) -> None:
        check_distinct(self.visible, self.thermal)


def natural_order(name: str) -> list[int | str]:
    """A sort key under which frame2 comes before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def check_distinct(visible: Path, thermal: Path) -> None:
    if visible.exists() and thermal.exists() and visible.samefile(thermal):
        twice = f"{visible} is given for" if visible == thermal else f"{visible} and {thermal} are one file, given for"
        raise InputError(f"{twice} both cameras; each needs its own")


def check_class_names(samples: Iterable[SampleFiles], classes: Iterable[str]) -> None:
    """Refuse to learn or to score any class but person from labels whose numbers have no names."""
    unnamed = next((sample.label for sample in samples if sample.label and sample.label.unnamed_classes), None)
    if unnamed and (wanted := [name for name in classes if class_key(name) != "person"]):
        raise InputError(f"the labels in {unnamed.source} do not say which number is {wanted[0]}; {NAME_THE_CLASSES}")


def _paired_in_order(images: Iterable[Entry]) -> list[Entry]:
    return sorted(pair_images(images), key=lambda entry: natural_order("/".join(entry.location.key)))


def _only_pairs(entries: Sequence[Entry], visible: Path, thermal: Path) -> list[Entry]:
    if not (pairs := [entry for entry in entries if len(entry.images) == 2]):
        raise InputError(f"no image in {visible} has a partner of the same stem in {thermal}")
    warn_ignored([x.images[0] for x in entries if len(x.images) == 1], "the other camera has no image of that name")
    first, second = pairs[len(pairs) // 2].images
    if first.exists() and second.exists() and first.stat().st_size and filecmp.cmp(first, second, shallow=False):
        log.warning("%s is a copy of %s, so they cannot be from two cameras", second, first)
    return pairs


def _name_below(folder: Path, entry: Entry) -> str:
    return entry.images[0].relative_to(folder).with_suffix("").as_posix()


def match_folders(visible: Path, thermal: Path) -> list[PairFiles]:
    """Pair files by stem, and name each one that has no partner. One folder may hold both cameras."""
    if visible.is_dir() and thermal.is_dir() and visible.samefile(thermal):
        images = [x for x in _find_images(visible, list_files(visible)) if x.location.camera]
        if len({image.location.camera for image in images}) < 2:
            advice = "its names do not tell them apart, as a_visible.png and a_thermal.png would"
            raise InputError(f"{visible} is given for both cameras, but {advice}")
    else:
        images = [
            Entry([folder / x], locate(x.name)._replace(camera=camera, folders=Path(str(x.parent).lower()).parts))
            for camera, folder in (("visible", visible), ("thermal", thermal))
            for x in layouts.images_below(folder)
        ]
    pairs = _only_pairs(_paired_in_order(images), visible, thermal)
    return [PairFiles(_name_below(visible, pair), pair.images[0], pair.images[1]) for pair in pairs]


def _find_images(root: Path, files: Sequence[Path]) -> list[Entry]:
    """The images that lie in a known layout. Raises, with the list of layouts, if there is none."""
    # Images in a folder of labels are masks.
    paths = [x for x in files if is_image(x) and not re.search(r"(?i)(^|/)(labels?|annotations?)/", x.as_posix())]
    images = [Entry([root / path], locate(path)) for path in paths]
    cameras = defaultdict(set)
    for location in (image.location for image in images if image.location.camera):
        cameras[location.set_folders].add(location.camera)
    # If no folder names the camera, the images must be in one folder, in a layout's folder, or beside their labels.
    only_folder = len({path.parent for path in paths}) == 1
    with_labels = {x.parent for x in files if x.suffix.lower() in (".txt", ".xml", ".json")}
    found, unknown = [], set()
    for path, image in zip(paths, images, strict=True):
        key = image.location.key
        named_beside = [cameras[key[:depth]] for depth in range(len(key)) if key[:depth] in cameras]
        in_layout = any(layouts.is_layout_folder(name.lower()) for name in path.parent.parts)
        if image.location.camera or (not named_beside and (only_folder or in_layout or path.parent in with_labels)):
            found.append(image)
        elif not named_beside or len(named_beside[-1]) == 1:  # beside both cameras' folders, they are results or copies
            unknown.add(root / path.parent)
    warn_ignored(sorted(unknown), "if its images are from a camera, name it 'visible' or 'thermal'")
    if not found:
        raise InputError(f"{root} holds no images in a known layout. {LAYOUTS}")
    return found


def _guess_camera(root: Path, entries: Sequence[Entry]) -> str:
    """The camera of a set whose folders do not name one: from the root's own name, or else from the colours."""
    if camera := locate(f"{root.absolute().name}/image").camera:
        return camera
    images = (read_image(x.images[0]) for x in entries[:: -(-len(entries) // _IMAGES_TO_CHECK_FOR_COLOUR)])
    is_grey = all(image.ndim == 2 or np.ptp(image, axis=2).max() <= _MAX_TINT for image in images)
    look, camera, other = ("grey", "thermal", "visible") if is_grey else ("in colour", "visible", "thermal")
    message = "the images in %s are %s, so they are taken as %s; if they are not, put them in a folder named '%s'"
    log.warning(message, entries[0].images[0].parent, look, camera, other)
    return camera


def _labelled_entries(root: Path, data_yaml: Path | None, split: str | None) -> tuple[list[Entry], dict[Entry, Label]]:
    files = list_files(root)
    entries, others = _paired_in_order(_find_images(root, files)), [x for x in files if not is_image(x)]
    yamls = {x: content for x in ([data_yaml] if data_yaml else others) if (content := read_data_yaml(root / x))}
    index, names = Index(entries), names_in_yaml(root / data_yaml, yamls[data_yaml]) if data_yaml else None
    labels, described = match_labels(root, others, entries, index, names), []
    for file, content in yamls.items():
        for subset in splits.from_data_yaml(root, file, content, entries, index):
            described.append(subset)
            if subset.complete and any(entry in labels for entry in subset.entries):
                nobody = Label(root / file, locate(file), root / file, Annotations())
                labels = dict.fromkeys(subset.entries, nobody) | labels
    if data_yaml and (listed := {entry for subset in described if subset.split for entry in subset.entries}):
        entries = [entry for entry in entries if entry in listed]
    if split:
        locations = [{x: x.location for x in entries}, {x: label.location for x, label in labels.items()}]
        from_paths = ([splits.Subset(x.split_folders, x.split, [entry]) for entry, x in y.items()] for y in locations)
        # A data.yaml may give a list any role, whatever the list's name.
        settled = {subset.folders for subset in described if subset.split and subset.entries}
        lists = splits.from_lists(root, [x for x in others if locate(x).folders not in settled], index)
        entries = splits.choose_split(root, entries, labels.keys(), [described, lists, *from_paths], split)
    return entries, labels


def _group_sets(entries: Iterable[Entry], labels: Mapping[Entry, Label], split: str | None) -> Iterator[list[Entry]]:
    """Each set holds only pairs, or only one camera's images."""
    groups = defaultdict(list)
    for entry in entries:
        location = entry.location
        groups[location.set_folders, "" if split or location.hashes else location.split or ""].append(entry)
    for _, group in sorted(groups.items()):
        folders = {entry.location.camera: entry.images[0].parent for entry in group}
        by_camera = [[entry for entry in group if entry.location.camera == camera] for camera in folders]
        if pair := next((entry for entry in group if len(entry.images) == 2), None):
            yield _only_pairs(group, *(path.parent for path in pair.images))
        elif len(folders) == 1 or all(labels.keys() & each for each in by_camera):
            yield from by_camera  # in FLIR ADAS v2 the cameras share no name, and each has its own labels
        else:
            yield _only_pairs(group, folders["visible"], folders["thermal"])


def _as_files(root: Path, sets: Sequence[list[Entry]], labels: Mapping[Entry, Label]) -> Iterator[list[SampleFiles]]:
    def short_name(entry: Entry) -> str:
        *folders, stem = _name_below(root, entry).split("/")
        below_camera = entry.location.folders[len(entry.location.set_folders) :]
        return "/".join((*(folder for folder in folders if folder.lower() in below_camera), stem))

    names = {entry: short_name(entry) for entries in sets for entry in entries}
    if len(set(map(str.lower, names.values()))) < len(names):
        names = {entry: _name_below(root, entry) for entry in names}
    for entries in sets:
        camera, samples = entries[0].location.camera or _guess_camera(root, entries), list[SampleFiles]()
        for entry in entries:
            name, label, (path, *partner) = names[entry], labels.get(entry), entry.images
            # In a set that is itself named 'thermal', that name does not say which image the labels lie on.
            if label and not set(layouts.THERMAL_NAMES).isdisjoint(entry.location.folders):
                label = replace(label, location=label.location._replace(camera=None))
            visible, thermal = (path, None) if camera == "visible" else (None, path)
            pair = partner and PairFiles(name, path, partner[0], label)
            samples.append(pair or SampleFiles(name, visible, thermal, label))
        yield samples


@overload
def find_sets(root: Path, split: str | None = None, *, single: Literal[False] = False) -> list[list[PairFiles]]: ...
@overload
def find_sets(root: Path, split: str | None = None, *, single: Literal[True]) -> list[list[SampleFiles]]: ...
def find_sets(root: Path, split: str | None = None, *, single: bool = False) -> Sequence[Sequence[SampleFiles]]:
    """Every set of pairs in a folder or beside a data.yaml, and with `single` every set from one camera too.

    Where a data set has splits, only `split` is taken. Without a labelled test split, 'test' means 'val'.
    """
    folder, data_yaml = (root.parent, Path(root.name)) if read_data_yaml(root) else (root, None)
    entries, labels = _labelled_entries(folder, data_yaml, split)
    sets = [each for each in _group_sets(entries, labels, split) if each[0].location.camera or labels.keys() & each]
    if not single:
        alone = [each[0].images[0].parent for each in sets if len(each[0].images) == 1]
        warn_ignored(alone, "it is a set from one camera, and pairs are needed")
        sets = [each for each in sets if len(each[0].images) == 2]
    if not sets:
        raise InputError(f"{root} holds no {'labelled images' if single else 'pairs'}. {LAYOUTS}")
    return list(_as_files(folder, sets, labels))


def find_frames(root: Path) -> list[list[SampleFiles]]:
    """Every set of pairs or of one camera's images in a folder. No label is read, so a bad one stops nothing."""
    entries = _paired_in_order(_find_images(root, list_files(root)))
    return list(_as_files(root, list(_group_sets(entries, {}, None)), {}))
