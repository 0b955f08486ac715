"""A seeded mix of faults in what the cameras send, on simulated time.

No stale image goes out as fresh, stamps stay in order, each fault is named within its limit, and all recovers.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.monitor import Level, Monitor
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, CompressedImage, Frame
from cascade_fusion_ros.pipeline.pipeline import Stages, from_keywords

from support import EPOCH

FAULT_S, REST_S, GRACE_S = 3.0, 3.0, 1.5
SIZE = (192, 48)  # a flat image has a small grid, which keeps thousands of frames quick
NOISE = np.random.default_rng(0).normal(0, 1.5, (1000, SIZE[0], 3)).astype(np.float32)
# For each fault: the ends of the causes that name it, the seconds that this may take, and its least level.
KINDS = {
    "silent": (("silent",), 0.3, Level.ERROR),
    "stall": (("silent",), 0.3, Level.ERROR),
    "frozen": (("frozen",), 0.3, Level.ERROR),
    "two buffers": (("frozen",), 0.6, Level.ERROR),
    "black": (("blind", "frozen"), 0.3, Level.ERROR),  # it repeats itself too, and may never have been paired
    "truncated": (("silent",), 0.3, Level.ERROR),
    "corrupt": (("unreadable",), 0.4, Level.ERROR),
    "counter": (("frozen",), 0.3, Level.ERROR),
    "16 buffers": (("frozen",), 0.3, Level.ERROR),
    "slow": (("slow", "silent"), 0.4, Level.WARN),
    "late": (("late",), 2.5, Level.WARN),
    "offset": (("clock_offset",), 2.5, Level.ERROR),
    "swapped": (("byte_order",), 0.3, Level.WARN),
    "loop": ((), 0, Level.OK),
}
WORTHLESS = ("black", "truncated", "corrupt")
FOUND_LATER = ("16 buffers",)  # these may be used until their limit


def walls(seed):
    image, rng = np.full((*SIZE[::-1], 3), 100, np.float32), np.random.default_rng(seed)
    for left, top, width, height in rng.integers((-10, -10, 6, 6), (SIZE[0], 20, 30, 20), (24, 4)).tolist():
        cv2.rectangle(image, (left, top, width, height), rng.integers(20, 200, 3).tolist(), -1)
    return cv2.GaussianBlur(image, (3, 3), 0)


SCENES = [walls(seed) for seed in range(50)]


class Episode(NamedTuple):
    start_s: float
    kinds: dict  # by camera


def plan(rng):
    cases = [{camera: kind} for kind in (*list(KINDS)[:7], "slow") for camera in CAMERAS]
    cases += [{"thermal": "counter"}, {"visible": "16 buffers"}]
    cases += [dict.fromkeys(CAMERAS, kind) for kind in ("frozen", "black", "late", "loop")]
    cases += [{"thermal": "offset"}, {"thermal": "swapped"}]
    cases += [
        dict(zip(CAMERAS, kinds, strict=True))
        for kinds in (("silent", "frozen"), ("black", "stall"), ("two buffers", "black"))
    ]
    return [Episode(REST_S + n * (FAULT_S + REST_S), cases[k]) for n, k in enumerate(rng.permutation(len(cases)))]


def content(camera, index, kind, rng):
    image, noise = SCENES[index % len(SCENES)], NOISE[rng.integers(len(NOISE) - SIZE[1]) :][: SIZE[1]]
    if camera == "visible":
        return np.clip((image + noise) * (kind != "black"), 0, 255).astype(np.uint8)
    return ((30000 - 10 * (image[..., 1] + noise[..., 1] / 3)) * (kind != "black")).astype(np.uint16)


def frames_of(camera, hz, episodes, rng):
    """Each frame, with when its content was really taken. That is None if it shows nothing."""
    past, rewound_s = [], 0.0
    for index in range(int(hz * (episodes[-1].start_s + FAULT_S + REST_S))):
        now_s = taken_s = index / hz
        start_s, kinds = episodes[max(0, int((now_s - REST_S) // (FAULT_S + REST_S)))]
        since_s = now_s - start_s
        kind = kinds.get(camera) if 0 <= since_s < FAULT_S else None
        rewound_s = 20.0 if kind == "loop" else rewound_s
        if kind == "silent" or (kind == "slow" and index % round(hz)):
            continue
        image = content(camera, index, kind, rng)
        if buffers := {"frozen": 1, "counter": 1, "two buffers": 2, "16 buffers": 16}.get(kind):
            image, taken_s = past[-buffers]
        if kind == "counter":
            image = image.copy()
            image[0, 0] = index
        past = [*past[-15:], (image, taken_s)]
        if kind in FOUND_LATER:
            taken_s = now_s if since_s < KINDS[kind][1] else None
        payload = encode(image.byteswap() if kind == "swapped" else image)
        if kind == "truncated":
            payload = payload._replace(data=payload.data[:99])
        if kind == "corrupt":
            payload = CompressedImage("png", cv2.imencode(".png", image)[1].ravel()[:-99])
        stamp_s = now_s - rewound_s + 37 * (kind == "offset")
        # A lag builds up, and drains just after the fault. A stalled camera sends its backlog at once.
        late_s = {"late": since_s / 2, "stall": (FAULT_S - since_s) * 0.999}.get(kind, 0)
        if kinds.get(camera) == "late" and FAULT_S <= since_s < FAULT_S + 1.6:
            late_s = 1.5 * (1 - (since_s - FAULT_S) / 1.6)
        arrival_s = now_s + late_s + rng.uniform(0, 0.0001)
        frame = Frame(camera, payload, EPOCH + round(stamp_s * SECOND), round(arrival_s * SECOND))
        yield (
            replace(frame, clock_ns=EPOCH + round((arrival_s - rewound_s) * SECOND)),
            now_s,
            None if kind in WORTHLESS else taken_s,
        )


def simulate():
    rng, now = np.random.default_rng(0), [0.0]
    episodes = plan(rng)
    truth = {
        frame: times
        for camera, hz in zip(CAMERAS, (27, 22), strict=True)
        for frame, *times in frames_of(camera, hz, episodes, rng)
    }
    sent = {(frame.camera, frame.arrival_ns): times for frame, times in truth.items()}
    monitor = Monitor(lambda: now[0])
    parameters = from_keywords({"device": "cpu", "threads": 1, "faults.detect_blocked": False})
    stages = Stages(parameters, names={camera: f"/{camera}" for camera in CAMERAS}, monitor=monitor)
    outputs, reports = [], []
    for frame in sorted(truth, key=lambda frame: frame.arrival_ns):
        now[0] = frame.arrival_ns / SECOND
        for frames in stages.cameras.intake.add(frame):
            capture = stages.cameras.process(frames)
            if capture and stages.fusion.fuse(capture, stages.rig.latest).fused is not None:
                monitor.record("output")
                used = [sent[x.camera, x.arrival_ns] for x in frames.frames if x.camera in capture.images]
                outputs.append((now[0], capture.header.stamp_ns, used))
        reports.append((now[0], stages.faults()))
    return episodes, outputs, reports


def test_every_fault_is_named_and_nothing_stale_goes_out():
    episodes, outputs, reports = simulate()

    # What an output claims to rest on shows a scene, and was taken when it says, give or take the limit for a freeze.
    for time_s, _, used in outputs:
        assert used, time_s
        for sent_s, taken_s in used:
            assert taken_s is not None, time_s
            assert sent_s - taken_s < 0.35, time_s
        assert np.ptp([sent_s for sent_s, _ in used]) <= 0.06, time_s

    backwards = [after[0] for before, after in pairwise(outputs) if after[1] <= before[1]]
    (loop,) = (episode for episode in episodes if "loop" in episode.kinds.values())
    assert [round(time_s - loop.start_s) for time_s in backwards] == [0]

    for start_s, kinds in episodes:
        for camera, kind in kinds.items():
            endings, limit_s, level = KINDS[kind]
            for time_s, faults in (
                x for x in reports if endings and start_s + limit_s < x[0] < start_s + FAULT_S - 0.05
            ):
                in_grace = camera == "thermal" and time_s < start_s + GRACE_S + 0.3
                causes = {fault.name for fault in faults if fault.level >= (Level.WARN if in_grace else level)}
                named = causes & {name for ending in endings for name in (ending, f"{camera}_{ending}")}
                assert named or (kind == "slow" and (time_s - start_s) % 1 < limit_s), (kinds, time_s - start_s, faults)
        known_s = start_s + max(0.6, *(KINDS[kind][1] for kind in kinds.values()))
        during = [len(used) for time_s, _, used in outputs if known_s < time_s < start_s + FAULT_S - 0.05]
        failed = sum(KINDS[kind][2] == Level.ERROR and kind != "offset" for kind in kinds.values())
        if failed:  # one camera goes on alone, and with none there is nothing
            assert (set(during), len(during) > 17 * (start_s + FAULT_S - known_s - 0.1)) == (
                ({1}, True) if failed == 1 else (set(), False)
            ), kinds
        end_s = start_s + FAULT_S + REST_S
        assert [faults for time_s, faults in reports if end_s - 0.2 < time_s < end_s - 0.01 and faults] == [], kinds
        resumed = [len(used) for time_s, _, used in outputs if start_s + FAULT_S + 1 < time_s < end_s - 0.01]
        assert (set(resumed), len(resumed) > 37) == ({2}, True), kinds
