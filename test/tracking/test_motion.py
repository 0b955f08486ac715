"""Velocities, odometry and the time to collision."""

import math

import numpy as np
import pytest
from scenes import CAR, LENS, base_at, follow, seen

from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking.track_manager import Observation, TrackManager


def driving(t):
    return base_at(10 * t)


def standing(t):
    return [seen(CAR, 35 - 10 * t, 3)]


def test_without_odometry_velocity_is_relative_and_carries_a_prediction_on():
    frames = follow(CAR, lambda t: [seen(CAR, 30 - 8 * t, 1.4 * t - 3)] if t < 1.5 else [], 1.71)
    (track,) = frames[-1]
    assert (track.sighted, track.ground_velocity) == (False, None)
    assert track.velocity == pytest.approx([-8, 1.4, 0], rel=0.2)
    assert track.position == pytest.approx([16.4, -0.6, 0], abs=0.8)
    assert track.position_covariance[1, 1] > frames[29][0].position_covariance[1, 1]


def test_with_odometry_a_new_track_s_velocity_is_right_at_once():
    (track,) = follow(CAR, standing, pose_at=driving)[1]
    assert track.velocity == pytest.approx([-10, 0, 0], abs=0.1)
    assert track.ground_velocity == pytest.approx([0, 0, 0], abs=0.1)


def test_in_a_bend_ground_velocity_is_the_walker_s_and_velocity_the_change_of_position():
    def pose(t):
        return base_at(4e5, 5e6, 2) @ base_at(20 * math.sin(0.3 * t), 20 - 20 * math.cos(0.3 * t), 0.3 * t)

    def position(t):
        return np.linalg.solve(pose(t), pose(0) @ (24, 7 + 1.3 * t, 0, 1))[:3]

    (track,) = follow(CAR, lambda t: [seen(CAR, *position(t)[:2])], 2.01, pose)[-1]
    assert track.id == 1
    assert track.ground_velocity == pytest.approx([1.3 * math.sin(0.6), 1.3 * math.cos(0.6), 0], abs=0.35)
    assert track.velocity == pytest.approx((position(2.01) - position(1.99)) / 0.02, abs=0.35)


@pytest.mark.parametrize(
    "pose_at",
    [
        lambda t: base_at(10 * t + 0.4 * (t > 0.7)),
        lambda t: base_at(10 * t - 500 * (t > 0.7), 30 * (t > 0.7)),
        lambda t: base_at(0, 0, 0.5 * (t > 0.7)) @ driving(t),
        lambda t: base_at(10 * t + 3 * (0.68 < t < 0.72)),
        lambda t: driving(t) * (math.nan if 0.68 < t < 0.72 else 1),
        lambda t: None if round(t / 0.05) % 2 and t > 0.3 else driving(t),
        lambda t: driving(t) if t < 0.6 else None,
        lambda t: driving(t) if t > 0.9 else None,
    ],
    ids=["a small jump", "a reset", "a turn", "one bad pose", "NaN", "every second", "it goes", "it comes"],
)
def test_odometry_that_jumps_starts_or_stops_gives_no_false_speed(pose_at):
    for frame, (track,) in list(enumerate(follow(CAR, standing, 2, pose_at)))[14:]:
        assert track.id == 1
        assert track.velocity == pytest.approx([-10, 0, 0], abs=1.5)
        assert track.ground_velocity is None or np.abs(track.ground_velocity).max() < 1.5
        assert pose_at(frame * 0.05) is not None or track.ground_velocity is None


@pytest.mark.parametrize("turning", ["the vehicle", "a pan head"])
def test_a_known_turn_keeps_the_ids_of_a_row_of_people(turning):
    manager, ids = TrackManager(TrackingSettings()), set()
    for frame in range(20):
        turn = base_at(0, 0, 0.25 * math.sin(frame / 3))
        true = CameraView(LENS, turn @ CAR.pose)
        view, pose = (CAR, turn) if turning == "the vehicle" else (true, None)
        boxes = [seen(true, 30, index - 2) for index in range(5)]
        detections, tracks = manager.update(Observation(boxes, frame / 5, LENS.size, view, pose))
        ids |= set(enumerate(box.id for box in detections))
    assert ids == {(index, index + 1) for index in range(5)}
    assert max(np.abs(x.velocity if pose is None else x.ground_velocity).max() for x in tracks) < 0.3


