"""Scanning a sqlite3 or ROS 1 bag that was not closed, and so lacks the index that a recorder writes last."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag1.reader import Header, RecordType, read_bytes, read_uint32
from rosbags.rosbag2.metadata import parse_qos

from cascade_fusion_ros.tools.recordings.decompression import decompress
from cascade_fusion_ros.tools.recordings.records import Record, Topic


def scan(path: Path) -> Iterator[Record]:
    """Yield the messages in file order, and raise where the damage begins."""
    if path.suffix == ".db3":
        yield from _scan_sqlite(path)
        return
    with path.open("rb") as file:
        file.readline(64)  # the version line
        yield from _scan_ros1(file, {})


def _scan_sqlite(path: Path) -> Iterator[Record]:
    query = "" if Path(f"{path}-wal").exists() else "?immutable=1"
    with closing(sqlite3.connect(path.as_uri() + query, uri=True)) as database:
        # This makes SQLite open a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        topics = {
            number: Topic.named(name, kind, encoding)._replace(qos=tuple(parse_qos(qos)))
            for number, name, kind, encoding, qos in database.execute(
                "SELECT id, name, type, serialization_format, offered_qos_profiles FROM topics"
            )
        }
        # A cursor over all rows reads ahead, and would fail before it returns the last intact row.
        number = 1
        while row := database.execute(
            "SELECT topic_id, timestamp, data FROM messages WHERE id = ?", [number]
        ).fetchone():
            yield Record(topics[row[0]], row[1], row[2])
            number += 1


def _scan_ros1(file: BinaryIO, topics: dict[int, Topic]) -> Iterator[Record]:
    while file.read(1):
        file.seek(-1, io.SEEK_CUR)
        header = Header.read(file)
        kind = header.get_uint8("op")
        if kind == RecordType.CONNECTION:
            fields = Header.read(file)
            topic = Topic.named(header.get_string("topic"), fields.get_string("type"), "ros1")
            topics[header.get_uint32("conn")] = topic._replace(
                definition=fields.get_string("message_definition"), latched=fields.get("latching") == b"1"
            )
        elif kind == RecordType.CHUNK and header.get_string("compression") == "none":
            read_uint32(file)  # its records follow in place, and its length may not be filled in yet
        else:
            data = read_bytes(file, read_uint32(file))
            if kind == RecordType.CHUNK:
                yield from _scan_ros1(io.BytesIO(decompress(header.get_string("compression"), data)), topics)
            elif kind == RecordType.MSGDATA:
                yield Record(topics[header.get_uint32("conn")], header.get_time("time"), data)
