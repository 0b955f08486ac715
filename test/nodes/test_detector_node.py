import time
from itertools import count

import numpy as np
import psutil
import pytest

from cascade_fusion_ros.cameras.frames import SECOND

pytest.importorskip("vision_msgs", reason="the ROS package vision_msgs is not installed")

from vision_msgs.msg import Detection2DArray

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.inference.detector import Detector
from cascade_fusion_ros.tools.demo.processes import node_command

from harness import ERROR, OK, pixels, refusal, streamed_pair, tick_of
from support import EPOCH, TYPE_HASH, read_pair


def test_detections(rig, weights):
    image = read_pair("train/msrs", "00218D")[0]
    expected = Detector(DetectorSettings(weights=str(weights))).detect(image)
    rig.start("detector_node", weights=str(weights), track_probability=0.0, **{"faults.detect_frozen": False})
    rig.camera("fused", "fused/image", reliable=False)
    found, drawn = rig.connect("detections", Detection2DArray), rig.connect("detections/image")

    message = rig.round_trip(found, EPOCH, fused=image)
    assert (message.header.frame_id, message.detections[0].id) == ("fused", "1")
    assert len(message.detections) == len(expected) > 0
    detection, box = message.detections[0], expected[0]
    assert (detection.header, detection.results[0].hypothesis.class_id) == (message.header, "person")
    assert detection.bbox.center.position.x == pytest.approx((box.left + box.right) / 2, abs=0.5)
    assert detection.bbox.size_y == pytest.approx(box.bottom - box.top, abs=0.5)
    rig.wait(lambda: drawn and "no tracks in metres: no CameraInfo" in rig.log)
    assert 0 < np.mean(pixels(drawn[0]) != image) < 0.1
    twelve_bits = rig.round_trip(found, EPOCH + SECOND // 10, fused=image.astype(np.uint16) * 16).detections
    assert twelve_bits[0].results[0].hypothesis.score == pytest.approx(box.score, abs=0.02)

    assert "range" in rig.set("detector_node", score_threshold=1.5)
    assert "no class 'unicorn'" in rig.set("detector_node", classes=["unicorn"])
    assert rig.set("detector_node", classes=["all"], score_threshold=0.1) is None
    assert (
        len(
            {
                x.results[0].hypothesis.class_id
                for x in rig.round_trip(found, EPOCH + 2 * SECOND // 10, fused=image).detections
            }
        )
        > 1
    )
    assert rig.set("detector_node", score_threshold=0.99) is None
    assert rig.round_trip(found, EPOCH + 3 * SECOND // 10, fused=image).detections == []

    rig.send("fused", encode(image)._replace(encoding="nonsense"), EPOCH + 4 * SECOND // 10)
    rig.wait(lambda: "unknown encoding 'nonsense'" in rig.log)
    rig.round_trip(found, EPOCH + 5 * SECOND // 10, fused=image)


def test_alone_it_makes_no_claim_from_a_black_or_frozen_camera(rig, weights):
    rig.start("detector_node", weights=str(weights), input_size=64, threads=1)
    rig.camera("fused", "fused/image")
    found, ticks = rig.connect("detections", Detection2DArray), count()

    def send_until(condition, make_image):
        def sent():
            tick = next(ticks)
            rig.send("fused", make_image(tick), EPOCH + tick * SECOND // 30)
            time.sleep(1 / 30)
            return condition()

        rig.wait(sent)

    for word, make_image in (("black", lambda _: streamed_pair(0)[0] * 0), ("frozen", lambda _: streamed_pair(0)[0])):
        send_until(rig.says(OK, name="detector_node"), lambda tick: streamed_pair(tick)[0])
        send_until(rig.says(ERROR, word, "detector_node"), make_image)
        time.sleep(0.3)
        found.clear()
        send_until(rig.more(rig.diagnostics, 1), make_image)
        assert found == []


def test_both_nodes_in_one_process_without_pytorch(rig, weights, day_pair):
    command = node_command("fusion_detector_nodes", weights=str(weights), device="cpu")
    fused = rig.fusion(command=command)
    found, drawn = rig.connect("detections", Detection2DArray), rig.connect("detections/image")
    message = rig.round_trip(found, EPOCH, visible=day_pair[0], thermal=day_pair[1])
    expected = Pipeline(weights, device="cpu").process(*day_pair)
    assert [x.results[0].hypothesis.score for x in message.detections] == [x.score for x in expected.detections] != []
    rig.wait(lambda: drawn and fused)
    assert np.array_equal(pixels(fused[0]), expected.fused)
    assert rig.node.count_subscribers("fused/image") == 1  # the test's own
    assert not any("libtorch" in area.path for area in psutil.Process(rig.process.pid).memory_maps())
    rig.wait(lambda: rig.status("detector_node") and rig.values("detector_node")["published"] == "1")


def test_a_slow_detector_skips_frames_and_holds_no_image_back(rig, weights):
    fused = rig.fusion(
        command=node_command("fusion_detector_nodes", weights=str(weights), input_size=2560, device="cpu")
    )
    found = rig.connect("detections", Detection2DArray)
    rig.stream(lambda: len(found) >= 2 and "dropped_busy" in rig.values("detector_node"))
    assert len(fused) > 2 * len(found)


def test_with_a_held_thermal_frame_images_keep_the_visible_rate_and_detections_the_thermal_one(rig, weights):
    parameters = {"weights": str(weights), "input_size": 64, "threads": 1, "sync.hold_thermal": True}
    fused = rig.fusion(command=node_command("fusion_detector_nodes", **parameters))
    found, drawn, ticks = rig.connect("detections", Detection2DArray), rig.connect("detections/image"), count()
    rig.stream(rig.more(found, 20), thermal=lambda image: None if next(ticks) % 3 else image)
    assert {tick_of(message) % 3 for message in found} == {0}
    for images in (fused, drawn):
        shown = [tick_of(message) for message in images]
        assert shown == sorted(set(shown))
        assert {tick % 3 for tick in shown} == {0, 1, 2}


def test_no_weights_is_one_line():
    assert "cascade-fusion download yolov5n" in refusal("detector_node")


def test_the_type_hash_is_upstreams(rig):
    rig.node.create_publisher(Detection2DArray, "hashed", 1)
    rig.wait(lambda: rig.node.get_publishers_info_by_topic("/hashed"))
    (info,) = rig.node.get_publishers_info_by_topic("/hashed")
    if not hasattr(info, "topic_type_hash"):
        pytest.skip("Humble has no type hashes")
    assert str(info.topic_type_hash) == TYPE_HASH
