"""Which images are for training, validation and test."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.datasets.addresses import IMAGE_NAMES, Key, has_role, split_in
from cascade_fusion_ros.datasets.labels import reading
from cascade_fusion_ros.datasets.marks import Marks
from cascade_fusion_ros.datasets.moments import Index, Label, Moment
from cascade_fusion_ros.datasets.tree import File

log = logging.getLogger(__name__)

# KAIST has many lists, of which papers use these two.
_LISTS = re.compile(r"((align_|autosplit_)?(train|val|valid|validation|test)(20\d\d)?|train-all-02|test-all-20)\.txt")
_KAIST_CLIP = re.compile(r"set(\d\d)/v\d{3}")
_KAIST_FIRST_TEST_SET = 6
_MAX_LIST_MIB = 64


def is_split_list(path: Path) -> bool:
    return bool(_LISTS.fullmatch(path.name.lower()))


def _locate(folder: Path, entry: str) -> Path | None:
    """The longest end of a path that exists in this folder. Exports keep paths from where they were made."""
    parts = [part for part in re.split(r"[/\\]", entry.strip()) if part not in ("", ".", "..")]
    # Without its split, the path of a missing test/images would lead to all the images.
    starts = [
        0,
        *(start for start in range(1, len(parts)) if not (has_role(parts[start - 1]) and split_in(parts[start - 1]))),
    ]
    return next(filter(Path.exists, (folder.joinpath(*parts[start:]) for start in starts)), None)


def _listed(file: File, index: Index) -> Iterator[Moment]:
    with reading(file.path, _MAX_LIST_MIB):
        lines = [line.strip() for line in file.path.read_text("utf-8-sig").splitlines()]
    found = [index.find(file.address, [file.address.follow(line)])[0] for line in lines if line]
    if missing := found.count([]):
        log.warning("%d of the %d images that %s lists are not there", missing, len(found), file.path)
    return (moment for moments in found for moment in moments)


def _assign(moment: Moment, split: str, scope: Key) -> None:
    moment.splits.add(split)
    # A list in a folder of its own, such as ImageSets/Main, divides the folder that it shares with the images.
    while moment.address.folders[: len(scope)] != scope:
        scope = scope[:-1]
    moment.scope = scope


def _follow_description(
    file: File, description: dict[str, Any], moments: Sequence[Moment], index: Index, others: dict[Path, File]
) -> None:
    """Take the splits from a data.yaml. By its convention an image without a label file shows nothing."""
    below = defaultdict(list)
    for moment in moments:
        for folder in {image.path.parent for image in moment.images}:
            below[folder].append(moment)
    top = file.path.parent
    bases = filter(None, (_locate(top, str(description.get("path") or ".")), top))
    # CVAT writes a list for each subset, under whatever name that has.
    subsets = [key for key, value in description.items() if split_in(key) or str(value).endswith(".txt")]
    for base, subset in product(dict.fromkeys(bases), subsets):
        entries = description[subset] or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if not (path := _locate(base, str(entry))):
                continue
            if path in others:
                members, complete = list(_listed(others[path], index)), True
            else:
                members = [x for folder, inside in below.items() if folder.is_relative_to(path) for x in inside]
                complete = any(part.lower() in IMAGE_NAMES for part in path.relative_to(top).parts)
            complete = complete and any(moment.label for moment in members)
            for moment in members:
                if split := split_in(subset):
                    _assign(moment, split, file.address.folders)
                if complete and not moment.label:
                    moment.label = Label(file, Marks())


def assign_splits(
    moments: Sequence[Moment], files: Sequence[File], index: Index, descriptions: dict[File, dict[str, Any]]
) -> None:
    """A set's own lists come first, then the names of the images' folders, then those of the labels'."""
    texts = {file.path: file for file in files if file.path.suffix.lower() == ".txt"} if descriptions else {}
    for file, description in descriptions.items():
        _follow_description(file, description, moments, index, texts)
    described = {moment for moment in moments if moment.splits}
    folders = {file.path.parent for file in descriptions} if described else set()
    for file in files:
        if (
            is_split_list(file.path)
            and file.path.parent not in folders
            and file.address.file(file.path.stem).key not in index
        ):
            for moment in _listed(file, index):
                if moment not in described:
                    _assign(moment, split_in(file.path.stem) or "", file.address.folders)
    for moment in (moment for moment in moments if not moment.splits):
        named = [file.address for file in (*moment.images, *([moment.label.file] if moment.label else []))]
        if address := next((address for address in named if address.split), None):
            _assign(moment, address.split or "", address.folders[: address.split_depth])
    if not any(moment.splits for moment in moments):
        _divide_kaist(moments)


def _divide_kaist(moments: Sequence[Moment]) -> None:
    clips = {x: int(match[1]) for x in moments if (match := _KAIST_CLIP.fullmatch("/".join(x.address.folders[-2:])))}
    if clips and min(clips.values()) < _KAIST_FIRST_TEST_SET <= max(clips.values()):
        for moment, number in clips.items():
            _assign(moment, "train" if number < _KAIST_FIRST_TEST_SET else "test", moment.address.folders[:-2])


def choose_split(root: Path, moments: Sequence[Moment], wanted: str) -> list[Moment]:
    """The moments of one split, and those of sets that have no splits."""
    present: dict[Key, dict[str, bool]] = defaultdict(dict)  # whether each split of a folder has labels
    for moment in moments:
        for split in moment.splits:
            present[moment.scope][split] = present[moment.scope].get(split, False) or moment.label is not None
    chosen = {}
    for scope, splits in present.items():
        folder = root.joinpath(*scope)
        if wanted == "test" and "val" in splits and ("test" not in splits or splits["val"] > splits["test"]):
            chosen[scope] = "val"
        elif wanted in splits:
            chosen[scope] = wanted
        elif wanted == "test":
            log.warning("%s has only a train split, so that is used", folder)
        else:
            raise InputError(f"{folder} has a {' and a '.join(sorted(splits))} split but no {wanted} split")

    def is_taken(moment: Moment) -> bool:
        if moment.splits:
            return moment.scope not in chosen or chosen[moment.scope] in moment.splits
        folders = moment.address.folders
        return not any(folders[:depth] in chosen for depth in range(len(folders) + 1))

    return list(filter(is_taken, moments))
