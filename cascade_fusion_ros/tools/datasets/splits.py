"""Which images are for training, validation and test: one reader for each way in which a set says so."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.addresses import IMAGE_NAMES, Key, has_role, split_in
from cascade_fusion_ros.tools.datasets.labels import reading
from cascade_fusion_ros.tools.datasets.shots import Index, Shot
from cascade_fusion_ros.tools.datasets.tree import File

log = logging.getLogger(__name__)

# KAIST has many lists, of which papers use these two.
_LISTS = re.compile(r"((align_|autosplit_)?(train|val|valid|validation|test)(20\d\d)?|train-all-02|test-all-20)\.txt")
_KAIST_CLIP = re.compile(r"set(\d\d)/v\d{3}")
_KAIST_FIRST_TEST_SET = 6
_MAX_LIST_MIB = 64


class Subset(NamedTuple):
    scope: Key  # the folder that it divides
    split: str | None
    shots: Sequence[Shot]
    complete: bool = False  # by Ultralytics' convention, an image without a label file shows nothing


def is_split_list(path: Path) -> bool:
    return bool(_LISTS.fullmatch(path.name.lower()))


def _listed(file: File, index: Index) -> list[Shot]:
    with reading(file.path, _MAX_LIST_MIB):
        found = [
            index.named(file.address.follow(x)) for x in file.path.read_text("utf-8-sig").splitlines() if x.strip()
        ]
    if missing := found.count([]):
        log.warning("%d of the %d images that %s lists are not there", missing, len(found), file.path)
    return [shot for shots in found for shot in shots]


def _locate(folder: Path, entry: str) -> Path | None:
    """The longest end of a path that exists in this folder. Exports keep paths from where they were made."""
    parts = [part for part in re.split(r"[/\\]", entry.strip()) if part not in ("", ".", "..")]
    # Without its split, the path of a missing test/images would lead to all the images.
    starts = [n for n, (above, _) in enumerate(pairwise(parts), 1) if not (has_role(above) and split_in(above))]
    return next(filter(Path.exists, (folder.joinpath(*parts[start:]) for start in (0, *starts))), None)


def from_description(
    file: File, description: Mapping[str, Any], shots: Sequence[Shot], others: Sequence[File], index: Index
) -> Iterator[Subset]:
    """Ultralytics' data.yaml."""
    top, lists = file.path.parent, {other.path: other for other in others}
    held = defaultdict(list)
    for shot in shots:
        for image in shot.images:
            held[image.path.parent].append(shot)
    bases = filter(None, (_locate(top, str(description.get("path") or ".")), top))
    # CVAT writes a list for each subset, under whatever name that has.
    subsets = [key for key, value in description.items() if split_in(key) or str(value).endswith(".txt")]
    for base, subset in product(dict.fromkeys(bases), subsets):
        entries = description[subset] or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if (path := _locate(base, str(entry))) in lists:
                yield Subset(file.address.folders, split_in(subset), _listed(lists[path], index), complete=True)
            elif path:
                inside = [shot for folder in held if folder.is_relative_to(path) for shot in held[folder]]
                complete = any(part.lower() in IMAGE_NAMES for part in path.relative_to(top).parts)
                yield Subset(file.address.folders, split_in(subset), inside, complete)


def from_lists(files: Sequence[File], index: Index) -> Iterator[Subset]:
    """Pascal VOC's, aligned FLIR's and KAIST's lists."""
    for file in files:
        if is_split_list(file.path) and not index.at(file.address.file(file.path.stem)):
            scope, shots = file.address.folders, _listed(file, index)
            # A list in a folder of its own, such as ImageSets/Main, divides the folder that it shares with the images.
            while any(shot.address.folders[: len(scope)] != scope for shot in shots):
                scope = scope[:-1]
            yield Subset(scope, split_in(file.path.stem), shots)


def from_paths(files: Mapping[Shot, File]) -> Iterator[Subset]:
    """The folders of each shot's image or labels, and the names of COCO's files."""
    for shot, (_, address) in files.items():
        yield Subset(shot.address.folders[: address.split_depth], address.split, [shot])


def from_kaist_numbers(shots: Sequence[Shot]) -> Iterator[Subset]:
    clips = {x: int(match[1]) for x in shots if (match := _KAIST_CLIP.fullmatch("/".join(x.address.folders[-2:])))}
    if clips and min(clips.values()) < _KAIST_FIRST_TEST_SET <= max(clips.values()):
        for shot, number in clips.items():
            yield Subset(shot.address.folders[:-2], "train" if number < _KAIST_FIRST_TEST_SET else "test", [shot])


def choose_split(
    root: Path, shots: Sequence[Shot], labelled: Collection[Shot], readings: Iterable[Iterable[Subset]], wanted: str
) -> list[Shot]:
    """The shots of one split, and those of sets that have none. The first reading to name a shot counts."""
    scopes: dict[Key, dict[str, set[Shot]]] = defaultdict(lambda: defaultdict(set))
    free = set(shots)
    for subsets in readings:
        for scope, split, members, _ in subsets:
            if split and (new := free.intersection(members)):
                scopes[scope][split] |= new
        free = free.difference(*(members for splits in scopes.values() for members in splits.values()))
    taken = {x for x in free if not any(x.address.folders[:n] in scopes for n in range(len(x.address.key)))}
    for scope, splits in scopes.items():
        folder = root.joinpath(*scope)
        if wanted == "test" and (scored := [split for split in ("test", "val") if split in splits]):
            taken |= splits[max(scored, key=lambda split: not splits[split].isdisjoint(labelled))]
        elif wanted in splits:
            taken |= splits[wanted]
        elif wanted == "test":
            log.warning("%s has only a train split, so that is used", folder)
            taken |= splits["train"]
        else:
            raise InputError(f"{folder} has a {' and a '.join(sorted(splits))} split but no {wanted} split")
    return [shot for shot in shots if shot in taken]
