"""Finding the bags under the given paths, and naming the folder for the results of each."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import read_yaml
from cascade_fusion_ros.tools.datasets.folders import natural_order
from cascade_fusion_ros.tools.recordings.bag_files import is_bag


def bag_files(bag: Path) -> list[Path]:
    """The files that hold the bag's messages."""
    if not bag.is_dir():
        return [bag]
    return sorted(x for x in bag.iterdir() if x.name[0] != "." and x.name != "metadata.yaml" and _is_bag_file(x))


def _is_bag_file(path: Path) -> bool:
    return not path.is_dir() and is_bag(path)


def _is_one_bag(folder: Path) -> bool:
    """Whether the folder is a ROS 2 bag. A recorder that was killed leaves numbered files, but no metadata."""
    with suppress(InputError):
        if "rosbag2_bagfile_information" in read_yaml(folder / "metadata.yaml"):
            return True
    files = bag_files(folder)
    return bool(files) and all(re.match(rf"{re.escape(folder.name)}_\d+\.(db3|mcap)", x.name) for x in files)


def _bags(path: Path, seen: set[str]) -> Iterator[Path]:
    """A folder that cannot be read counts as a bag, so that it is reported as broken."""
    if (real := os.path.realpath(path)) in seen:  # links may lead to it twice, or in a circle
        return
    seen.add(real)
    if not (path.is_dir() and os.access(path, os.R_OK | os.X_OK)):
        yield path
        return
    folders = [x for x in path.iterdir() if x.name[0] != "." and x.is_dir()]
    if _is_one_bag(path):
        yield path
    else:
        folders += bag_files(path)
    for inner in sorted(folders, key=lambda x: natural_order(x.name)):
        yield from _bags(inner, seen)


def find_bags(paths: Sequence[Path]) -> dict[str, Path]:
    """The bags by name. A name is the bag's path from the common parent of `paths`, with `__` for each slash."""
    given = [Path(os.path.abspath(x.parent if x.name == "metadata.yaml" else x)) for x in paths]  # noqa: PTH100
    for path in given:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    seen: set[str] = set()
    # A shell pattern such as bags/* also matches files that are not bags.
    bags = [bag for path in given if path.is_dir() or is_bag(path) for bag in _bags(path, seen)]
    if not bags:
        raise InputError(f"found no bag in {', '.join(map(str, paths))}")
    top, named = os.path.commonpath([path.parent if path in bags else path for path in given]), dict[str, Path]()
    for bag in bags:
        name = "__".join(bag.relative_to(top).parts)
        if named.setdefault(name, bag) != bag:
            raise InputError(f"{named[name]} and {bag} would share the folder {name}; rename one")
    return named
