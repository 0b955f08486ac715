"""The two invariants, over seeded mixes of rates, outages, and late, missing and swapped messages.

1. Someone near who is detected in most frames is in the cloud within 0.5 s or three frames, and stays there.
2. Whenever the cloud is withheld, or goes out without the thermal camera, a fault says so.
"""

from itertools import pairwise

import night_scene
import numpy as np
import pytest
from rosbags import rosbag2

from cascade_fusion_ros.base.monitor import Level
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND
from cascade_fusion_ros.messages.outputs import outputs
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD
from cascade_fusion_ros.messages.wire import read_message, standard_types
from cascade_fusion_ros.tools.recordings.bag_source import BagSource
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.summary import summary

from support import EPOCH, _message

RATES_HZ = (0.5, 0.97, 2, 8.7, 60)
GRACE_S = 1.5


class Drive:
    """A shutter, a dropout and a long failure of the thermal camera, each after a calm time."""

    def __init__(self, hz):
        self.hz, self.calm_s = hz, max(0.8, 12 / hz)
        self.shutter = self.calm_s, self.calm_s + 1.0
        self.dropout = self.shutter[1] + self.calm_s, self.shutter[1] + self.calm_s + (1.3 if hz > 1 else 1 / hz)
        self.failure = self.dropout[1] + self.calm_s, self.dropout[1] + self.calm_s + max(2.2, 5 / hz)
        self.end_s = self.failure[1] + self.calm_s
        self.confirmed_s = max(0.5, 3 / hz)

    def messages(self, camera, seed):
        """(arrival, stamp, image) in the order of arrival. The image is None while the thermal camera is out."""
        rng, sent, disturbed = np.random.default_rng(seed), [], 0
        for index in range(int(self.end_s * self.hz)):
            time_s, shown, delay_s = index / self.hz, index, 0.0
            if camera == "thermal" and self.shutter[0] <= time_s < self.shutter[1]:
                shown = int(self.shutter[0] * self.hz) - 1
            out = camera == "thermal" and any(start <= time_s < end for start, end in (self.dropout, self.failure))
            restarting = min(abs(time_s - x) for x in (0, self.dropout[1], self.failure[1])) <= self.confirmed_s
            if not out and not restarting and index > disturbed + 3 and rng.random() < 0.2:
                disturbed, kind = index, rng.choice(["missing", "swapped", "late"])
                if kind == "missing":
                    continue
                delay_s = 1.5 / self.hz + (kind == "late") * rng.uniform(0.3, 0.6)
            if time_s + delay_s < self.end_s and not (delay_s and self.near_outage(time_s, time_s + delay_s)):
                sent.append((time_s + delay_s, time_s, None if out else night_scene.image(camera, shown)))
            elif not delay_s:
                break
        return sorted(sent, key=lambda message: message[0])

    def near_outage(self, start_s, end_s):
        return any(start_s < end and start < end_s for start, end in (self.dropout, self.failure))

    def check(self, clouds):
        """`clouds` has the stamp of each cloud, and the ids of the people in it."""
        before = [ids for time_s, ids in clouds if self.confirmed_s <= time_s < self.failure[0] + GRACE_S - 0.1]
        after = [ids for time_s, ids in clouds if time_s >= self.failure[1] + self.confirmed_s + 1 / self.hz]
        for seen in (before, after):
            assert len(seen) >= 5
            assert len(seen[0]) == 1
            assert all(ids == seen[0] for ids in seen), clouds
        stopped_s = self.failure[0] + GRACE_S + 1 / self.hz + 0.1
        assert not [time_s for time_s, _ in clouds if stopped_s < time_s < self.failure[1]]
        if self.hz > 8:  # Nav2 stops at a hole of 0.5 s
            stamps = [time_s for time_s, _ in clouds if time_s < self.failure[0]]
            assert max(later - earlier for earlier, later in pairwise(stamps)) < 0.5


def cloud_of(result):
    """The ids in the cloud that would be published, or None."""
    for _, data in outputs(result, ["tracks/points"]):
        assert bool(read_message(data, POINT_CLOUD).width) == bool(result.tracks)
        return [track.id for track in result.tracks]
    return None


@pytest.mark.parametrize("hz", RATES_HZ)
@pytest.mark.parametrize("cameras", ["both", "thermal"])
def test_pipeline(hz, cameras):
    drive, pipeline, clouds = Drive(hz), night_scene.pipeline(miss_every=7, cameras=cameras), []
    newest_s = 0
    for _, time_s, thermal in drive.messages("thermal", seed=1):
        result = pipeline.process(night_scene.image("visible", round(time_s * hz)), thermal, time_s)
        newest_s = max(newest_s, time_s)
        if (ids := cloud_of(result)) is not None:
            clouds.append((newest_s, ids))
        else:
            assert result.cloud_withheld
            assert result.cameras["thermal"] != "ok" or result.capture.late
    drive.check(clouds)


@pytest.mark.parametrize("hz", RATES_HZ)
@pytest.mark.parametrize("cameras", [CAMERAS, ("thermal",)], ids=["both", "thermal"])
def test_bag(hz, cameras, tmp_path):
    drive, store = Drive(hz), standard_types()
    rows = [(0, 0, f"/{cameras[0]}/camera_info", None)]
    for seed, camera in enumerate(cameras):
        sent = drive.messages(camera, seed)
        rows += [(log_s, stamp_s, f"/{camera}/image_raw", x) for log_s, stamp_s, x in sent if x is not None]
    with rosbag2.Writer(tmp_path / "bag", version=8) as bag:
        topics = {}
        for log_s, stamp_s, topic, image in sorted(rows, key=lambda row: row[0]):
            message = _message(store, EPOCH + round(stamp_s * SECOND), topic, image, False)
            if topic not in topics:
                topics[topic] = bag.add_connection(topic, message.__msgtype__, typestore=store)
            bag.write(topics[topic], EPOCH + round(log_s * SECOND), store.serialize_cdr(message, message.__msgtype__))

    replay = Replay(BagSource(tmp_path / "bag"), night_scene.parameters(), night_scene.detector(miss_every=7))
    found = [(result.capture.time_s - EPOCH / SECOND, cloud_of(result)) for result, _ in replay.outputs()]
    drive.check([(time_s, ids) for time_s, ids in found if ids is not None])

    errors = [(start, end) for fault, start, end in replay.fault_intervals if fault.level == Level.ERROR]
    assert errors
    assert all(drive.failure[0] - 2.1 / hz < start and end < drive.failure[1] + 2.1 / hz for start, end in errors)
    assert "\nerror" in summary(replay)
    if hz > 8:
        warnings = [(start, end) for fault, start, end in replay.fault_intervals if fault.cause != "out_of_order"]
        for outage in (drive.shutter, drive.dropout):
            assert any(start < np.mean(outage) < end for start, end in warnings)
