"""The layouts of data sets, with a reader for each.

A reader turns the path of an image or a label file into a `Location`. The visible image, the thermal image and the
labels of one sample have the same `Location.key`. Names are compared whole and in lower case.
"""

import logging
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import SUFFIXES

log = logging.getLogger(__name__)

VISIBLE_NAMES = ("visible", "vi", "vis", "rgb")
THERMAL_NAMES = ("thermal", "infrared", "ir", "lwir")
CAMERA_NAMES = dict.fromkeys(VISIBLE_NAMES, "visible") | dict.fromkeys(THERMAL_NAMES, "thermal")
SPLITS = ("train", "val", "test")
LAYOUTS = f"""These layouts are read, where a camera's folder is named one of {", ".join(CAMERA_NAMES)}:
  camera folders  visible/1.png, thermal/1.png, labels/1.txt; with train, val or test in any order (LLVIP, MSRS)
  Ultralytics     images/visible/train/1.jpg, labels/train/1.txt, data.yaml
  Roboflow        visible/valid/images/1_jpg.rf.HASH.jpg
  KAIST           images/set09/V000/lwir/I00000.jpg, annotations/set09/V000/I00000.txt
  aligned FLIR    FLIR_00002_RGB.jpg, FLIR_00002_PreviewData.jpeg
  FLIR ADAS v2    images_thermal_train/data/1.jpg, images_thermal_train/coco.json
  one camera      images/1.png, labels/1.txt"""

# Darknet's obj_train_data, which CVAT exports, holds both labels and images. The suffixes are those of KAIST's labels.
LABEL_FOLDER = re.compile(r"(labels?|annotations?)([_-](xml|new|sanitized))*|obj_.+_data")
IMAGE_FOLDERS = ("images", "jpegimages")
_CONTAINER_FOLDERS = (*IMAGE_FOLDERS, "imagesets", "data", "default")
_SPLIT_NAME = re.compile(r"(?:obj_)?(train|val|test)(?:id|idation)?(?:20\d\d|_data)?")
# FLIR's sets repeat their images: in AnnotatedImages with the boxes painted on, and in analyticsData with 16 bits.
_SKIPPED = ("thumbs.db", "desktop.ini", "__macosx", "annotatedimages", "analyticsdata")
_KAIST_FIRST_TEST_SET = 6
_MAX_DEPTH = 7
_MAX_NAMED_IN_WARNINGS = 10

Names = tuple[str, ...]


class Location(NamedTuple):
    """Where a file belongs in a data set."""

    folders: Names  # the path without the folders that the layout prescribes
    stem: str
    camera: str | None
    split: str | None
    set_folders: Names  # the part of `folders` above the camera's folder
    split_folders: Names  # the part of `folders` above the split's folder
    hashes: Names = ()  # Roboflow's, which tell augmented copies of one image apart

    @property
    def key(self) -> Names:
        return (*self.folders, self.stem)

    def is_compatible(self, other: "Location") -> bool:
        """Whether two files with one stem can belong together, given that splits often number their files alike."""
        if self.hashes and other.hashes:
            return not set(self.hashes).isdisjoint(other.hashes)
        return self.split == other.split or None in (self.split, other.split)


def split_named(name: str) -> str | None:
    return match[1] if (match := _SPLIT_NAME.fullmatch(name.lower())) else None


def is_layout_folder(name: str) -> bool:
    """Whether a folder's name, in lower case, gives a split or a kind of file."""
    return bool(name in _CONTAINER_FOLDERS or LABEL_FOLDER.fullmatch(name) or split_named(name))


