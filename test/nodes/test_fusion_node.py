"""The fusion node as a separate process, over real DDS."""

import signal
import time
from functools import partial

import cv2
import numpy as np
import psutil
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from rcl_interfaces.srv import DescribeParameters
from sensor_msgs.msg import CameraInfo, CompressedImage

from cascade_fusion_ros import Fuser
from cascade_fusion_ros.base.parameters import NODES
from cascade_fusion_ros.cameras import frames
from cascade_fusion_ros.cameras.frames import SECOND, stamp_of
from cascade_fusion_ros.nodes.fusion import READ_ONLY
from cascade_fusion_ros.tools.demo.processes import node_command

from harness import OK, pixels, refusal, streamed_pair, tick_of
from support import EPOCH, K, cli_command, difference, read_pairs, scene, write_pairs


@pytest.mark.parametrize(("model", "count"), [("drive", 6), ("paper", 2)])
def test_real_night_pairs_come_out_as_fuser_makes_them(rig, model, count):
    pairs = read_pairs("test/msrs-night", count=count)
    fused, fuser = rig.fusion(model=model), Fuser(model)
    for index, (visible, thermal) in enumerate(pairs):
        message = rig.round_trip(fused, EPOCH + index * SECOND // 30, visible=visible, thermal=thermal)
        assert (message.encoding, message.header.frame_id) == ("bgr8", "visible")
        assert difference(pixels(message), fuser.fuse(visible, thermal)).max() <= 1
    assert len(fused) == count
    assert f"ready: {model} on " in rig.log


def test_a_first_start_compiles_before_it_subscribes_and_says_so(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty"))
    fused = rig.fusion(device="cpu")
    compiled = sorted(tmp_path.glob("empty/*/*"))
    rig.stream(rig.more(fused))
    rig.stream(rig.more(fused), lambda x: x.astype(np.uint16) * 257, lambda x: x.astype(np.uint16) * 9)
    assert sorted(tmp_path.glob("empty/*/*")) == compiled != []
    assert rig.log.index("a first start compiles") < rig.log.index("ready: ")


def test_play_feeds_the_node_from_a_folder(rig, tmp_path, fuser):
    rig.start()
    fused = rig.connect("fused/image")
    assert rig.run(cli_command("play", write_pairs(tmp_path / "pairs"), "--fps", 4)).wait(60) == 0
    rig.wait(lambda: len(fused) == 3)
    for index, message in enumerate(fused):
        assert difference(pixels(message), fuser.fuse(*scene(index))).max() <= 2


def test_side_outputs(rig):
    fused = rig.fusion()
    info, enhanced = rig.connect("fused/camera_info", CameraInfo), rig.connect("enhanced/image")
    thermal, mosaic = rig.connect("preview/thermal"), rig.connect("preview/image/compressed", CompressedImage)
    rig.camera("info", "visible/camera_info", CameraInfo, reliable=False)
    rig.cameras["info"].publish(CameraInfo(width=192, height=128, k=[float(x) for x in K]))
    rig.stream(lambda: info and enhanced and thermal and mosaic and stamp_of(fused[-1]) >= stamp_of(info[0]))
    assert info[0].header in [message.header for message in fused]
    assert (info[0].width, info[0].height, info[0].k[0], info[0].k[2]) == (96, 64, 250, 159.5)
    assert pixels(enhanced[0]).shape == (64, 96, 3)
    assert np.array_equal(pixels(thermal[0]), streamed_pair(tick_of(thermal[0]))[1])
    assert pixels(mosaic[0]).shape == (213, 960, 3)

    rig.stream(lambda: rig.says(OK)() and float(rig.values()["output_rate_hz"]) > 0)
    values = rig.values()
    assert (values["model"], values["skew_ms"]) == ("drive", "0.00")
    assert float(values["latency_ms"]) > 0


def test_follows_a_publisher_that_returns_as_best_effort_or_compressed(rig):
    fused = rig.fusion()
    rig.stream(rig.more(fused))
    rig.camera("thermal", reliable=False)
    rig.stream(rig.more(fused, 20))
    rig.stream(rig.says(OK))
    assert "reading /thermal/image_raw as Image, best_effort" in rig.log

    def png(image):
        return frames.CompressedImage("png", cv2.imencode(".png", image)[1].ravel())

    rig.camera("visible", "visible/image_raw/compressed", CompressedImage)
    rig.camera("thermal", kind=CompressedImage)
    rig.stream(rig.more(fused, 20), png, png)
    rig.stream(rig.says(OK), png, png)


def test_a_slow_model_takes_the_newest_pair(rig):
    fused = rig.fusion(model="paper", device="cpu")
    large = partial(cv2.resize, dsize=(600, 400))
    rig.stream(lambda: "dropped_busy" in rig.values(), large, large)
    rig.wait(lambda: fused and stamp_of(fused[-1]) == rig.stamp_ns)
    assert len(fused) <= (rig.stamp_ns - EPOCH) * 30 / SECOND


@pytest.mark.parametrize("policy", ["approximate", "exact"])
def test_message_filters_policies_survive_a_loop(rig, policy):
    pytest.importorskip("message_filters", reason="the ROS package message_filters is not installed")
    fused = rig.fusion(**{"sync.policy": policy, "sync.max_skew_s": 0.02, "sync.thermal_offset_s": 37})
    late_ns = -37 * SECOND + (5_000_000 if policy == "approximate" else 0)
    for _ in range(3):
        for index in range(12):
            visible, thermal = streamed_pair(index)
            stamp_ns, count = EPOCH + index * SECOND // 20, len(fused)
            rig.send("visible", visible, stamp_ns)
            time.sleep(0.02)
            if index % 3 == 0:
                rig.send("thermal", thermal, stamp_ns + late_ns)
                rig.wait(lambda count=count: len(fused) > count)
    assert [stamp_of(message) for message in fused] == [EPOCH + index * SECOND // 20 for index in (0, 3, 6, 9)] * 3


def test_parameters_have_descriptions_and_ranges(rig):
    rig.start(**{"sync.max_wait_s": 1})
    names = list(NODES["fusion_node"])
    described = rig.call(DescribeParameters, "fusion_node/describe_parameters", names=names).descriptors
    assert all(descriptor.description for descriptor in described)
    assert {descriptor.name for descriptor in described if descriptor.read_only} == {
        *READ_ONLY,
        "autostart",
        "output.reliability",
    }
    assert described[names.index("sync.max_wait_s")].floating_point_range[0].to_value == 10


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"model": "/no/such.safetensors"}, "/no/such.safetensors"),
        ({"model": __file__}, "corrupt"),
        ({"device": "cuda:99"}, "CUDA devices"),
        ({"sync.max_skew_s": -1.0}, "sync.max_skew_s"),
        ({"sync.polcy": "exact"}, "did you mean 'sync.policy'"),
        ({"thermal.encoding": "mono17"}, "thermal.encoding"),
        ({"mask": "/no/such.png"}, "/no/such.png"),
        ({"calibration": "/no/such.yaml"}, "/no/such.yaml"),
    ],
)
def test_a_bad_start_is_one_line(parameters, cause):
    assert cause in refusal("fusion_node", **parameters)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_end_it_cleanly(rig, number):
    rig.stream(rig.more(rig.fusion()))
    starting = rig.run(node_command("fusion_node"))
    rig.wait(lambda: any("numpy" in area.path for area in psutil.Process(starting.pid).memory_maps()))
    for process in (rig.process, starting):
        process.send_signal(number)
        process.send_signal(number)
        assert process.wait(60) == 0
    assert "Traceback" not in rig.log
