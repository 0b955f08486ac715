"""Finding sets of images, with their labels, in folders as people keep them."""

import filecmp
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, overload

from cascade_fusion_ros.base.boxes import class_key
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets import splits
from cascade_fusion_ros.tools.datasets.addresses import THERMAL_NAMES, VISIBLE_NAMES, Address, Key, has_role
from cascade_fusion_ros.tools.datasets.annotations import Annotations
from cascade_fusion_ros.tools.datasets.classes import described_names, read_description
from cascade_fusion_ros.tools.datasets.labelling import NAME_THE_CLASSES, Label, find_labels
from cascade_fusion_ros.tools.datasets.shots import Index, Shot, pair_up
from cascade_fusion_ros.tools.datasets.tree import File, images_below, read_tree, warn_ignored
from cascade_fusion_ros.tools.datasets.unnamed import camera_images, guess_camera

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


def check_distinct(visible: Path, thermal: Path) -> None:
    if visible.exists() and thermal.exists() and visible.samefile(thermal):
        twice = f"{visible} is given for" if visible == thermal else f"{visible} and {thermal} are one file, given for"
        raise InputError(f"{twice} both cameras; each needs its own")


def check_class_names(samples: Iterable[SampleFiles], classes: Iterable[str]) -> None:
    """Refuse to learn or to score any class but person from labels whose numbers have no names."""
    unnamed = next((sample.label for sample in samples if sample.label and sample.label.unnamed), None)
    if unnamed and (wanted := [name for name in classes if class_key(name) != "person"]):
        raise InputError(f"the labels in {unnamed.source} do not say which number is {wanted[0]}; {NAME_THE_CLASSES}")


