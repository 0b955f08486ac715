"""A thermal camera that pauses, fails, is slow or has stuck pixels."""

from dataclasses import replace

import cv2
import night_scene
import numpy as np
import pytest
from night_scene import image

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.images import read_image
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Degradation, Frame
from cascade_fusion_ros.cameras.preprocessing import byte_swapped
from cascade_fusion_ros.cameras.stuck_pixels import StuckPixels
from cascade_fusion_ros.pipeline.cloud import report_cloud
from cascade_fusion_ros.pipeline.pipeline import Stages

from support import EPOCH, difference, shared


class Live:
    """The stages as a node drives them, on a simulated clock."""

    def __init__(self, **values):
        self.now_s = 0.0
        parameters, monitor = night_scene.parameters(**values), Monitor(lambda: self.now_s)
        self.stages = Stages(parameters, monitor=monitor, detector=night_scene.detector())
        self.results = []

    def send(self, camera, time_s, ahead_s=0.0, **fields):
        self.now_s, now_ns = time_s, round(time_s * SECOND)
        payload, stamp_ns = encode(image(camera, round(time_s * 30))), EPOCH + now_ns + round(ahead_s * SECOND)
        frame = Frame(camera, payload, stamp_ns, now_ns, clock_ns=EPOCH + now_ns)
        self.work(self.stages.cameras.intake.add(replace(frame, **fields)))

    def poll(self, time_s, clock_s=None):
        self.now_s, clock_s = time_s, time_s if clock_s is None else clock_s
        self.work(self.stages.cameras.intake.poll(time_s * SECOND, EPOCH + round(clock_s * SECOND)))

    def work(self, sets):
        for result in filter(None, map(self.stages.process, sets)):
            self.stages.monitor.record("output")
            self.results.append(result)

    def faults(self):
        return {fault.name: fault.level for fault in self.stages.faults(live=True)}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, [Degradation.GRACE, Degradation.STOP]),
        ({"faults.grace_s": 0}, [Degradation.STOP, Degradation.STOP]),
        ({"faults.grace_s": 3}, [Degradation.GRACE, Degradation.GRACE]),
        ({"faults.policy": "stop"}, [Degradation.GRACE, Degradation.STOP]),
        ({"faults.without_thermal": "continue"}, [Degradation.GRACE, Degradation.CONTINUE]),
        ({"faults.without_thermal": "continue", "cameras": "thermal"}, [Degradation.GRACE, Degradation.STOP]),
    ],
)
def test_what_follows_a_dropout(values, expected):
    pipeline = night_scene.pipeline(**values)
    results = [
        pipeline.process(image("visible", n), image("thermal", n) if n < 10 else None, n / 10) for n in range(28)
    ]
    for result, degradation in zip((results[24], results[27]), expected, strict=True):
        assert result.capture.degradation is degradation
        assert (result.cloud_withheld is None) == (degradation is not Degradation.STOP)


def test_a_camera_that_never_worked_has_no_grace_period():
    assert night_scene.pipeline().process(image("visible", 0), None, 0).cloud_withheld


def test_a_freeze_is_a_shutter_first_and_the_uncertainty_grows():
    pipeline = night_scene.pipeline(cameras="thermal")
    results = [pipeline.process(None, image("thermal", min(n, 10)), n / 10) for n in range(30)]
    assert [results[n].cameras["thermal"] for n in (10, 14, 25, 27)] == ["ok", "shutter", "shutter", "frozen"]
    spreads = [np.trace(results[n].tracks[0].position_covariance) for n in (14, 20, 25)]
    assert spreads[0] < spreads[1] < spreads[2]
    assert (results[20].fused, results[20].detections, results[27].tracks) == (None, None, None)


def test_the_operator_can_drive_home_while_it_runs():
    live = Live()
    for n in range(30):
        live.send("visible", n / 10)
    assert live.results[-1].capture.degradation is Degradation.STOP
    live.stages.cameras.change(night_scene.parameters(**{"faults.without_thermal": "continue"}).fusion)
    live.send("visible", 3.0)
    assert live.results[-1].capture.degradation is Degradation.CONTINUE
    assert live.faults() == {"thermal_silent": Level.ERROR}


@pytest.mark.parametrize("paused", [False, True])
def test_the_timer_bridges_a_lone_cameras_silence_but_not_a_paused_bag(paused):
    live, levels = Live(cameras="thermal"), []
    for n in range(30):
        live.send("thermal", n / 30)
    for n in range(10, 30):
        live.poll(n / 10, clock_s=1.0 if paused else None)
        levels.append(live.faults().get("thermal_silent"))
    stamps_s = [(result.capture.header.stamp_ns - EPOCH) / SECOND for result in live.results[30:]]
    assert stamps_s[:13] == pytest.approx([] if paused else np.arange(12, 25) / 10)
    assert len(stamps_s) <= 14
    assert all(len(result.tracks) == 1 for result in live.results[30:])
    assert (levels[5], levels[-1]) == ((None, None) if paused else (Level.WARN, Level.ERROR))
    live.send("thermal", 3.0)
    assert "thermal_silent" not in live.faults()


@pytest.mark.parametrize(
    ("hz", "ahead_s", "expected"), [(10, 0.2, []), (10, 37, ["future_stamps"]), (0.5, 0, ["thermal_slow"])]
)
def test_future_stamps_and_a_low_rate_are_faults(hz, ahead_s, expected):
    live = Live(cameras="thermal")
    for n in range(8):
        live.send("thermal", n / hz, ahead_s)
    assert list(live.faults()) == expected


