"""Reading the messages of a bag of any kind, as far as they can be read."""

import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import zstandard
from rosbags import rosbag1, rosbag2

from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.datasets.folders import natural_order
from cascade_fusion_ros.errors import InputError, one_line
from cascade_fusion_ros.files import read_yaml
from cascade_fusion_ros.recordings.salvage import Record, Topic, scan

log = logging.getLogger(__name__)

_SUFFIXES = (".db3", ".mcap", ".bag", ".bag.active", ".db3.zstd", ".mcap.zstd")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no CDR message starts like this
_MAX_MESSAGE_BYTES = 1 << 30


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").exists() or any(x.is_file() and is_bag(x) for x in path.iterdir())
    return path.name.lower().endswith(_SUFFIXES) or path.name == "metadata.yaml"


class _File:
    """One storage file: through rosbags if its index is sound, and record by record if not."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.counts: Counter[Topic] = Counter()
        # rosbags ignores the log of a recorder that was killed, and the messages in it.
        self.indexed = not Path(f"{path}-wal").exists() or not Path(f"{path}-wal").stat().st_size
        try:
            if self.indexed:
                with self._reader() as reader:
                    for connection in reader.connections:
                        self.counts[Topic.of(connection)] += connection.msgcount
        except Exception:  # damage surfaces as any error of the parser beneath
            self.indexed = False
        if not self.indexed:
            with suppress(Exception):
                for record in scan(path):
                    self.counts[record.topic] += 1

    def _reader(self) -> rosbag1.Reader | rosbag2.Reader:
        return rosbag1.Reader(self.path) if self.path.suffix == ".bag" else rosbag2.Reader(self.path)

    def records(self, wanted: Collection[str]) -> Iterator[Record]:
        if not self.indexed:
            yield from (record for record in scan(self.path) if record.topic.name in wanted)
            raise EOFError("it was not closed")
        with self._reader() as reader:
            connections = [connection for connection in reader.connections if Topic.of(connection).name in wanted]
            topics = {connection.id: Topic.of(connection) for connection in connections}
            for connection, time_ns, data in reader.messages(connections) if connections else ():
                yield Record(topics[connection.id], time_ns, data)


class BagFiles:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not is_bag(path):
            raise InputError(
                f"{path} is not a bag: expected a folder with metadata.yaml, or a .db3, .mcap or .bag file"
            )
        self.problems: list[str] = []
        self._scratch = tempfile.TemporaryDirectory(prefix="cascade-fusion-")
        path = path.parent if path.name == "metadata.yaml" else path
        paths = self._listed(path) if path.is_dir() else [path]
        self._files = [_File(self._plain(file, index), file.name) for index, file in enumerate(paths)]
        self.counts: Counter[Topic] = Counter()
        for file in self._files:
            self.counts.update(file.counts)
        if not self.counts.total():
            raise InputError(f"{path} holds no readable messages: it is empty, or damaged from its start")

    def _listed(self, folder: Path) -> list[Path]:
        try:
            names = read_yaml(folder / "metadata.yaml")["rosbag2_bagfile_information"]["relative_file_paths"]
            paths = [folder / Path(name).name for name in names]
        except (InputError, LookupError, TypeError):
            log.warning("%s has no usable metadata.yaml; reading its files in the order of their names", folder)
            files = (x for x in folder.iterdir() if x.name.lower().endswith(_SUFFIXES) and x.name[0] != ".")
            return sorted(files, key=lambda x: natural_order(x.name))
        self.problems += [f"{path} is missing" for path in paths if not path.exists()]
        return [path for path in paths if path.exists()]

    def _plain(self, path: Path, index: int) -> Path:
        """The file, uncompressed and under a name that the readers understand."""
        name = path.name.lower().removesuffix(".active")
        plain = Path(self._scratch.name, f"{index}{Path(name.removesuffix('.zstd')).suffix}")
        if name.endswith(".zstd"):
            # What came out before an error is kept, and shows itself to be truncated.
            with path.open("rb") as source, plain.open("wb") as target, suppress(zstandard.ZstdError):
                zstandard.ZstdDecompressor().copy_stream(source, target)
        elif Path(f"{path}-wal").exists():  # SQLite writes while it replays its log
            shutil.copyfile(path, plain)
            shutil.copyfile(f"{path}-wal", f"{plain}-wal")
        else:
            plain.symlink_to(path.resolve())
        return plain

    def records(self, wanted: Collection[str]) -> Iterator[Record]:
        first_ns, last_ns = None, 0
        for file in self._files:
            try:
                for record in file.records(wanted):
                    first_ns, last_ns = record.time_ns if first_ns is None else first_ns, record.time_ns
                    if record.data[:4] == _ZSTD_MAGIC and not record.topic.ros1:
                        record = record._replace(data=zstandard.decompress(record.data, _MAX_MESSAGE_BYTES))
                    yield record
            except Exception as error:
                seconds = 0 if first_ns is None else (last_ns - first_ns) / SECOND
                problem = (
                    f"{file.name} is truncated or damaged ({one_line(error)[:100]}): it ends {seconds:.2f} s "
                    f"into the recording, at {last_ns / SECOND:.3f}"
                )
                self.problems += [problem] * (problem not in self.problems)

    def close(self) -> None:
        self._scratch.cleanup()