@pytest.mark.parametrize("pose_at", [driving, lambda _: None], ids=["odometry", "none"])
@pytest.mark.parametrize(
    ("left", "speed", "width", "expected"),
    [(0.5, 0, 2, 2), (2.5, 0, 2, math.inf), (2.5, 0, 6, 2), (4.5, -1.5, 2, 2), (1, -1.5, 2, math.inf)],
    ids=["in the lane", "beside it", "a wide vehicle", "walks in", "will have crossed"],
)
def test_the_time_to_collision(left, speed, width, expected, pose_at):
    frames = follow(CAR, lambda t: [seen(CAR, 30 - 10 * t, left + speed * t)], 1.01, pose_at, vehicle_width_m=width)
    assert frames[-1][0].time_to_collision_s == pytest.approx(expected, rel=0.1)


def test_nobody_collides_with_a_vehicle_that_they_leave_behind():
    (track,) = follow(CAR, lambda t: [seen(CAR, 8 + 1.4 * t)], pose_at=lambda _: np.eye(4))[-1]
    assert track.time_to_collision_s == math.inf


@pytest.mark.parametrize("pose_at", [lambda _: np.eye(4), lambda _: None], ids=["odometry", "none"])
def test_a_box_that_swelled_and_vanished_does_not_rush_at_the_vehicle(pose_at):
    frames = follow(CAR, lambda t: [seen(CAR, 6.6 - 4 * t)] if t < 0.16 else [], 1.2, pose_at)
    predicted = [track.distance for tracks in frames[4:] for track in tracks]
    assert predicted
    assert min(predicted) > 5.3
    assert frames[-1] == []


@pytest.mark.parametrize(("start", "own_speed", "ego_speed", "height"), [(22, -7, 3, 1.75), (18, 4, 7, 1.3)])
def test_a_cyclist_s_speed_is_not_taken_for_their_height(start, own_speed, ego_speed, height):
    def boxes(t):
        return [seen(CAR, start + (own_speed - ego_speed) * t, 0.3, height)]

    (track,) = follow(CAR, boxes, 1.51, lambda t: base_at(ego_speed * t))[-1]
    assert track.distance == pytest.approx(start + (own_speed - ego_speed) * 1.5, rel=0.1)
    assert track.velocity[0] == pytest.approx(own_speed - ego_speed, rel=0.3)


@pytest.mark.parametrize("side", [1, -1], ids=["left", "right"])
@pytest.mark.parametrize(("outside_m", "collides"), [(0, True), (3, False), (-2, False)])
def test_the_corridor_follows_a_bend(side, outside_m, collides):
    def pose(t):
        return base_at(25 * math.sin(0.32 * t), side * (25 - 25 * math.cos(0.32 * t)), side * 0.32 * t)

    person = (25 + outside_m) * math.sin(0.75), side * (25 - (25 + outside_m) * math.cos(0.75)), 0, 1
    frames = follow(CAR, lambda t: [seen(CAR, *np.linalg.solve(pose(t), person)[:2])], 1.2, pose, track_probability=0)
    expected = [0.75 / 0.32 - 0.05 * frame if collides else math.inf for frame in range(len(frames))]
    assert [track.time_to_collision_s for (track,) in frames[1:]] == pytest.approx(expected[1:], rel=0.1)


@pytest.mark.parametrize("pose_at", [driving, lambda _: None], ids=["odometry", "none"])
def test_the_uncertainty_of_a_prediction_grows(pose_at):
    frames = follow(CAR, lambda t: standing(t) if t < 1.5 else [], 2.0, pose_at)
    predictions = [track for tracks in frames[30:] for track in tracks]
    assert len(predictions) > 4
    assert (np.diff([np.linalg.det(track.position_covariance) for track in predictions]) > 0).all()
    assert (np.diff([track.range_sigma_m for track in predictions]) > 0).all()
