"""One walk through a data set's folders."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import SUFFIXES
from cascade_fusion_ros.datasets.addresses import IMAGE_NAMES, Address, Key, camera_in, has_role, is_label_folder

log = logging.getLogger(__name__)

# The aligned FLIR set repeats its images in AnnotatedImages, with the boxes painted on.
_SKIPPED = ("thumbs.db", "desktop.ini", "__macosx", "annotatedimages")
_MAX_DEPTH = 7
_MOST_NAMED = 10


class File(NamedTuple):
    path: Path
    address: Address  # an image's own; for any other file, its folder's


@dataclass
class Tree:
    images: list[File] = field(default_factory=list)
    others: list[File] = field(default_factory=list)


def warn_ignored(paths: Sequence[object], reason: str) -> None:
    for path in paths[:_MOST_NAMED]:
        log.warning("ignoring %s: %s", path, reason)
    if len(paths) > _MOST_NAMED:
        log.warning("ignoring %d more: %s", len(paths) - _MOST_NAMED, reason)


def walk(root: Path) -> Iterator[tuple[Key, list[Path]]]:
    """Each folder's path below `root`, and its files. A folder comes before those inside it."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")

    def visit(folder: Path, parts: Key, above: tuple[Path, ...]) -> Iterator[tuple[Key, list[Path]]]:
        real = folder.resolve()
        if any(path.is_relative_to(real) for path in above):  # a link back up
            return
        with os.scandir(folder) as listing:
            entries = sorted(
                (x.name, x.is_dir()) for x in listing if x.name[0] != "." and x.name.lower() not in _SKIPPED
            )
        yield parts, [folder / name for name, is_folder in entries if not is_folder]
        for name in (name for name, is_folder in entries if is_folder):
            if len(parts) == _MAX_DEPTH or not os.access(folder / name, os.R_OK | os.X_OK):
                log.warning("ignoring %s: it cannot be read, or lies over %d folders deep", folder / name, _MAX_DEPTH)
            else:
                yield from visit(folder / name, (*parts, name), (*above, real))

    return visit(root, (), ())


def _labels_beside(root: Path) -> list[Path]:
    """For a root such as images/val, the folder labels/val."""
    root = root.absolute()
    for images in (root, *root.parents)[:4]:
        if images.name.lower() in IMAGE_NAMES and root.is_dir():
            mirrors = (x / root.relative_to(images) for x in images.parent.iterdir() if is_label_folder(x.name))
            return sorted(filter(Path.is_dir, mirrors))
    return []


def read_tree(root: Path) -> Tree:
    tree = Tree()
    for top, start in ((root, Address()), *((x, Address().enter("labels")) for x in _labels_beside(root))):
        folders = list(walk(top))
        cameras = [parts for parts, _ in folders if parts and has_role(parts[-1]) and camera_in(parts[-1])]
        # A folder called thermal that holds the cameras' own folders is just a set's name.
        outer = {parts[:depth] for parts in cameras for depth in range(1, len(parts))}.intersection(cameras)
        addresses: dict[Key, Address] = {}
        for parts, files in folders:
            address = addresses[parts] = (
                addresses[parts[:-1]].enter(parts[-1], plain=parts in outer) if parts else start
            )
            for path in files:
                if path.suffix.lower() not in SUFFIXES:
                    tree.others.append(File(path, address))
                elif address.holds_images:
                    tree.images.append(File(path, address.file(path.name)))
    return tree
