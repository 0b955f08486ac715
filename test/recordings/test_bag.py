import hashlib
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import av
import numpy as np
import pytest
import yaml
from rosbags.highlevel import AnyReader

from cascade_fusion_ros import Fuser
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import payload_of, stamp_of
from cascade_fusion_ros.messages.wire import standard_types
from cascade_fusion_ros.tools.recordings.bag_files import BagFiles
from cascade_fusion_ros.tools.recordings.message_types import as_cdr

from support import (
    TYPE_HASH,
    K,
    cli,
    difference,
    drive_messages,
    read_bag,
    read_pairs,
    scene,
    shared,
    street,
    write_bag,
)

SCENES = [[np.roll(image, step, 1) for image in street((96, 64))] for step in range(20)]
EVENTS = drive_messages(SCENES, 2)
COMMAND = [sys.executable, "-m", "cascade_fusion_ros.cli.main", "bag"]


def digest(path):
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [(file.name, hashlib.sha256(file.read_bytes()).hexdigest()) for file in files]


def fused_of(path):
    return [(time_ns, stamp_of(message), message.data.tobytes()) for time_ns, message in read_bag(path)["/fused/image"]]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    assert cli("bag", write_bag(folder / "in", EVENTS), "--output", folder / "out") == 0
    return fused_of(folder / "out")


@pytest.fixture
def bag(tmp_path):
    return write_bag(tmp_path / "in", EVENTS)


def test_real_pairs_with_the_original_topics_copied(tmp_path, weights, capsys):
    events = drive_messages(read_pairs("train/msrs", "*N.png", 8), 1)
    bag = write_bag(tmp_path / "in", events)
    before = digest(bag)
    assert cli("bag", bag, "--output", tmp_path / "out", "--weights", weights, "--keep-topics") == 0
    assert digest(bag) == before
    summary = capsys.readouterr().out
    assert all(
        text in summary
        for text in ("30 visible frames", "paired    8", "unpaired  22 visible", "largest 15.", "times real time")
    )

    written, original = read_bag(tmp_path / "out"), read_bag(bag)
    assert {topic: len(written[topic]) for topic in original} == {
        topic: len(messages) for topic, messages in original.items()
    }
    visibles = {stamp_of(message): (time_ns, message) for time_ns, message in original["/cam/image_raw"]}
    fuser = Fuser()
    results = (written[topic] for topic in ("/fused/image", "/fused/camera_info", "/detections"))
    for (time_ns, fused), (_, info), (_, found), (_, thermal) in zip(
        *results, original["/boson/image_raw"], strict=True
    ):
        logged_ns, visible = visibles[stamp_of(fused)]
        assert (time_ns, fused.header, info.header, found.header, list(info.k)) == (logged_ns, *[visible.header] * 3, K)
        wanted = fuser.fuse(decode(payload_of(visible)), decode(payload_of(thermal)), stamp_of(visible) / 1e9)
        assert difference(decode(payload_of(fused)), wanted).max() == 0
    assert any(message.detections for _, message in written["/detections"])

    metadata = yaml.safe_load((tmp_path / "out/metadata.yaml").read_text())["rosbag2_bagfile_information"]
    topics = {item["topic_metadata"]["name"]: item["topic_metadata"] for item in metadata["topics_with_message_count"]}
    assert (metadata["version"], metadata["storage_identifier"]) == (8, "sqlite3")
    assert topics["/detections"]["type_description_hash"] == TYPE_HASH
    # Humble reads QoS as a string of YAML, with numbers for the policies.
    assert yaml.safe_load(topics["/fused/image"]["offered_qos_profiles"])[0]["reliability"] == 1


@pytest.mark.parametrize(
    ("name", "storage", "compression", "inner"),
    [
        ("in", "sqlite3", None, "in.db3"),
        ("in", "sqlite3", "FILE", ""),
        ("in", "sqlite3", "MESSAGE", "in.db3"),
        ("in", "mcap", None, "in.mcap"),
        ("in", "mcap", "STORAGE", ""),
        ("a #1?", "sqlite3", None, ""),
        ("in.bag", "ros1", None, ""),
        ("in.BAG", "ros1", "BZ2", ""),
    ],
)
def test_every_kind_of_bag_gives_the_same_result(tmp_path, expected, name, storage, compression, inner):
    if "?" in name:
        bag = write_bag(tmp_path / "plain", EVENTS).rename(tmp_path / name)
    else:
        bag = write_bag(tmp_path / name, EVENTS, storage, compression)
    assert cli("bag", bag / inner, "--output", tmp_path / "out #2?", "--keep-topics") == 0
    out = (tmp_path / "out #2?").rename(tmp_path / "out")
    assert fused_of(out) == expected
    assert read_bag(out)["/speed"][0][1].data == 13.9


def test_a_split_humble_bag_with_compressed_images_and_a_custom_type(tmp_path, expected):
    events = drive_messages(SCENES, 2, "/cam/image_raw/compressed", "/boson/image_raw/compressed")
    (tmp_path / "in").mkdir()
    for number, part in ((2, events[:70]), (10, events[70:])):
        file = shutil.move(write_bag(tmp_path / f"in_{number}", part) / f"in_{number}.db3", tmp_path / "in")
        database = sqlite3.connect(file)
        database.executescript(
            "DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;"
            "UPDATE topics SET type = 'car_msgs/msg/Speed' WHERE name = '/speed'"
        )
        database.close()
    assert cli("bag", tmp_path / "in", "--output", tmp_path / "out", "--keep-topics") == 0
    with AnyReader([tmp_path / "out"]) as reader:
        assert reader.topics["/speed"].msgcount == 60
        fused = [
            reader.deserialize(data, x.msgtype).data.tobytes()
            for x, _, data in reader.messages(reader.topics["/fused/image"].connections)
        ]
    assert fused == [item[2] for item in expected]


