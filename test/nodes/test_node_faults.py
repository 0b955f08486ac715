"""Faults injected over real topics. Each must be named, and must end without a restart."""

import signal
import sys
from itertools import count, pairwise

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from rosgraph_msgs.msg import Clock
from std_msgs.msg import String

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import SECOND, stamp_of
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.tools.demo.ros_helpers import make_header

from harness import ERROR, OK, WARN, pixels, streamed_pair
from support import cli, cli_command, difference, drive_messages, read_bag, read_pairs, write_bag


def dead(_):
    return None


def test_each_camera_dies_and_returns(rig):
    fused = rig.fusion()
    for camera in ("thermal", "visible"):
        rig.stream(rig.says(OK))
        rig.stream(rig.says(ERROR, f"/{camera}/image_raw is silent"), **{camera: dead})
        rig.stream(rig.more(fused), **{camera: dead})
        assert (fused[-1].header.frame_id, fused[-1].width) == ("visible", 96)
    rig.stream(rig.says(OK))
    rig.stream(rig.more(fused, 1))
    stamps = [stamp_of(message) for message in fused]
    assert stamps == sorted(set(stamps))
    assert "recovered" in rig.log


def test_a_frozen_thermal_image_is_not_fused(rig):
    fused, frozen = rig.fusion(), streamed_pair(99)[1]
    rig.stream(rig.says(OK))
    rig.stream(rig.says(ERROR, "/thermal/image_raw is frozen"), thermal=lambda _: frozen)
    rig.stream(rig.more(fused), thermal=lambda _: frozen)
    visible = streamed_pair(500)[0]
    message = rig.round_trip(fused, rig.stamp_ns + 1, visible=visible)
    assert difference(pixels(message), Pipeline().process(visible, None).fused).max() <= 2
    rig.stream(rig.says(OK))


def test_the_stop_policy_stops(rig):
    fused = rig.fusion(**{"faults.policy": "stop", "faults.grace_s": 0.0})
    rig.stream(rig.says(OK))
    last_pair_ns = rig.stamp_ns
    rig.stream(rig.says(ERROR, "output is stopped"), thermal=dead)
    rig.stream(rig.more(rig.diagnostics, 1), thermal=dead)
    assert stamp_of(fused[-1]) <= last_pair_ns + SECOND // 10
    rig.stream(rig.more(fused))


def test_bad_frames_and_changes_of_format(rig):
    fused = rig.fusion()

    def cut(image):
        return encode(image)._replace(data=image.ravel()[:100].copy())

    rig.stream(rig.says(OK))
    rig.stream(rig.says(ERROR, "the buffer holds 100 bytes"), thermal=cut)
    assert int(rig.values()["dropped_thermal_truncated"]) > 1
    assert rig.log.count("the buffer holds") < int(rig.values()["dropped_thermal_truncated"])
    rig.stream(rig.says(ERROR, "palette"), thermal=lambda x: cv2.applyColorMap(x, cv2.COLORMAP_JET))
    rig.stream(rig.says(ERROR, "cascade-fusion calibrate"), thermal=lambda x: x[:, :50].copy())

    def larger(image):
        return encode(cv2.resize(image, (192, 128)))._replace(encoding="rgb8")

    rig.stream(lambda: rig.says(OK)() and fused[-1].width == 192, larger, lambda x: x.astype(np.float32))


def test_a_clock_offset_is_measured_and_named(rig):
    fused = rig.fusion()
    rig.stream(rig.says(ERROR, "clock offset"), offset_ns=37 * SECOND)
    assert float(rig.values()["clock_offset_ms"]) == pytest.approx(-37_000, abs=100)
    assert not fused
    rig.wait(lambda: "set sync.thermal_offset_s to -3" in rig.log)
    rig.stream(rig.says(OK))


