"""Ranges from a lidar, through the public `Tracker`. Run with -s to see the figures on KITTI."""

import numpy as np
import pytest
from scenes import CAR, LENS, base_at, holds, seen

from cascade_fusion_ros import Tracker
from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.view import CameraView, camera_pose
from cascade_fusion_ros.tracking.track_manager import Observation, TrackManager

from support import shared

CAMERA = {"camera_matrix": [[620, 0, 319.5], [0, 620, 239.5], [0, 0, 1]], "size": (640, 480), "camera_height_m": 1.4}
AZIMUTHS, ELEVATIONS = (x.ravel() for x in np.meshgrid(np.radians(np.r_[-30:30:0.2]), np.radians(np.r_[-15:8:0.5])))


def body(x, y=0.0, height=1.71):
    return x - 0.07, y, 0.3 * height, height


def scan(*boards):
    """What a lidar at the camera sees of the road, a far wall, and upright boards given as x, y, width and height."""
    rays = np.column_stack([np.ones_like(AZIMUTHS), np.tan(AZIMUTHS), np.tan(ELEVATIONS) / np.cos(AZIMUTHS)])
    depth = np.minimum(1.4 / np.maximum(-rays[:, 2], 1e-9), 60)
    for x, y, width, height in boards:
        hit = (np.abs(rays[:, 1] * x - y) < width / 2) & (1.4 + rays[:, 2] * x < height)
        depth = np.where(hit, np.minimum(depth, x), depth)
    return rays * depth[:, None] + (0, 0, 1.4)


def run(box_at, points_at, frames=10, speed=0.0):
    """The first track in each frame, at 10 Hz."""
    tracker = Tracker(**CAMERA, track_probability=0)
    times = np.arange(frames) / 10
    return [tracker.update([box_at(t)[1:6]], t, base_at(speed * t), points_at(t))[0] for t in times]


@pytest.mark.parametrize("hidden_to", [0, 0.55, 0.8])
def test_a_child_behind_a_parked_car_is_ranged_from_the_first_frame(hidden_to):
    box = seen(CAR, 11.5, -2, 1.15 - hidden_to, width=0.41, z=hidden_to)
    points = scan(body(11.5, -2, 1.15), (9.5, -2, 4, 0.25 + 0.83 * hidden_to if hidden_to else 0), (25, 0, 30, 5))
    for track in run(lambda _: box, lambda _: points):
        assert track.position[:2] == pytest.approx([11.5, -2], abs=0.2)
        assert (track.range_source, track.range_sigma_m < 0.3, track.nearer_m < 0.5) == ("lidar", True, True)


def test_a_lidar_gives_the_speed_of_someone_whose_boxes_are_noisy():
    rng = np.random.default_rng(0)

    def box_at(t):
        return seen(CAR, 25 - 6.5 * t, 1, 1.71 * rng.normal(1, 0.08), width=0.62)

    tracks = run(box_at, lambda t: scan(body(25 - 6.5 * t, 1)), 20, speed=5)
    assert [track.position[0] for track in tracks] == pytest.approx(25 - 0.65 * np.arange(20), abs=0.3)
    assert tracks[-1].ground_velocity[0] == pytest.approx(-1.5, abs=0.3)


def test_without_points_the_range_falls_back_smoothly_and_its_uncertainty_grows():
    points = scan(body(25, 0, 1.1))
    tracks = run(lambda _: seen(CAR, 25, 0, 1.1), lambda t: points if t < 1 else None, 40)
    assert [track.range_source for track in tracks] == ["lidar"] * 10 + ["camera"] * 30
    assert np.abs(np.diff([track.distance for track in tracks])).max() < 0.1
    assert (np.diff([track.range_sigma_m for track in tracks[9:]]) > 0).all()
    assert all(holds(track, 25) and abs(track.velocity[0]) < 0.5 for track in tracks)
    assert tracks[-1].range_sigma_m > 1


def test_a_lidar_that_starts_corrects_the_range_without_a_false_speed():
    points = scan(body(30, 0, 1.1))
    tracks = run(lambda _: seen(CAR, 30, 0, 1.1), lambda t: points if t > 0.95 else None, 20)
    assert tracks[9].distance > 35
    assert all(abs(track.distance - 30) < 0.2 and abs(track.velocity[0]) < 0.3 for track in tracks[10:])


