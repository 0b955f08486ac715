"""Putting together the images that two cameras took at one moment."""

import filecmp
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.datasets.addresses import Address, Key
from cascade_fusion_ros.datasets.classes import Names
from cascade_fusion_ros.datasets.marks import Marks
from cascade_fusion_ros.datasets.tree import File, warn_ignored

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Label:
    """Where an image's labels are, and what it takes to read them."""

    file: File
    marks: Marks | None = None  # already read, from a file about many images
    names: Names | None = None


@dataclass(eq=False)
class Moment:
    """One image or a pair, and what has been found out about it so far."""

    images: Sequence[File]  # the visible one first
    label: Label | None = None
    splits: set[str] = field(default_factory=set)
    scope: Key = ()  # the folder that those splits divide

    @property
    def address(self) -> Address:
        return self.images[0].address

    def is_meant_by(self, address: Address) -> bool:
        """Whether a name of the same key means this moment, and not its namesake in another split or another copy."""
        own = [image.address for image in self.images]
        if address.copy and any(x.copy for x in own):
            return any(x.copy == address.copy for x in own)
        return any(map(address.agrees, own))


def check_distinct(visible: Path, thermal: Path) -> None:
    if visible.exists() and thermal.exists() and visible.samefile(thermal):
        twice = f"{visible} is given for" if visible == thermal else f"{visible} and {thermal} are one file, given for"
        raise InputError(f"{twice} both cameras; each needs its own")


def warn_of_copies(pair: Moment) -> None:
    visible, thermal = (image.path for image in pair.images)
    if (
        visible.exists()
        and thermal.exists()
        and visible.stat().st_size
        and filecmp.cmp(visible, thermal, shallow=False)
    ):
        log.warning("%s is a copy of %s, so they cannot be from two cameras", thermal, visible)


def _refuse_twins(images: Sequence[File]) -> None:
    seen: dict[tuple[str | None, str | None, str], Path] = {}
    for path, address in images:
        if (other := seen.setdefault((address.camera, address.split, address.copy), path)) == path:
            continue
        if other.parent == path.parent:
            raise InputError(f"{other} and {path} have the same stem; remove one")
        raise InputError(f"{other.parent} and {path.parent} play the same part; rename or move one")


def pair_up(images: Iterable[File]) -> list[Moment]:
    """Pairs, and the images that have no partner."""
    namesakes = defaultdict(list)
    for image in images:
        namesakes[image.address.key].append(image)
    moments, copied = [], []
    for group in namesakes.values():
        if group[0].address.camera:
            _refuse_twins(group)
        visibles, thermals = ([x for x in group if x.address.camera == camera] for camera in ("visible", "thermal"))
        # Roboflow deals each camera's images into splits afresh, and its copies of an image are flipped or cropped.
        hashed = any(x.address.copy for x in group)
        dealt = hashed and len(group) == 2
        if hashed and visibles and thermals and len({(x.address.camera, x.address.split) for x in group}) < len(group):
            copied += [x.path for x in group]
            continue
        for visible in visibles if thermals else ():
            partners = [x for x in thermals if dealt or x.address.agrees(visible.address)]
            rivals = [x for x in visibles if partners and x.address.agrees(partners[0].address)]
            if len(partners) > 1 or len(rivals) > 1:
                partners = [x for x in partners if x.address.split == visible.address.split]
            if partners:
                moments.append(Moment((visible, partners[0])))
                group = [x for x in group if x not in (visible, partners[0])]
        moments += [Moment((image,)) for image in group]
    warn_ignored(copied, "augmented copies cannot be paired; export the set without augmentation")
    return moments


class Index:
    """Finds the moments that a label file or a list names."""

    def __init__(self, moments: Iterable[Moment]) -> None:
        self._moments: dict[Key, list[Moment]] = defaultdict(list)
        for moment in moments:
            self._moments[moment.address.key].append(moment)

    def __contains__(self, key: Key) -> bool:
        return key in self._moments

    def find(self, home: Address, addresses: Sequence[Address]) -> list[list[Moment]]:
        """The moments at each address, all of which come from one file or folder at `home`.

        An export may lie in a folder of its own inside the set, and may name images by their paths on another machine.
        So if nothing fits, folders are dropped from the end of `home` and from the start of the paths.
        """
        depth = len(home.place)
        paths = [address.key[depth:] for address in addresses]
        for above in range(depth, -1, -1):
            for length in range(max(map(len, paths), default=0), 0, -1):
                keys = [home.folders[:above] + path[-length:] for path in paths]
                if any(key in self for key in keys):
                    return [
                        [moment for moment in self._moments.get(key, ()) if moment.is_meant_by(address)]
                        for key, address in zip(keys, addresses, strict=True)
                    ]
        return [[] for _ in addresses]
