import math

import numpy as np
import pytest
from scenes import CAR, LENS, base_at, follow, holds, seen

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.view import CameraView, camera_pose
from cascade_fusion_ros.tracking.track_manager import Observation, TrackManager

NARROW = LENS.model_copy(update={"focal": (1400, 1400)})
BENT = LENS.model_copy(update={"distortion": (-0.3, 0.1)})


@pytest.mark.parametrize("metres", [5, 15, 30])
@pytest.mark.parametrize("height", [1.62, 1.85])
@pytest.mark.parametrize(
    "view",
    [CAR, CameraView(BENT, camera_pose(0.5, -0.1)), CameraView(LENS, camera_pose(2.8, 0.25))],
    ids=["car", "robot", "bus"],
)
def test_adults_are_ranged_within_ten_percent(view, height, metres):
    (track,) = follow(view, lambda _: [seen(view, metres, metres / 4, height)])[-1]
    assert track.position == pytest.approx([metres, metres / 4, 0], rel=0.1)
    assert track.size[1] == pytest.approx(height, rel=0.1)
    assert holds(track, metres, metres / 4)


@pytest.mark.parametrize(("metres", "tolerance"), [(5, 0.05), (10, 0.1), (15, 0.2)])
@pytest.mark.parametrize("height", [0.9, 1.15])
def test_a_child_is_not_taken_for_a_distant_adult(height, metres, tolerance):
    (track,) = follow(CAR, lambda _: [seen(CAR, metres, 0, height)])[-1]
    assert track.distance == pytest.approx(metres, rel=tolerance)
    assert holds(track, metres)


@pytest.mark.parametrize("metres", [25, 40])
@pytest.mark.parametrize("height", [0.9, 1.15])
def test_the_near_end_covers_a_distant_child_whom_the_ground_cannot_tell_from_an_adult(height, metres):
    (track,) = follow(CAR, lambda _: [seen(CAR, metres, 0, height)])[-1]
    assert track.nearest_position[0] == pytest.approx(metres, rel=0.15)
    assert holds(track, metres)


@pytest.mark.parametrize(("height", "hidden_to"), [(1.15, 0.8), (1.15, 0.55), (1.25, 0.4), (1.72, 0.5), (1.72, 1.1)])
def test_the_near_end_covers_someone_behind_a_parked_car(height, hidden_to):
    def boxes(t):
        return [seen(CAR, 12 - 5 * t, -2, height - hidden_to, width=0.36 * height, z=hidden_to)]

    frames = follow(CAR, boxes, 0.7, lambda t: base_at(5 * t), track_probability=0)
    ratios = [track.nearest_position[0] / (12 - 0.25 * frame) for frame, (track,) in enumerate(frames)]
    assert 0.6 < min(ratios) < max(ratios) < 1.2


@pytest.mark.parametrize("height", [1.6, 1.8])
def test_a_walker_in_mid_stride_is_not_taken_for_someone_half_hidden(height):
    (track,) = follow(CAR, lambda _: [seen(CAR, 7.3, 0, height, width=0.6 * height)])[-1]
    assert track.distance == pytest.approx(7.3, rel=0.2)


def test_a_noisy_detector_widens_the_covariance():
    def sigma(jitter):
        rng = np.random.default_rng(0)
        frames = follow(CAR, lambda _: [seen(CAR, 10, 0, 1.71 * rng.normal(1, jitter), width=0.62)], 5)
        return frames[-1][0].range_sigma_m

    assert sigma(0.08) > 1.5 * sigma(0.01)


def test_learning_that_someone_is_a_child_does_not_look_like_speed():
    tracks = [track for (track,) in follow(CAR, lambda _: [seen(CAR, 20, 0, 1.15)], track_probability=0)]
    assert tracks[0].distance - tracks[-1].distance > 1
    assert max(np.abs(track.velocity).max() for track in tracks) < 0.01


def test_adults_show_a_badly_measured_pitch_for_the_child_beside_them():
    true = CameraView(LENS, camera_pose(1.4, math.radians(0.6)))
    child, adults = seen(true, 22, 0, 1.15), [seen(true, 25 + 5 * index, 2 * index - 5) for index in (0, 1, 4)]
    alone, together = (
        follow(CAR, lambda _, boxes=boxes: boxes)[-1][0].distance for boxes in ([child], [child, *adults])
    )
    assert together == pytest.approx(22, rel=0.12)
    assert alone > 1.2 * 22


def test_pitching_does_not_swing_the_range():
    def boxes(t):
        return [seen(CameraView(LENS, camera_pose(1.4, math.radians(math.sin(8 * t)))), 30)]

    assert [track.distance for (track,) in follow(CAR, boxes, track_probability=0)] == pytest.approx([30] * 30, rel=0.1)


@pytest.mark.parametrize("view", [CameraView(NARROW, camera_pose(1.4)), CameraView(NARROW, camera_pose(0.4))])
@pytest.mark.parametrize("metres", [2, 4, 6])
def test_feet_or_heads_that_the_edge_cuts_off_are_not_trusted(view, metres):
    box = seen(view, metres)
    assert box.top == 0 or box.bottom == 480
    (track,) = follow(view, lambda _: [box])[-1]
    assert track.distance == pytest.approx(metres, rel=0.12)


