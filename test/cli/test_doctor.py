import re
import shlex
import subprocess
import sys
from importlib import metadata

import cv2
import numpy as np
import pytest
import yaml
from rosbags import rosbag2

from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import SECOND, Frame
from cascade_fusion_ros.messages.wire import IMAGE, image_bytes, standard_types
from cascade_fusion_ros.nodes.environment import profile_variable
from cascade_fusion_ros.tools.doctor import findings
from cascade_fusion_ros.tools.doctor.excerpt import Excerpt
from cascade_fusion_ros.tools.doctor.telemetry import telemetry_rows
from cascade_fusion_ros.tools.recordings.source import Source

from support import EPOCH, ROOT, K, cli, cli_command, drive_messages, raw_counts, scene, street, write_bag

SIZE = 160, 120


def record(path, change=lambda x: x, stamp=lambda topic, time_ns: time_ns, names=("/cam/image", "/boson/image")):
    """Three seconds at 10 Hz, with `change` applied to the thermal counts."""
    (visible, thermal), random = street(SIZE), np.random.default_rng(0)
    with rosbag2.Writer(path, version=8) as writer:
        topics = [writer.add_connection(name, IMAGE, typestore=standard_types()) for name in names]
        for time_ns in range(EPOCH, EPOCH + 3 * SECOND, SECOND // 10):
            counts = change(raw_counts(thermal) + random.integers(8, size=thermal.shape, dtype=np.uint16))
            images = cv2.add(visible, random.integers(2, size=visible.shape, dtype=np.uint8)), counts
            for topic, image in zip(topics, images, strict=True):
                writer.write(topic, time_ns, image_bytes(image, stamp(topic.topic, time_ns), "camera"))
    return path


def with_telemetry(counts, rows=2, top=False):
    words = np.zeros((rows, counts.shape[1]), counts.dtype)
    words[:, :20] = np.random.default_rng(1).integers(np.iinfo(counts.dtype).max, size=(rows, 20))
    return np.vstack([words, counts] if top else [counts, words])


def parameters(printed):
    text = re.search(r"Save this as \S+:\n\n(.*?)\n\n", printed, re.S)
    return text and text[1]


def command(printed, start):
    (line,) = (line for line in printed.splitlines() if line.startswith(start))
    return shlex.split(line)


def test_version(capsys):
    if not list(metadata.distributions(name="cascade_fusion_ros")):
        pytest.skip("the package is not installed")
    with pytest.raises(SystemExit, match="0"):
        cli("--version")
    assert capsys.readouterr().out == f"cascade-fusion {metadata.version('cascade_fusion_ros')}\n"


def test_a_healthy_bag_without_ros(tmp_path):
    bag = write_bag(tmp_path / "bag", drive_messages([street((128, 96))], 2))
    code = "import sys; sys.modules['rclpy'] = None; from cascade_fusion_ros.cli.main import main; sys.exit(main())"
    printed = subprocess.check_output([sys.executable, "-c", code, "doctor", bag], text=True)
    assert "/cam/image_raw: bgr8 128x96, 30.0 Hz" in printed
    assert "/boson/image_raw: mono16 128x96, 8.7 Hz" in printed
    assert "no CameraInfo of the thermal camera" in printed
    assert "or set camera_height_m" in printed
    assert "No faults" in printed
    assert yaml.safe_load(parameters(printed)) == {
        "/**/fusion_node": {"ros__parameters": {"sync": {"hold_thermal": True}}}
    }
    launch = command(printed, "ros2 launch")
    assert launch[3:6] == ["fusion.launch.py", "visible:=/cam/image_raw", "thermal:=/boson/image_raw"]


@pytest.mark.parametrize("mounted", [True, False])
def test_a_lidar_is_found_and_needs_its_transform(tmp_path, capsys, weights, mounted):
    assert cli("demo", "--save-bag", tmp_path / "bag", "--seconds", 1.6) == 0
    cli("doctor", tmp_path / "bag", "--weights", weights, "--set", f"base_frame={'base_link' if mounted else 'other'}")
    printed = capsys.readouterr().out
    assert re.search(r"/points: \d+ scans of \d+ points, frame_id .lidar.", printed)
    assert ("tracks are in metres, in base_link, with odometry" in printed) == mounted
    assert ("points:=/points" in command(printed, "ros2 launch")) == mounted
    assert ("the lidar /points cannot be used" in printed) != mounted


def late(topic, time_ns):
    return time_ns - 700_000_000 * ("boson" in topic)


@pytest.mark.parametrize(
    ("fault", "status", "expected"),
    [
        ({"stamp": late}, 1, {"sync": {"thermal_offset_s": 0.7}}),
        ({"stamp": lambda *_: 0}, 1, {"sync": {"policy": "arrival"}}),
        ({"change": np.ndarray.byteswap}, 0, {"thermal": {"swap_bytes": True}}),
        (
            {"stamp": lambda *_: 0, "change": lambda x: with_telemetry(x).byteswap()},
            1,
            {"sync": {"policy": "arrival"}, "thermal": {"swap_bytes": True, "crop_bottom": 2}},
        ),
    ],
)
def test_the_printed_parameters_mend_the_fault(tmp_path, capsys, fault, status, expected):
    bag = record(tmp_path / "bag", **fault)
    assert cli("doctor", bag, "--set", "camera_height_m=1") == status
    text = parameters(capsys.readouterr().out)
    assert yaml.safe_load(text) == {"/**/fusion_node": {"ros__parameters": expected | {"camera_height_m": 1.0}}}
    (tmp_path / "params.yaml").write_text(text)
    assert cli("doctor", bag, "--params-file", tmp_path / "params.yaml") == 0
    assert "No faults" in capsys.readouterr().out


def test_the_printed_commands_keep_odd_names_whole(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = "/it's $(a) cam", "/boson; `b`"
    bag = record(tmp_path / "my $bag", names=names, stamp=late)
    cli("doctor", bag)
    printed = capsys.readouterr().out
    launch = command(printed, "ros2 launch")
    assert launch[4:6] == [f"visible:={names[0]}", f"thermal:={names[1]}"]
    assert all(f'"{word.partition(":=")[0]}": (' in (ROOT / "launch" / launch[3]).read_text() for word in launch[4:])
    (tmp_path / "fusion_params.yaml").write_text(parameters(printed))
    assert cli(*command(printed, "cascade-fusion bag")[1:]) == 0
    assert (tmp_path / "fused.mp4").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x[:90], ["have different shapes", "cascade-fusion calibrate --bag=", "calibration:=rig.yaml"]),
        (np.zeros_like, ["its image is black"]),
    ],
)
def test_faults_that_no_parameter_mends(tmp_path, capsys, change, words):
    assert cli("doctor", record(tmp_path / "bag", change)) == 1
    printed = capsys.readouterr().out
    assert ([word for word in words if word not in printed], parameters(printed)) == ([], None)


