"""An MCAP file of any profile, with or without a summary, in the order of its log times.

rosbags reads only the ros2 profile, mcap holds a file without an index in memory to sort it, and both unpack a chunk
of any size. So mcap only parses the single records here.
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

from cascade_fusion_ros.tools.recordings.decompression import MAX_BYTES, unpack
from cascade_fusion_ros.tools.recordings.records import Record, Topic

MAGIC = b"\x89MCAP0\r\n"
_FRAME = struct.Struct("<BQ")  # a record's kind and length
_MESSAGE = struct.Struct("<H4xQ8x")  # its channel and log time
_BLOCK_BYTES = 1 << 20
_ENCODINGS = {"ros1msg": "ros1", "protobuf": "protobuf", "jsonschema": "json"}  # for a channel that states none


class _Block(NamedTuple):
    """A stretch of the file that is read at once: a chunk, or some messages outside chunks."""

    first_ns: int
    start: int
    end: int


def _records(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes | memoryview, int]]:
    """The kind, content and end of each record. A chunk gives its own records, all with the chunk's end."""
    while start < end:
        file.seek(start)
        kind, length = _FRAME.unpack(file.read(_FRAME.size).ljust(_FRAME.size, b"\xff"))
        start += _FRAME.size + length
        if start > end or not kind:
            raise EOFError("it was not closed")
        if kind == Opcode.CHUNK:
            chunk = Chunk.read(ReadDataStream(file))
            data, crc = unpack(chunk.compression, chunk.data), chunk.uncompressed_crc
            if len(data) != chunk.uncompressed_size or (crc and crc != zlib.crc32(data)):
                raise ValueError("a chunk fails its checksum")
            yield from _chunk_records(data, start)
        else:
            yield kind, file.read(length) if kind in (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE) else b"", start


def _chunk_records(data: bytes, end: int) -> Iterator[tuple[int, bytes | memoryview, int]]:
    start = 0
    while start < len(data):
        kind, length = _FRAME.unpack_from(data, start)
        if not kind:
            raise ValueError("a chunk holds no records")
        start += _FRAME.size + length
        yield kind, memoryview(data)[start - length : start], end


class McapFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._topics: dict[int, Topic] = {}
        self._blocks: list[_Block] = []
        self.counts: Counter[Topic] = Counter()
        self.error: Exception | None = None  # why only the file's start can be read
        with path.open("rb") as file:
            with suppress(Exception):  # damage surfaces as any error of the parser
                if self._read_summary(file):
                    return
            try:
                self._scan(file)
            except Exception as error:
                self.error = error

    def _add(self, channel: Channel, schemas: dict[int, Schema]) -> None:
        schema = schemas[channel.schema_id] if channel.schema_id else Schema(id=0, data=b"", encoding="", name="")
        topic = Topic.named(channel.topic, schema.name, channel.message_encoding or _ENCODINGS.get(schema.encoding, ""))
        with suppress(Exception):  # only a copy of the topic needs its QoS
            topic = topic._replace(qos=tuple(parse_qos(channel.metadata.get("offered_qos_profiles", ""))))
        self._topics[channel.id] = topic._replace(
            definition=schema.data.decode(errors="replace") if topic.readable else "",
            latched=channel.metadata.get("latching") in ("1", "true"),
        )

    def _read_summary(self, file: BinaryIO) -> bool:
        """Each part of a summary is optional. If one is left out, the file is scanned."""
        summary = SeekingReader(file, record_size_limit=MAX_BYTES).get_summary()
        if not (summary and summary.statistics and summary.statistics.channel_message_counts and summary.chunk_indexes):
            return False
        for channel in summary.channels.values():
            self._add(channel, summary.schemas)
        counts: Counter[Topic] = Counter()
        for number, count in summary.statistics.channel_message_counts.items():
            counts[self._topics[number]] += count
        self.counts = counts
        self._blocks = [
            _Block(x.message_start_time, x.chunk_start_offset, x.chunk_start_offset + x.chunk_length)
            for x in summary.chunk_indexes
        ]
        return True

    def _scan(self, file: BinaryIO) -> None:
        schemas: dict[int, Schema] = {}
        start = len(MAGIC)
        for kind, content, end in _records(file, start, self._path.stat().st_size):
            if kind in (Opcode.DATA_END, Opcode.FOOTER):
                return
            if kind == Opcode.SCHEMA:
                schema = Schema.read(ReadDataStream(io.BytesIO(content)))
                schemas[schema.id] = schema
            elif kind == Opcode.CHANNEL:
                self._add(Channel.read(ReadDataStream(io.BytesIO(content))), schemas)
            elif kind == Opcode.MESSAGE:
                number, time_ns = _MESSAGE.unpack_from(content)
                self.counts[self._topics[number]] += 1
                last = self._blocks[-1] if self._blocks else None
                if last and (end == last.end or end - last.start < _BLOCK_BYTES):
                    self._blocks[-1] = _Block(min(last.first_ns, time_ns), last.start, end)
                else:
                    self._blocks.append(_Block(time_ns, last.end if last else start, end))
        raise EOFError("it was not closed")

    def records(self, wanted: Collection[str]) -> Iterator[Record]:
        """Only blocks that overlap in time are in memory together."""
        topics = {number: topic for number, topic in self._topics.items() if topic.name in wanted}
        waiting: list[tuple[int, int, int, Record]] = []
        held, error = 0, self.error
        with self._path.open("rb") as file:
            for block in sorted(self._blocks):
                # Past the limit, as when all log times are equal, the earliest go out without waiting.
                while waiting and (waiting[0][0] < block.first_ns or held > MAX_BYTES):
                    held -= len(waiting[0][3].data)
                    yield heapq.heappop(waiting)[3]
                try:
                    for place, (kind, content, _) in enumerate(_records(file, block.start, block.end)):
                        number, time_ns = _MESSAGE.unpack_from(content) if kind == Opcode.MESSAGE else (None, 0)
                        if number in topics:
                            record = Record(topics[number], time_ns, bytes(content[_MESSAGE.size :]))
                            heapq.heappush(waiting, (time_ns, block.start, place, record))
                            held += len(record.data)
                except Exception as damage:
                    error = damage
                    break
        yield from (item[3] for item in sorted(waiting))
        if error:
            raise error
