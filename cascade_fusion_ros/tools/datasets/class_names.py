"""The names of YOLO's class numbers, from an Ultralytics data.yaml or from a list such as classes.txt."""

import os
import re
from itertools import starmap
from pathlib import Path
from typing import Any

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import MAX_YAML_BYTES, read_yaml
from cascade_fusion_ros.tools.datasets.labels import ClassNames, reading
from cascade_fusion_ros.tools.datasets.layouts import CAMERA_NAMES, SPLITS, is_layout_folder

CLASS_FILE = re.compile(r"[^.].*\.(ya?ml|names)|_?classes\.txt|_darknet\.labels", re.IGNORECASE)
_NAMES_KEY = re.compile(rb"(^|[{,\r]|\xef\xbb\xbf)[ \"']*names[\"' ]*:", re.MULTILINE | re.IGNORECASE)


def read_data_yaml(path: Path) -> dict[str, Any] | None:
    """An Ultralytics data.yaml under any name, or None for another file: a set may keep any YAML beside it."""
    if path.suffix.lower() not in (".yaml", ".yml") or not path.is_file():
        return None
    with path.open("rb") as file:
        if path.stem.lower() not in ("data", "dataset") and not _NAMES_KEY.search(file.read(MAX_YAML_BYTES)):
            return None
    content = {str(key).lower(): value for key, value in read_yaml(path).items()}
    return content if content.keys() & {"names", "nc"} else None


def names_in_yaml(path: Path, content: dict[str, Any]) -> ClassNames:
    if "kpt_shape" in content:
        raise InputError(f"{path} describes pose labels; export the set for detection instead")
    names = dict(enumerate(content["names"])) if isinstance(content.get("names"), list) else content.get("names")
    if not (names and isinstance(names, dict) and all(str(number).isdecimal() for number in names)):
        raise InputError(f"{path} needs 'names': a list of the classes, or lines such as '0: person'")
    return {int(number): str(name).strip().lower() for number, name in names.items()}


def _names_in_folder(folder: Path, for_set: str | None) -> ClassNames | None:
    """With `for_set`, a data.yaml counts only if it points to that folder, since it may describe the set next door."""
    found = {}
    for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK) else ():
        if content := read_data_yaml(path):
            targets = [str(content[key]) for key in ("path", *SPLITS) if key in content]
            if for_set is None or not targets or for_set in re.split(r"[/\\'\"]", "/".join(targets)):
                found[path] = names_in_yaml(path, content)
        elif CLASS_FILE.fullmatch(path.name) and path.suffix.lower() not in (".yaml", ".yml"):
            with reading(path, 1):
                found[path] = dict(enumerate(filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines()))))
    lists = [{number: name.lower() for number, name in names.items()} for names in found.values()]
    if any(names != lists[0] for names in lists):
        raise InputError(f"{' and '.join(map(str, found))} list different classes; keep one")
    return lists[0] if lists else None


def _is_part_of_set(folder: Path) -> bool:
    return folder.name.lower() in CAMERA_NAMES or is_layout_folder(folder.name.lower())


def nearest_class_names(labels: Path, root: Path) -> ClassNames | None:
    """Search from a folder of labels up to the set's own folder, and one further, where sets may share a list."""
    labels, root = labels.absolute(), root.absolute()
    top = next(folder for folder in (root, *root.parents) if not _is_part_of_set(folder))
    folders = [folder for folder in (labels, *labels.parents) if folder.is_relative_to(top)]
    searches = [(labels, None), *((x.parent, None if _is_part_of_set(x) else x.name) for x in folders)]
    return next((names for names in starmap(_names_in_folder, searches) if names is not None), None)
