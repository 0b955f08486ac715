"""The names behind YOLO's class numbers."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.base.files import MAX_YAML_BYTES, read_yaml
from cascade_fusion_ros.tools.datasets.addresses import SPLITS, has_role, is_label_folder

Names = Mapping[int, str]
YAML_SUFFIXES = (".yaml", ".yml")
_LISTS = re.compile(r"_?classes\.txt|.+\.names|_darknet\.labels", re.IGNORECASE)
_NAMES_KEY = re.compile(rb"(^|[{,\r]|\xef\xbb\xbf)[ \"']*names[\"' ]*:", re.MULTILINE | re.IGNORECASE)
_MAX_HEIGHT = 7


def is_class_list(path: Path) -> bool:
    return bool(_LISTS.fullmatch(path.name))


def read_description(path: Path) -> dict[str, Any] | None:
    """An Ultralytics data.yaml, under any name. Other files give None, since a set may keep any YAML beside it."""
    if path.suffix.lower() not in YAML_SUFFIXES or not path.is_file():
        return None
    if path.stem.lower() not in ("data", "dataset"):
        with path.open("rb") as file:
            if not _NAMES_KEY.search(file.read(MAX_YAML_BYTES)):
                return None
    content = {str(key).lower(): value for key, value in read_yaml(path).items()}
    return content if content.keys() & {"names", "nc"} else None


def described_names(path: Path, description: dict[str, Any]) -> Names:
    if "kpt_shape" in description:
        raise InputError(f"{path} describes pose labels; export the set for detection instead")
    names = description.get("names")
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    if not (
        isinstance(numbered, dict)
        and numbered
        and all(str(number).isdecimal() and isinstance(name, str | int) for number, name in numbered.items())
    ):
        raise InputError(f"{path} needs 'names': a list of the classes, or lines such as '0: person'")
    return {int(number): str(name).strip().lower() for number, name in numbered.items()}


def _listed_names(path: Path) -> Names:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {one_line(error)}") from error
    return dict(enumerate(line.strip().lower() for line in lines if line.strip()))


def _names_in(folder: Path, of: str | None) -> Names | None:
    """With `of`, a YAML file counts only if it points to that folder: it may describe the set next door."""
    found = {}
    listing = [path.name for path in folder.iterdir()] if os.access(folder, os.R_OK) else []
    for name in sorted(
        x for x in listing if x[0] != "." and (x.lower().endswith(YAML_SUFFIXES) or _LISTS.fullmatch(x))
    ):
        path = folder / name
        if is_class_list(path):
            found[path] = _listed_names(path)
        elif description := read_description(path):
            targets = re.split(r"[/\\'\"]+", str([description.get(key) for key in ("path", *SPLITS)]))
            if of is None or of in targets or not description.keys() & {"path", *SPLITS}:
                found[path] = described_names(path, description)
    first = next(iter(found), None)
    for path, names in found.items():
        if first and names != found[first]:
            raise InputError(f"{first} and {path} list different classes; remove one")
    return found[first] if first else None


class ClassLists:
    """Finds the list that is nearest above a folder of labels. Each folder is searched once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, str | None], Names | None] = {}

    def __call__(self, labels: Path) -> Names | None:
        labels = labels.absolute()
        folders = (labels, *labels.parents)[:_MAX_HEIGHT]
        # The set's own folder is the first without a role above the labels. One list may serve the sets side by side.
        top = next((height for height, x in enumerate(folders) if is_label_folder(x.name)), 0)
        own = next((height for height in range(top, len(folders)) if not has_role(folders[height].name)), _MAX_HEIGHT)
        for height, folder in enumerate(folders[: own + 2]):
            search = folder, folders[own].name if height > own else None
            if search not in self._known:
                self._known[search] = _names_in(*search)
            if self._known[search] is not None:
                return self._known[search]
        return None
