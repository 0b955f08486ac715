"""A sample is one moment, as one camera or both recorded it. This module pairs images and looks samples up by name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from urllib.parse import unquote

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.layouts import Location, Names, warn_ignored

_MAX_WORDS = 32  # in a decorated name


@dataclass(frozen=True, eq=False)
class Entry:
    """A sample while its data set is being read: one image, or a pair with the visible image first."""

    images: Sequence[Path]
    location: Location


def _pair(first: Entry, second: Entry) -> Entry:
    visible, thermal = (first, second) if first.location.camera == "visible" else (second, first)
    split, hashes = visible.location.split or thermal.location.split, first.location.hashes + second.location.hashes
    return Entry([*visible.images, *thermal.images], visible.location._replace(split=split, hashes=hashes))


def pair_images(images: Iterable[Entry]) -> list[Entry]:
    """The pairs, and the images that have no partner."""
    by_key, seen = defaultdict(list), dict[object, Path]()
    for image in images:
        (path,), location = image.images, image.location
        by_key[location.key].append(image)
        if (other := seen.setdefault((location.key, location.camera, location.split, location.hashes), path)) != path:
            if other.parent == path.parent:
                raise InputError(f"{other} and {path} have the same stem; remove one")
            raise InputError(f"{other.parent} and {path.parent} are for the same camera and split; rename or move one")
    entries, augmented = [], []
    for group in by_key.values():
        first, last = group[0].location, group[-1].location
        if len({x.location.camera for x in group}) == 1:
            entries += group
        elif len(group) == 2 and (first.hashes or first.is_compatible(last)):  # Roboflow splits each camera afresh
            entries.append(_pair(*group))
        elif len({(x.location.camera, x.location.split) for x in group}) < len(group):
            augmented += [x.images[0] for x in group]
        else:
            for split in dict.fromkeys(x.location.split for x in group):
                same = [x for x in group if x.location.split == split]
                entries.append(_pair(*same) if len(same) == 2 else same[0])
    warn_ignored(augmented, "augmented copies cannot be paired; export the set without augmentation")
    return entries


def words(stem: str) -> Names:
    """The words of a name. Labelling tools change its punctuation, and escape it as in a URL."""
    return tuple(re.findall(r"[^\W_]+", unquote(stem).lower()))


class Index:
    """Finds the samples that a label file or a list of images refers to."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._by_key: dict[Names, list[Entry]] = defaultdict(list)
        self._by_words: dict[Names, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._by_key[entry.location.key].append(entry)
            self._by_words[words(entry.location.stem)].append(entry)
        self._folders = {key[:depth] for key in self._by_key for depth in range(len(key))}

    def exact(self, location: Location) -> list[Entry]:
        return [entry for entry in self._by_key.get(location.key, ()) if entry.location.is_compatible(location)]

    def by_name(self, location: Location, *, decorated: bool = False) -> list[Entry]:
        """The exact matches, or else nearby samples of that name.

        With `decorated`, the longest run of words that is a sample's name counts, as a.png does for 3f2c9b1e-a.txt.
        """
        name = words(location.stem)
        runs = [name[start:end] for start, end in combinations(range(len(name[:_MAX_WORDS]) + 1), 2) if decorated]
        found = self.exact(location) or self.nearby(location, self._by_words.get(name, ()))
        for length in sorted(set(map(len, runs)), reverse=True):
            candidates = (x for run in dict.fromkeys(runs) if len(run) == length for x in self._by_words.get(run, ()))
            found = found or self.nearby(location, candidates)
        return found

    def nearby(self, location: Location, entries: Iterable[Entry]) -> list[Entry]:
        """The entries whose folders fit the location best.

        An export may lie in a folder of its own inside the set, and may name images by their paths on another machine.
        So below the last folder that leads to images, the two paths need only end alike.
        """
        by_fit, folders = defaultdict(list), location.folders
        depth = max((n for n in range(len(folders) + 1) if folders[:n] in self._folders), default=0)
        for entry in entries:
            own = entry.location
            ends = list(zip(folders[depth:][::-1], own.folders[depth:][::-1], strict=False))
            if own.folders[:depth] == folders[:depth] and all(a == b for a, b in ends) and own.is_compatible(location):
                by_fit[len(ends)].append(entry)
        return by_fit[max(by_fit, default=0)]
