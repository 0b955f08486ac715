"""The one rule for what a command may replace. docs/outputs.md states it for users.

Each output is checked when it is asked for, so that a refusal comes before the work, and again when its draft is done.
"""

import os
import re
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import MAX_YAML_BYTES, SCRATCH, clear_leftovers, flush, scratch_folder
from cascade_fusion_ros.base.ownership import (
    CONVERSION,
    RECORD,
    fingerprint,
    is_marked,
    is_unchanged,
    read_record,
    write_record,
)

_OUTPUT_OPTIONS = ("output", "report")
_ADVICE = "choose another output, or delete it yourself"


class FileKind(NamedTuple):
    name: str
    includes: Callable[[Path], bool]


def _is_calibration(path: Path) -> bool:
    with path.open("rb") as file:
        keys = set(re.findall(rb"\b(\w+)\W?:", file.read(MAX_YAML_BYTES).lower()))
    return b"format_version" in keys and bool(keys & {b"homography", b"visible"})


def _is_graph(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    with suppress(DecodeError):
        if path.stat().st_size < onnx.checker.MAXIMUM_PROTOBUF:
            return "fused" in [output.name for output in onnx.load_from_string(path.read_bytes()).graph.output]
    return False


PICTURE = FileKind("marked as our output", is_marked)  # an image or a video
CALIBRATION = FileKind("a calibration", _is_calibration)
GRAPH = FileKind("a graph from 'export'", _is_graph)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _contents(folder: Path) -> Iterator[tuple[str, Path]]:
    """All but folders, the record and drafts, by relative name. Links are not followed."""
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if (path.is_symlink() or not path.is_dir()) and name != RECORD and not name.startswith(SCRATCH):
            yield name, path


def _place(draft: Path, target: Path) -> None:
    """Give a file a name that must be free at that very moment."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        try:
            os.link(draft, target)
        except OSError:  # FAT has no links, and a name that is taken fails here too
            target.touch(exist_ok=False)
            shutil.move(draft, target)
    except FileExistsError as error:
        raise InputError(f"{target} appeared during the run, and is kept; choose another output") from error


@dataclass(frozen=True)
class _Output:
    path: Path  # as the user gave it
    target: Path  # with links followed
    inputs: frozenset[Path]
    overwrite: bool

    def _refuse_inputs(self, target: Path) -> None:
        for source in self.inputs:
            if source.is_relative_to(target):
                raise InputError(f"the output {self.path} overlaps the input {source}; choose another")

    def _need_overwrite(self, path: Path) -> None:
        if not self.overwrite:
            raise InputError(f"{path} exists; pass --overwrite to replace it")

    def _need_folder(self) -> None:
        if os.path.lexists(self.target) and not self.target.is_dir():
            raise InputError(f"{self.path} is a file, so a folder cannot replace it")

    def _need_ours(self, name: str, recorded: Mapping[str, list[str]], is_ours_anyway: Callable[[Path], bool]) -> None:
        file = self.target / name
        if not (_is_plain(file) and (is_unchanged(file, recorded[name]) if name in recorded else is_ours_anyway(file))):
            why = "has changed since we wrote it" if name in recorded else "is not marked as our output of this kind"
            raise InputError(f"{self.path} is not replaced, because {name} in it {why}; {_ADVICE}")


@dataclass(frozen=True)
class OutputFile(_Output):
    kind: FileKind

    def check(self) -> bool:
        """Whether there is a file to replace. It raises if that may not be."""
        self._refuse_inputs(self.target)
        if not os.path.lexists(self.target):
            return False
        if not _is_plain(self.target):
            raise InputError(f"{self.path} is a folder or a device, so a file cannot replace it")
        if self.target.stat().st_size and not self.kind.includes(self.target):
            raise InputError(f"{self.path} is not replaced, because it is not {self.kind.name}; {_ADVICE}")
        self._need_overwrite(self.path)
        return True

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A path to write to, which becomes the output if the block succeeds."""
        with scratch_folder(self.target.parent) as scratch:
            draft = scratch / self.path.name
            yield draft
            flush(draft)
            if self.check():
                draft.replace(self.target)
            else:
                _place(draft, self.target)


@dataclass(frozen=True)
class OutputFolder(_Output):
    """It appears whole or not at all, and takes the place of all that the folder held."""

    kind: str

    def check(self) -> list[Path]:
        """The files to replace. It raises if one may not be."""
        self._refuse_inputs(self.target)
        self._need_folder()
        files, recorded = [], read_record(self.target).get(self.kind, {})
        for name, file in _contents(self.target):
            self._need_ours(name, recorded, self._needs_no_record)
            files.append(file)
        if files:
            self._need_overwrite(self.path)
        return files

    def _needs_no_record(self, file: Path) -> bool:
        return self.kind == CONVERSION and file.suffix == ".png" and is_marked(file)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A path at which to make the folder, which becomes the output if the block succeeds."""
        clear_leftovers(self.target.parent)
        clear_leftovers(self.target)
        # A folder that is there stays, since it may be a mount point or someone's working directory.
        with scratch_folder(self.target if self.target.is_dir() else self.target.parent) as scratch:
            draft = scratch / self.target.name
            yield draft
            files = dict(_contents(draft))
            if listed := {name: [fingerprint(file)] for name, file in files.items() if not self._needs_no_record(file)}:
                write_record(draft / RECORD, {self.kind: listed})
                files = {RECORD: draft / RECORD, **files}
            self._remove(self.check())
            if self.target.is_dir():
                for name, file in files.items():
                    _place(file, self.target / name)
            else:
                draft.rename(self.target)  # it fails on a file, and on a folder that holds anything

    def _remove(self, files: list[Path]) -> None:
        for file in files:
            file.unlink()
            for folder in file.relative_to(self.target).parents[:-1]:
                with suppress(OSError):  # until its last file has gone
                    (self.target / folder).rmdir()
        (self.target / RECORD).unlink(missing_ok=True)


@dataclass(frozen=True)
class GrowingFolder(_Output):
    """It gets files step by step, beside whatever it holds. A step may replace what an earlier one wrote."""

    kind: str
    resume: bool
    adopts: Callable[[Path], bool]
    _written: set[tuple[str, str]] = field(default_factory=set)

    def check(self, names: Iterable[str]) -> dict[str, str]:
        """The fingerprints of those of these files that would be replaced. It raises if one may not be."""
        self._need_folder()
        recorded, found = read_record(self.target).get(self.kind, {}), {}
        for name in names:
            if os.path.lexists(file := self.target / name):
                self._refuse_inputs(file)
                self._need_ours(name, recorded, self.adopts)
                found[name] = fingerprint(file)
                if not self.resume and (name, found[name]) not in self._written:
                    self._need_overwrite(self.path / name)
        return found

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder, whose files go into the output if the block succeeds."""
        with scratch_folder(self.target) as draft:
            yield draft
            files = dict(_contents(draft))
            new, old = {name: fingerprint(file) for name, file in files.items()}, self.check(files)
            # The record goes first and allows for both versions, so that a kill at any point leaves each file ours.
            record = read_record(self.target)
            for name, value in new.items():
                record.setdefault(self.kind, {})[name] = [value, old[name]] if name in old else [value]
            write_record(draft / RECORD, record)
            flush(draft / RECORD)
            (draft / RECORD).replace(self.target / RECORD)
            self._written.update(new.items())
            for name, file in files.items():
                if name in old:
                    flush(file)
                    file.replace(self.target / name)
                else:
                    _place(file, self.target / name)

    def folder(self, name: str) -> OutputFolder:
        """A part that is written whole, also by another process. Only `overwrite` lets it replace an earlier one."""
        return OutputFolder(self.path / name, _real(self.target / name), self.inputs, self.overwrite, self.kind)


def _named(value: object) -> Iterator[Path]:
    """Text may be a name such as 'drive', so it counts only if a file has that name."""
    if isinstance(value, Path):
        yield value
    elif isinstance(value, str):
        with suppress(OSError, RuntimeError):  # it is no path at all
            if Path(value).expanduser().is_file():
                yield Path(value).expanduser()
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _named(item)


def _parameter_values(path: Path | None) -> list[str]:
    with suppress(OSError, yaml.YAMLError):  # whoever reads the parameters reports these
        if path and path.is_file() and path.stat().st_size <= MAX_YAML_BYTES:
            return [event.value for event in yaml.parse(path.read_bytes()) if isinstance(event, yaml.ScalarEvent)]
    return []


class Outputs:
    """A command's outputs. Whatever its other arguments or its parameter file name is an input, and so is `more`."""

    def __init__(self, arguments: Namespace, *more: Path) -> None:
        given = vars(arguments)
        values = [value for name, value in given.items() if name not in _OUTPUT_OPTIONS]
        self._inputs = frozenset(map(_real, _named([values, more, _parameter_values(given.get("params_file"))])))
        self._overwrite = bool(given.get("overwrite"))
        self._cleared: set[Path] = set()

    def file(self, path: Path, kind: FileKind) -> OutputFile:
        output = OutputFile(path, self._apart(path), self._inputs, self._overwrite, kind)
        if output.target.parent not in self._cleared:  # once, since a folder may get thousands of files
            self._cleared.add(output.target.parent)
            clear_leftovers(output.target.parent)
        output.check()
        return output

    def folder(self, path: Path, kind: str) -> OutputFolder:
        """It replaces only a folder that was written as the same `kind`."""
        output = OutputFolder(path, self._apart(path), self._inputs, self._overwrite, kind)
        output.check()
        return output

    def growing(
        self,
        path: Path,
        kind: str,
        names: Iterable[str],
        *,
        resume: bool = False,
        adopts: Callable[[Path], bool] = lambda _: False,
    ) -> GrowingFolder:
        """`names` are checked now. `resume` lets it replace an earlier run's files, as --overwrite does.

        `adopts` tells whether a file that is in no record is ours, from a release that kept none.
        """
        output = GrowingFolder(path, _real(path), self._inputs, self._overwrite, kind, resume, adopts)
        clear_leftovers(output.target)
        output.check(names)
        return output

    def _apart(self, path: Path) -> Path:
        target = _real(path)
        for source in self._inputs.intersection(target.parents):
            raise InputError(f"the output {path} overlaps the input {source}; choose another")
        return target
