import functools
import http.server
import socket
import subprocess
import threading
from argparse import Namespace

import av
import numpy as np
import pytest

from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.frames import stamp_of
from cascade_fusion_ros.cli import demo
from cascade_fusion_ros.networks.download import cached_weights
from cascade_fusion_ros.pipeline.annotator import HIGHLIGHT
from cascade_fusion_ros.rig.source import RigSource
from cascade_fusion_ros.tools.recordings.demo_drive import DemoDrive
from cascade_fusion_ros.tools.recordings.source import ScanMessage

from support import cli_command, drive_messages, scene, synthetic_calibration, write_bag, write_pairs


def play(folder, *options):
    """The images, the steps of time between them, and what was printed."""
    pytest.importorskip("vision_msgs", reason="the ROS package vision_msgs is not installed")
    command = cli_command("demo", "--no-download", "--output", folder / "demo.mp4", *options)
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    with av.open(str(folder / "demo.mp4")) as video:
        frames = list(video.decode(video=0))
    images = [frame.to_ndarray(format="bgr24") for frame in frames]
    return images, np.diff([frame.time for frame in frames]), result.stdout + result.stderr


def has_banner(image):
    """A red one for a failure, or an amber one during the grace period."""
    blue, _, red = np.median(image[22:26, 1280:], axis=(0, 1))
    return red > 150 and blue < 80


def test_the_drive_is_whole_with_people_marked_and_a_camera_that_fails_and_returns(tmp_path, weights):
    images, steps, _ = play(tmp_path, "--seconds", 1, "--weights", weights)
    assert steps == pytest.approx([0.04] * 24, abs=0.001)
    assert [index for index, image in enumerate(images) if has_banner(image)] == [9, 10]
    for image in images[5:]:  # a track takes some detections
        assert (np.abs(image[:, 1280:].astype(int) - HIGHLIGHT).max(axis=2) < 70).sum() > 100
    assert images[-1][:, 1280:].mean() > 1.5 * images[-1][:, :640].mean()


def test_the_drive_gives_metres_and_its_odometry():
    drive = DemoDrive(0.2)
    rig = RigSource(Parameters(), synthetic_calibration())
    assert rig.latest.range_status(None).startswith("tracks are in metres")
    *_, odometry, visible, _ = (item for item in drive.items() if not isinstance(item, ScanMessage))
    (link,) = odometry.message.transforms
    assert (link.header.frame_id, link.child_frame_id, stamp_of(link)) == ("odom", "base_link", visible.stamp_ns)
    assert link.transform.translation.x == pytest.approx(1.6)


def test_real_pairs_without_a_detector(tmp_path):
    folder = write_pairs(tmp_path / "it's $(a) folder", 6)
    images, steps, printed = play(tmp_path, "--data", folder)
    assert (images[0].shape[1], list(steps)) == (1920, pytest.approx([0.2] * 5, abs=0.001))
    assert "going on without a detector" in printed


def test_a_bag_with_a_slow_camera_that_dies_goes_on_with_the_banner(tmp_path):
    events = drive_messages([scene(seed, (640, 64)) for seed in range(9)], 1.5)
    alive = [x for index, x in enumerate(events) if "boson" not in x[1] or index < len(events) / 3]
    images, steps, _ = play(tmp_path, "--data", write_bag(tmp_path / "bag", alive), "--seconds", 1)
    assert sum(steps) == pytest.approx(1, abs=0.15)
    assert max(steps) < 0.4
    assert (has_banner(images[0]), has_banner(images[-1])) == (False, True)


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda port, name, skip=False: demo._weights(
        Namespace(weights=None, url=f"http://127.0.0.1:{port}/{name}", no_download=skip)
    )


def test_the_weights_are_fetched_once_and_with_their_licence(fetch, weights, capsys):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=weights.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert fetch(server.server_port, weights.name, skip=True) is None
        assert "GET" not in capsys.readouterr().err
        assert fetch(server.server_port, "missing.pt") is None
        assert "404" in capsys.readouterr().err
        assert fetch(server.server_port, weights.name).read_bytes() == weights.read_bytes()
        assert "GPL-3.0" in capsys.readouterr().out
        assert fetch(server.server_port, "missing.pt") == cached_weights()
        server.shutdown()


def test_a_mirror_that_never_answers_is_given_up(fetch, monkeypatch, capsys):
    monkeypatch.setattr(demo, "_DOWNLOAD_TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert fetch(server.getsockname()[1], "yolov5n.pt") is None
    assert "timed out" in capsys.readouterr().err