def test_silence_is_explained(rig):
    rig.start(**{"thermal.reliability": "reliable"})
    rig.wait(rig.says(ERROR, "no publisher on /visible/image_raw"))
    rig.camera("visible")
    rig.camera("thermal", reliable=False, matched=False)
    rig.wait(rig.says(ERROR, "incompatible QoS: /thermal/image_raw"))
    rig.wait(rig.says(ERROR, "no frames on /visible/image_raw"))
    rig.wait(lambda: "set thermal.reliability to auto" in rig.log)


def test_a_wrong_type_is_named(rig):
    rig.camera("thermal", kind=String, matched=False)
    rig.start()
    rig.wait(rig.says(ERROR, "wrong type: /thermal/image_raw carries std_msgs/msg/String"))


def test_a_paused_bag_is_only_a_warning(rig):
    fused, clock, ticks = rig.fusion(use_sim_time=True), rig.node.create_publisher(Clock, "/clock", 1), count(1)

    def playing(condition):
        return lambda: clock.publish(Clock(clock=make_header(next(ticks) * 10**7, "").stamp)) or condition()

    rig.wait(rig.says(WARN, "the bag has not begun"))
    rig.stream(playing(rig.more(fused)))
    rig.wait(rig.says(WARN, "the bag is paused"))
    rig.stream(playing(rig.says(OK)))
    # While the clock runs, it is the cameras that have stopped, and a viewer must see that.
    preview = rig.connect("preview/fused")
    rig.stream(playing(rig.more(preview)))
    rig.wait(playing(rig.says(ERROR, "no frames on")))
    rig.wait(playing(lambda: np.median(pixels(preview[-1])) == 0))


def test_a_model_that_returns_nan_publishes_nothing(rig, tmp_path):
    model = load_model("drive")
    model.weights["ixnet.scene.weight"][:, 3] = 3e38
    # Only its context's fourth value, the lift, drives it over the top. So the bright warm-up passes.
    model.save(tmp_path / "wild.safetensors")
    fused = rig.fusion(model=str(tmp_path / "wild.safetensors"))
    rig.stream(rig.says(ERROR, "NaN"))
    assert not fused
    rig.stream(rig.more(fused), lambda x: cv2.add(x, (120, 120, 120, 0)))


def test_a_stalled_subscriber_delays_no_other(rig):
    fused = rig.fusion(**{"faults.detect_blocked": False})
    viewer = (
        "import rclpy, sensor_msgs.msg as m; rclpy.init(); n = rclpy.create_node('viewer'); "
        "n.create_subscription(m.Image, 'fused/image', lambda _: print('viewing', flush=True), 1); rclpy.spin(n)"
    )
    process = rig.run([sys.executable, "-c", viewer])

    def large(image):
        return cv2.repeat(image, 7, 7)

    rig.stream(lambda: "viewing" in rig.log, large, large)
    process.send_signal(signal.SIGSTOP)
    try:
        rig.stream(rig.more(fused, 90), large, large)
    finally:
        process.send_signal(signal.SIGCONT)
    assert rig.status().level != ERROR, rig.status().message


def test_a_looped_replay_gives_the_converted_pairs_each_time(rig, tmp_path):
    bag = write_bag(tmp_path / "drive", drive_messages(read_pairs("video/night-frames"), 1.5))
    assert cli("bag", bag, "--output", tmp_path / "fused") == 0
    offline = [message for _, message in read_bag(tmp_path / "fused")["/fused/image"]]
    assert len(offline) == 13

    rig.start(use_sim_time=True, **{"sync.max_wait_s": 1})
    fused = rig.connect("fused/image")
    assert rig.run(cli_command("play", bag, "--loop", 3, "--clock", "--rate", 0.5)).wait(120) == 0
    # A busy machine may skip pairs, but each one must then be counted.
    rig.wait(lambda: len(fused) + int(rig.values().get("dropped_busy", 0)) == 39)
    stored = {stamp_of(message): pixels(message) for message in offline}
    assert sum(b <= a for a, b in pairwise(map(stamp_of, fused))) == 2
    assert {stamp_of(message) for message in fused} <= set(stored)
    if len(fused) == 39:  # a skipped pair changes the thermal window
        assert all(difference(pixels(live), stored[stamp_of(live)]).max() <= 1 for live in fused)