def _only_pairs(shots: Sequence[Shot], visible: Path, thermal: Path) -> list[Shot]:
    if not (pairs := [shot for shot in shots if len(shot.images) == 2]):
        raise InputError(f"no image in {visible} has a partner of the same stem in {thermal}")
    warn_ignored([x.images[0].path for x in shots if len(x.images) == 1], "the other camera has no image of that name")
    first, second = (image.path for image in pairs[len(pairs) // 2].images)
    if first.exists() and second.exists() and first.stat().st_size and filecmp.cmp(first, second, shallow=False):
        log.warning("%s is a copy of %s, so they cannot be from two cameras", second, first)
    return pairs


def _in_order(shots: Iterable[Shot]) -> list[Shot]:
    return sorted(shots, key=lambda shot: natural_order("/".join(shot.address.key)))


def _relative_name(shot: Shot, folder: Path) -> str:
    return shot.images[0].path.relative_to(folder).with_suffix("").as_posix()


def match_folders(visible: Path, thermal: Path) -> list[PairFiles]:
    """Pair files by stem, and name each one that has no partner. One folder may hold both cameras."""
    if visible.is_dir() and thermal.is_dir() and visible.samefile(thermal):
        images = [image for image in read_tree(visible)[0] if image.address.camera]
        if len({image.address.camera for image in images}) < 2:
            raise InputError(
                f"{visible} is given for both cameras, but its names do not tell them apart, "
                "as a_visible.png and a_thermal.png would"
            )
    else:
        folders = {"visible": visible, "thermal": thermal}
        images = [image.of_camera(camera) for camera, folder in folders.items() for image in images_below(folder)]
    pairs = _only_pairs(_in_order(pair_up(images)), visible, thermal)
    return [PairFiles(_relative_name(pair, visible), pair.images[0].path, pair.images[1].path) for pair in pairs]


def _labelled_shots(given: Path, split: str | None) -> tuple[list[Shot], dict[Shot, Label]]:
    """`given` is a folder or its data.yaml."""
    description = read_description(given)
    root = given.parent if description else given
    images, others = read_tree(root)
    shots = pair_up(camera_images(images))
    index = Index(shots)
    labels = find_labels(shots, others, index, described_names(given, description) if description else None)
    described = []
    for file in [File(given, Address())] if description else others:
        if content := read_description(file.path):
            for subset in splits.from_description(file, content, shots, others, index):
                described.append(subset)
                if subset.complete and any(shot in labels for shot in subset.shots):
                    labels = dict.fromkeys(subset.shots, Label(file, file.path, Annotations())) | labels
    if description:
        shots = list(dict.fromkeys(shot for subset in described if subset.split for shot in subset.shots)) or shots
    if split:
        settled = {subset.scope for subset in described if subset.split and subset.shots}
        listed = list(splits.from_lists([file for file in others if file.address.folders not in settled], index))
        readings = [
            described,
            listed,
            *(splits.from_paths({shot: shot.images[end] for shot in shots}) for end in (0, -1)),
            splits.from_paths({shot: label.file for shot, label in labels.items()}),
            [] if described or listed else splits.from_kaist_numbers(shots),
        ]
        shots = splits.choose_split(root, shots, labels.keys(), readings, split)
    return shots, labels


def _sets(shots: Iterable[Shot], labels: Mapping[Shot, Label], split: str | None) -> Iterator[list[Shot]]:
    """Each holds only pairs, or only one camera's images."""
    groups: dict[tuple[Key, str], list[Shot]] = defaultdict(list)
    for shot in _in_order(shots):
        groups[shot.address.set, "" if split or shot.address.copy else shot.address.split or ""].append(shot)
    for _, group in sorted(groups.items()):
        folders = {image.address.camera: image.path.parent for shot in group for image in shot.images}
        apart = [[shot for shot in group if shot.address.camera == camera] for camera in folders]
        # In FLIR's second set the cameras share no name, and each has labels of its own.
        unpaired = all(len(shot.images) == 1 for shot in group)
        if len(folders) == 1 or (unpaired and all(labels.keys() & one for one in apart)):
            yield from apart
        else:
            yield _only_pairs(group, folders["visible"], folders["thermal"])


def _as_files(root: Path, sets: Sequence[Sequence[Shot]], labels: Mapping[Shot, Label]) -> Iterator[list[SampleFiles]]:
    def short_name(shot: Shot) -> str:
        *folders, stem = _relative_name(shot, root).split("/")
        plain = [folder for folder in folders if not has_role(folder)]
        return "/".join((*plain[len(plain) - len(shot.address.folders) + len(shot.address.set) :], stem))

    names = {shot: short_name(shot) for shots in sets for shot in shots}
    if len(set(map(str.lower, names.values()))) < len(names):
        names = {shot: _relative_name(shot, root) for shot in names}
    for shots in sets:
        camera = shots[0].address.camera or guess_camera(root, [shot.images[0] for shot in shots])
        samples: list[SampleFiles] = []
        for shot in shots:
            paths = {image.address.camera or camera: image.path for image in shot.images}
            samples.append(
                PairFiles(names[shot], paths["visible"], paths["thermal"], labels.get(shot))
                if len(paths) == 2
                else SampleFiles(names[shot], paths.get("visible"), paths.get("thermal"), labels.get(shot))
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
    shots, labels = _labelled_shots(root, split)
    sets = [each for each in _sets(shots, labels, split) if each[0].address.camera or labels.keys() & each]
    if not single:
        alone = [each[0].images[0].path.parent for each in sets if len(each[0].images) == 1]
        warn_ignored(alone, "it is a set from one camera, and pairs are needed")
        sets = [each for each in sets if len(each[0].images) == 2]
    if not sets:
        raise InputError(
            f"{root} holds no {'labelled images' if single else 'pairs'}: expected a folder named "
            f"{'/'.join(VISIBLE_NAMES)} {'or' if single else 'beside'} one named {'/'.join(THERMAL_NAMES)}"
        )
    return list(_as_files(root if root.is_dir() else root.parent, sets, labels))


def find_frames(root: Path) -> list[list[SampleFiles]]:
    """Every set of pairs or of one camera's images in a folder. No label is read, so a bad one stops nothing."""
    if not (sets := list(_sets(pair_up(camera_images(read_tree(root)[0])), {}, None))):
        raise InputError(f"{root} holds no images")
    return list(_as_files(root, sets, {}))