def test_an_encoder_that_holds_frames_back_is_not_taken_for_a_clock_offset():
    live = Live()
    for n in range(60):
        live.send("thermal", n / 30)
        live.send("visible", n / 30, ahead_s=-1 / 3, from_video=True)
    (message,) = (fault.message for fault in live.stages.faults() if fault.cause == "clock_offset")
    assert ("tune:zerolatency" in message, "thermal_offset_s" in message) == (True, False)


@pytest.mark.parametrize(
    ("degradation", "calibrated", "wanted", "expected"),
    [
        (Degradation.NONE, True, True, []),
        (Degradation.NONE, False, False, []),
        (Degradation.NONE, False, True, [("no_cloud", Level.ERROR)]),
        (Degradation.GRACE, True, False, [("without_thermal", Level.WARN)]),
        (Degradation.STOP, True, False, [("no_cloud", Level.ERROR)]),
    ],
)
def test_a_tracking_node_says_why_its_cloud_is_withheld(degradation, calibrated, wanted, expected):
    monitor, rig = Monitor(), (night_scene.pipeline() if calibrated else Pipeline()).rig.latest
    monitor.set_fault("cloud", Fault("earlier", Level.ERROR, ""))
    report_cloud(monitor, degradation, rig, night_scene.SIZE, wanted=wanted)
    assert [(fault.name, fault.level) for fault in monitor.faults()] == expected


@pytest.mark.parametrize("delay_s", [0.002, 0.08])
def test_held_frames_show_each_visible_frame_once_and_the_detector_reads_only_pairs(delay_s):
    held, plain = Live(**{"sync.hold_thermal": True}), Live()
    sent = [(n / 30, "visible", 0) for n in range(60)] + [(n / 8.7 + delay_s, "thermal", -delay_s) for n in range(17)]
    for live in (held, plain):
        for time_s, camera, ahead_s in sorted(sent):
            live.send(camera, time_s, ahead_s)
    shown = [round((x.capture.header.stamp_ns - EPOCH) * 30 / SECOND) for x in held.results if x.for_display]
    assert shown == sorted(set(shown))
    assert shown[-50:] == list(range(10, 60))
    detected = [[(x.capture.header, x.detections) for x in live.results if x.for_planner] for live in (held, plain)]
    assert detected[0] == detected[1]
    between = [x for x in held.results[20:] if x.capture.held]
    assert all(x.detections is None and len(x.tracks) == 1 and set(x.capture.images) == set(CAMERAS) for x in between)
    assert held.faults() == {}


@pytest.mark.parametrize("repeats", [False, True])
def test_a_held_thermal_image_follows_the_camera_and_expires(night_pair, repeats):
    def panned(camera, step):
        return np.ascontiguousarray(night_pair[camera == "thermal"][40 - 2 * step :][:400, 5 * step :][:, :560])

    pipeline, first = Pipeline(sync={"hold_thermal": True}), panned("thermal", 0)
    pipeline.process(panned("visible", 0), first, 0)
    result = pipeline.process(panned("visible", 3), first if repeats else None, 0.1)
    assert (result.capture.held, result.cameras["thermal"]) == (True, "ok")
    assert result.motion_px == pytest.approx((-15, 6), abs=1.5)
    assert difference(result.thermal, panned("thermal", 3)).mean() < difference(first, panned("thermal", 3)).mean() / 3
    assert pipeline.process(panned("visible", 4), None, 0.4).cameras["thermal"] == "silent"


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("values", [(0, 16383), (1000, 12000)])
def test_only_stuck_pixels_are_replaced_and_only_while_they_are_stuck(dtype, values):
    clean, rng = read_image(shared("data/thermal16/0040.tiff")), np.random.default_rng(0)
    stuck, wrong, pixels = rng.random(clean.shape) < 0.012, rng.choice(values, clean.shape), StuckPixels()
    for _ in range(4):
        frame = (clean + rng.integers(0, 4, clean.shape)).astype(dtype)
        corrected, count = pixels.corrected(np.where(stuck, wrong, frame).astype(dtype))
    assert count == pytest.approx(stuck.sum(), rel=0.1)  # a dead pixel in the cold sky does not stand out
    assert np.array_equal(corrected[~stuck], frame[~stuck])
    assert np.percentile(cv2.absdiff(corrected, frame)[stuck], 90) < 100
    assert pixels.corrected(frame)[1] == 0


@pytest.mark.parametrize("clip", ["drives/city/thermal.mp4", "drives/groups/thermal.mp4"])
def test_a_healthy_camera_has_no_stuck_pixels(clip):
    video, pixels = cv2.VideoCapture(str(shared(f"data/{clip}"))), StuckPixels()
    assert not any(pixels.corrected(video.read()[1][..., 0].copy())[1] for _ in range(125))


@pytest.mark.parametrize("noise", [0, 1])
def test_sharp_detail_in_a_small_still_scene_is_not_stuck(noise):
    pixels = StuckPixels()
    for n in range(10):
        frame = image("thermal", n * noise)
        frame[0, 0] = n
        assert pixels.corrected(frame)[1] == 0


def test_the_byte_order_is_corrected_only_where_it_shows(night_pair):
    grey, real = night_pair[1].astype(np.uint16), read_image(shared("data/thermal16/0040.tiff"))
    for counts in real, real.astype(np.int16), grey * 10 + 28000, grey + 7900:
        assert (byte_swapped(counts), byte_swapped(counts.byteswap())) == (False, True)
    bordered, rng = grey << 8, np.random.default_rng(0)
    bordered[:, :40] = 65535
    noise = [rng.integers(0, top, grey.shape, np.uint16) for top in (256, 4096, 16384, 65536)]
    others = [grey, grey << 8, grey * 257, grey // 64 * 257, real << 2, bordered, real.astype(np.float32)]
    assert not any(byte_swapped(x) for x in noise + others)
