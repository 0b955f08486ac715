"""Writing results as a ROS 2 bag that Humble and Jazzy both play."""

import re
import sqlite3
import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Final

from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import Writer

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.messages.outputs import outputs
from cascade_fusion_ros.tools.recordings.message_types import UNSET_HASH, as_cdr, definition_and_hash
from cascade_fusion_ros.tools.recordings.records import Record, Topic
from cascade_fusion_ros.tools.recordings.replay import Replayed

# Version 9 writes QoS in a form that Humble cannot parse, and Humble has no MCAP by default.
_METADATA_VERSION: Final = 8
_NEVER = QosTime(0, 0)
_RELIABLE = Qos(
    QosHistory.KEEP_LAST,
    10,
    QosReliability.RELIABLE,
    QosDurability.VOLATILE,
    _NEVER,
    _NEVER,
    QosLiveliness.AUTOMATIC,
    _NEVER,
    False,
)
TOPICS_WITHOUT_IMAGES = ("fused/cameras", "fused/camera_info", "detections", "tracks", "tracks/points")
ALL_TOPICS = ("fused/image", *TOPICS_WITHOUT_IMAGES)


class BagSink:
    def __init__(self, writer: Writer, stored: Collection[str], copied: Collection[str]) -> None:
        self._writer, self._stored, self._copied = writer, stored, copied
        self._connections: dict[tuple[str, str], Connection] = {}

    def _connection(self, topic: Topic) -> Connection:
        if topic[:2] not in self._connections:
            definition, type_hash = definition_and_hash(topic)
            qos = [_RELIABLE._replace(durability=QosDurability.TRANSIENT_LOCAL)] if topic.latched else topic.qos
            self._connections[topic[:2]] = self._writer.add_connection(
                topic.name, topic.type, msgdef=definition, rihs01=type_hash, offered_qos_profiles=qos
            )
        return self._connections[topic[:2]]

    def copy(self, record: Record) -> None:
        """Write a message of the input bag."""
        self._write(record.topic, record.time_ns, as_cdr(record))

    def _write(self, topic: Topic, time_ns: int, data: bytes | memoryview) -> None:
        self._writer.write(self._connection(topic), time_ns, data)

    def write(self, replayed: Replayed) -> None:
        for output, data in outputs(replayed.result, self._stored):
            topic = Topic(f"/{output.topic}", output.type, qos=(_RELIABLE,))
            if topic.name in self._copied:
                raise InputError(f"the input already has {topic.name}; convert it without --keep-topics")
            self._write(topic, replayed.log_ns, data)


@contextmanager
def bag_sink(path: Path, stored: Collection[str] = ALL_TOPICS, copied: Collection[str] = ()) -> Iterator[BagSink]:
    """`stored` names the output topics to write, and `copied` the input topics that `BagSink.copy` will be given."""
    try:
        with _uri_safe_path(path) as plain, Writer(plain, version=_METADATA_VERSION) as writer:
            writer.set_custom_data("written_by", "cascade_fusion_ros")  # so that this is a map, as Jazzy writes it
            yield BagSink(writer, stored, copied)
        _blank_unset_hashes(path)
    except sqlite3.Error as error:
        raise OSError(f"cannot write the bag: {error}") from error


@contextmanager
def _uri_safe_path(path: Path) -> Iterator[Path]:
    """rosbags puts the path into an SQLite URI without quoting '#', '?' or '%', so it writes through a link."""
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "output")
        link.symlink_to(path.parent.resolve())
        plain = link / f"{re.sub(r'[#?%]', '_', path.name)}_0"  # `ros2 bag reindex` needs a numbered file name
        yield plain
        plain.rename(path)


def _blank_unset_hashes(bag: Path) -> None:
    """rosbag2 leaves an unknown type hash empty, but rosbags will not write that."""
    metadata = bag / "metadata.yaml"
    metadata.write_text(metadata.read_text("utf-8").replace(UNSET_HASH, "''"), "utf-8")
    with closing(sqlite3.connect(next(bag.glob("*.db3")))) as database, database:
        for table in ("topics", "message_definitions"):
            database.execute(
                f"UPDATE {table} SET type_description_hash = '' WHERE type_description_hash = ?", [UNSET_HASH]
            )
        database.execute("UPDATE metadata SET metadata = replace(metadata, ?, ?)", [UNSET_HASH, "''"])
