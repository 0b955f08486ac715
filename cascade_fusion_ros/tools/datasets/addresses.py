"""What a path says about a file.

The layouts differ mostly in the order of their folders. So folders that name a camera, a split or a kind of file are
taken out of a path, and what is left is a key that a visible image shares with its thermal image and with its labels.
"""

import re
import unicodedata
from functools import cache, reduce
from typing import NamedTuple

from cascade_fusion_ros.base.images import SUFFIXES

VISIBLE_NAMES = ("visible", "vi", "vis", "rgb")
THERMAL_NAMES = ("thermal", "infrared", "ir", "lwir")
LABEL_NAMES = ("labels", "label", "annotations", "annotation")
IMAGE_NAMES = ("images", "jpegimages")
SPLITS = ("train", "val", "test")

_CAMERAS = dict.fromkeys(VISIBLE_NAMES, "visible") | dict.fromkeys((*THERMAL_NAMES, "previewdata"), "thermal")
_SPLITS = {split: split for split in SPLITS} | {"valid": "val", "validation": "val"}
_ROLES = {*_CAMERAS, *_SPLITS, *LABEL_NAMES, *IMAGE_NAMES, "imagesets", "data", "default"}

# Where a published layout departs from those names.
_DARKNET_FOLDER = re.compile(r"obj_.+_data", re.IGNORECASE)  # it holds images and labels together
_KAIST_LABELS = re.compile(r"(annotations|labels)([_-](xml|new|sanitized))+", re.IGNORECASE)
_FLIR_V2_VIDEO = re.compile(r"video_(rgb|thermal)_test", re.IGNORECASE)
_ROBOFLOW_STEM = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.([0-9a-z]+)")
_ALIGNED_FLIR_STEM = re.compile(rf"(.+)[_-]({'|'.join(_CAMERAS)})")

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


@cache
def has_role(folder: str) -> bool:
    """Whether a folder's name tells only the camera, the split or the kind of its files."""
    if any(pattern.fullmatch(folder) for pattern in (_DARKNET_FOLDER, _KAIST_LABELS, _FLIR_V2_VIDEO)):
        return True
    return _ROLES.issuperset(words(folder)) and len({_CAMERAS[x] for x in words(folder) if x in _CAMERAS}) < 2


def is_label_folder(folder: str) -> bool:
    return bool(_DARKNET_FOLDER.fullmatch(folder)) or (
        has_role(folder) and any(x in LABEL_NAMES for x in words(folder))
    )


class Address(NamedTuple):
    folders: Key = ()  # those that have no role, in lower case
    stem: str = ""  # in lower case, without a camera's ending or Roboflow's hash
    camera: str | None = None
    split: str | None = None
    copy: str = ""  # Roboflow's hash, which tells its copies of one image apart
    camera_depth: int | None = None  # how many of `folders` stand above the camera's folder
    split_depth: int = 0  # and above the split's
    label_folder: str = ""  # the last one on the way

    @property
    def key(self) -> Key:
        return (*self.folders, self.stem)

    @property
    def set(self) -> Key:
        return self.folders[: self.camera_depth]

    @property
    def holds_images(self) -> bool:
        """Images among labels are masks."""
        return not self.label_folder or bool(_DARKNET_FOLDER.fullmatch(self.label_folder))

    def hinted(self, name: str) -> "Address":
        """With the camera and the split that a name mentions."""
        address = self
        if camera := camera_in(name):
            address = address._replace(camera=camera, camera_depth=len(self.folders))
        if (split := split_in(name)) and self.split:  # nothing below a test folder is for training
            return address._replace(split=max(split, self.split, key=SPLITS.index))
        return address._replace(split=split, split_depth=len(self.folders)) if split else address

    def below(self, folder: str) -> "Address":
        return self._replace(folders=(*self.folders, folder.lower()))

    def enter(self, folder: str) -> "Address":
        if not has_role(folder):
            return self.below(folder)
        return self.hinted(folder)._replace(label_folder=folder if is_label_folder(folder) else self.label_folder)

    def file(self, name: str) -> "Address":
        """The address of an image in this folder, or of its labels if `name` is without their suffix."""
        stem, copy, camera = unicodedata.normalize("NFC", name).lower(), "", self.camera
        if stem.endswith(SUFFIXES):
            stem = stem.rpartition(".")[0]
        if match := _ROBOFLOW_STEM.fullmatch(stem):
            stem, copy = match.groups()
        if match := _ALIGNED_FLIR_STEM.fullmatch(stem):
            stem, camera = match[1], camera or _CAMERAS[match[2]]
        return self._replace(stem=stem, copy=copy, camera=camera)

    def follow(self, path: str) -> "Address":
        """The address of an image that a file in this folder names."""
        *folders, name = re.split(r"[/\\]", path.strip())
        return reduce(Address.enter, (x for x in folders if x not in ("", ".", "..")), self).file(name)

    def agrees(self, other: "Address") -> bool:
        """Whether two files of one name can belong together: splits often number their files alike."""
        return self.split == other.split or None in (self.split, other.split)
