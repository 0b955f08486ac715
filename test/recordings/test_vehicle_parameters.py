"""A bag gives the vehicle's result: with its parameter file, its TF over time, its one camera, and its faults."""

import numpy as np
import pytest

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.pipeline.faults import MonitoredParts, active_faults, no_output_reason
from cascade_fusion_ros.rig.source import RigSource
from cascade_fusion_ros.tools.parameter_file import read_parameters

from support import EPOCH, cli, drive_messages, read_bag, scene, street, write_bag

PAIRS = [[np.roll(image, step - 20, 1) for image in street((96, 72))] for step in range(40)]


def convert(tmp_path, events, *options):
    return cli("bag", write_bag(tmp_path / "in", events), "--output", tmp_path / "out", *options)


def test_a_visible_camera_that_is_black_throughout_leaves_thermals_output(tmp_path, capsys):
    events = [(at, x, image * 0 if x == "/cam/image_raw" else image) for at, x, image in drive_messages(PAIRS, 1)]
    assert convert(tmp_path, events) == 0
    assert "the visible camera /cam/image_raw is blind" in capsys.readouterr().out
    assert len(read_bag(tmp_path / "out")["/fused/image"]) >= 7


def test_each_dropout_has_its_own_interval(tmp_path, capsys):
    def lost(at, topic):
        return topic == "/boson/image_raw" and int((at - EPOCH) / SECOND) in (1, 3, 5)

    assert convert(tmp_path, [event for event in drive_messages(PAIRS, 7) if not lost(*event[:2])]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if " s: the thermal camera" in line]
    intervals = [(float(words[2]), float(words[5])) for words in lines]
    np.testing.assert_allclose(intervals, [(1.2, 2), (3.2, 4), (5.2, 6)], atol=0.15)


@pytest.mark.parametrize(("camera", "left_out"), [("thermal", "/cam/"), ("visible", "/boson/")])
def test_a_recording_of_one_camera_needs_no_setting(tmp_path, capsys, camera, left_out):
    events = [event for event in drive_messages(PAIRS, 2) if not event[1].startswith(left_out)]
    assert convert(tmp_path, events) == 0
    summary, written = capsys.readouterr().out, read_bag(tmp_path / "out")
    assert (f"{camera} only" in summary, "error" in summary, "warning" in summary) == (True, False, False)
    assert len(written["/fused/image"]) == sum(image is not None for _, _, image in events)
    assert {(x.name, x.level) for _, message in written["/fused/cameras"] for x in message.status} == {(camera, 0)}
    assert cli("doctor", tmp_path / "in") == 0
    advice = capsys.readouterr().out
    assert ("No faults were found" in advice, f"cameras: {camera}" in advice) == (True, True)


def test_one_camera_of_two_is_chosen_by_the_setting(tmp_path):
    assert convert(tmp_path, drive_messages(PAIRS, 1), "--cameras", "Thermal") == 0
    assert {message.header.frame_id for _, message in read_bag(tmp_path / "out")["/fused/image"]} == {"boson"}


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", ["--classes", "car"], "classes is for the detector"),
        ("", ["--set", "input_size=320"], "input_size is for the detector"),
        ("/**/detector_node: {ros__parameters: {input_size: 320}}", [], "no detector weights"),
        ("/**/detector_node: {ros__parameters: {input_sise: 320}}", [], "input_sise: there is no such name"),
        (
            "/a/fusion_node: {ros__parameters: {threads: 1}}\n/b/fusion_node: {ros__parameters: {threads: 2}}",
            [],
            "/a and /b",
        ),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(tmp_path, capsys, text, options, cause):
    (tmp_path / "car.yaml").write_text(text or "/**: {ros__parameters: {use_sim_time: true}}")
    assert convert(tmp_path, drive_messages(PAIRS, 0.2), "--params-file", tmp_path / "car.yaml", *options) == 1
    assert cause in capsys.readouterr().err


