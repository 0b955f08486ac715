"""Reading and writing files so that a failure never leaves half of one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.base.ownership import check_replaceable, record

MAX_YAML_BYTES = 1 << 20


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, file or folder, if the block succeeds.

    A folder is recorded as ours, and replaces only a folder of ours.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        if draft.is_file():
            with draft.open("rb") as written:
                os.fsync(written.fileno())
        else:
            record(draft)
            if path.exists():
                check_replaceable(path)  # files may have come into it while the draft was written
                # A folder cannot be renamed over another.
                path.rename(Path(scratch, f"{path.name}.replaced"))
        draft.replace(path)


def check_output(output: Path, inputs: list[Path], *, overwrite: bool) -> None:
    """Refuse an output that would harm an input, replace something unasked, or replace what we did not write."""
    target = output.resolve()
    for source in inputs:
        if source.resolve().is_relative_to(target) or target.is_relative_to(source.resolve()):
            raise InputError(f"the output {output} overlaps the input {source}; choose another")
    check_replaceable(output)
    empty_folder = output.is_dir() and not any(output.iterdir())
    if output.exists() and not empty_folder and not overwrite:
        raise InputError(f"{output} exists; pass --overwrite to replace it")


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets the last of two equal keys win without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(keys)) < len(keys):
            raise yaml.YAMLError(f"a key stands twice in the block at line {node.start_mark.line + 1}")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file that holds one mapping."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise InputError(f"{path} is larger than 1 MiB, so it is no settings file")
        content = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {one_line(error)}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold 'key: value' lines")
    return content
