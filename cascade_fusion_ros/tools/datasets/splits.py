"""Which samples are for training, validation and test."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.labels import reading
from cascade_fusion_ros.tools.datasets.layouts import IMAGE_FOLDERS, Names, locate, split_named
from cascade_fusion_ros.tools.datasets.samples import Entry, Index

log = logging.getLogger(__name__)

# The lists of Pascal VOC, aligned FLIR and Ultralytics, and the two of KAIST's many that papers use.
SPLIT_LIST = re.compile(
    r"(?i)(?:align_|autosplit_)?(train|val|test)(?:id|idation|20\d\d|(?<=train)-all-02|(?<=test)-all-20)?\.txt"
)
_MAX_LIST_MIB = 64


class Subset(NamedTuple):
    folders: Names  # of the set that it is a split of
    split: str | None
    entries: Sequence[Entry]
    complete: bool = False  # as in Ultralytics, an image without a label file shows nobody


def _read_list(root: Path, file: Path, split: str | None, index: Index) -> Subset:
    with reading(root / file, _MAX_LIST_MIB):
        lines = filter(str.strip, (root / file).read_text("utf-8-sig").splitlines())
        found = [index.by_name(locate(f"{file.parent}/{line.strip()}")) for line in lines]
    if missing := found.count([]):
        log.warning("%d of the %d images that %s lists are not there", missing, len(found), root / file)
    entries = [entry for matches in found for entry in matches]
    # A list in a folder of its own, such as ImageSets/Main, splits the folder that it shares with the images.
    folders = locate(file).folders
    while any(entry.location.folders[: len(folders)] != folders for entry in entries):
        folders = folders[:-1]
    return Subset(folders, split, entries, complete=True)


def from_lists(root: Path, files: Sequence[Path], index: Index) -> Iterator[Subset]:
    for file in files:
        if (match := SPLIT_LIST.fullmatch(file.name)) and not index.exact(locate(file.with_suffix(""))):
            yield _read_list(root, file, match[1].lower(), index)


def _resolve(folder: Path, path: str) -> Path | None:
    """The longest end of a path that exists in this folder, since exports keep the paths from where they were made."""
    parts = [part for part in re.split(r"[/\\]", path.strip()) if part not in ("", ".", "..")]
    # Without its split, the path of a missing test/images would lead to all the images.
    starts = [0, *(n for n in range(1, len(parts)) if not split_named(parts[n - 1]))]
    return next(filter(Path.exists, (folder.joinpath(*parts[start:]) for start in starts)), None)


def from_data_yaml(
    root: Path, file: Path, content: Mapping[str, Any], entries: Sequence[Entry], index: Index
) -> Iterator[Subset]:
    top = root / file.parent
    base = _resolve(top, str(content.get("path") or ".")) or top
    for key, value in content.items():
        # CVAT writes a list for each subset, under whatever name the subset has.
        if value and (split_named(key) or str(value).endswith(".txt")):
            for name in map(str, value if isinstance(value, list) else [value]):
                if (path := _resolve(base, name) or _resolve(top, name)) and path.is_file():
                    yield _read_list(root, path.relative_to(root), split_named(key), index)
                elif path:
                    inside = [entry for entry in entries if any(x.is_relative_to(path) for x in entry.images)]
                    complete = any(part.lower() in IMAGE_FOLDERS for part in path.relative_to(top).parts)
                    yield Subset(locate(file).folders, split_named(key), inside, complete)


def choose_split(
    root: Path, entries: Sequence[Entry], labelled: Collection[Entry], sources: Iterable[Iterable[Subset]], wanted: str
) -> list[Entry]:
    """The samples of one split, and those of sets that have no splits. The first source to define a split counts."""
    sets: dict[Names, dict[str, set[Entry]]] = defaultdict(dict)
    unassigned = set(entries)
    for subsets in sources:
        found = defaultdict[tuple[Names, str], set[Entry]](set)
        for folders, split, members, _ in subsets:
            if split and (new := unassigned.intersection(members)):
                found[folders, split] |= new
        for (folders, split), new in found.items():
            unassigned -= sets[folders].setdefault(split, new)
    chosen = {x for x in unassigned if not any(x.location.folders[:n] in sets for n in range(len(x.location.key)))}
    for folders, splits in sets.items():
        folder = root.joinpath(*folders)
        if wanted == "test" and (held_out := [split for split in ("test", "val") if split in splits]):
            chosen |= splits[max(held_out, key=lambda split: not splits[split].isdisjoint(labelled))]
        elif wanted in splits:
            chosen |= splits[wanted]
        elif wanted == "test":
            log.warning("%s has only a train split, so that is used", folder)
            chosen |= splits["train"]
        else:
            raise InputError(f"{folder} has a {' and a '.join(sorted(splits))} split but no {wanted} split")
    return [entry for entry in entries if entry in chosen]
