"""The two invariants of the obstacle cloud, for the nodes, over a seeded mix of rates and faults in real time.

1. Someone near who is detected with confidence is in the cloud within 0.5 s or three frames, and stays there.
2. When the cloud is withheld or we could not have confirmed anyone, the diagnostics say why.

A person stands in view throughout, so every empty cloud would be a false all-clear.
"""

import time
from itertools import pairwise

import cv2
import numpy as np
import pytest

pytest.importorskip("vision_msgs", reason="the ROS package vision_msgs is not installed")

from other_detector import OtherDetector, person_box
from sensor_msgs.msg import CameraInfo, PointCloud2

from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, stamp_of
from cascade_fusion_ros.tools.demo.processes import node_command

from harness import OK, camera_info

RATES_HZ = (0.5, 3, 9, 30, 60)
NOISE = np.random.default_rng(0).integers(0, 3, (16, 240, 320), np.uint8)


def send_unreliably(rng, rate_hz, send, seconds=1.5):
    """Call `send(stamp_ns)` for at least four frames. Some go missing, come late, or swap with the next."""
    delayed = []
    for index in range(max(4, round(seconds * rate_hz))):
        stamp_ns, fate = time.time_ns(), rng.choice(["sent", "missing", "swapped", "late"], p=[0.7, 0.1, 0.1, 0.1])
        if fate == "swapped" and index:
            delayed.append(stamp_ns)
        elif fate != "missing" or not index:
            for each_ns in [stamp_ns, *delayed[:1], *([stamp_ns - 3 * SECOND] if fate == "late" else [])]:
                send(each_ns)
            delayed = []
        time.sleep(1 / rate_hz)


def assert_confirmed_and_kept(clouds):
    stamps = [stamp_of(cloud) for cloud in clouds]
    assert all(before < after for before, after in pairwise(stamps))
    due = [cloud for cloud in clouds[2:] if stamp_of(cloud) - stamps[0] >= SECOND // 2]
    assert due
    assert [stamp_of(cloud) - stamps[0] for cloud in due if not cloud.width] == []


def assert_withheld_with_a_reason(rig, node, clouds, send, reason):
    """Keep sending until the node names the reason, and see that no cloud follows."""
    rig.wait(
        lambda: send() or time.sleep(0.05) or (rig.status(node).level != OK and reason in rig.status(node).message)
    )
    named_ns, more_diagnostics = time.time_ns(), rig.more(rig.diagnostics, 2)
    rig.wait(lambda: send() or time.sleep(0.05) or more_diagnostics())
    assert stamp_of(clouds[-1]) < named_ns
    assert rig.status(node).level != OK


def test_tracker_node(rig):
    rng, detector, box = np.random.default_rng(0), OtherDetector(rig), person_box(6)
    detector.stream(lambda: detector.clouds, box)
    for rate_hz in rng.permutation(RATES_HZ):
        send_unreliably(rng, rate_hz, lambda stamp_ns: detector.send([box], stamp_ns))
    for bad_box, reason in ((box._replace(score=0), "no score"), (box.scaled(1 / 1280, 1 / 720), "normalised")):
        detector.stream(rig.more(detector.clouds, 20), box)
        send = lambda bad_box=bad_box: detector.send([bad_box], time.time_ns())  # noqa: E731
        assert_withheld_with_a_reason(rig, "tracker_node", detector.clouds, send, reason)
        assert_confirmed_and_kept(detector.clouds)
        detector.clouds.clear()  # the track has ended meanwhile, and must be confirmed again


@pytest.mark.parametrize("programs", [["fusion_detector_nodes"], ["fusion_node", "detector_node"]])
def test_fusion_and_detector_nodes(rig, weights, day_pair, programs):
    rng, pair = np.random.default_rng(len(programs)), [cv2.resize(x, (320, 240), None, 0, 0, 3) for x in day_pair]
    parameters = {"weights": str(weights), "threads": 1, "input_size": 320, "distant": "never", "camera_height_m": 0.9}
    for name in programs:
        rig.start("fusion_node" if "fusion" in name else name, node_command(name, **parameters))
    info = rig.node.create_publisher(CameraInfo, "visible/camera_info", rig.LATCHED)
    info.publish(camera_info("visible", 320, 240, 350.0))
    for camera in CAMERAS:
        rig.camera(camera)
    clouds = rig.connect("tracks/points", PointCloud2)

    def send(stamp_ns=None, thermal="healthy"):
        stamp_ns, noise = stamp_ns or time.time_ns(), np.roll(NOISE[rng.integers(len(NOISE))], rng.integers(10_000))
        rig.send("visible", cv2.add(pair[0], cv2.merge([noise] * 3)), stamp_ns)
        if thermal != "silent":
            rig.send("thermal", pair[1] if thermal == "frozen" else cv2.add(pair[1], noise), stamp_ns)

    def recover(thermal="healthy"):
        more_clouds = rig.more(clouds)
        rig.wait(lambda: send(thermal=thermal) or time.sleep(0.05) or more_clouds())

    recover()
    for rate_hz in rng.permutation(RATES_HZ):
        send_unreliably(rng, rate_hz, send, 1.0)
    for fault in rng.permutation(["frozen", "silent"]):
        recover()
        send_unreliably(rng, 15, lambda stamp_ns, fault=fault: send(stamp_ns, fault), 1.0)  # within the grace period
        assert_withheld_with_a_reason(rig, "detector_node", clouds, lambda x=fault: send(thermal=x), "is withheld")
    assert rig.set("detector_node", **{"faults.without_thermal": "continue"}) is None
    recover("silent")
    assert rig.status().level != OK
    recover()
    assert_confirmed_and_kept(clouds)

    info.publish(CameraInfo(width=320, height=240))
    assert_withheld_with_a_reason(rig, "detector_node", clouds, send, "CameraInfo")


def test_a_thermal_only_rig_predicts_through_a_dropout_even_across_processes(rig, weights, day_pair):
    parameters = {"weights": str(weights), "threads": 1, "input_size": 320, "camera_height_m": 0.9}
    rig.start(command=node_command("fusion_detector_nodes", cameras="thermal", **parameters))
    remaps = [
        f"-r {old}:={new}".split() for old, new in (("camera_info", "fused/camera_info"), ("tracks/points", "theirs"))
    ]
    rig.start("tracker_node", [*node_command("tracker_node"), *remaps[0], *remaps[1]])
    info = rig.node.create_publisher(CameraInfo, "thermal/camera_info", rig.LATCHED)
    info.publish(camera_info("thermal", 320, 240, 350.0))
    rig.camera("thermal")
    both, image = (
        [rig.connect(topic, PointCloud2) for topic in ("tracks/points", "theirs")],
        cv2.resize(day_pair[1], (320, 240)),
    )
    sent = []

    def send():
        sent.append(time.time_ns())
        rig.send("thermal", cv2.add(image, np.roll(NOISE[0], len(sent))), sent[-1])
        time.sleep(0.1)

    rig.wait(lambda: send() or all(len(clouds) > 5 and clouds[-1].width for clouds in both))
    rig.wait(lambda: "no frames on /thermal/image_raw" in rig.status().message)
    for clouds in both:
        predicted = [cloud for cloud in clouds if stamp_of(cloud) > sent[-1]]
        assert all(cloud.width for cloud in predicted)
        assert SECOND < stamp_of(predicted[-1]) - sent[-1] < 2 * SECOND
