"""Bags as other programs write them, and bags that unpack to too much."""

import bz2
import io
import sqlite3
import tracemalloc
from contextlib import closing
from types import SimpleNamespace

import lz4.frame
import mcap.writer
import pytest
import zstandard
from mcap.writer import CompressionType, IndexType, Writer
from rosbags import rosbag1, rosbag2

from cascade_fusion_ros.tools.recordings import decompression
from cascade_fusion_ros.tools.recordings.bag_files import BagFiles

from support import cli, drive_messages, read_bag, scene, write_bag

EVENTS = drive_messages([scene(seed) for seed in range(20)], 0.6)
IDL = (
    "=" * 80 + "\nIDL: sensor_msgs/msg/Image\nmodule sensor_msgs { module msg { struct Image { uint32 height; }; }; };"
)


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    """The same drive as (topic, type, definition, time, bytes), in cdr and in ros1."""
    folder, found = tmp_path_factory.mktemp("messages"), {}
    for encoding, reader in (
        ("cdr", rosbag2.Reader(write_bag(folder / "in", EVENTS))),
        ("ros1", rosbag1.Reader(write_bag(folder / "in.bag", EVENTS, "ros1"))),
    ):
        with reader:
            found[encoding] = [(x.topic, x.msgtype, x.msgdef.data, time, data) for x, time, data in reader.messages()]
    return found


def converted(bag, output):
    assert cli("bag", bag, "--output", output, "--keep-topics") == 0
    written = read_bag(output)
    assert written["/speed"][0][1].data == 13.9
    return [(time_ns, message.data.tobytes()) for time_ns, message in written["/fused/image"]]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    return converted(write_bag(folder / "in", EVENTS), folder / "out")


def write_mcap(
    path, messages, encoding="cdr", profile="ros2", schema=None, spelling="/msg/", by_topic=False, **options
):
    schema = schema or ("ros1msg" if encoding == "ros1" else "ros2msg")
    with path.open("wb") as file:
        writer, channels = Writer(file, **{"chunk_size": 50_000, **options}), {}
        writer.start(profile)
        writer.add_attachment(0, 0, "notes", "text/plain", b"a drive")
        for topic, kind, definition, time_ns, data in sorted(messages, key=lambda x: x[0] * by_topic):
            if topic not in channels:
                text = {"ros2idl": IDL.encode(), "protobuf": b"\xff\xfe", "none": b""}.get(schema, definition.encode())
                number = writer.register_schema(kind.replace("/msg/", spelling), schema.replace("none", ""), text)
                channels[topic] = writer.register_channel(topic, encoding, number)
            writer.add_message(channels[topic], time_ns, data, time_ns)
        writer.finish()
    return path


NO_SUMMARY = dict.fromkeys(("repeat_channels", "repeat_schemas", "use_statistics", "use_summary_offsets"), False)
MCAPS = {
    "ros1": {"encoding": "ros1", "profile": "ros1", "spelling": "/"},
    "ros1 without definitions": {"encoding": "ros1", "profile": "ros1", "schema": "none"},
    "no profile": {"profile": ""},
    "short type names": {"spelling": "/"},
    "C++ type names": {"spelling": "::msg::"},
    "idl": {"schema": "ros2idl"},
    "no definitions": {"schema": "none"},
    "lz4": {"compression": CompressionType.LZ4},
    "uncompressed": {"compression": CompressionType.NONE, "enable_crcs": False},
    "no chunks": {"use_chunking": False},
    "no statistics": {"use_statistics": False},
    "no message index": {"index_types": IndexType.CHUNK},
    "no index": {"index_types": IndexType.NONE},
    "no repeated schemas": {"repeat_schemas": False},
    "no repeated channels": {"repeat_channels": False},
    "no summary": {"index_types": IndexType.NONE, **NO_SUMMARY},
    "topic by topic": {"by_topic": True},
    "topic by topic, bare": {"by_topic": True, "use_chunking": False, "index_types": IndexType.NONE, **NO_SUMMARY},
}


@pytest.mark.parametrize("kind", MCAPS)
def test_every_kind_of_mcap_gives_the_same_result(kind, messages, expected, tmp_path):
    bag = write_mcap(tmp_path / "in.mcap", messages[MCAPS[kind].get("encoding", "cdr")], **MCAPS[kind])
    assert converted(bag, tmp_path / "out") == expected


