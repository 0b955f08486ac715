"""The manifest of an output folder: a hidden JSON file with a fingerprint of each file that we wrote there.

A file that is not listed, or whose fingerprint has changed, belongs to the user and is never replaced.
"""

import json
import os
import zlib
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError

MANIFEST = ".cascade-fusion.json"
# For each kind of output, such as "survey", and each file's relative name: the fingerprints that the file may have.
Manifest = dict[str, dict[str, list[str]]]

_HEADER = {"written_by": "cascade_fusion_ros", "format": 2}
_CHUNK_BYTES = 1 << 20


def fingerprint(path: Path) -> str:
    """The file's size and CRC-32, in hexadecimal."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
        return f"{file.tell():012x}{crc:08x}"


def write_manifest(path: Path, manifest: Manifest) -> None:
    path.write_text(json.dumps(_HEADER | {"outputs": manifest}), "utf-8")


def read_manifest(folder: Path) -> Manifest:
    """It is empty if the folder has none."""
    if not os.path.lexists(folder / MANIFEST):
        return {}
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
        if _HEADER.items() <= content.items():
            return {kind: dict(files) for kind, files in content["outputs"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{folder / MANIFEST} is damaged or from another release, so nothing in {folder} is replaced")