def test_a_real_ros1_bag(tmp_path, capsys):
    path = shared("data/bags/aruco_images.bag")
    assert cli("bag", path, "--output", tmp_path / "out") == 0
    assert "visible only, which is taken for the whole rig" in capsys.readouterr().out
    files = BagFiles(path)
    records = files.records({topic.name for topic in files.counts})
    messages = {x.topic.type.split("/")[-1]: standard_types().deserialize_cdr(as_cdr(x), x.topic.type) for x in records}
    assert decode(payload_of(messages["CompressedImage"])).shape[:2] == (
        messages["CameraInfo"].height,
        messages["CameraInfo"].width,
    )


def test_topics_are_found_or_listed(tmp_path, capsys):
    plain = drive_messages(SCENES, 0.5, "/b/image", "/a/image")
    command = "bag", write_bag(tmp_path / "two", plain), "--output", tmp_path / "out"
    assert cli(*command) == 1
    assert "/a/image (4 frames). Name it with --thermal-topic" in capsys.readouterr().err
    assert cli(*command, "--thermal-topic", "/a/image") == 0
    assert "thermal frames from /a/image" in capsys.readouterr().out
    three = write_bag(
        tmp_path / "three", EVENTS + [(t, "/rear/image", x) for t, topic, x in EVENTS if topic == "/cam/image_raw"]
    )
    assert cli("bag", three, "--output", tmp_path / "other") == 1
    assert "/rear/image (60 frames). Name it with --visible-topic" in capsys.readouterr().err
    assert cli("bag", three, "--output", tmp_path / "other", "--visible-topic", "rear/image") == 0


def test_video_and_images(bag, tmp_path):
    assert (
        cli("bag", bag, "--output", tmp_path / "out.mp4")
        == cli("bag", bag, "--output", tmp_path / "out", "--images")
        == 0
    )
    assert len(list((tmp_path / "out").glob("*.png"))) == 17
    data = (tmp_path / "out.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(str(tmp_path / "out.mp4")) as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width) == ("h264", "yuv420p", 3 * 96)
        frames = list(video.decode(video=0))
    assert (len(frames), frames[-1].time) == (17, pytest.approx(16 / 8.7, abs=0.02))
    assert difference(frames[0].to_ndarray(format="bgr24")[24:, :96], SCENES[0][0][24:]).mean() < 8


def test_nothing_is_overwritten_unasked(bag, tmp_path):
    before, out = digest(bag), tmp_path / "out"
    assert cli("bag", bag, "--output", out) == 0
    assert cli("bag", bag, "--output", out) == 1
    assert cli("bag", bag, "--output", out, "--overwrite") == 0
    (out / "notes.txt").write_text("mine")
    for target in (out, bag, bag / "inside", tmp_path):
        assert cli("bag", bag, "--output", target, "--overwrite") == 1
    assert (out / "notes.txt").exists()
    assert digest(bag) == before


def test_the_nodes_parameter_file_applies(tmp_path, capsys):
    bag = write_bag(tmp_path / "in", EVENTS)
    (tmp_path / "p.yaml").write_text("/car/fusion_node:\n  ros__parameters:\n    sync: {thermal_offset_s: 37.0}\n")
    assert cli("bag", bag, "--output", tmp_path / "out", "--params-file", tmp_path / "p.yaml") == 1
    assert "clock offset" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert (
        cli(
            "bag",
            bag,
            "--output",
            tmp_path / "out",
            "--params-file",
            tmp_path / "p.yaml",
            "--set",
            "sync.thermal_offset_s=0",
        )
        == 0
    )


@pytest.mark.parametrize(
    ("storage", "compression"), [("sqlite3", None), ("sqlite3", "FILE"), ("mcap", None), ("ros1", None)]
)
def test_a_truncated_bag_gives_what_can_be_read(tmp_path, capsys, storage, compression):
    events = drive_messages([scene(seed, (240, 160)) for seed in range(60)], 2)
    bag = write_bag(tmp_path / ("in.bag" if storage == "ros1" else "in"), events, storage, compression)
    file = next(bag.glob("in.*")) if bag.is_dir() else bag
    os.truncate(file, file.stat().st_size * 6 // 10)
    before = digest(bag)
    assert cli("bag", bag, "--output", tmp_path / "out", "--set", "faults.detect_blocked=false") == 1
    assert "s into the recording" in capsys.readouterr().err
    assert 7 <= len(fused_of(tmp_path / "out")) <= 11
    assert digest(bag) == before


@pytest.mark.parametrize("name", ["out", "out.mp4"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing(tmp_path, name, number):
    bag = write_bag(tmp_path / "in", drive_messages(SCENES, 60))
    process = subprocess.Popen([*COMMAND, bag, "--output", tmp_path / name], stderr=subprocess.PIPE, text=True)
    while not list(tmp_path.glob(".partial-*/*")) and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [bag])


@pytest.mark.parametrize("name", ["out", "out.mp4"])
def test_a_full_disk_leaves_nothing(bag, tmp_path, name):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    Fuser().fuse(*scene())  # so that the compiled kernels are on disk already
    result = subprocess.run(
        [*COMMAND, bag, "--output", tmp_path / name], capture_output=True, text=True, preexec_fn=limit
    )
    assert "Traceback" not in result.stderr
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [bag])