def test_other_containers_give_the_same_result(messages, expected, tmp_path):
    short = write_bag(tmp_path / "short", EVENTS)
    with closing(sqlite3.connect(short / "short.db3")) as database, database:
        database.execute("UPDATE topics SET type = replace(type, '/msg/', '/'), name = substr(name, 2)")
    packed = tmp_path / "packed.mcap.zst"
    packed.write_bytes(zstandard.compress(write_mcap(tmp_path / "misnamed.bag", messages["cdr"]).read_bytes()))
    bags = [short, packed, tmp_path / "misnamed.bag", write_bag(tmp_path / "lz4.bag", EVENTS, "ros1", "LZ4")]
    bags += [write_bag(tmp_path / mode, EVENTS, "mcap", mode) for mode in ("FILE", "MESSAGE")]
    for index, bag in enumerate(bags):
        assert converted(bag, tmp_path / str(index)) == expected


@pytest.mark.parametrize(("encoding", "schema"), [("protobuf", "protobuf"), ("json", "jsonschema")])
def test_other_encodings_are_named(encoding, schema, messages, tmp_path, capsys):
    bag = write_mcap(tmp_path / "in.mcap", messages["cdr"], encoding, "", schema)
    assert cli("bag", bag, "--output", tmp_path / "out") == 1
    assert f"/cam/image_raw (sensor_msgs/msg/Image, encoded as {encoding})" in capsys.readouterr().err


def test_a_compressed_twin_is_the_same_camera(messages, tmp_path, capsys):
    twins = [(x[0] + ending, *x[1:]) for x in messages["cdr"] for ending in ("/zstd", "/compressed", "")]
    assert cli("bag", write_mcap(tmp_path / "in.mcap", twins), "--output", tmp_path / "out") == 0
    assert "from /cam/image_raw\n" in capsys.readouterr().out


def test_a_damaged_chunk_ends_the_bag_there(messages, tmp_path, capsys):
    bag = write_mcap(tmp_path / "in.mcap", messages["cdr"], compression=CompressionType.NONE)
    data = bytearray(bag.read_bytes())
    data[len(data) * 2 // 3] ^= 1
    bag.write_bytes(data)
    assert cli("bag", bag, "--output", tmp_path / "out") == 1
    assert "fails its checksum" in capsys.readouterr().err
    assert read_bag(tmp_path / "out")["/fused/image"]


def zstd_bomb(mebibytes):
    file = io.BytesIO()
    with zstandard.ZstdCompressor(level=1).stream_writer(file, size=mebibytes << 20, closefd=False) as writer:
        for _ in range(mebibytes):
            writer.write(bytes(1 << 20))
    return file.getvalue()


def test_a_message_past_the_limit_is_left_out_without_taking_the_memory(messages, tmp_path, capsys):
    image = next(x for x in messages["cdr"] if x[0] == "/cam/image_raw")
    bag = write_mcap(tmp_path / "in.mcap", [(*image[:4], zstd_bomb(300)), *messages["cdr"]])
    tracemalloc.start()
    assert len(list(BagFiles(bag).records(["/cam/image_raw"]))) == 18
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()
    assert cli("bag", bag, "--output", tmp_path / "out") == 1
    assert "limit of 256 MiB" in capsys.readouterr().err
    assert len(read_bag(tmp_path / "out")["/fused/image"]) == 5


@pytest.mark.parametrize("kind", ["file", "mcap zstd", "mcap lz4", "mcap unindexed", "ros1 BZ2", "ros1 LZ4"])
def test_a_file_or_chunk_past_the_limit_is_refused(kind, messages, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(decompression, "MAX_BYTES", 2 << 20)  # so that the test is quick
    zeros = bytes(3 << 20)
    if kind == "file":
        (bag := tmp_path / "in.db3.zstd").write_bytes(zstd_bomb(3))
    elif kind.startswith("mcap"):
        # The chunks state a small size, and hold more.
        packed = lz4.frame.compress(zeros) if "lz4" in kind else zstd_bomb(3)
        # mcap's writer calls zstandard.compress up to release 1.6, and a ZstdCompressor from 1.7.
        compressor = SimpleNamespace(compress=lambda _: packed, ZstdCompressor=lambda: compressor)
        monkeypatch.setattr(mcap.writer, "zstandard", compressor)
        monkeypatch.setattr(lz4.frame, "compress", compressor.compress)
        options = MCAPS.get({"mcap lz4": "lz4", "mcap unindexed": "no summary"}.get(kind), {})
        bag = write_mcap(tmp_path / "in.mcap", messages["cdr"], **options)
    else:
        packed = (bz2 if "BZ2" in kind else lz4.frame).compress(zeros)
        original = rosbag1.Writer.set_compression

        def set_compression(writer, name):
            original(writer, name)
            writer.compressor = lambda _: packed

        monkeypatch.setattr(rosbag1.Writer, "set_compression", set_compression)
        bag = write_bag(tmp_path / "in.bag", EVENTS, "ros1", kind[5:])
    assert cli("bag", bag, "--output", tmp_path / "out") == 1
    assert "unpacks to more than the limit" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_large_message_below_the_limit_is_whole():
    assert decompression.decompress("zstd", zstd_bomb(40)) == bytes(40 << 20)
