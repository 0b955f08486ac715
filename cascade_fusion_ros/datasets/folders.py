"""Finding sets of images, with their labels, in folders as people keep them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, overload

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import SUFFIXES
from cascade_fusion_ros.datasets.addresses import THERMAL_NAMES, VISIBLE_NAMES, Address, Key
from cascade_fusion_ros.datasets.classes import described_names, read_description
from cascade_fusion_ros.datasets.labelling import attach_labels
from cascade_fusion_ros.datasets.moments import Index, Label, Moment, check_distinct, pair_up, warn_of_copies
from cascade_fusion_ros.datasets.splits import assign_splits, choose_split
from cascade_fusion_ros.datasets.tree import File, read_tree, walk, warn_ignored
from cascade_fusion_ros.datasets.unnamed import camera_images, guess_camera, with_camera

__all__ = [
    "THERMAL_NAMES", "VISIBLE_NAMES", "PairFiles", "SampleFiles", "check_distinct", "find_pairs", "find_sets",
    "images_below", "match_folders", "natural_order",
]  # fmt: skip

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SampleFiles:
    """One moment, as one camera or both saw it."""

    name: str  # the path below the camera's folder, without its suffix; from the root where sets share such paths
    visible: Path | None
    thermal: Path | None
    label: Label | None = field(default=None, compare=False, repr=False)

    @property
    def labels(self) -> Path | None:
        """The file that labels it, or None if it is not labelled."""
        return self.label.file.path if self.label else None


@dataclass(frozen=True)
class PairFiles(SampleFiles):
    visible: Path
    thermal: Path

    def __post_init__(self) -> None:
        check_distinct(self.visible, self.thermal)


def natural_order(name: str) -> list[int | str]:
    """A sort key under which frame2 comes before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def images_below(folder: Path) -> Iterator[File]:
    """The images of a folder that the user named, in which no subfolder has a role."""
    strays = []
    for parts, files in walk(folder):
        for path in files:
            if path.suffix.lower() in SUFFIXES:
                yield File(path, Address(parts).file(path.name))
            else:
                strays.append(path)
    warn_ignored(strays, f"not one of {' '.join(SUFFIXES)}")


def _only_pairs(moments: Sequence[Moment], visible: Path, thermal: Path) -> list[Moment]:
    pairs = [moment for moment in moments if len(moment.images) == 2]
    if not pairs:
        raise InputError(f"no image in {visible} has a partner of the same stem in {thermal}")
    warn_ignored(
        [x.images[0].path for x in moments if len(x.images) == 1], "the other camera has no image of that name"
    )
    warn_of_copies(pairs[len(pairs) // 2])
    return pairs


def _in_order(moments: Sequence[Moment]) -> list[Moment]:
    return sorted(moments, key=lambda moment: natural_order("/".join(moment.address.key)))


def _relative_name(moment: Moment, folder: Path) -> str:
    return moment.images[0].path.relative_to(folder).with_suffix("").as_posix()


def match_folders(visible: Path, thermal: Path) -> list[PairFiles]:
    """Pair files by stem, and name each one that has no partner. One folder may hold both cameras."""
    if visible.is_dir() and thermal.is_dir() and visible.samefile(thermal):
        images = [image for image in read_tree(visible).images if image.address.camera]
        if len({image.address.camera for image in images}) < 2:
            raise InputError(
                f"{visible} is given for both cameras, but its names do not tell them apart, "
                "as a_visible.png and a_thermal.png would"
            )
    else:
        folders = {"visible": visible, "thermal": thermal}
        images = [with_camera(image, camera) for camera, folder in folders.items() for image in images_below(folder)]
    pairs = _only_pairs(_in_order(pair_up(images)), visible, thermal)
    return [PairFiles(_relative_name(pair, visible), pair.images[0].path, pair.images[1].path) for pair in pairs]


def _read_moments(root: Path, description: Path | None) -> list[Moment]:
    tree = read_tree(root)
    moments = pair_up(camera_images(tree.images))
    index = Index(moments)
    files = [File(description, Address())] if description else tree.others
    descriptions = {file: content for file in files if (content := read_description(file.path))}
    names = described_names(description, descriptions[files[0]]) if description else None
    attach_labels(moments, tree.others, index, names)
    assign_splits(moments, tree.others, index, descriptions)
    return moments


def _usable(root: Path, moments: list[Moment], *, single: bool) -> list[Moment]:
    """What can be used of one set."""
    cameras = {image.address.camera: image.path.parent for moment in moments for image in moment.images}
    if len(cameras) > 1:
        return _only_pairs(moments, cameras["visible"], cameras["thermal"])
    if None in cameras and not any(moment.label for moment in moments):
        return []
    if not single:
        log.warning("ignoring %s: there is no folder for the other camera beside it", *cameras.values())
        return []
    if None in cameras:
        camera = guess_camera(root, [moment.images[0] for moment in moments])
        for moment in moments:
            moment.images = [with_camera(moment.images[0], camera)]
    return moments


def _as_files(sets: Sequence[Sequence[Moment]], root: Path) -> Iterator[list[SampleFiles]]:
    def short_name(moment: Moment) -> str:
        return "/".join((*moment.address.place[len(moment.address.set) :], moment.images[0].path.stem))

    uses = Counter(short_name(moment).lower() for moments in sets for moment in moments)
    unique = len(uses) == uses.total()
    for moments in sets:
        samples: list[SampleFiles] = []
        for moment in moments:
            name = short_name(moment) if unique else _relative_name(moment, root)
            paths = {image.address.camera: image.path for image in moment.images}
            samples.append(
                PairFiles(name, paths["visible"], paths["thermal"], moment.label)
                if len(paths) == 2
                else SampleFiles(name, paths.get("visible"), paths.get("thermal"), moment.label)
            )
        yield samples


@overload
def find_sets(root: Path, split: str | None = None, *, single: Literal[False] = False) -> list[list[PairFiles]]: ...
@overload
def find_sets(root: Path, split: str | None = None, *, single: Literal[True]) -> list[list[SampleFiles]]: ...
def find_sets(root: Path, split: str | None = None, *, single: bool = False) -> Sequence[Sequence[SampleFiles]]:
    """Every set of pairs in a folder or beside a data.yaml, and with `single` every set from one camera too.

    Where a data set has splits, only `split` is taken. Without a labelled test split, 'test' means 'val'.
    """
    description = root if read_description(root) else None
    root = root.parent if description else root
    moments = _read_moments(root, description)
    if description:
        moments = [moment for moment in moments if moment.splits] or moments
    groups: dict[tuple[Key, str], list[Moment]] = defaultdict(list)
    for moment in _in_order(choose_split(root, moments, split) if split else moments):
        groups[moment.address.set, "" if split or moment.address.copy else moment.address.split or ""].append(moment)
    sets = [usable for key in sorted(groups) if (usable := _usable(root, groups[key], single=single))]
    if not sets:
        raise InputError(
            f"{root} holds no {'labelled images' if single else 'pairs'}: expected a folder named "
            f"{'/'.join(VISIBLE_NAMES)} {'or' if single else 'beside'} one named {'/'.join(THERMAL_NAMES)}"
        )
    return list(_as_files(sets, root))


def find_pairs(root: Path, split: str | None = None) -> list[PairFiles]:
    return [pair for pairs in find_sets(root, split) for pair in pairs]
