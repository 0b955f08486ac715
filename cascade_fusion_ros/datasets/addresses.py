"""What a path says about a file.

Layouts differ mostly in the order of their folders. So folders that name a camera, a split or a kind of file are taken
out of a path, and what is left is a key that a visible image shares with its thermal image and with its labels.
"""

import re
from typing import NamedTuple

from cascade_fusion_ros.base.images import SUFFIXES

VISIBLE_NAMES = ("visible", "vi", "vis", "rgb")
THERMAL_NAMES = ("thermal", "infrared", "ir", "lwir")
LABEL_NAMES = ("labels", "label", "annotations", "annotation")
IMAGE_NAMES = ("images", "jpegimages")
SPLITS = ("train", "val", "test")

_CAMERAS = dict.fromkeys(VISIBLE_NAMES, "visible") | dict.fromkeys((*THERMAL_NAMES, "previewdata"), "thermal")
_SPLITS = {split: split for split in SPLITS} | {"valid": "val", "validation": "val"}
_DARKNET = re.compile(r"obj_.+_data", re.IGNORECASE)  # such a folder holds images and labels together
_FILLERS = (*IMAGE_NAMES, "imagesets", "data", "default", "xml", "new", "sanitized")
_KNOWN = {*_CAMERAS, *_SPLITS, *LABEL_NAMES, *_FILLERS}
_ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.([0-9a-z]+)")
_CAMERA_ENDING = re.compile(rf"(.+)[_-]({'|'.join(_CAMERAS)})")

Key = tuple[str, ...]


def words(name: str) -> list[str]:
    """The words of a name, without the year of COCO's train2017."""
    return re.split(r"[_\-. ]+", re.sub(r"(?<=[a-z])20\d\d$", "", name.lower()))


def camera_in(name: str) -> str | None:
    """The camera that a name mentions, if it mentions just one."""
    cameras = {_CAMERAS[word] for word in words(name) if word in _CAMERAS}
    return cameras.pop() if len(cameras) == 1 else None


def split_in(name: str) -> str | None:
    return next((_SPLITS[word] for word in words(name) if word in _SPLITS), None)


def has_role(folder: str) -> bool:
    """Whether a folder's name tells only the camera, the split or the kind of its files."""
    if _DARKNET.fullmatch(folder):
        return True
    found = words(folder)
    is_filler = folder.lower() in ("new", "xml", "sanitized")
    return _KNOWN.issuperset(found) and not is_filler and len({_CAMERAS[x] for x in found if x in _CAMERAS}) < 2


def is_label_folder(folder: str) -> bool:
    return bool(_DARKNET.fullmatch(folder)) or (has_role(folder) and any(x in LABEL_NAMES for x in words(folder)))


class Address(NamedTuple):
    place: Key = ()  # the folders that have no role, as they are spelt
    stem: str = ""  # in lower case, without a camera's ending or Roboflow's hash
    camera: str | None = None
    split: str | None = None
    copy: str = ""  # Roboflow's hash, which tells its copies of one image apart
    camera_depth: int | None = None  # how much of `place` stands above the camera's folder
    split_depth: int = 0  # and above the split's
    holds_images: bool = True
    holds_labels: bool = False

    @property
    def folders(self) -> Key:
        return tuple(map(str.lower, self.place))

    @property
    def key(self) -> Key:
        return (*self.folders, self.stem)

    @property
    def set(self) -> Key:
        return self.folders[: self.camera_depth]

    def hinted(self, name: str) -> "Address":
        """With the camera and the split that a name mentions."""
        address = self
        if camera := camera_in(name):
            address = address._replace(camera=camera, camera_depth=len(self.place))
        if (split := split_in(name)) and self.split:  # nothing below a test folder is for training
            return address._replace(split=max(split, self.split, key=SPLITS.index))
        return address._replace(split=split, split_depth=len(self.place)) if split else address

    def enter(self, folder: str, *, plain: bool = False) -> "Address":
        if plain or not has_role(folder):
            return self._replace(place=(*self.place, folder))
        labels = is_label_folder(folder)
        masks = labels and not _DARKNET.fullmatch(folder)  # which is what images among labels are
        return self.hinted(folder)._replace(
            holds_images=self.holds_images and not masks,
            holds_labels=self.holds_labels or labels,
        )

    def file(self, name: str) -> "Address":
        """The address of an image in this folder, or of its labels if `name` is without their suffix."""
        stem, copy, camera = name.lower(), "", self.camera
        if stem.endswith(SUFFIXES):
            stem = stem.rpartition(".")[0]
        if match := _ROBOFLOW.fullmatch(stem):
            stem, copy = match.groups()
        if match := _CAMERA_ENDING.fullmatch(stem):
            stem, camera = match[1], camera or _CAMERAS[match[2]]
        return self._replace(stem=stem, copy=copy, camera=camera)

    def follow(self, path: str) -> "Address":
        """The address of an image that a file in this folder names."""
        *folders, name = re.split(r"[/\\]", path.strip())
        address = self
        for folder in folders:
            address = address if folder in ("", ".", "..") else address.enter(folder)
        return address.file(name)

    def agrees(self, other: "Address") -> bool:
        """Whether two files of one key can be of one moment: splits often number their files alike."""
        return self.split == other.split or None in (self.split, other.split)
