"""Lifecycle, live parameters, QoS overrides, other nodes' parameters, and the rig from CameraInfo and TF."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest

pytest.importorskip("vision_msgs", reason="the ROS package vision_msgs is not installed")

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import GetParameters
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, PointCloud2
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import MarkerArray

from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.tools.demo.processes import node_command

from harness import ERROR, OK, WARN, camera_info, link, pixels, refusal, streamed_pair, tick_of
from support import EPOCH, difference, narrow_rig

NODES = ("fusion_node", "detector_node")


def move(rig, node, name):
    transition = Transition(id=getattr(Transition, f"TRANSITION_{name}"))
    return rig.call(ChangeState, f"{node}/change_state", transition=transition).success


def test_a_manager_drives_both_nodes_through_100_cycles_with_flat_memory(rig, weights):
    parameters = {"weights": str(weights), "autostart": False, "input_size": 64, "device": "cpu", "threads": 1}
    process = psutil.Process(rig.start(command=node_command("fusion_detector_nodes", **parameters)).pid)
    rig.wait(rig.says(WARN, "not active"))
    assert rig.call(GetState, "fusion_node/get_state").current_state.label == "unconfigured"
    found, sizes = rig.connect("detections", Detection2DArray), []
    for name in ("visible", "thermal"):
        rig.camera(name, matched=False)
    for cycle in range(100):
        # Opening the detector is the slow part, so it is cleaned up in every tenth cycle only.
        assert all(move(rig, node, "CONFIGURE") for node in NODES[: 1 + (cycle % 10 == 0)])
        assert cycle or not rig.cameras["visible"].get_subscription_count()
        assert all(move(rig, node, "ACTIVATE") for node in NODES)
        if cycle % 10 == 9:
            rig.stream(rig.more(found, 1))
        assert all(move(rig, node, "DEACTIVATE") for node in NODES)
        assert all(move(rig, node, "CLEANUP") for node in NODES[: 1 + (cycle % 10 == 9)])
        sizes.append((process.memory_info().rss / 2**20, process.num_threads()))
    (early, threads), (late, threads_at_last) = np.median(sizes[20:40], axis=0), np.median(sizes[80:], axis=0)
    assert (late < early + 15, threads_at_last) == (True, threads), sizes[::10]
    rig.wait(lambda: not rig.cameras["visible"].get_subscription_count())


def test_a_failed_configure_says_why_and_leaves_the_node_running(rig):
    process = rig.start(autostart=False, model="/no/such.safetensors")
    assert not move(rig, "fusion_node", "CONFIGURE")
    rig.wait(rig.says(ERROR, "/no/such.safetensors"))
    assert (process.poll(), "/no/such.safetensors" in rig.log) == (None, True)


def test_bad_requests_and_values_are_refused_at_once_in_any_state(rig, weights):
    process = rig.start(command=node_command("fusion_detector_nodes", weights=str(weights), autostart=False))
    assert [move(rig, "fusion_node", name) for name in ("ACTIVATE", "DEACTIVATE", "CLEANUP")] == [False] * 3
    assert "mono17" in rig.set(**{"thermal.encoding": "mono17"})
    assert "/no/such.yaml" in rig.set(calibration="/no/such.yaml")
    assert "unicorn" in rig.set("detector_node", classes=["unicorn"])
    assert [move(rig, "fusion_node", "CONFIGURE") for _ in range(2)] == [True, False]
    assert process.poll() is None


def test_two_nodes_in_one_process_keep_the_vehicles_parameters_equal(rig, weights):
    mask, names = "0,0.9 1,0.9 1,1 0,1", ["camera_height_m", "mask", "faults.without_thermal"]
    command = node_command("fusion_detector_nodes", weights=str(weights), autostart=False)
    rig.start(command=[*command, "-p", "detector_node:camera_height_m:=1.5", "-p", f"fusion_node:mask:={mask}"])

    def values(node):
        height, *texts = rig.call(GetParameters, f"{node}/get_parameters", names=names).values
        return [height.double_value, *(text.string_value for text in texts)]

    assert [values(node) for node in NODES] == [[1.5, mask, "stop"]] * 2
    assert rig.set("detector_node", **{"faults.without_thermal": "continue"}) is None
    assert rig.set("fusion_node", camera_height_m=2.0) is None
    assert "/no/such.yaml" in rig.set("detector_node", camera_height_m=3.0, calibration="/no/such.yaml")
    assert [values(node) for node in NODES] == [[2.0, mask, "continue"]] * 2


def test_what_the_log_advises_can_be_changed_while_running(rig, tmp_path):
    fused, thermal, cameras = (
        rig.fusion(),
        rig.connect("preview/thermal"),
        rig.connect("fused/cameras", DiagnosticArray),
    )
    assert rig.call(GetState, "fusion_node/get_state").current_state.label == "active"
    rig.stream(rig.says(ERROR, "clock offset"), offset_ns=37 * SECOND)
    assert rig.set(**{"sync.thermal_offset_s": -37.0}) is None
    rig.stream(rig.says(OK), offset_ns=37 * SECOND)
    assert rig.set(**{"sync.thermal_offset_s": 0.0, "thermal.black_hot": True}) is None

    for values, cause in [
        ({"thermal.black_hot": False, "calibration": "/no/such.yaml"}, "/no/such.yaml"),
        ({"thermal.black_hot": False, "thermal.window_low": 9.0}, "window_high must be above"),
        ({"thermal.black_hot": False, "thermal.encoding": "mono17"}, "mono17"),
        ({"faults.policy": "halt"}, "'continue' or 'stop'"),
        ({"model": "paper"}, "read-only"),
    ]:
        assert cause in rig.set(**values)
    rig.stream(rig.more(thermal, 10))
    assert difference(pixels(thermal[-1]), 255 - streamed_pair(tick_of(thermal[-1]))[1]).mean() < 3

    narrow_rig((96, 64), (96, 64)).save(tmp_path / "rig.yaml")
    assert rig.set(calibration=str(tmp_path / "rig.yaml")) is None
    rig.stream(lambda: not pixels(thermal[-1])[:, :4].any())
    (tmp_path / "rig.yaml").unlink()  # a later change touches only itself

    # A subscriber can tell which cameras each image rests on.
    rig.stream(lambda: cameras[-1].status[1].message == "silent", thermal=lambda _: None)
    rig.stream(lambda: cameras[-1].status[1].level == ERROR, thermal=lambda _: None)
    assert [(x.name, x.level) for x in cameras[-1].status] == [("visible", OK), ("thermal", ERROR)]
    assert WARN in [message.status[1].level for message in cameras]  # during the grace period
    assert [(x.level, x.message) for x in cameras[0].status] == [(OK, "ok")] * 2
    rig.wait(lambda: [x.header for x in cameras] == [x.header for x in fused])
    assert rig.set(**{"faults.policy": "stop"}) is None
    rig.stream(rig.says(ERROR, "output is stopped (faults.policy)"), thermal=lambda _: None)


def test_qos_overrides_apply_and_other_nodes_parameters_are_left_alone(rig, tmp_path):
    (tmp_path / "car.yaml").write_text("""
