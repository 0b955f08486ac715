"""Reading and writing files so that a failure never leaves half of one."""

import fcntl
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from cascade_fusion_ros.base.errors import InputError, one_line

log = logging.getLogger(__name__)

MAX_YAML_BYTES = 1 << 20
SCRATCH = ".partial-cascade-fusion-"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty hidden folder for the block. If the process is killed, `clear_leftovers` removes it."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=SCRATCH) as top, Path(top, "lock").open("w") as lock:
        with suppress(OSError):  # on a file system without locks, leftovers only cause a warning
            fcntl.flock(lock, fcntl.LOCK_EX)
        Path(top, "work").mkdir()
        yield Path(top, "work")


def clear_leftovers(parent: Path) -> None:
    """Remove the scratch folders of dead processes. Where the lock cannot be tested, only warn."""
    for top in parent.glob(f"{SCRATCH}*"):
        try:
            with (top / "lock").open("r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if (top / "work").is_dir():  # or else its process has yet to take the lock
                    shutil.rmtree(top)
                    log.warning("removed %s, which a killed run left unfinished", top)
        except BlockingIOError:
            pass  # its process is alive
        except OSError:
            if top.exists():
                log.warning("%s seems to be left from a killed run; delete it if none is going on", top)


def flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces the file `path` if the block succeeds. A command uses `Outputs` instead."""
    target = Path(os.path.realpath(path))
    clear_leftovers(target.parent)
    with scratch_folder(target.parent) as scratch:
        draft = scratch / path.name
        yield draft
        flush(draft)
        draft.replace(target)


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses duplicate keys, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(keys)) < len(keys):
            raise yaml.YAMLError(f"a key appears twice in the block at line {node.start_mark.line + 1}")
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
