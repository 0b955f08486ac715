"""Pairing and camera health, on made-up clocks."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cascade_fusion_ros.base.monitor import Level, Monitor
from cascade_fusion_ros.base.settings import FusionSettings, build
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Frame
from cascade_fusion_ros.cameras.matching import QUEUE_FRAMES
from cascade_fusion_ros.pipeline.faults import camera_faults, stamp_faults

from support import EPOCH


def camera(name, hz, seconds, start=0.0, *, delay=0.0, clock=0.0, content=lambda index, _: index, jitter=0.0):
    times = start + np.arange(int(hz * seconds)) / hz
    times += np.random.default_rng(len(name)).uniform(-jitter, jitter, len(times))
    return [
        Frame(
            name,
            encode(np.full((3, 2), content(index, time) % 65536, np.uint16)),
            EPOCH + round((time + clock) * SECOND),
            round((time + delay) * SECOND),
        )
        for index, time in enumerate(times)
    ]


class Run:
    def __init__(self, *streams, **values):
        self.now_ns = 0
        self.monitor = Monitor(lambda: self.now_ns / SECOND)
        self.cameras = CaptureStage(build(FusionSettings, values), {name: f"/{name}" for name in CAMERAS}, self.monitor)
        self.intake = self.cameras.intake
        self.outputs, self.faults = [], {}
        for frame in sorted((frame for stream in streams for frame in stream), key=lambda frame: frame.arrival_ns):
            self.now_ns = frame.arrival_ns
            self.outputs += [(self.now_ns / SECOND, frames) for frames in self.intake.add(frame)]
            self.faults |= {
                fault.name: fault
                for fault in [*camera_faults(self.cameras), *stamp_faults(self.monitor), *self.monitor.faults()]
            }
        self.outputs += [(self.now_ns / SECOND, frames) for frames in self.intake.poll(math.inf)]
        self.pairs = [frames for _, frames in self.outputs if len(frames.frames) == 2]
        self.alone = [time for time, frames in self.outputs if len(frames.frames) == 1]


@settings(max_examples=60)
@given(
    st.sampled_from([(30, 30), (30, 8.7), (30, 60), (6, 60), (30, 25)]),
    st.floats(0, 0.016),
    st.floats(0, 0.03),
    st.sampled_from([0, 0.001]),
)
def test_each_frame_of_the_slower_camera_meets_its_nearest_partner(rates, phase, delay, jitter):
    visible, thermal = (
        camera("visible", rates[0], 4, jitter=jitter),
        camera("thermal", rates[1], 4, phase, delay=delay, jitter=jitter),
    )
    slow, fast = (thermal, visible) if rates[1] < rates[0] else (visible, thermal)
    run = Run(visible, thermal)
    assert not run.faults
    assert not run.alone
    assert len(slow) - 1 <= len(run.pairs) <= len(slow) + 1
    for pair in run.pairs[1:]:
        lead = getattr(pair, slow[0].camera)
        best = min(abs(frame.stamp_ns - lead.stamp_ns) for frame in fast)
        assert abs(pair.visible.stamp_ns - pair.thermal.stamp_ns) <= best + 5 * jitter * SECOND + 10
    stamps = [pair.visible.stamp_ns for pair in run.pairs]
    assert stamps == sorted(set(stamps))


@pytest.mark.parametrize("thermal_hz", [10, 30, 60])
def test_equal_stamps_add_no_wait(thermal_hz):
    run = Run(camera("visible", 30, 2), camera("thermal", thermal_hz, 2, delay=0.002))
    assert len(run.pairs) == 2 * min(30, thermal_hz)
    assert all(time == frames.header.arrival_ns / SECOND for time, frames in run.outputs)


def test_the_wait_is_bounded():
    intake = Run().intake
    (visible,), (thermal,) = camera("visible", 1, 1), camera("thermal", 1, 1, 0.02)
    assert intake.add(visible) == intake.add(thermal) == intake.poll(0.09 * SECOND) == []
    assert [pair.visible for pair in intake.poll(0.11 * SECOND)] == [visible]


@pytest.mark.parametrize("thermal_hz", [8.7, 30, 60])
@pytest.mark.parametrize("delay", [0, 0.07])
@pytest.mark.parametrize("seconds", [0.6, 3])
def test_every_loop_gives_the_same_pairs(thermal_hz, delay, seconds):
    def loop(number):
        start = number * seconds
        return camera("visible", 30, seconds, start, clock=-start) + camera(
            "thermal", thermal_hz, seconds, start + 0.004, clock=-start, delay=delay
        )

    once, thrice = Run(loop(0)), Run(loop(0), loop(1), loop(2))
    stamps = [
        [(round((frame.stamp_ns - EPOCH) / 1000) for frame in pair.frames) for pair in run.pairs]
        for run in (once, thrice)
    ]
    assert list(map(tuple, stamps[1])) == list(map(tuple, stamps[0])) * 3
    assert [pair.epoch for pair in thrice.pairs] == [epoch for epoch in range(3) for _ in once.pairs]
    assert not thrice.faults


@pytest.mark.parametrize(("pause", "seek"), [(5, 0), (0, 100), (0, -1), (3, -100)])
def test_a_pause_or_a_seek_loses_only_the_frames_that_confirm_a_jump_back(pause, seek):
    streams = [
        camera(name, hz, 2) + camera(name, hz, 2, 2 + pause, clock=seek - pause, content=lambda n, _: 99 + n)
        for name, hz in (("visible", 30), ("thermal", 8.7))
    ]
    run = Run(*streams)
    late = {f"{name}_out_of_order": 2 for name in CAMERAS if seek < 0}
    assert (len(run.pairs), run.monitor.drops()) == (len(streams[1]) - len(late), late)
    assert seek < 0 or (run.alone, run.faults) == ([], {})


@pytest.mark.parametrize("offset", [37, -10, 0.5])
def test_an_offset_is_measured_never_fused_and_can_be_corrected(offset):
    streams = camera("visible", 30, 3), camera("thermal", 8.7, 3, clock=offset)
    run = Run(*streams)
    assert run.outputs == []
    assert run.faults["clock_offset"].level == Level.ERROR
    assert f"sync.thermal_offset_s to {-offset:.3f}" in run.faults["clock_offset"].message
    for remedy in ({"sync.thermal_offset_s": -offset}, {"sync.policy": "arrival"}):
        run = Run(*streams, **remedy)
        assert (len(run.pairs), run.faults) == (26, {})


def test_a_small_offset_is_a_warning():
    run = Run(camera("visible", 30, 3), camera("thermal", 30, 3, clock=0.15))
    assert run.pairs
    assert run.faults["clock_offset"].level == Level.WARN


def test_zero_stamps_are_named_and_arrival_pairs_them():
    streams = [[Frame(x.camera, x.payload, 0, x.arrival_ns) for x in camera(name, 30, 2, 1)] for name in CAMERAS]
    run = Run(*streams)
    assert run.monitor.drops() == {"thermal_zero_stamp": 59, "visible_zero_stamp": 59}
    assert "sync.policy to arrival" in run.faults["thermal_zero_stamp"].message
    assert len(Run(*streams, **{"sync.policy": "arrival"}).pairs) == 60


def test_a_late_frame_alone_is_dropped():
    thermal = camera("thermal", 30, 2)
    thermal[20] = Frame("thermal", thermal[20].payload, thermal[20].stamp_ns, thermal[22].arrival_ns + 1)
    run = Run(camera("visible", 30, 2), thermal)
    assert run.monitor.drops() == {"thermal_out_of_order": 1}
    assert (len(run.pairs), run.intake.epoch) == (60, 0)


@pytest.mark.parametrize("failing", CAMERAS)
@pytest.mark.parametrize("thermal_hz", [8.7, 30, 60])
@pytest.mark.parametrize("how", ["silent", "frozen"])
@pytest.mark.parametrize("begins", [2, 2.03, 2.06, 2.09])
def test_the_other_camera_takes_over_within_300_ms_and_fusion_resumes(failing, thermal_hz, how, begins):
    streams = {"visible": camera("visible", 30, 6), "thermal": camera("thermal", thermal_hz, 6, 0.004)}
    healthy = [frame for frame in streams[failing] if not begins < frame.arrival_ns / SECOND < 4]
    last = max((frame for frame in healthy if frame.arrival_ns < 3 * SECOND), key=lambda frame: frame.arrival_ns)
    repeats = [Frame(failing, last.payload, x.stamp_ns, x.arrival_ns) for x in streams[failing] if x not in healthy]
    run = Run(*(streams | {failing: healthy + repeats * (how == "frozen")}).values())
    assert run.faults[f"{failing}_{how}"].level == Level.ERROR
    assert run.alone[0] - last.arrival_ns / SECOND < 0.3
    assert run.alone[-1] < 4.15
    assert not [time for time, frames in run.outputs if frames in run.pairs and run.alone[0] < time < 4]
    assert run.outputs[-1][1] in run.pairs
    assert not camera_faults(run.cameras)


def test_a_freeze_shows_behind_telemetry_rows():
    def with_counter(index, frame):
        return Frame(
            "thermal", encode(np.array([[7, 7], [7, 7], [index, 0]], np.uint16)), frame.stamp_ns, frame.arrival_ns
        )

    thermal = [with_counter(*item) for item in enumerate(camera("thermal", 30, 1))]
    assert "thermal_frozen" in Run(camera("visible", 30, 1), thermal, **{"thermal.crop_bottom": 1}).faults


def test_what_is_no_freeze():
    thrice = Run(camera("visible", 30, 3), camera("thermal", 26, 3, content=lambda index, _: index // 3))
    same_stamp = Run(camera("visible", 30, 3), camera("thermal", 9, 3) * 3)
    assert [(run.faults, run.alone, len(run.pairs)) for run in (thrice, same_stamp)] == [({}, [], n) for n in (78, 27)]


@pytest.mark.parametrize("visible_s", [1, 4])
def test_nothing_goes_out_when_the_last_camera_freezes(visible_s):
    def hanging(index, _):
        return min(index, 60)

    run = Run(camera("visible", 30, visible_s, content=hanging), camera("thermal", 30, 4, content=hanging))
    assert 2 < run.outputs[-1][0] < 2.3
    assert "output is stopped" in run.faults["thermal_frozen"].message


@pytest.mark.parametrize("both", [False, True])
def test_a_camera_that_falls_to_one_hertz_is_named_with_its_rate(both):
    def falling(name):
        return camera(name, 30, 2) + camera(name, 1, 20, 2)

    run = Run(falling("visible") if both else camera("visible", 30, 22), falling("thermal"))
    assert "/thermal is slow: 1.0 Hz" in camera_faults(run.cameras)[-1].message


@pytest.mark.parametrize(("age", "named"), [(0.2, False), (5, True), (86400, False)])
def test_old_frames_are_named_with_their_age(age, named):
    run = Run(*(camera(name, 30, 1, delay=EPOCH / SECOND + age) for name in CAMERAS))
    assert [fault.message[:20] for fault in run.faults.values()] == ["frames are 5.0 s old"] * named


@pytest.mark.parametrize("stalling", CAMERAS)
def test_a_backlog_never_goes_out_behind_newer_frames(stalling):
    streams = {name: camera(name, 30, 6) for name in CAMERAS}
    streams[stalling][60:90] = [
        replace(frame, arrival_ns=3 * SECOND - 99 + index) for index, frame in enumerate(streams[stalling][60:90])
    ]
    run = Run(*streams.values())
    stamps = [frames.frames[0].stamp_ns for _, frames in run.outputs]
    assert stamps == sorted(set(stamps))
    assert (list(run.faults), len(stamps) > 170) == ([f"{stalling}_silent"], True)


@pytest.mark.parametrize("hz", [1, 2, 5, 7.5])
@pytest.mark.parametrize("delay", [0, 0.03])
def test_slow_cameras_with_equal_stamps_have_no_clock_offset(hz, delay):
    run = Run(camera("visible", hz, 20), camera("thermal", hz, 20, delay=delay))
    assert (run.faults, len(run.pairs)) == ({}, 20 * hz)


def test_a_busy_start_gives_no_advice():
    late = [replace(x, arrival_ns=x.arrival_ns + max(0, SECOND - x.arrival_ns) // 3) for x in camera("thermal", 30, 4)]
    assert "clock_offset" not in Run(camera("visible", 30, 4), late).faults


def test_a_camera_that_never_starts_leaves_bounded_queues():
    run = Run(camera("visible", 30, 10), **{"faults.policy": "stop"})
    assert run.outputs == []
    assert "output is stopped" in run.faults["thermal_silent"].message
    assert len(run.intake.pairer._current.matcher._queues["visible"]) == QUEUE_FRAMES
