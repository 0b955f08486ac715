"""Reading the serialised messages of a ROS 1, sqlite3 or MCAP bag. A damaged bag is read up to the damage."""

import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import zstandard
from rosbags import rosbag1, rosbag2
from rosbags.rosbag1.reader import Chunk, decompressors

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.base.files import clear_leftovers, read_yaml, scratch_folder
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.tools.datasets.folders import natural_order
from cascade_fusion_ros.tools.recordings import mcap_file
from cascade_fusion_ros.tools.recordings.decompression import ZSTD_MAGIC, TooLargeError, decompress, decompress_file
from cascade_fusion_ros.tools.recordings.records import Record, Topic
from cascade_fusion_ros.tools.recordings.salvage import scan

log = logging.getLogger(__name__)

_SUFFIX_BY_MAGIC = {b"SQLite f": ".db3", mcap_file.MAGIC: ".mcap", b"#ROSBAG ": ".bag"}
_SUFFIXES = tuple(x + ending for x in _SUFFIX_BY_MAGIC.values() for ending in ("", ".active", ".zstd", ".zst"))


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").exists() or any(x.is_file() and is_bag(x) for x in path.iterdir())
    return path.name.lower().endswith(_SUFFIXES) or path.name == "metadata.yaml"


def folder_around(path: Path) -> list[Path]:
    """The bag folder that holds this file, if there is one. No output may replace its other files either."""
    return [path.parent] if path.is_file() and (path.parent / "metadata.yaml").exists() else []


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


class _Ros1Reader(rosbag1.Reader):
    """rosbags' reader, with a limit on the decompressed size of a chunk."""

    def read_chunk(self) -> Chunk:
        chunk = super().read_chunk()
        compression = next(name for name, function in decompressors.items() if function == chunk.decompressor)
        return chunk._replace(decompressor=partial(decompress, compression))


class _RosbagFile:
    """A sqlite3 or ROS 1 file. rosbags reads it if its index is intact; otherwise it is scanned from the start."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[Topic] = Counter()
        self.error: Exception | None = None  # the damage that ended the scan
        # A recorder that was killed leaves messages in SQLite's write-ahead log, which rosbags ignores.
        self.indexed = not Path(f"{path}-wal").exists() or not Path(f"{path}-wal").stat().st_size
        try:
            if self.indexed:
                with self._reader() as reader:
                    for connection in reader.connections:
                        self.counts[Topic.of(connection)] += connection.msgcount
        except Exception:  # on a damaged file, the parser can raise any exception
            self.indexed = False
        if not self.indexed:
            try:
                for record in scan(path):
                    self.counts[record.topic] += 1
            except Exception as error:
                self.error = error

    def _reader(self) -> rosbag1.Reader | rosbag2.Reader:
        return _Ros1Reader(self.path) if self.path.suffix == ".bag" else rosbag2.Reader(self.path)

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
    """All files of one bag. `counts` has the number of messages on each topic, and `problems` the damage found."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not is_bag(path):
            raise InputError(
                f"{path} is not a bag: expected a folder with metadata.yaml, or a .db3, .mcap or .bag file"
            )
        self.problems: list[str] = []
        path = path.parent if path.name == "metadata.yaml" else path
        paths = self._list_files(path) if path.is_dir() else [path]
        temporary = Path(tempfile.gettempdir())
        clear_leftovers(temporary)
        with ExitStack() as stack:
            self._scratch = stack.enter_context(scratch_folder(temporary))
            self._files = [(file.name, self._open(file, index)) for index, file in enumerate(paths)]
            self.counts: Counter[Topic] = Counter()
            for _, file in self._files:
                self.counts.update(file.counts)
            if not self.counts.total():
                refusals = [file.error for _, file in self._files if isinstance(file.error, InputError)]
                why = refusals[0] if refusals else "it is empty, or damaged from its start"
                raise InputError(f"{path} holds no readable messages: {why}")
            self._cleanup = stack.pop_all()

    def _list_files(self, folder: Path) -> list[Path]:
        try:
            names = read_yaml(folder / "metadata.yaml")["rosbag2_bagfile_information"]["relative_file_paths"]
            paths = [folder / Path(name).name for name in names]
        except (InputError, LookupError, TypeError):
            log.warning("%s has no usable metadata.yaml; reading its files in the order of their names", folder)
            files = (x for x in folder.iterdir() if x.name.lower().endswith(_SUFFIXES) and x.name[0] != ".")
            return sorted(files, key=lambda x: natural_order(x.name))
        self.problems += [f"{path} is missing" for path in paths if not path.exists()]
        return [path for path in paths if path.exists()]

    def _open(self, path: Path, index: int) -> _RosbagFile | mcap_file.McapFile:
        """The readers need an uncompressed file whose suffix matches its format, so they get a link or a copy."""
        source = path.resolve()
        if _magic(path).startswith(ZSTD_MAGIC):
            source = self._scratch / str(index)
            decompress_file(path, source)
        plain = self._scratch / f"{index}{_SUFFIX_BY_MAGIC.get(_magic(source), '.db3')}"
        if Path(f"{path}-wal").exists():  # SQLite writes to the file when it applies the log, so it gets a copy
            shutil.copyfile(source, plain)
            shutil.copyfile(f"{path}-wal", f"{plain}-wal")
        else:
            plain.symlink_to(source)
        return mcap_file.McapFile(plain) if plain.suffix == ".mcap" else _RosbagFile(plain)

    def records(self, wanted: Collection[str]) -> Iterator[Record]:
        """The messages on the wanted topics, in the order of their log times."""
        first_ns, last_ns = None, 0
        for name, file in self._files:
            try:
                for record in file.records(wanted):
                    first_ns, last_ns = record.time_ns if first_ns is None else first_ns, record.time_ns
                    yield from self._decompressed(record)
            except Exception as error:
                seconds = 0 if first_ns is None else (last_ns - first_ns) / SECOND
                what = "cannot be read any further" if isinstance(error, InputError) else "is truncated or damaged"
                self._add_problem(
                    f"{name} {what} ({one_line(error)[:100]}): it ends {seconds:.2f} s "
                    f"into the recording, at {last_ns / SECOND:.3f}"
                )

    def _decompressed(self, record: Record) -> list[Record]:
        """A message that cannot be decompressed is left out, and the rest are still read."""
        if record.topic.ros1 or record.data[:4] != ZSTD_MAGIC:  # no CDR message starts like this
            return [record]
        try:
            return [record._replace(data=decompress("zstd", record.data))]
        except (TooLargeError, zstandard.ZstdError) as error:
            self._add_problem(f"messages on {record.topic.name} were left out: {one_line(error)}")
            return []

    def _add_problem(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    def close(self) -> None:
        self._cleanup.close()