/**:
  ros__parameters: {mode: 3, device_id: 1, input: {reliability: x}, thermal: {encodings: [a]}}
/fusion_node:
  ros__parameters:
    qos_overrides:
      /fused/image: {publisher: {reliability: best_effort, durability: transient_local}}
      /visible/image_raw: {subscription: {reliability: best_effort}}
""")
    rig.start(command=[*node_command("fusion_node"), "--params-file", tmp_path / "car.yaml"])
    rig.camera("visible")
    (output,), (source,) = (
        rig.node.get_publishers_info_by_topic("/fused/image"),
        rig.node.get_subscriptions_info_by_topic("/visible/image_raw"),
    )
    assert output.qos_profile.reliability == source.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
    assert output.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
    assert "unknown parameter" not in rig.log

    (tmp_path / "typo.yaml").write_text("/**/fusion_node:\n  ros__parameters: {mode: paper}")
    assert "did you mean 'model'" in refusal("fusion_node", "--params-file", tmp_path / "typo.yaml")


def assert_placed(rig, stamp_ns, **images):
    """The person is 188 px tall under a focal length of 700 px, so about 6.4 m from the camera, and to its left."""
    tracks, points = rig.connect("tracks", Detection3DArray), rig.connect("tracks/points", PointCloud2)
    markers = rig.connect("tracks/markers", MarkerArray)
    rig.round_trip(tracks, stamp_ns - SECOND // 60, **{name: image ^ 2 for name, image in images.items()})
    for messages in (points, markers):
        rig.wait(lambda messages=messages: messages)
        messages.clear()
    message = rig.round_trip(tracks, stamp_ns, **images)
    position = message.detections[0].results[0].pose.pose.position
    rig.wait(lambda: points and markers)
    assert points[0].width > 0 < len(markers[0].markers) - 1
    assert position.y == pytest.approx(1.45, abs=0.3)
    return message.header.frame_id, position.x, position.z


@pytest.mark.parametrize("static", [True, False])
def test_the_rig_and_metres_come_from_camera_info_and_tf(rig, weights, day_pair, static):
    rig.fusion(command=node_command("fusion_detector_nodes", weights=str(weights), device="cpu"))
    thermal, narrow = rig.connect("preview/thermal"), cv2.resize(day_pair[1][:, 80:560], (240, 240))
    publishers = [
        rig.node.create_publisher(CameraInfo, f"{name}/camera_info", rig.LATCHED) for name in ("visible", "thermal")
    ]
    publishers[0].publish(camera_info("visible", 640, 480, 700.0))
    publishers[1].publish(CameraInfo(width=240, height=240))
    rig.wait(lambda: "thermal CameraInfo is of no use" in rig.log)

    publishers[1].publish(camera_info("thermal", 240, 240, 350.0))
    links = [
        link("base_link", "visible", (2.0, 0.0, 0.9), (-0.5, 0.5, -0.5, 0.5)),
        link("visible", "thermal", (0.001, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0)),
    ]
    transforms = rig.node.create_publisher(TFMessage, *(("/tf_static", rig.LATCHED) if static else ("/tf", 10)))
    rig.wait(transforms.get_subscription_count)
    while "rig from CameraInfo (" not in rig.values()["rig"]:
        transforms.publish(TFMessage(transforms=links))
        rig.wait(rig.more(rig.diagnostics, 1))
    aligned = pixels(rig.round_trip(thermal, EPOCH, visible=day_pair[0], thermal=narrow))
    assert difference(aligned[:, 82:558], day_pair[1][:, 82:558]).mean() < 2.5
    assert not aligned[:, :78].any()
    placed = assert_placed(rig, EPOCH + SECOND // 30, visible=day_pair[0] ^ 1, thermal=narrow ^ 1)
    assert placed == ("base_link", pytest.approx(2 + 6.4, abs=0.8), 0)
    rig.wait(lambda: "tracks are in metres, in base_link" in rig.log)


def test_the_detector_alone_takes_metres_from_a_stated_height(rig, weights, day_pair):
    rig.start("detector_node", weights=str(weights), camera_height_m=0.9, base_frame="car", base_height_m=0.3)
    info = rig.node.create_publisher(CameraInfo, "fused/camera_info", rig.LATCHED)
    info.publish(camera_info("fused", 640, 480, 700.0))
    rig.camera("fused", "fused/image")
    rig.wait(lambda: "tracks are in metres" in rig.log)
    assert assert_placed(rig, EPOCH, fused=day_pair[0]) == ("car", pytest.approx(6.4, abs=0.8), -0.3)


CAMERAS = """
import time, cv2, numpy, rclpy
from sensor_msgs.msg import CompressedImage
rclpy.init()
node = rclpy.create_node("cameras")
outputs = [node.create_publisher(CompressedImage, f"{x}/image_raw/compressed", 5) for x in ("visible", "thermal")]
from diagnostic_msgs.msg import DiagnosticArray
show = lambda message: print("cameras:", *(status.message for status in message.status), flush=True)
node.create_subscription(DiagnosticArray, "fused/cameras", show, 5)
while True:
    image = cv2.resize(numpy.random.randint(0, 255, (6, 8), numpy.uint8), (96, 64))
    message = CompressedImage(format="png", data=cv2.imencode(".png", image)[1].tobytes())
    message.header.stamp = node.get_clock().now().to_msg()
    for output in outputs:
        output.publish(message)
    rclpy.spin_once(node, timeout_sec=0)
    time.sleep(0.05)
"""


def test_compressed_topics_are_found_through_a_discovery_server(rig):
    server = shutil.which("fast-discovery-server", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not server:
        pytest.skip("Fast DDS's discovery server is not installed")
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # From Fast DDS 3 on, the program takes its command's number, and no server id.
    usage = subprocess.run([server, "-h"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False).stdout
    rig.run([server, *([42] if b"command index" in usage else ["-i", 0]), "-l", "127.0.0.1", "-p", port])
    time.sleep(0.5)
    # Under LOCALHOST, ROS would look for its peers without the server. The profile keeps them on loopback.
    client = ["env", f"ROS_DISCOVERY_SERVER=127.0.0.1:{port}", "ROS_AUTOMATIC_DISCOVERY_RANGE=SYSTEM_DEFAULT"]
    rig.run([*client, *node_command("fusion_node", **{"visible.transport": "compressed"})])
    rig.run([*client, sys.executable, "-c", CAMERAS])
    rig.diagnostics.clear()
    rig.wait(lambda: "cameras: ok ok" in rig.log)
    assert not rig.diagnostics  # so the server is their only way to each other
