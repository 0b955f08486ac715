"""What a bag's summary says about missing frames, and bags with video topics or a lidar."""

import re
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from rosbags import rosbag2

from cascade_fusion_ros.cameras.frames import SECOND, stamp_of
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD, point_cloud_bytes
from cascade_fusion_ros.messages.wire import (
    COMPRESSED_IMAGE,
    IMAGE,
    TRANSFORMS,
    image_bytes,
    message_bytes,
    new_message,
    standard_types,
    stored_header,
)

from support import EPOCH, cli, drive_messages, read_bag, scene, shared, write_bag

STREET = scene(size=(700, 64))


def view(camera, index):
    return np.ascontiguousarray(STREET[camera][:, 2 * index : 2 * index + 96])


def at(seconds):
    return EPOCH + round(seconds * SECOND)


def write_serialised(path, messages, empty_topics=()):
    """`messages` are (log time, topic, type, bytes)."""
    store = standard_types()
    with rosbag2.Writer(path, version=8) as writer:
        connections = {topic: writer.add_connection(topic, IMAGE, typestore=store) for topic in empty_topics}
        for time_ns, topic, kind, data in sorted(messages, key=lambda message: message[0]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(connections[topic], time_ns, data)
    return path


def images(topic, camera, indexes, rate_hz=30):
    return [(at(i / rate_hz), topic, IMAGE, image_bytes(view(camera, i), at(i / rate_hz), "cam")) for i in indexes]


def video(count, delay_frames=0):
    codec = av.CodecContext.create("libx264", "w")
    codec.width, codec.height, codec.pix_fmt, codec.time_base = 96, 64, "yuv420p", Fraction(1, 30)
    codec.options, messages = {"tune": "zerolatency", "x264-params": "keyint=30:scenecut=0"}, []
    for index in range(count):
        frame = av.VideoFrame.from_ndarray(view(0, index), "bgr24").reformat(format="yuv420p")
        frame.pts = index
        (packet,) = codec.encode(frame)
        fields = stored_header(at(index / 30), "cam"), "h264", np.frombuffer(bytes(packet), np.uint8)
        data = message_bytes(COMPRESSED_IMAGE, *fields)
        messages.append((at((index + delay_frames) / 30), "/cam/image_raw/compressed", COMPRESSED_IMAGE, data))
    return messages


def convert(bag, capsys, *options):
    """The exit code and the output. The smooth test scene would pass for a dirty lens."""
    code = cli("bag", bag, "--output", f"{bag}_out", "--overwrite", "--set", "faults.detect_blocked=false", *options)
    printed = capsys.readouterr()
    return code, printed.out + printed.err


@pytest.mark.parametrize(("missing", "heading"), [(17, "warning"), (29, "error")])
def test_each_gap_is_in_the_summary(tmp_path, capsys, missing, heading):
    frames = images("/thermal/image_raw", 1, [i for i in range(100) if not 10 <= i % 50 < 10 + missing], 15)
    _, printed = convert(write_serialised(tmp_path / "in", frames), capsys)
    gaps = re.findall(r"(\w+) +from ([\d.]+) s to .*no frames from any camera for ([\d.]+) s", printed)
    assert gaps == [(heading, start, f"{(missing + 1) / 15:.1f}") for start in ("0.6", "3.9")]


@pytest.mark.parametrize("period_s", [1.03, 2])
def test_a_throttled_bag_has_people_and_no_gaps(tmp_path, capsys, weights, period_s):
    drive = cv2.VideoCapture(str(shared("data/drives/groups/thermal.mp4")))
    frames = [drive.read()[1][..., 0].copy() for _ in range(round(5 * 30 * period_s))][:: round(30 * period_s)]
    bag = write_bag(tmp_path / "in", [(at(i * period_s), "/thermal/image_raw", x) for i, x in enumerate(frames)])
    code, printed = convert(bag, capsys, "--weights", weights, "--set", "input_size=320")
    assert (code, "no frames from any camera" in printed) == (0, False)
    assert int(re.search(r"people +(\d+)", printed)[1]) > 0


def test_an_empty_thermal_topic_is_a_dead_camera(tmp_path, capsys, weights):
    bag = write_serialised(tmp_path / "in", images("/cam/image_raw", 0, range(30), 10), ["/thermal/image_raw"])
    _, printed = convert(bag, capsys, "--weights", weights, "--set", "input_size=64")
    assert re.search("error +from 0.0 s to 2.9 s: the thermal camera /thermal/image_raw", printed)
    assert re.search("cloud .*withheld .*camera .*failed", printed)
    code, printed = convert(bag, capsys, "--cameras", "visible")
    assert (code, "error" in printed) == (0, False)


@pytest.mark.parametrize("delay_frames", [10, 45])
def test_a_delayed_video_is_paired_by_its_stamps(tmp_path, capsys, delay_frames):
    bag = write_serialised(tmp_path / "in", video(60, delay_frames) + images("/thermal/image_raw", 1, range(60)))
    code, printed = convert(bag, capsys, "--keep-topics")
    assert (code, re.findall("^(?:warning|error).*", printed, re.MULTILINE)) == (0, [])
    assert all(text in printed for text in ("paired    60", "largest 0.0 ms", "tune:zerolatency"))
    assert len(read_bag(f"{bag}_out")["/cam/image_raw/compressed"]) == 60


def test_a_stated_clock_offset_is_not_taken_for_a_delay(tmp_path, capsys):
    thermal = images("/thermal/image_raw", 1, range(30, 90))  # logged with the video, but stamped 1 s ahead of it
    bag = write_serialised(tmp_path / "in", video(60, 30) + thermal)
    code, printed = convert(bag, capsys, "--set", "sync.thermal_offset_s=-1")
    assert (code, "paired    60" in printed, "zerolatency" in printed) == (0, True, False)


def test_a_video_that_loses_most_frames_is_an_error(tmp_path, capsys):
    packets = [message for index, message in enumerate(video(120)) if index % 30 != 3]
    code, printed = convert(write_serialised(tmp_path / "in", packets), capsys, "--cameras", "visible")
    assert (code, "has lost packets: only 12 of 116 gave an image" in printed) == (1, True)


def test_held_frames_come_at_the_visible_rate_and_in_order(tmp_path, capsys, weights):
    bag = write_bag(tmp_path / "in", drive_messages([(view(0, i), view(1, i)) for i in range(60)], 2))
    options = "--weights", weights, "--set", "input_size=64", "--set", "sync.hold_thermal=true"
    options += "--set", "faults.detect_blocked=false"
    assert convert(bag, capsys, *options)[0] == 0
    written = read_bag(f"{bag}_out")
    stamps = [stamp_of(message) for _, message in written["/fused/image"]]
    assert (len(stamps) >= 54, stamps == sorted(set(stamps)), len(written["/detections"])) == (True, True, 17)
    assert cli("bag", bag, "--images", "--output", tmp_path / "images", *options) == 0
    assert len(list((tmp_path / "images").glob("*.png"))) == len(stamps)


def test_a_lidar_is_found_and_gives_the_range(tmp_path, capsys, weights, day_pair):
    frames = [(at(i / 10), "/thermal/image_raw", day_pair[1] ^ i) for i in range(4)]
    with rosbag2.Reader(write_bag(tmp_path / "camera", [(EPOCH, "/thermal/camera_info", None), *frames])) as reader:
        messages = [(time_ns, x.topic, x.msgtype, data) for x, time_ns, data in reader.messages()]
    pose = new_message("geometry_msgs/msg/Vector3", 0, 0, 0), new_message("geometry_msgs/msg/Quaternion", 0, 0, 0, 1)
    transform = new_message("geometry_msgs/msg/Transform", *pose)
    link = new_message("geometry_msgs/msg/TransformStamped", stored_header(EPOCH, "base_link"), "lidar", transform)
    messages.append((EPOCH, "/tf_static", TRANSFORMS, message_bytes(TRANSFORMS, [link])))
    wall = np.mgrid[5.2:5.3, -4:4:0.05, 0.3:1.7:0.05].reshape(3, -1).T  # the camera alone puts the walker at 4.6 m
    messages += [(x, "/top/points", POINT_CLOUD, point_cloud_bytes(wall, x, "lidar")) for x, _, _ in frames]
    bag, options = write_serialised(tmp_path / "in", messages), ("--weights", weights, "--set", "camera_height_m=0.9")

    def nearest_ahead_m(*more):
        code, printed = convert(bag, capsys, *options, *more)
        assert (code, "4 scans from /top/points" in printed) == (0, not more)
        return min(x.bbox.center.position.x for x in read_bag(f"{bag}_out")["/tracks"][-1][1].detections)

    assert nearest_ahead_m() == pytest.approx(5.3, abs=0.2)
    assert nearest_ahead_m("--points", "none") < 5