def test_a_camera_info_of_another_shape_is_a_fault(tmp_path, capsys, weights):
    options = ["--weights", weights, "--set", "input_size=64", "--set", "camera_height_m=1.4"]
    assert convert(tmp_path, drive_messages([scene(seed) for seed in range(15)], 0.5), *options) == 0
    summary = capsys.readouterr().out
    assert "tracks are in metres" not in summary
    assert "s: no tracks in metres: the intrinsics are for 640x480, which does not fit images of 96x64" in summary


@pytest.mark.parametrize(
    ("every", "latency_ms", "cause"), [(2, 90, None), (3, 150, None), (5, 200, "too rare"), (2, 400, "too old")]
)
def test_a_detector_that_skips_frames_is_no_fault_until_its_results_are_stale(every, latency_ms, cause):
    tick = 0
    monitor = Monitor(lambda: tick / 30)
    for tick in range(90):
        monitor.record("input")
        monitor.record("busy" if tick % every else "output", latency_ms)
    faults = active_faults(MonitoredParts(monitor, ["input"], RigSource(Parameters())))
    assert [(fault.level, cause in fault.message) for fault in faults] == ([(Level.WARN, True)] if cause else [])


def read_sections(tmp_path, sections):
    lines = (f"{section}: {{ros__parameters: {{{values}}}}}\n" for section, values in sections.items())
    (tmp_path / "car.yaml").write_text("".join(lines))
    return read_parameters(tmp_path / "car.yaml")["fusion_node"]


@pytest.mark.parametrize("pattern", ["/{}/**", "/{}/*", "/{}/**/fusion_node", "/**/{}/fusion_node"])
def test_two_rigs_are_not_mixed_under_wildcards(tmp_path, pattern):
    sections = {pattern.format("front"): "camera_height_m: 1.5", pattern.format("rear"): "camera_height_m: 0.5"}
    with pytest.raises(InputError, match="has the nodes of /front and /rear"):
        read_sections(tmp_path, sections)


def test_sections_that_reach_one_rig_are_joined_and_another_nodes_are_not(tmp_path):
    sections = {
        "/**": "threads: 1",
        "/car/**": "base_frame: car",
        "/car/night/fusion_node": "camera_height_m: 1.5",
        "/lidar/**": "model: VLP16, calibration: VLP16db.yaml",
    }
    assert read_sections(tmp_path, sections) == {"threads": 1, "base_frame": "car", "camera_height_m": 1.5}


@pytest.mark.parametrize("key", ["ros_parameters", "ROS__PARAMETERS", "ros__params"])
def test_a_misspelt_section_is_named_also_beside_a_correct_one(tmp_path, key):
    (tmp_path / "car.yaml").write_text(
        f"fusion_node: {{ros__parameters: {{threads: 1}}}}\ndetector_node: {{{key}: {{threads: 1}}}}"
    )
    with pytest.raises(InputError, match=f"'{key}'; ROS reads only 'ros__parameters'"):
        read_parameters(tmp_path / "car.yaml")


def test_a_slow_path_does_not_hide_that_no_pairs_are_made():
    cameras = CaptureStage(Parameters().fusion, {"visible": "/a", "thermal": "/b"}, Monitor())
    faults = no_output_reason([Fault(Cause.SLOW_PATH, Level.WARN, "the GPU is passed over")], cameras)
    assert {(x.cause, x.level) for x in faults} == {(Cause.SLOW_PATH, Level.WARN), (Cause.UNPAIRED, Level.ERROR)}


def test_a_topics_name_cannot_steer_the_terminal(tmp_path, capsys):
    events = drive_messages(PAIRS, 0.3, visible="/cam/image\x1b[2J")
    assert convert(tmp_path, events) == 0
    assert cli("bag", tmp_path / "in", "--output", tmp_path / "other", "--visible-topic", "/absent") == 1
    for text in capsys.readouterr():
        assert ("\x1b[2J" in text, "/cam/image\\x1b[2J" in text) == (False, True)