@pytest.mark.parametrize("mask", ["", "0,0.83 1,0.83 1,1 0,1"])
@pytest.mark.parametrize("lowest", [480, 474, 400], ids=["the edge", "short of it", "a bonnet"])
@pytest.mark.parametrize("speed", [1.5, 5])
def test_driving_up_to_someone_whose_feet_go_out_of_sight(speed, lowest, mask):
    def boxes(t):
        box = seen(CAR, 9 - speed * t)
        return [box._replace(bottom=min(box.bottom, lowest))]

    frames = follow(CAR, boxes, 7.9 / speed, mask=mask if lowest == 400 else "")
    for frame, (track,) in list(enumerate(frames))[10:]:
        metres = 9 - speed * frame * 0.05
        assert track.distance == pytest.approx(metres, rel=0.2, abs=0.5)
        assert track.velocity[0] < 0


def test_a_near_walker_s_stride_is_not_taken_for_hidden_feet():
    def boxes(t):
        return [seen(CAR, 5, 1.2 * t - 1.8, width=0.7 + 0.2 * math.sin(12 * t))]

    assert [track.distance for (track,) in follow(CAR, boxes, 3)[1:]] == pytest.approx([5] * 59, rel=0.15)


@pytest.mark.parametrize(("heights", "pose"), [((1.71, 1.0), None), ((1.0, 1.71), np.eye(4))], ids=["down", "up"])
def test_someone_who_crouches_or_rises_stays_where_they_are(heights, pose):
    frames = follow(CAR, lambda t: [seen(CAR, 10, 0, np.interp(t, (1.5, 2.1), heights), width=0.62)], 4, lambda _: pose)
    for (track,) in frames[25:]:
        assert 8 < track.distance < 11.5  # someone who is first seen crouching may be a child behind a wall
        assert abs(track.velocity[0]) < 1.5


def test_someone_who_lies_on_the_road_is_ranged_by_the_ground():
    (track,) = follow(CAR, lambda _: [Box("person", 267, 305, 373, 327, 0.85)])[-1]
    assert track.distance == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("from_s", [0, 1])
@pytest.mark.parametrize("metres", [8, 15])
def test_legs_behind_a_wall_do_not_put_someone_farther(metres, from_s):
    box = seen(CAR, metres)
    half = box._replace(bottom=(box.top + box.bottom) / 2)
    track = follow(CAR, lambda t: [box if t < from_s else half], 2.5)[-1][-1]
    assert track.distance < 1.3 * metres
    assert track.nearest_position[0] < metres
    assert holds(track, metres)


@pytest.mark.parametrize(("metres", "grade"), [(8, 0.1), (20, 0.08), (15, -0.04), (15, -0.08)])
def test_the_ellipse_holds_someone_on_a_hill(metres, grade):
    (track,) = follow(CAR, lambda _: [seen(CAR, metres, z=grade * (metres - 3))])[-1]
    assert holds(track, metres)
    assert track.distance < 1.1 * metres


def test_the_tilt_follows_the_road_and_fades_without_people():
    manager, tilts = TrackManager(TrackingSettings()), []
    for time_s in np.arange(0, 15, 0.1):
        true = CameraView(LENS, camera_pose(1.4, math.radians(np.interp(time_s, (4, 5), (2, -1.5)))))
        boxes = [seen(true, 10 + 4 * index, 3 - 3 * index) for index in range(3) if time_s < 10]
        manager.update(Observation(boxes, time_s, LENS.size, CAR))
        tilts.append(math.degrees(manager.tilt_rad))
    assert [tilts[39], tilts[99], tilts[-1]] == pytest.approx([2, -1.5, 0], abs=0.4)


@pytest.mark.parametrize("turns", [1, 2, 3])
@pytest.mark.parametrize("metres", [2.5, 12])
def test_a_rig_on_its_side_or_upside_down_ranges_as_an_upright_one(metres, turns):
    square = CameraModel(size=(480, 480), focal=(620, 620), centre=(239.5, 239.5))
    roll = np.linalg.matrix_power([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], turns)
    (level,), (rolled,) = (
        follow(view, lambda t, view=view: [seen(view, metres + 3 - 2 * t, 0.3)])[-1]
        for view in (CameraView(square, CAR.pose), CameraView(square, CAR.pose @ roll))
    )
    assert [*rolled.position, *rolled.velocity] == pytest.approx([*level.position, *level.velocity], abs=0.01)


def test_a_camera_at_the_rear_reports_in_the_base_frame():
    pose = np.diag([-1.0, -1, 1, 1]) @ camera_pose(1.0, 0.1)
    pose[:2, 3] = -1.2, 0.3
    (track,) = follow(CameraView(LENS, pose), lambda _: [seen(CameraView(LENS, pose), -9, 2)])[-1]
    assert track.position == pytest.approx([-9, 2, 0], abs=0.2)


@pytest.mark.parametrize("pose", [None, camera_pose(0)])
def test_without_the_ground_height_alone_tells_and_leaves_room_for_a_child(pose):
    boxes = [seen(CAR, 12, 3), seen(CAR, 12, 0, 1.15), seen(CAR, 12, -3, name="car")]
    adult, child, car = follow(CameraView(LENS, pose), lambda _: boxes)[-1]
    assert adult.position == pytest.approx([12, 3, -1.4], rel=0.07)
    assert holds(child, 12)
    assert car.position is None


def test_other_classes_are_ranged_by_their_foot_point_alone():
    boxes = [seen(CAR, 8, 2, 0.5, "dog"), seen(CAR, 20, -3, 3.2, "truck"), Box("traffic light", 300, 80, 310, 110)]
    dog, truck, light = follow(CAR, lambda _: boxes)[-1]
    assert [*dog.position, *truck.position] == pytest.approx([8, 2, 0, 20, -3, 0], rel=0.02)
    assert light.position is None
