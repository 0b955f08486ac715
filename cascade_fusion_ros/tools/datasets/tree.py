"""One walk through a data set's folders."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import SUFFIXES
from cascade_fusion_ros.tools.datasets.addresses import IMAGE_NAMES, Address, Key, camera_in, has_role, is_label_folder

log = logging.getLogger(__name__)

# FLIR's sets repeat their images: in AnnotatedImages with the boxes painted on, and in analyticsData with 16 bits.
_SKIPPED = ("thumbs.db", "desktop.ini", "__macosx", "annotatedimages", "analyticsdata")
_MAX_DEPTH = 7
_MOST_NAMED = 10


class File(NamedTuple):
    path: Path
    address: Address  # an image's own; for any other file, its folder's

    def of_camera(self, camera: str) -> "File":
        return File(self.path, self.address._replace(camera=camera))


def warn_ignored(paths: Sequence[object], reason: str) -> None:
    for path in paths[:_MOST_NAMED]:
        log.warning("ignoring %s: %s", path, reason)
    if len(paths) > _MOST_NAMED:
        log.warning("ignoring %d more: %s", len(paths) - _MOST_NAMED, reason)


def _walk(folder: Path, parts: Key = (), above: tuple[Path, ...] = ()) -> Iterator[tuple[Key, list[Path]]]:
    """Each folder's path below the first, and its files. A folder comes before those inside it."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    real = folder.resolve()
    if any(path.is_relative_to(real) for path in above):  # a link back up
        return
    with os.scandir(folder) as listing:
        entries = sorted((x.name, x.is_dir()) for x in listing if x.name[0] != "." and x.name.lower() not in _SKIPPED)
    yield parts, [folder / name for name, is_folder in entries if not is_folder]
    for name in (name for name, is_folder in entries if is_folder):
        if len(parts) == _MAX_DEPTH or not os.access(folder / name, os.R_OK | os.X_OK):
            log.warning("ignoring %s: it cannot be read, or lies over %d folders deep", folder / name, _MAX_DEPTH)
        else:
            yield from _walk(folder / name, (*parts, name), (*above, real))


def images_below(folder: Path) -> Iterator[File]:
    """The images of a folder that the user named, in which no subfolder has a role."""
    strays = []
    for parts, files in _walk(folder):
        address = Address(tuple(map(str.lower, parts)))
        yield from (File(path, address.file(path.name)) for path in files if path.suffix.lower() in SUFFIXES)
        strays += [path for path in files if path.suffix.lower() not in SUFFIXES]
    warn_ignored(strays, f"not one of {' '.join(SUFFIXES)}")


def _labels_beside(root: Path) -> list[Path]:
    """For a root such as images/val, the folder labels/val."""
    root = root.absolute()
    for images in (root, *root.parents)[:4]:
        if images.name.lower() in IMAGE_NAMES and root.is_dir():
            mirrors = (x / root.relative_to(images) for x in images.parent.iterdir() if is_label_folder(x.name))
            return sorted(filter(Path.is_dir, mirrors))
    return []


def read_tree(root: Path) -> tuple[list[File], list[File]]:
    """The images, and all other files."""
    images, others = [], []
    for top, start in ((root, Address()), *((x, Address().enter("labels")) for x in _labels_beside(root))):
        folders = list(_walk(top))
        cameras = [parts for parts, _ in folders if parts and has_role(parts[-1]) and camera_in(parts[-1])]
        # A folder called thermal that holds the cameras' own folders is just a set's name.
        outer = {parts[:depth] for parts in cameras for depth in range(1, len(parts))}.intersection(cameras)
        addresses: dict[Key, Address] = {(): start}
        for parts, files in folders:
            if parts:
                parent = addresses[parts[:-1]]
                addresses[parts] = parent.below(parts[-1]) if parts in outer else parent.enter(parts[-1])
            address = addresses[parts]
            others += [File(path, address) for path in files if path.suffix.lower() not in SUFFIXES]
            if address.holds_images:
                images += [File(path, address.file(path.name)) for path in files if path.suffix.lower() in SUFFIXES]
    return images, others
