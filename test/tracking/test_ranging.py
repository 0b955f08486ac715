import math

import numpy as np
import pytest

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.view import View, camera_pose
from cascade_fusion_ros.tracking.tracks import Tracker

LENS = CameraModel(size=(640, 480), focal=(620, 620), centre=(319.5, 239.5))
NARROW = LENS.model_copy(update={"focal": (1400, 1400)})
BENT = LENS.model_copy(update={"distortion": (-0.3, 0.1)})
CAR = View(LENS, camera_pose(1.4))
BLANK = np.zeros((480, 640, 3), np.uint8)


def seen(view, x, y=0.0, height=1.71, name="person", width=None):
    """The box of an upright cylinder, as far as the image reaches."""
    rim = np.exp(1j * np.linspace(0, 2 * np.pi, 16)) * (width or 0.34 * height) / 2 + complex(x, y)
    points = np.array([(x, y, 0), (x, y, height), *((p.real, p.imag, height / 2) for p in rim)])
    pixels = view.camera.project((points - view.pose[:3, 3]) @ view.pose[:3, :3]) + 0.5
    return Box(name, *np.clip([pixels.min(0), pixels.max(0)], 0, (640, 480)).ravel().tolist(), 0.8)


def follow(view, boxes_at, seconds=1.5):
    tracker = Tracker()
    return [tracker.update(boxes_at(t), t, BLANK, view, 0.25)[1] for t in np.arange(0, seconds, 0.05)]


def holds(track, x, y=0.0):
    error = track.position[:2] - (x, y)
    return error @ np.linalg.solve(track.position_covariance[:2, :2], error) < 5.99


@pytest.mark.parametrize("metres", [5, 10, 20, 40])
@pytest.mark.parametrize("height", [1.62, 1.85])
@pytest.mark.parametrize(
    "view", [CAR, View(BENT, camera_pose(0.5, -0.1)), View(LENS, camera_pose(2.8, 0.25))], ids=["car", "robot", "bus"]
)
def test_adults_are_within_a_tenth(view, height, metres):
    (track,) = follow(view, lambda _: [seen(view, metres, metres / 4, height)])[-1]
    assert track.position == pytest.approx([metres, metres / 4, 0], rel=0.1)
    assert track.size[1] == pytest.approx(height, rel=0.1)
    assert holds(track, metres, metres / 4)


@pytest.mark.parametrize(("metres", "tolerance"), [(5, 0.05), (10, 0.1), (15, 0.15), (40, 0.75)])
@pytest.mark.parametrize("height", [0.9, 1.15])
def test_a_child_is_not_taken_for_a_distant_adult(height, metres, tolerance):
    (track,) = follow(CAR, lambda _: [seen(CAR, metres, 0, height)])[-1]
    assert track.distance == pytest.approx(metres, rel=tolerance)
    assert holds(track, metres)


def test_learning_that_someone_is_a_child_does_not_look_like_speed():
    tracks = [track for (track,) in follow(CAR, lambda _: [seen(CAR, 20, 0, 1.15)])]
    assert tracks[0].distance - tracks[-1].distance > 1
    assert max(np.abs(track.velocity).max() for track in tracks) < 0.01


def test_adults_show_a_badly_measured_pitch_for_the_child_beside_them():
    true = View(LENS, camera_pose(1.4, math.radians(0.6)))
    child, adults = seen(true, 22, 0, 1.15), [seen(true, 25 + 5 * index, 2 * index - 5) for index in (0, 1, 4)]
    alone, together = (
        follow(CAR, lambda _, boxes=boxes: boxes)[-1][0].distance for boxes in ([child], [child, *adults])
    )
    assert together == pytest.approx(22, rel=0.12)
    assert alone > 1.2 * 22


def test_pitching_does_not_swing_the_range():
    def boxes(t):
        return [seen(View(LENS, camera_pose(1.4, math.radians(math.sin(8 * t)))), 30)]

    assert [track.distance for (track,) in follow(CAR, boxes)] == pytest.approx([30] * 30, rel=0.1)


@pytest.mark.parametrize("view", [View(NARROW, camera_pose(1.4)), View(NARROW, camera_pose(0.4))])
@pytest.mark.parametrize("metres", [2, 4, 6])
def test_feet_or_heads_that_the_edge_cuts_off_are_not_trusted(view, metres):
    box = seen(view, metres)
    assert box.top == 0 or box.bottom == 480
    (track,) = follow(view, lambda _: [box])[-1]
    assert track.distance == pytest.approx(metres, rel=0.12)


def test_the_ellipse_reaches_someone_whose_legs_are_behind_a_car():
    box = seen(CAR, 15)
    (track,) = follow(CAR, lambda _: [box._replace(bottom=(box.top + box.bottom) / 2)])[-1]
    assert holds(track, 15)


def test_velocity_is_relative_and_carries_a_prediction_on():
    frames = follow(CAR, lambda t: [seen(CAR, 30 - 8 * t, 1.4 * t - 3)] * int(t < 1.5), 2.01)
    (track,) = frames[-1]
    assert not track.sighted
    assert track.velocity == pytest.approx([-8, 1.4, 0], rel=0.08)
    assert track.position == pytest.approx([14, -0.2, 0], abs=0.6)
    assert track.position_covariance[1, 1] > 3 * frames[29][0].position_covariance[1, 1]


def test_a_camera_at_the_rear_reports_in_the_base_frame():
    pose = np.diag([-1.0, -1, 1, 1]) @ camera_pose(1.0, 0.1)
    pose[:2, 3] = -1.2, 0.3
    (track,) = follow(View(LENS, pose), lambda _: [seen(View(LENS, pose), -9, 2)])[-1]
    assert track.position == pytest.approx([-9, 2, 0], abs=0.2)


@pytest.mark.parametrize("pose", [None, camera_pose(0)])
def test_without_the_ground_height_alone_tells_and_leaves_room_for_a_child(pose):
    boxes = [seen(CAR, 12, 3), seen(CAR, 12, 0, 1.15), seen(CAR, 12, -3, name="car")]
    adult, child, car = follow(View(LENS, pose), lambda _: boxes)[-1]
    assert adult.position == pytest.approx([12, 3, -1.4], rel=0.03)
    assert holds(child, 12)
    assert car.position is None


def test_other_classes_are_ranged_by_their_foot_point_alone():
    boxes = [seen(CAR, 8, 2, 0.5, "dog"), seen(CAR, 20, -3, 3.2, "truck"), Box("traffic light", 300, 80, 310, 110)]
    dog, truck, light = follow(CAR, lambda _: boxes)[-1]
    assert [*dog.position, *truck.position] == pytest.approx([8, 2, 0, 20, -3, 0], rel=0.02)
    assert light.position is None
