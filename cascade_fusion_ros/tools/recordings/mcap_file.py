"""Reading an MCAP file of any profile, with or without a summary section, in the order of its log times.

rosbags reads only the ros2 profile, the mcap library sorts a file without an index in memory, and both decompress a
chunk of any size. This module therefore walks the file itself, and uses the mcap library to parse single records.
"""

import heapq
import io
import struct
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, Schema
from rosbags.rosbag2.metadata import parse_qos

from cascade_fusion_ros.tools.recordings.decompression import MAX_BYTES, decompress
from cascade_fusion_ros.tools.recordings.records import Record, Topic

MAGIC = b"\x89MCAP0\r\n"
_RECORD_HEADER = struct.Struct("<BQ")  # opcode and length
_MESSAGE_HEADER = struct.Struct("<H4xQ8x")  # channel id and log time
_BLOCK_BYTES = 1 << 20
_ENCODINGS = {"ros1msg": "ros1", "protobuf": "protobuf", "jsonschema": "json"}  # by the schema's encoding


class _Block(NamedTuple):
    """A byte range of the file that is read at once: a chunk, or some messages outside chunks."""

    first_ns: int
    start: int
    end: int


def _records(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes | memoryview, int]]:
    """Each record's opcode, content and end offset. A chunk yields the records inside it, with its own end offset."""
    while start < end:
        file.seek(start)
        opcode, length = _RECORD_HEADER.unpack(file.read(_RECORD_HEADER.size).ljust(_RECORD_HEADER.size, b"\xff"))
        start += _RECORD_HEADER.size + length
        if start > end or not opcode:
            raise EOFError("it was not closed")
        if opcode == Opcode.CHUNK:
            chunk = Chunk.read(ReadDataStream(file))
            data, crc = decompress(chunk.compression, chunk.data), chunk.uncompressed_crc
            if len(data) != chunk.uncompressed_size or (crc and crc != zlib.crc32(data)):
                raise ValueError("a chunk fails its checksum")
            yield from _chunk_records(data, start)
        else:
            yield opcode, file.read(length) if opcode in (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE) else b"", start


def _chunk_records(data: bytes, end: int) -> Iterator[tuple[int, bytes | memoryview, int]]:
    start = 0
    while start < len(data):
        opcode, length = _RECORD_HEADER.unpack_from(data, start)
        if not opcode:
            raise ValueError("a chunk holds no records")
        start += _RECORD_HEADER.size + length
        yield opcode, memoryview(data)[start - length : start], end


class McapFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._topics: dict[int, Topic] = {}
        self._blocks: list[_Block] = []
        self.counts: Counter[Topic] = Counter()
        self.error: Exception | None = None  # the damage that ended the scan
        with path.open("rb") as file:
            with suppress(Exception):  # on a damaged file, the parser can raise any exception
                if self._read_summary(file):
                    return
            try:
                self._scan(file)
            except Exception as error:
                self.error = error

    def _add_channel(self, channel: Channel, schemas: dict[int, Schema]) -> None:
        schema = schemas[channel.schema_id] if channel.schema_id else Schema(id=0, data=b"", encoding="", name="")
        topic = Topic.named(channel.topic, schema.name, channel.message_encoding or _ENCODINGS.get(schema.encoding, ""))
        with suppress(Exception):  # only a copy of the topic needs its QoS
            topic = topic._replace(qos=tuple(parse_qos(channel.metadata.get("offered_qos_profiles", ""))))
        self._topics[channel.id] = topic._replace(
            definition=schema.data.decode(errors="reposition") if topic.readable else "",
            latched=channel.metadata.get("latching") in ("1", "true"),
        )
        self.counts.setdefault(self._topics[channel.id], 0)

    def _read_summary(self, file: BinaryIO) -> bool:
        """Return whether the summary section has all that is needed. Each of its parts is optional."""
        summary = SeekingReader(file, record_size_limit=MAX_BYTES).get_summary()
        if not (summary and summary.statistics and summary.statistics.channel_message_counts and summary.chunk_indexes):
            return False
        for channel in summary.channels.values():
            self._add_channel(channel, summary.schemas)
        counts = Counter(dict.fromkeys(self._topics.values(), 0))
        for channel_id, count in summary.statistics.channel_message_counts.items():
            counts[self._topics[channel_id]] += count
        self.counts = counts
        self._blocks = [
            _Block(x.message_start_time, x.chunk_start_offset, x.chunk_start_offset + x.chunk_length)
            for x in summary.chunk_indexes
        ]
        return True

    def _scan(self, file: BinaryIO) -> None:
        schemas: dict[int, Schema] = {}
        start = len(MAGIC)
        for opcode, content, end in _records(file, start, self._path.stat().st_size):
            if opcode in (Opcode.DATA_END, Opcode.FOOTER):
                return
            if opcode == Opcode.SCHEMA:
                schema = Schema.read(ReadDataStream(io.BytesIO(content)))
                schemas[schema.id] = schema
            elif opcode == Opcode.CHANNEL:
                self._add_channel(Channel.read(ReadDataStream(io.BytesIO(content))), schemas)
            elif opcode == Opcode.MESSAGE:
                channel_id, time_ns = _MESSAGE_HEADER.unpack_from(content)
                self.counts[self._topics[channel_id]] += 1
                last = self._blocks[-1] if self._blocks else None
                if last and (end == last.end or end - last.start < _BLOCK_BYTES):
                    self._blocks[-1] = _Block(min(last.first_ns, time_ns), last.start, end)
                else:
                    self._blocks.append(_Block(time_ns, last.end if last else start, end))
        raise EOFError("it was not closed")

    def records(self, wanted: Collection[str]) -> Iterator[Record]:
        """Merge the blocks by log time. Only blocks that overlap in time are in memory together."""
        topics = {channel_id: topic for channel_id, topic in self._topics.items() if topic.name in wanted}
        waiting: list[tuple[int, int, int, Record]] = []
        waiting_bytes, error = 0, self.error
        with self._path.open("rb") as file:
            for block in sorted(self._blocks):
                # If too much is waiting, as when all log times are equal, the earliest messages go out at once.
                while waiting and (waiting[0][0] < block.first_ns or waiting_bytes > MAX_BYTES):
                    waiting_bytes -= len(waiting[0][3].data)
                    yield heapq.heappop(waiting)[3]
                try:
                    for position, (opcode, content, _) in enumerate(_records(file, block.start, block.end)):
                        channel_id, time_ns = (
                            _MESSAGE_HEADER.unpack_from(content) if opcode == Opcode.MESSAGE else (None, 0)
                        )
                        if channel_id in topics:
                            record = Record(topics[channel_id], time_ns, bytes(content[_MESSAGE_HEADER.size :]))
                            heapq.heappush(waiting, (time_ns, block.start, position, record))
                            waiting_bytes += len(record.data)
                except Exception as damage:
                    error = damage
                    break
        yield from (item[3] for item in sorted(waiting))
        if error:
            raise error
