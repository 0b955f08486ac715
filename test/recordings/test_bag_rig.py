"""A bag as a team records it after running Kalibr: two CameraInfos and /tf_static, and images of different shapes."""

from contextlib import closing

import cv2
import numpy as np
import pytest
from rosbags import rosbag2

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import SECOND, payload_of, stamp_of
from cascade_fusion_ros.messages.wire import CAMERA_INFO, IMAGE, image_bytes, standard_types, stored_header
from cascade_fusion_ros.tools.recordings.bag_source import BagSource
from cascade_fusion_ros.tools.recordings.source import TransformMessage

from support import EPOCH, cli, cli_command, difference, read_bag

TF = "tf2_msgs/msg/TFMessage"


def new(name, *fields):
    return standard_types().types[name.replace("/", "/msg/")](*fields)


def info(frame, width, height, focal):
    k = np.array([focal, 0, width / 2 - 0.5, 0, focal, height / 2 - 0.5, 0, 0, 1])
    rest = np.zeros(5), k, np.zeros(9), np.zeros(12), 0, 0, new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return new("sensor_msgs/CameraInfo", stored_header(EPOCH, frame), height, width, "plumb_bob", *rest)


def link(parent, child, translation, rotation=(0, 0, 0, 1)):
    pose = new("geometry_msgs/Vector3", *translation), new("geometry_msgs/Quaternion", *rotation)
    return new(
        "geometry_msgs/TransformStamped", stored_header(EPOCH, parent), child, new("geometry_msgs/Transform", *pose)
    )


@pytest.fixture
def bag(tmp_path, day_pair):
    store, narrow = standard_types(), cv2.resize(day_pair[1][:, 80:560], (240, 240))
    mounts = [link("base_link", "rgb", (2, 0, 0.9), (-0.5, 0.5, -0.5, 0.5)), link("rgb", "ir", (0.001, 0, 0))]
    late = {
        ("/rgb/camera_info", CAMERA_INFO): info("rgb", 640, 480, 700),
        ("/lwir/camera_info", CAMERA_INFO): info("ir", 240, 240, 350),
        ("/tf_static", TF): new("tf2_msgs/TFMessage", mounts),
        ("/tf", TF): new("tf2_msgs/TFMessage", [link("odom", "base_link", (5, 5, 0))]),
    }
    with rosbag2.Writer(tmp_path / "in", version=8) as writer:
        for frame, name, image in (("rgb", "/rgb/image_raw", day_pair[0]), ("ir", "/lwir/image_raw", narrow)):
            connection = writer.add_connection(name, IMAGE, typestore=store)
            for index in range(4):
                time_ns = EPOCH + index * SECOND // 10
                writer.write(connection, time_ns, image_bytes(image ^ index, time_ns, frame))
        for (name, kind), message in late.items():  # after the first pair
            writer.write(
                writer.add_connection(name, kind, typestore=store), EPOCH + 99, store.serialize_cdr(message, kind)
            )
    return tmp_path / "in"


def test_bag_builds_the_rig_and_writes_tracks(bag, tmp_path, weights, day_pair, capsys):
    assert cli("bag", bag, "--output", tmp_path / "out", "--weights", weights) == 0
    summary, written = capsys.readouterr().out, read_bag(tmp_path / "out")
    assert "rig from CameraInfo (visible raw, thermal raw) and TF ('rgb', 'ir')" in summary
    assert [len(written[topic]) for topic in ("/fused/image", "/fused/cameras", "/detections", "/tracks")] == [4] * 4
    assert (
        difference(decode(payload_of(written["/fused/image"][0][1])), Pipeline().process(*day_pair).fused)[
            :, 120:520
        ].mean()
        < 4
    )
    for (_, found), (_, tracks), (_, cameras) in zip(
        *(written[x] for x in ("/detections", "/tracks", "/fused/cameras")), strict=True
    ):
        assert (tracks.header.frame_id, stamp_of(tracks), cameras.header) == (
            "base_link",
            stamp_of(found),
            found.header,
        )
        assert found.detections[0].id == "1"
    first, *later = (tracks for _, tracks in written["/tracks"])
    assert first.detections == []  # one detection confirms nobody
    for tracks in later:
        assert tracks.detections[0].id == "1"
        assert tracks.detections[0].bbox.center.position.x == pytest.approx(2 + 6.4, abs=0.8)


@pytest.mark.parametrize(
    ("frame", "expected"), [("ir", "from its CameraInfo"), ("other", "those on /calib/info match")]
)
def test_a_camera_info_under_another_name_is_found_by_its_frame_or_listed(tmp_path, capsys, day_pair, frame, expected):
    store = standard_types()
    with rosbag2.Writer(tmp_path / "in", version=8) as writer:
        message = store.serialize_cdr(info(frame, 640, 480, 700), CAMERA_INFO)
        writer.write(writer.add_connection("/calib/info", CAMERA_INFO, typestore=store), EPOCH, message)
        image = image_bytes(day_pair[1], EPOCH, "ir")
        writer.write(writer.add_connection("/lwir/image_raw", IMAGE, typestore=store), EPOCH, image)
    assert cli("bag", tmp_path / "in", "--output", tmp_path / "out") == 0
    assert expected in capsys.readouterr().out


def test_a_calibration_file_wins(bag, tmp_path, capsys):
    (tmp_path / "rig.yaml").write_text(
        "format_version: 1\nhomography: [2,0,80, 0,2,0, 0,0,1]\nvisible_size: [640, 480]\nthermal_size: [240, 240]"
    )
    assert cli("bag", bag, "--output", tmp_path / "out", "--calibration", tmp_path / "rig.yaml") == 0
    assert "rig from the calibration" in capsys.readouterr().out


def test_play_gives_the_node_the_rig_but_not_where_the_vehicle_was(rig, bag):
    messages = pytest.importorskip("tf2_msgs.msg", reason="the ROS package tf2_msgs is not installed")
    rig.start()
    fused, transforms = rig.connect("fused/image"), []
    rig.node.create_subscription(messages.TFMessage, "/tf_static", transforms.append, rig.LATCHED)
    assert rig.run(cli_command("play", bag, "--rate", 0.3)).wait(60) == 0
    rig.wait(lambda: fused and transforms and "rig from CameraInfo (" in rig.log)
    assert "different shapes" not in rig.log
    assert [link.child_frame_id for link in transforms[0].transforms] == ["rgb", "ir"]


@pytest.mark.parametrize(
    ("places", "read"), [({"/a/tf": 1, "/b/tf": 2}, {1}), ({"/tf": 1, "/b/tf": 2}, {1}), ({"/b/tf": 2}, {2})]
)
def test_another_vehicles_tf_is_left_out(tmp_path, places, read):
    store = standard_types()
    with rosbag2.Writer(tmp_path / "fleet", version=8) as writer:
        image = image_bytes(np.zeros((4, 4), np.uint8), EPOCH, "ir")
        writer.write(writer.add_connection("/a/thermal/image_raw", IMAGE, typestore=store), EPOCH, image)
        for name, x in places.items():
            message = store.serialize_cdr(new("tf2_msgs/TFMessage", [link("odom", "base_link", (x, 0, 0))]), TF)
            writer.write(writer.add_connection(name, TF, typestore=store), EPOCH, message)
    with closing(BagSource(tmp_path / "fleet")) as source:
        links = [x.message.transforms[0] for x in source.items() if isinstance(x, TransformMessage)]
    assert {x.transform.translation.x for x in links} == read
