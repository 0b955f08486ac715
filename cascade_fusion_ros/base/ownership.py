"""Telling our outputs from the user's files.

Names prove nothing. An image or a video of ours ends with a mark, and a folder of ours holds a record of its files.
Each has a fingerprint, so a file that the user has since changed is theirs.
"""

import json
import os
import zlib
from collections.abc import Collection
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError

RECORD = ".cascade-fusion.json"
CONVERSION = "conversion"  # the kind of a bag and of a folder of images
FolderRecord = dict[str, dict[str, list[str]]]  # by kind of output and by name: the fingerprints that the file may have

_WRITER = "cascade_fusion_ros"
_FORMAT = 2
_MIB = 1 << 20
_MARK_BYTES = 48
# To MP4 the mark is a box of free space. Image formats ignore what follows their end.
_MARK_START = _MARK_BYTES.to_bytes(4, "big") + f"free{_WRITER}1 ".encode()


def _spelt(size: int, crc: int) -> str:
    return f"{size:012x}{crc:08x}"


def fingerprint(path: Path, size: int | None = None) -> str:
    """Of the whole file, or of its first `size` bytes."""
    size, crc = path.stat().st_size if size is None else size, 0
    with path.open("rb") as file:
        while chunk := file.read(min(_MIB, size - file.tell())):
            crc = zlib.crc32(chunk, crc)
    return _spelt(size, crc)


def is_unchanged(path: Path, fingerprints: Collection[str], size: int | None = None) -> bool:
    size = path.stat().st_size if size is None else size
    # Release 0.2.0 read only both ends of a large file. That shows any edit of a bag, an image or a video, not of text.
    if size > 2 * _MIB and path.suffix != ".xml":
        with path.open("rb") as file:
            start = file.read(_MIB)
            file.seek(size - _MIB)
            if _spelt(size, zlib.crc32(start + file.read(_MIB))) in fingerprints:
                return True
    return fingerprint(path, size) in fingerprints


def mark(path: Path) -> None:
    """Mark a finished image or MP4 as ours."""
    ending = _MARK_START + fingerprint(path).encode()
    with path.open("ab") as file:
        file.write(ending)


def marked(content: bytes) -> bytes:
    """An image file's bytes, marked as ours."""
    return content + _MARK_START + _spelt(len(content), zlib.crc32(content)).encode()


def is_marked(path: Path) -> bool:
    if (size := path.stat().st_size - _MARK_BYTES) < 0:
        return False
    with path.open("rb") as file:
        file.seek(-_MARK_BYTES, os.SEEK_END)
        start, stated = file.read(len(_MARK_START)), file.read().decode("latin-1")
    return start == _MARK_START and is_unchanged(path, [stated], size)


def write_record(path: Path, record: FolderRecord) -> None:
    path.write_text(json.dumps({"written_by": _WRITER, "format": _FORMAT, "outputs": record}), "utf-8")


def read_record(folder: Path) -> FolderRecord:
    if not os.path.lexists(folder / RECORD):
        return {}
    try:
        content = json.loads((folder / RECORD).read_bytes())
        if (content["written_by"], content["format"]) == (_WRITER, 1):
            kind = CONVERSION if "metadata.yaml" in content["files"] else "set"
            return {kind: {name: [value] for name, value in content["files"].items()}}
        if (content["written_by"], content["format"]) == (_WRITER, _FORMAT):
            return {kind: dict(files) for kind, files in content["outputs"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{folder / RECORD} is damaged or from a later release, so nothing in {folder} is replaced")
