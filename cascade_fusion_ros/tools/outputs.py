"""What a command may replace. docs/outputs.md states the rule for users.

`--overwrite` replaces the one file that was named, and never an input. A file in an output folder is replaced only if
the folder's manifest shows that we wrote it and that it is unchanged. An output is first written as a hidden draft. It
is checked before the work, so that a refusal comes early, and again when the draft is complete.
"""

import os
import shutil
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import MAX_YAML_BYTES, SCRATCH, clear_leftovers, flush, scratch_folder
from cascade_fusion_ros.tools.manifest import MANIFEST, fingerprint, read_manifest, write_manifest

CONVERSION = "conversion"  # The kind of a converted bag and of a folder of fused images.
_OUTPUT_OPTIONS = ("output", "report")
_ADVICE = "choose another output, or delete it yourself"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _contents(folder: Path) -> Iterator[tuple[str, Path]]:
    """The files in a folder by relative name, without the manifest and drafts. Links are not followed."""
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if (path.is_symlink() or not path.is_dir()) and name != MANIFEST and not name.startswith(SCRATCH):
            yield name, path


def _link_new(draft: Path, target: Path) -> None:
    """Move a draft to its target atomically, and fail if the target exists."""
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

    def _need_ours(self, name: str, listed: Mapping[str, list[str]]) -> str:
        """Return the fingerprint of a file in the folder, or raise if the manifest does not list it."""
        file = self.target / name
        if name in listed and _is_plain(file) and (found := fingerprint(file)) in listed[name]:
            return found
        why = "has changed since we wrote it" if name in listed else "is not our output of this kind"
        raise InputError(f"{self.path} is not replaced, because {name} in it {why}; {_ADVICE}")


@dataclass(frozen=True)
class OutputFile(_Output):
    """One file, which appears whole or not at all."""

    def check(self) -> bool:
        """Whether there is a file to replace. Raises if it may not be replaced."""
        self._refuse_inputs(self.target)
        if not os.path.lexists(self.target):
            return False
        if not _is_plain(self.target):
            raise InputError(f"{self.path} is a folder or a device, so a file cannot replace it")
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
                _link_new(draft, self.target)


@dataclass(frozen=True)
class OutputFolder(_Output):
    """A folder that appears whole or not at all, and replaces all that was in it."""

    kind: str

    def check(self) -> list[Path]:
        """The files to replace. Raises if one must be kept."""
        self._refuse_inputs(self.target)
        self._need_folder()
        files, listed = [], read_manifest(self.target).get(self.kind, {})
        for name, file in _contents(self.target):
            self._need_ours(name, listed)
            files.append(file)
        if files:
            self._need_overwrite(self.path)
        return files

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
            write_manifest(draft / MANIFEST, {self.kind: {name: [fingerprint(file)] for name, file in files.items()}})
            files = {MANIFEST: draft / MANIFEST, **files}
            self._remove(self.check())
            if self.target.is_dir():
                for name, file in files.items():
                    _link_new(file, self.target / name)
            else:
                draft.rename(self.target)  # it fails on a file, and on a folder that holds anything

    def _remove(self, files: list[Path]) -> None:
        for file in files:
            file.unlink()
            for folder in file.relative_to(self.target).parents[:-1]:
                with suppress(OSError):  # until its last file has gone
                    (self.target / folder).rmdir()
        (self.target / MANIFEST).unlink(missing_ok=True)


@dataclass(frozen=True)
class GrowingFolder(_Output):
    """A folder that gains files step by step, beside the user's own. A step may replace an earlier step's files."""

    kind: str
    resume: bool
    named: frozenset[str] = frozenset()  # Files that the user asked to replace, which need no entry in the manifest.
    _written: set[tuple[str, str]] = field(default_factory=set)

    def check(self, names: Iterable[str]) -> dict[str, str]:
        """The fingerprints of those of these files that would be replaced. Raises if one must be kept."""
        self._need_folder()
        listed, found = read_manifest(self.target).get(self.kind, {}), {}
        for name in names:
            if os.path.lexists(file := self.target / name):
                self._refuse_inputs(file)
                unlisted = name in self.named and name not in listed
                found[name] = fingerprint(file) if unlisted else self._need_ours(name, listed)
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
            # The manifest goes first and allows for both versions, so that a kill at any point leaves each file ours.
            manifest = read_manifest(self.target)
            for name, value in new.items():
                manifest.setdefault(self.kind, {})[name] = [value, old[name]] if name in old else [value]
            write_manifest(draft / MANIFEST, manifest)
            flush(draft / MANIFEST)
            (draft / MANIFEST).replace(self.target / MANIFEST)
            self._written.update(new.items())
            for name, file in files.items():
                if name in old:
                    flush(file)
                    file.replace(self.target / name)
                else:
                    _link_new(file, self.target / name)

    def folder(self, name: str) -> OutputFolder:
        """A part that is written whole, also by another process. Only `overwrite` lets it replace an earlier one."""
        return OutputFolder(self.path / name, _real(self.target / name), self.inputs, self.overwrite, self.kind)


def _paths_in(value: object) -> Iterator[Path]:
    """The paths in an argument's value. Text may be a name such as 'drive', so it counts only if it is a file."""
    if isinstance(value, Path):
        yield value
    elif isinstance(value, str):
        with suppress(OSError, RuntimeError):  # it is no path at all
            if Path(value).expanduser().is_file():
                yield Path(value).expanduser()
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths_in(item)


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
        self._inputs = frozenset(map(_real, _paths_in([values, more, _parameter_values(given.get("params_file"))])))
        self._overwrite = bool(given.get("overwrite"))

    def file(self, path: Path) -> OutputFile:
        output = OutputFile(path, self._outside_inputs(path), self._inputs, self._overwrite)
        clear_leftovers(output.target.parent)
        output.check()
        return output

    def folder(self, path: Path, kind: str) -> OutputFolder:
        """It replaces only a folder that was written as the same `kind`."""
        output = OutputFolder(path, self._outside_inputs(path), self._inputs, self._overwrite, kind)
        output.check()
        return output

    def growing(
        self, path: Path, kind: str, names: Iterable[str], *, resume: bool = False, named: Iterable[str] = ()
    ) -> GrowingFolder:
        """The files in `names` are checked now. `resume` allows replacing an earlier run's, as --overwrite does."""
        output = GrowingFolder(path, _real(path), self._inputs, self._overwrite, kind, resume, frozenset(named))
        clear_leftovers(output.target)
        output.check(names)
        return output

    def _outside_inputs(self, path: Path) -> Path:
        target = _real(path)
        for source in self._inputs.intersection(target.parents):
            raise InputError(f"the output {path} overlaps the input {source}; choose another")
        return target
