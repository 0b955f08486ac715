"""Telling our outputs from the user's files, so that --overwrite never replaces a recording.

Names prove nothing. An image or a video of ours ends with a mark, and a folder of ours holds a record of its files.
Each has a fingerprint, so a file that the user has since changed is theirs.
"""

import io
import json
import os
import re
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import yaml

from cascade_fusion_ros.base.errors import InputError

WRITER = "cascade_fusion_ros"
RECORD = ".cascade-fusion.json"
_FORMAT = 1
_SAMPLE_BYTES = 1 << 20
_MARK_BYTES = 48
_RECORDING = re.compile(
    r".*\.(png|jpe?g|bmp|tiff?|webp|p[bgpfn]m|gif|heic|dng|raw|seq|csq|mp4|m4v|mov|mkv|avi|webm|m?2?ts|mpe?g|wmv|flv"
    r"|mjpe?g|h?26[45]|hevc|bag|active|db3|mcap|zstd?)|metadata\.yaml",
    re.IGNORECASE,
)


def _fingerprint(file: BinaryIO, size: int) -> str:
    """Of the first `size` bytes. Only both ends are read, since a bag can be larger than the memory."""
    file.seek(0)
    crc = zlib.crc32(file.read(min(size, _SAMPLE_BYTES)))
    file.seek(max(file.tell(), size - _SAMPLE_BYTES))
    return f"{size:012x}{zlib.crc32(file.read(size - file.tell()), crc):08x}"


def _mark(file: BinaryIO, size: int) -> bytes:
    """To MP4 this is a box of free space. Image formats ignore what follows their end."""
    return _MARK_BYTES.to_bytes(4, "big") + f"free{WRITER}{_FORMAT} {_fingerprint(file, size)}".encode()


def mark(path: Path) -> None:
    """Mark a finished MP4 as ours."""
    with path.open("r+b") as file:
        ending = _mark(file, path.stat().st_size)
        file.seek(0, os.SEEK_END)
        file.write(ending)


def marked(content: bytes) -> bytes:
    """An image file's bytes, marked as ours."""
    return content + _mark(io.BytesIO(content), len(content))


def _is_marked(path: Path) -> bool:
    if (size := path.stat().st_size - _MARK_BYTES) < 0:
        return False
    with path.open("rb") as file:
        file.seek(size)
        ending = file.read()
        return WRITER.encode() in ending and ending == _mark(file, size)


def _contents(folder: Path) -> dict[str, Path]:
    """All but folders, by relative name. Links are not followed."""
    return {
        path.relative_to(folder).as_posix(): path
        for path in sorted(folder.rglob("*"))
        if path.is_symlink() or not path.is_dir()
    }


def _fingerprint_of(path: Path) -> str:
    with path.open("rb") as file:
        return _fingerprint(file, path.stat().st_size)


def record(folder: Path) -> None:
    """Record a finished folder's files as ours. A folder of marked images needs no record."""
    files = {name: _fingerprint_of(path) for name, path in _contents(folder).items() if not _is_marked(path)}
    if files:
        (folder / RECORD).write_text(json.dumps({"written_by": WRITER, "format": _FORMAT, "files": files}), "utf-8")


def _recorded(folder: Path) -> dict[str, str]:
    """The fingerprint that each file had when we wrote it."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        content = json.loads((folder / RECORD).read_bytes())
        if (content["written_by"], content["format"]) == (WRITER, _FORMAT):
            return {**content["files"], RECORD: _fingerprint_of(folder / RECORD)}
    # A bag of release 0.1.0 has no record, but both its metadata and its database name the writer.
    with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError, sqlite3.Error):
        bag = yaml.safe_load((folder / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
        (name,) = bag["relative_file_paths"]
        with closing(sqlite3.connect((folder / name).resolve().as_uri() + "?immutable=1", uri=True)) as database:
            inner = yaml.safe_load(database.execute("SELECT metadata FROM metadata").fetchone()[0])
        if bag["custom_data"]["written_by"] == inner["custom_data"]["written_by"] == WRITER:
            return {file: _fingerprint_of(folder / file) for file in (name, "metadata.yaml")}
    return {}


def check_replaceable(path: Path) -> None:
    """Refuse a folder with any file that is not ours, and any image, video or bag that is not."""
    if path.is_dir():
        recorded = _recorded(path)
        for name, file in _contents(path).items():
            plain = file.is_file() and not file.is_symlink()
            if not (plain and (recorded[name] == _fingerprint_of(file) if name in recorded else _is_marked(file))):
                why = "has changed since we wrote it" if name in recorded else "is not marked as our output"
                raise InputError(f"{path} is not replaced, because {name} in it {why}; choose another output")
    elif path.is_file() and path.stat().st_size and _RECORDING.fullmatch(path.name) and not _is_marked(path):
        raise InputError(
            f"{path} is not replaced, because it is not marked as our output; choose another, or delete it yourself"
        )