def test_one_wrong_scan_is_ignored_and_a_lasting_change_is_believed():
    right, wrong = scan(body(15)), scan(body(11))
    tracks = run(lambda _: seen(CAR, 15), lambda t: wrong if 0.95 < t < 1.05 else right, 15)
    assert [track.distance for track in tracks] == pytest.approx([15] * 15, abs=0.2)
    tracks = run(lambda _: seen(CAR, 15), lambda t: wrong if t < 0.95 else right, 20)
    assert all(abs(track.distance - 15) < 0.2 and abs(track.velocity[0]) < 0.3 for track in tracks[14:])


@pytest.mark.parametrize(
    ("y", "points"),
    [
        (0, scan()),
        (0, scan((20, 0, 30, 5))),
        (0, np.empty((0, 3))),
        (0, []),
        (0, np.full((9, 3), np.nan)),
        (0, np.array([[np.inf, 0, 1], [1e300, -1e300, 1], [10, 0, np.inf], [0, 0, 0], [-10, 0, 1.2], [0.8, 0, 1.4]])),
        (5.1, scan(body(13, 6.6))),
    ],
    ids=["the road", "a wall behind", "no rows", "an empty list", "NaN", "absurd", "cut by the image's side"],
)
def test_points_that_say_nothing_of_the_person_leave_the_camera_s_range(y, points):
    with_points, without = (run(lambda _: seen(CAR, 10, y), lambda _, p=p: p, 3)[-1] for p in (points, None))
    assert (with_points.range_source, with_points.distance) == ("camera", without.distance)


def test_a_rear_camera_ranges_an_object_of_another_class():
    half_turn = np.diag([-1.0, -1, 1, 1])
    view, manager = CameraView(LENS, half_turn @ CAR.pose), TrackManager(TrackingSettings(track_probability=0))
    points = scan((20, 0, 0.5, 3.5)) @ half_turn[:3, :3]
    box = Box("traffic light", *seen(view, -20, 0, 1, width=0.5, z=2.5)[1:6])
    (track,) = manager.update(Observation([box], 0, LENS.size, view, points=points)).tracks
    assert track.position[:2] == pytest.approx([-20, 0], abs=0.2)


def test_real_scans_with_jittered_boxes():
    rng, ratios = np.random.default_rng(0), {False: [], True: []}
    for path in sorted(shared("data/kitti/lidar").glob("*.npz")):
        data = dict(np.load(path))
        base_from_lidar, people = camera_pose(1.65) @ data["camera_from_lidar"], data["people"]
        points = data["points"] / 100 @ base_from_lidar[:3, :3].T + base_from_lidar[:3, 3]
        size = tuple(data["size"].tolist())
        tracker = Tracker(data["camera_matrix"], size, camera_height_m=1.65, track_probability=0)
        for *corners, truncated, occluded, x, _, z in people.tolist():
            for _ in range(0 if truncated else 20):
                extents = np.tile(np.subtract(corners[2:], corners[:2]), 2)
                box = np.clip(corners + rng.normal(0, 0.08, 4) * extents, 0, size * 2)
                tracker.reset()
                (track,) = tracker.update([[*box, 0.9]], 0, points=points)
                ratios[occluded > 0].append(track.distance / np.hypot(x, z))
    in_full_view, partly_hidden = (np.mean(np.abs(np.array(ratios[key]) - 1) <= 0.1) for key in (False, True))
    too_far = np.mean(np.array(ratios[False] + ratios[True]) > 1.2)
    print(f"within 10%: {in_full_view:.1%} in full view, {partly_hidden:.1%} partly hidden; too far: {too_far:.1%}")
    assert in_full_view >= 0.97
    assert partly_hidden >= 0.8
    assert too_far <= 0.02


def test_without_odometry_the_covariance_covers_the_travel_between_scan_and_image():
    tracker = Tracker(**CAMERA)
    for frame in range(15):
        tracks = tracker.update([seen(CAR, 30 - frame)[1:6]], frame / 10, points=scan(body(30.8 - frame)))
    assert (tracks[0].range_source, holds(tracks[0], 16)) == ("lidar", True)
    assert tracks[0].nearest_position[0] < 16.1