def test_cameras_that_cannot_be_told_apart(tmp_path, capsys):
    bag = record(tmp_path / "bag", lambda x: (x // 10).astype(np.uint8), names=("/a", "/b"))
    assert cli("doctor", bag) == 1
    assert "cannot tell which topic is the thermal camera" in capsys.readouterr().err
    assert cli("doctor", bag, "--thermal-topic", "b", "--weights", tmp_path / "none.pt") == 1
    printed = capsys.readouterr().out
    assert ("visible:=/a thermal:=/b\n" in printed, "none.pt do not exist" in printed) == (True, True)


@pytest.mark.parametrize(("thermal_from_s", "read_s", "thermal_frames"), [(0, 2, 21), (9, 11, 21), (999, 30, 0)])
def test_only_the_first_seconds_are_read(thermal_from_s, read_s, thermal_frames):
    class Endless(Source):
        def items(self):
            for tick in range(10**9):
                self.read_s = tick / 10
                for camera in ["visible", "thermal"][: 1 + (self.read_s >= thermal_from_s)]:
                    yield Frame(camera, encode(np.zeros((2, 2), np.uint8)), 0, tick * SECOND // 10)

    source = Endless()
    source.names = {"visible": "/a", "thermal": "/b"}
    assert len(Excerpt(source, 2).of("thermal")) == thermal_frames
    assert source.read_s == pytest.approx(read_s, abs=0.11)


@pytest.mark.parametrize(("height", "rows"), [(120, 2), (60, 3), (512, 1), (256, 2), (192, 4)])
def test_telemetry_is_found_at_either_end_and_not_in_a_scene(height, rows):
    for image in (scene(0, (160, height))[1], raw_counts(street((160, height))[1])):
        assert telemetry_rows(with_telemetry(image, rows)) == (0, rows)
        assert telemetry_rows(with_telemetry(image, rows, top=True)) == (rows, 0)
        assert telemetry_rows(image) == (0, 0)
    assert telemetry_rows(scene(0, (160, height + rows))[1]) == (0, 0)


def test_dds(tmp_path):
    rows, _ = findings.dds({"ROS_DOMAIN_ID": "7", "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"})
    assert all(word in str(rows) for word in ("domain 7", "RANGE=LOCALHOST", "ours; give the drivers"))
    assert "profile" not in dict(findings.dds({"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"})[0])
    own = {profile_variable({}): str(tmp_path / "own.xml")}
    assert [fault.cause for fault in findings.dds(own)[1]] == ["profile"]
    (tmp_path / "own.xml").write_text(f'<profiles xmlns="x"><segment_size>{1 << 50}</segment_size></profiles>')
    assert [fault.cause for fault in findings.dds(own)[1]] == ["shared_memory"]


def listen(rig, *options, **changes):
    process = subprocess.Popen(cli_command("doctor", *options), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    published = set()

    def done():
        publishers = {
            name: rig.node.get_publishers_info_by_topic(name) for name, _ in rig.node.get_topic_names_and_types()
        }
        published.update(name for name, infos in publishers.items() if any("doctor" in x.node_name for x in infos))
        return process.poll() is not None

    rig.stream(done, **changes)
    assert published <= {"/parameter_events"}  # every rclpy node has that publisher
    return process.returncode, process.communicate()[0].decode()


def test_a_running_system(rig):
    from sensor_msgs.msg import CameraInfo
    from std_msgs.msg import Header

    rig.camera("visible", "/left/image_raw", matched=False)
    rig.camera("thermal", "/right/image_raw", reliable=False, matched=False)
    info = rig.node.create_publisher(CameraInfo, "/left/camera_info", 1)
    message = CameraInfo(header=Header(frame_id="visible"), width=640, height=427, k=list(map(float, K)))
    rig.node.create_timer(0.1, lambda: info.publish(message))
    options = "--seconds", 2, "--set", "camera_height_m=1.2", "--thermal-topic", "/right/image_raw"
    status, printed = listen(rig, *options, thermal=raw_counts, offset_ns=-5 * SECOND)
    assert status == 1, printed
    assert re.search(r"thermal +/right/image_raw: mono16 96x64, .* QoS best_effort", printed), printed
    assert "tracks are in metres" in printed
    values = yaml.safe_load(parameters(printed))["/**/fusion_node"]["ros__parameters"]
    assert values["sync"]["thermal_offset_s"] == pytest.approx(5, abs=0.2)


def test_a_system_without_cameras(monkeypatch, capsys):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    monkeypatch.setattr("cascade_fusion_ros.tools.doctor.live_source.DISCOVERY_S", 0.2)
    assert cli("doctor") == 1
    assert "found no cameras" in capsys.readouterr().err
    assert cli("doctor", "--visible-topic", "a", "--thermal-topic", "b", "--seconds", 0.1) == 1
    assert "no publisher on /b" in capsys.readouterr().out
    assert cli("doctor", "--visible-topic", "a b") == 1
    assert "Invalid topic name" in capsys.readouterr().err
