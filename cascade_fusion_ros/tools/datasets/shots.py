"""Putting together the images that two cameras took at one moment, and finding them by name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from urllib.parse import unquote

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.addresses import Address, Key
from cascade_fusion_ros.tools.datasets.tree import File, warn_ignored

_MOST_WORDS = 32  # of a decorated name


@dataclass(frozen=True, eq=False)
class Shot:
    """One image, or a pair with the visible one first."""

    images: Sequence[File]

    @property
    def address(self) -> Address:
        return self.images[0].address

    def answers_to(self, address: Address) -> bool:
        """Whether a name means this shot, and not its namesake in another split or another of Roboflow's copies."""
        own = [image.address for image in self.images]
        if address.copy and any(x.copy for x in own):
            return any(x.copy == address.copy for x in own)
        return any(map(address.agrees, own))


def _refuse_twins(images: Sequence[File]) -> None:
    seen: dict[tuple[str | None, str | None, str], Path] = {}
    for path, address in images:
        if (other := seen.setdefault((address.camera, address.split, address.copy), path)) == path:
            continue
        if other.parent == path.parent:
            raise InputError(f"{other} and {path} have the same stem; remove one")
        raise InputError(f"{other.parent} and {path.parent} play the same part; rename or move one")


def _partners(namesakes: Sequence[File]) -> Iterator[tuple[File, File]]:
    visibles, thermals = ([x for x in namesakes if x.address.camera == camera] for camera in ("visible", "thermal"))
    for visible in visibles:
        for thermal in thermals:
            # Roboflow deals each camera's images into splits afresh.
            plausible = visible.address.copy or visible.address.agrees(thermal.address)
            if visible.address.split == thermal.address.split or (len(namesakes) == 2 and plausible):
                yield visible, thermal


def pair_up(images: Iterable[File]) -> list[Shot]:
    """Pairs, and the images that have no partner."""
    groups = defaultdict(list)
    for image in images:
        groups[image.address.key].append(image)
    shots, copies = list[Shot](), list[Path]()
    for namesakes in groups.values():
        _refuse_twins([x for x in namesakes if x.address.camera])
        places = {(x.address.camera, x.address.split) for x in namesakes}
        if len(places) < len(namesakes) and len({camera for camera, _ in places}) > 1:
            copies += [x.path for x in namesakes]  # Roboflow's, which are flipped or cropped
            continue
        pairs = list(_partners(namesakes))
        shots += map(Shot, pairs)
        shots += [Shot([x]) for x in namesakes if not any(x in pair for pair in pairs)]
    warn_ignored(copies, "augmented copies cannot be paired; export the set without augmentation")
    return shots


def plain_words(stem: str) -> Key:
    """Tools change a name's punctuation, and escape it as in a URL."""
    return tuple(re.findall(r"[^\W_]+", unquote(stem).lower()))


class Index:
    """Finds the shots that a label file or a list names."""

    def __init__(self, shots: Sequence[Shot]) -> None:
        self._by_key: dict[Key, list[Shot]] = defaultdict(list)
        self._by_words: dict[Key, list[Shot]] = defaultdict(list)
        for shot in shots:
            self._by_key[shot.address.key].append(shot)
            self._by_words[plain_words(shot.address.stem)].append(shot)
        self._folders = {key[:depth] for key in self._by_key for depth in range(len(key))}

    def at(self, address: Address) -> list[Shot]:
        return [shot for shot in self._by_key.get(address.key, ()) if shot.answers_to(address)]

    def named(self, address: Address) -> list[Shot]:
        """Those at the address, or else those of that name that it may mean."""
        return self.at(address) or self.within_reach(address, self._by_words.get(plain_words(address.stem), ()))

    def decorated(self, address: Address) -> list[Shot]:
        """Those with the longest name that stands within this one, as a.png does in Label Studio's 3f2c9b1e-a.txt."""
        words = plain_words(address.stem)[:_MOST_WORDS]
        found: dict[int, list[Shot]] = defaultdict(list)
        for start, end in combinations(range(len(words) + 1), 2):
            found[end - start] += self.within_reach(address, self._by_words.get(words[start:end], ()))
        return next((list(dict.fromkeys(found[n])) for n in sorted(found, reverse=True) if found[n]), [])

    def within_reach(self, address: Address, shots: Iterable[Shot]) -> list[Shot]:
        """Those whose folders fit best.

        An export may lie in a folder of its own inside the set, and may name images by their paths on another machine.
        So below the last folder that leads to images, the two paths need only end alike.
        """
        found = defaultdict(list)
        depth = max((n for n in range(len(address.key)) if address.folders[:n] in self._folders), default=0)
        for shot in shots:
            ends = list(zip(address.folders[depth:][::-1], shot.address.folders[depth:][::-1], strict=False))
            inside = shot.address.folders[:depth] == address.folders[:depth]
            if inside and all(a == b for a, b in ends) and shot.answers_to(address):
                found[len(ends)].append(shot)
        return found[max(found, default=0)]