def _camera_folders(folders: Names, stem: str) -> Location:
    """LLVIP, MSRS, Ultralytics and our sets: folders for the camera, the split and the kind of file, in any order."""
    # Only the innermost camera name counts. An outer one is the name of a set.
    camera_index = max((index for index, name in enumerate(folders) if name in CAMERA_NAMES), default=None)
    splits = {index: split for index, name in enumerate(folders) if (split := split_named(name))}

    def above(end: int | None) -> Names:
        return tuple(x for index, x in enumerate(folders[:end]) if index != camera_index and not is_layout_folder(x))

    camera = None if camera_index is None else CAMERA_NAMES[folders[camera_index]]
    split = max(splits.values(), key=SPLITS.index, default=None)  # nothing below a test folder is for training
    return Location(above(None), stem, camera, split, above(camera_index), above(min(splits, default=0)))


def _roboflow(folders: Names, stem: str) -> Location | None:
    if not (match := re.fullmatch(r"(.+?)(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.([0-9a-z]+)", stem)):
        return None
    return (_aligned_flir(folders, match[1]) or _camera_folders(folders, match[1]))._replace(hashes=(match[2],))


def _kaist(folders: Names, stem: str) -> Location | None:
    location = _camera_folders(folders, stem)
    if location.split or not (match := re.fullmatch(r"set(\d\d)/v\d{3}", "/".join(location.folders[-2:]))):
        return None
    split = "train" if int(match[1]) < _KAIST_FIRST_TEST_SET else "test"
    return location._replace(split=split, split_folders=location.folders[:-2])


def _aligned_flir(folders: Names, stem: str) -> Location | None:
    if not (match := re.fullmatch(rf"(.+)[_-]({'|'.join(CAMERA_NAMES)}|previewdata)", stem)):
        return None
    location = _camera_folders(folders, match[1])
    return location._replace(camera=location.camera or CAMERA_NAMES.get(match[2], "thermal"))


def _flir_adas(folders: Names, stem: str) -> Location | None:
    for index, name in enumerate(folders):
        if match := re.fullmatch(r"(?:images|video)_(rgb|thermal)_(train|val|test)", name):
            return _camera_folders((*folders[:index], *match.groups(), *folders[index + 1 :]), stem)
    return None


def locate(path: str | Path) -> Location:
    """The location of an image's path below a data set's root. For a label file, leave out its suffix."""
    *parts, stem = re.split(r"[/\\]", unicodedata.normalize("NFC", str(path)).strip().lower())
    folders = tuple(part for part in parts if part not in ("", ".", ".."))
    stem = stem.rpartition(".")[0] if stem.endswith(SUFFIXES) else stem
    readings = (reader(folders, stem) for reader in (_roboflow, _kaist, _aligned_flir, _flir_adas))
    return next(filter(None, readings), None) or _camera_folders(folders, stem)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def list_files(root: Path) -> list[Path]:
    """The paths from `root` of all files below it, apart from hidden ones."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    files = []
    for top, subfolders, names in os.walk(root, onerror=lambda x: log.warning("ignoring %s", x), followlinks=True):
        folder, real = Path(top).relative_to(root), Path(top).resolve()
        for entries in (subfolders, names):
            entries[:] = sorted(name for name in entries if name[0] != "." and name.lower() not in _SKIPPED)
        files += [folder / name for name in names]
        subfolders[:] = [x for x in subfolders if not real.is_relative_to((real / x).resolve())]  # no links back up
        if len(folder.parts) == _MAX_DEPTH:
            warn_ignored([Path(top, name) for name in subfolders], f"it lies over {_MAX_DEPTH} folders deep")
            subfolders.clear()
    return files


def images_below(folder: Path) -> list[Path]:
    """The paths from `folder` of the images in it. Any other file is named in a warning."""
    files = list_files(folder)
    warn_ignored([folder / path for path in files if not is_image(path)], f"not one of {' '.join(SUFFIXES)}")
    return list(filter(is_image, files))


def warn_ignored(paths: Sequence[object], reason: str) -> None:
    for path in paths[:_MAX_NAMED_IN_WARNINGS]:
        log.warning("ignoring %s: %s", path, reason)
    if len(paths) > _MAX_NAMED_IN_WARNINGS:
        log.warning("ignoring %d more: %s", len(paths) - _MAX_NAMED_IN_WARNINGS, reason)
