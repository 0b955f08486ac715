"""Reading a bag file from its start, for when its index, which is written last, is missing."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap import records as mcap_records
from mcap.stream_reader import StreamReader
from rosbags.interfaces import Connection, ConnectionExtRosbag1, Qos
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32
from rosbags.rosbag2.metadata import parse_qos
from rosbags.typesys.msg import normalize_msgtype


class Topic(NamedTuple):
    name: str
    type: str
    definition: str = ""  # Humble's sqlite3 bags have none
    type_hash: str = ""
    qos: tuple[Qos, ...] = ()
    ros1: bool = False
    latched: bool = False

    @classmethod
    def of(cls, connection: Connection) -> "Topic":
        topic = cls("/" + connection.topic.lstrip("/"), connection.msgtype, connection.msgdef.data)
        if isinstance(connection.ext, ConnectionExtRosbag1):
            return topic._replace(ros1=True, latched=bool(connection.ext.latching))
        return topic._replace(type_hash=connection.digest, qos=tuple(connection.ext.offered_qos_profiles))


class Record(NamedTuple):
    topic: Topic
    time_ns: int
    data: bytes


def scan(path: Path) -> Iterator[Record]:
    """Yields until the damage, and raises there."""
    if path.suffix == ".db3":
        yield from _scan_sqlite(path)
        return
    with path.open("rb") as file:
        if path.suffix == ".mcap":
            yield from _scan_mcap(file)
        else:
            file.readline(64)  # the version line
            yield from _scan_ros1(file, {})


def _scan_sqlite(path: Path) -> Iterator[Record]:
    query = "" if Path(f"{path}-wal").exists() else "?immutable=1"
    with closing(sqlite3.connect(path.as_uri() + query, uri=True)) as database:
        # This makes SQLite open a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        topics = {
            number: Topic(name, kind, qos=tuple(parse_qos(qos)))
            for number, name, kind, qos in database.execute("SELECT id, name, type, offered_qos_profiles FROM topics")
        }
        # One row at a time: a scan begins to read the next row, and fails, before it hands this one over.
        number = 1
        while row := database.execute(
            "SELECT topic_id, timestamp, data FROM messages WHERE id = ?", [number]
        ).fetchone():
            yield Record(topics[row[0]], row[1], row[2])
            number += 1


def _scan_mcap(file: BinaryIO) -> Iterator[Record]:
    schemas, topics = {}, {}
    for record in StreamReader(file).records:
        if isinstance(record, mcap_records.Schema):
            schemas[record.id] = record
        elif isinstance(record, mcap_records.Channel):
            schema, qos = schemas[record.schema_id], parse_qos(record.metadata.get("offered_qos_profiles", ""))
            topics[record.id] = Topic(record.topic, schema.name, schema.data.decode(), qos=tuple(qos))
        elif isinstance(record, mcap_records.Message):
            yield Record(topics[record.channel_id], record.log_time, record.data)


def _scan_ros1(file: BinaryIO, topics: dict[int, Topic]) -> Iterator[Record]:
    while file.read(1):
        file.seek(-1, io.SEEK_CUR)
        header = Header.read(file)
        kind = header.get_uint8("op")
        if kind == RecordType.CONNECTION:
            fields = Header.read(file)
            name, message_type = (
                "/" + header.get_string("topic").lstrip("/"),
                normalize_msgtype(fields.get_string("type")),
            )
            topics[header.get_uint32("conn")] = Topic(
                name,
                message_type,
                fields.get_string("message_definition"),
                ros1=True,
                latched=fields.get("latching") == b"1",
            )
        elif kind == RecordType.CHUNK and header.get_string("compression") == "none":
            read_uint32(file)  # its records follow in place, and its length may not be filled in yet
        else:
            data = read_bytes(file, read_uint32(file))
            if kind == RecordType.CHUNK:
                yield from _scan_ros1(io.BytesIO(decompressors[header.get_string("compression")](data)), topics)
            elif kind == RecordType.MSGDATA:
                yield Record(topics[header.get_uint32("conn")], header.get_time("time"), data)
