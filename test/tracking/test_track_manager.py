import math
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import CAR, follow, seen

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.poses import pose
from cascade_fusion_ros.tools.recordings.synthetic import drive_view
from cascade_fusion_ros.tracking.track_manager import EXPIRY_S, MAX_TRACKS, Observation, TrackManager

BLANK = np.zeros((480, 640, 3), np.uint8)
_COARSE = np.random.default_rng(0).integers(0, 255, (24, 70, 3), np.uint8)
WORLD = cv2.resize(_COARSE, (2100, 720), interpolation=cv2.INTER_CUBIC)


def person(x, score=0.8, height=60, top=210, name="person"):
    return Box(name, x, top, x + height / 3, top + height, score)


def manager(**settings):
    return TrackManager(TrackingSettings(**settings))


def step(tracker, time_s, *boxes, image=BLANK, view=None):
    return tracker.update(Observation(boxes, time_s, image.shape[1::-1], view, None, image))


def tracked(x=300, **options):
    tracker = manager()
    for frame in range(10):
        step(tracker, frame / 25, person(x), **options)
    return tracker


def test_confident_boxes_come_back_at_once_in_their_order_and_weak_ones_start_nothing():
    boxes = [person(100, 0.25), person(200, manager().min_score), person(300, 0.9)]
    detections, tracks = step(manager(track_probability=0), 0, *boxes)
    assert detections == [boxes[0]._replace(id=1), boxes[2]._replace(id=2)]
    assert [(track.id, track.score) for track in tracks] == [(1, 0.25), (2, 0.9)]
    assert all(track.sighted and track.position is None and track.distance is None for track in tracks)


def test_a_weak_box_continues_a_track_only_where_it_lies_on_it():
    tracker = tracked()
    for frame in range(10, 14):
        detections, (track,) = step(tracker, frame / 25, person(300, 0.12))
        assert (detections, track.id, track.sighted, track.score) == ([], 1, True, 0.12)
    assert not step(tracker, 0.56, person(312, 0.12))[1][0].sighted


def confirmed_at_s(box, period, **settings):
    tracker = manager(**settings)
    return next((time_s for time_s in np.arange(0, 3, period) if step(tracker, time_s, box).tracks), math.inf)


@pytest.mark.parametrize("period", [1 / 60, 1 / 30, 1 / 9, 0.5, 2])
@pytest.mark.parametrize(("threshold", "score"), [(0.25, 0.8), (0.25, 0.99), (0.7, 0.85)])
def test_a_confident_near_person_is_confirmed_at_once_but_not_by_one_detection(threshold, score, period):
    assert period <= confirmed_at_s(person(300, score, 200), period, score_threshold=threshold) <= max(period, 0.05)


def test_a_faint_person_takes_the_same_time_at_any_rate():
    slow, fast = (confirmed_at_s(person(300, 0.47), period) for period in (1 / 9, 1 / 30))
    assert 0.3 < fast == pytest.approx(slow, abs=1 / 9)
    assert confirmed_at_s(person(300, 0.47), 1 / 30, track_probability=0.7) < fast
    assert confirmed_at_s(person(300, 0.47), 1 / 30, track_probability=0.99) > 2 * fast


@pytest.mark.parametrize("period", [1 / 60, 1 / 9, 1])
@pytest.mark.parametrize("height", [20, 40, 80, 200])
def test_a_steady_weak_score_never_adds_up_to_a_track(period, height):
    tracker, rng = manager(), np.random.default_rng(0)
    scores = rng.uniform(0.25, 0.34, 250)
    assert not any(step(tracker, i * period, person(300, score, height)).tracks for i, score in enumerate(scores))


def test_a_confirmed_person_stays_through_weak_detections():
    tracker = tracked()
    assert all(step(tracker, 0.4 + frame / 25, person(300, 0.28)).tracks for frame in range(100))


@pytest.mark.parametrize("rate_hz", [0.5, 0.97, 2, 4, 6, 8.7, 30, 60])
@pytest.mark.parametrize(("height", "score"), [(200, 0.6), (110, 0.8)])
@pytest.mark.parametrize("pattern", ["1", "110", "101", "011", "11100"])
def test_someone_near_who_is_detected_in_most_frames_is_soon_confirmed_and_stays(rate_hz, height, score, pattern):
    tracker, rng = manager(), np.random.default_rng(0)
    for frame in range(45):
        box = person(300 + 20 * math.sin(frame / rate_hz) + rng.normal(0, 2), score, height)
        tracks = step(tracker, frame / rate_hz, *[box] * int(pattern[frame % len(pattern)])).tracks
        if frame >= max(2, 0.5 * rate_hz):
            assert [track.id for track in tracks] == [1]


@pytest.mark.parametrize(("score", "every"), [(0.45, 2), (0.6, 3)])
def test_someone_near_who_is_detected_now_and_then_is_confirmed_within_a_second(score, every):
    tracker, box = manager(), person(300, score, 200)
    counts = [len(step(tracker, frame / 10, *[box] * (frame % every == 0)).tracks) for frame in range(40)]
    assert counts[10:] == [1] * 30


@pytest.mark.parametrize("period", [0.5, 2, 10])
def test_at_a_low_rate_one_confident_detection_is_enough(period):
    tracker = manager()
    step(tracker, 0)
    assert len(step(tracker, period, person(300)).tracks) == 1


def test_a_slow_camera_may_lose_two_frames_in_a_row():
    tracker = manager()
    assert [step(tracker, time_s, person(300)).detections[0].id for time_s in (0, 2, 4, 10, 17)] == [1, 1, 1, 1, 2]


def test_weak_boxes_after_one_false_alarm_never_become_a_track():
    tracker, rng = manager(), np.random.default_rng(0)
    scores = [0.6, *rng.uniform(0.1, 0.33, 150)]
    assert not any(step(tracker, frame / 30, person(300, score)).tracks for frame, score in enumerate(scores))


def test_a_prediction_says_so_and_fades_but_the_id_is_kept_for_a_second():
    tracker = tracked()
    (early,), (late,) = (step(tracker, time_s).tracks for time_s in (0.4, 0.5))
    assert (late.sighted, late.unseen_s) == (False, pytest.approx(0.14))
    assert 0.9 <= late.probability <= early.probability
    assert [step(tracker, time_s).tracks for time_s in np.arange(0.6, 1.3, 0.1)][-1] == []
    assert step(tracker, 0.36 + EXPIRY_S - 0.01, person(300)).detections[0].id == 1


def test_an_id_expires():
    tracker = tracked()
    for time_s in (0.5, 0.8, 0.36 + EXPIRY_S + 0.01):
        step(tracker, time_s)
    assert step(tracker, 1.4, person(300)).detections[0].id == 2


def test_a_single_false_detection_is_not_predicted_even_if_every_track_is_asked_for():
    tracker = manager(track_probability=0)
    step(tracker, 0, person(300))
    assert step(tracker, 0.04) == ([], [])


def test_someone_who_walks_out_of_the_image_is_not_predicted():
    tracker = manager()
    for frame in range(20):
        step(tracker, frame / 25, person(57 - 3 * frame))
    assert step(tracker, 0.88).tracks == []


@pytest.mark.parametrize("second", [person(304, 0.8, height=30), person(290, 0.35, height=110, top=190)])
def test_a_second_box_on_one_person_is_no_second_person(second):
    tracker = manager()
    for frame in range(1, 40):
        detections, tracks = step(tracker, frame / 25, person(300, 0.9), second)
        assert ([box.id for box in detections], [track.id for track in tracks]) == ([1, 2], [1][: frame - 1])


@pytest.mark.parametrize("turns", range(4))
def test_a_child_in_front_of_an_adult_is_a_person_of_their_own_however_the_camera_is_rolled(turns):
    sin, cos = math.sin(-turns * math.pi / 2), math.cos(-turns * math.pi / 2)
    view = CAR._replace(base_from_camera=CAR.pose @ pose(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])))
    *_, tracks = follow(view, lambda time_s: [seen(view, 16.5), seen(view, 14, height=1.1)][: 1 + (time_s > 0.4)], 0.6)
    assert [track.id for track in tracks] == [1, 2]


def test_someone_who_steps_in_front_of_a_distant_person_is_confirmed():
    tracker = tracked()
    frames = [step(tracker, time_s, person(300, 0.9), person(270, 0.8, 200, 190)) for time_s in (0.4, 0.44)]
    assert [track.id for track in frames[-1].tracks] == [1, 2]


@pytest.mark.parametrize("period", [0.033, 0.11, 0.2])
def test_people_who_cross_keep_their_ids_through_an_occlusion_at_uneven_times(period):
    tracker, rng, ids = manager(), np.random.default_rng(1), set()
    times = np.cumsum(rng.uniform(0.3, 1.7, int(3 / period)) * period)
    for time_s in times:
        boxes = [person(230 + 50 * time_s + rng.normal()), person(380 - 50 * time_s + rng.normal(), height=56)]
        hidden = 1.2 < time_s < 1.8
        ids |= set(enumerate(box.id for box in step(tracker, time_s, *boxes[: 2 - hidden])[0]))
    assert ids == {(0, 1), (1, 2)}


def test_a_row_of_small_people_keep_their_ids_while_the_camera_jerks_and_they_are_hidden():
    tracker, rng, x, y, ids = manager(), np.random.default_rng(2), 600, 120, set()
    for frame in range(50):
        x, y = x + int(rng.integers(-20, 25)), 120 + int(rng.integers(-12, 12))
        boxes = [person(950 + 18 * index - x, height=27, top=340 - y) for index in range(4) if not 20 <= frame < 33]
        detections, _ = step(tracker, frame / 25, *boxes, image=WORLD[y : y + 480, x : x + 640])
        ids |= set(enumerate(box.id for box in detections))
    assert ids == {(index, index + 1) for index in range(4)}


@pytest.mark.parametrize("after", [BLANK, 255 - WORLD[:480, :640], WORLD[200:680, 900:1540]])
def test_a_image_that_changes_as_a_camera_fails_moves_no_track(after):
    tracker = tracked(image=WORLD[:480, :640])
    assert [track.id for track in step(tracker, 0.4, person(300), image=after)[1]] == [1]


@pytest.mark.parametrize("size", [(320, 240), (1920, 1080)])
def test_another_image_size_keeps_the_id_and_the_range(size):
    tracker, view = tracked(view=drive_view()), drive_view()
    before = step(tracker, 0.4, person(300), view=view)[1][0]
    box = Box("person", *np.multiply(person(300)[1:5], size * 2) / ((640, 480) * 2), 0.8)
    (after,) = step(tracker, 0.44, box, image=cv2.resize(BLANK, size), view=view)[1]
    assert (after.id, after.distance) == (1, pytest.approx(before.distance, rel=0.02))


@pytest.mark.parametrize("time_s", [-5, 5, math.nan, None])
def test_a_jump_in_time_or_a_reset_starts_afresh_with_new_ids(time_s):
    tracker = tracked()
    if time_s is None:
        tracker.reset()
    assert [box.id for box in step(tracker, time_s or 0.4, person(300)).detections] == [2]


def test_classes_do_not_share_tracks():
    tracker = tracked()
    *_, (_, tracks) = (step(tracker, time_s, person(300, name="dog")) for time_s in (0.4, 0.44))
    assert [(track.id, track.name, track.sighted) for track in tracks] == [(1, "person", False), (2, "dog", True)]


def test_positions_come_and_go_with_the_view():
    tracker = tracked()
    assert step(tracker, 0.4, person(300), view=drive_view())[1][0].distance == pytest.approx(18, rel=0.1)
    assert step(tracker, 0.44, person(300))[1][0].position is None


def test_thousands_of_boxes_take_bounded_memory_and_the_best_are_tracked():
    tracker, rng = manager(), np.random.default_rng(3)
    tracemalloc.start()
    for frame in range(4):
        boxes = [person(x, score, top=y) for x, y, score in rng.uniform(0.3, (600, 400, 1), (5000, 3)).tolist()]
        detections, tracks = step(tracker, frame / 25, *boxes, view=drive_view())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert (len(detections), len(tracks) <= 2 * MAX_TRACKS) == (5000, True)
    assert [box.id is not None for box in sorted(detections, key=lambda box: -box.score)] == [True] * 500 + [
        False
    ] * 4500


_PIXELS = st.floats(-50, 700, width=32) | st.sampled_from([0, 480, 640, math.nan, math.inf])
_BOXES = st.builds(Box, st.sampled_from(["person", "car"]), _PIXELS, _PIXELS, _PIXELS, _PIXELS, st.floats(0, 1))


@settings(max_examples=40)
@given(st.lists(_BOXES, max_size=12), st.lists(st.floats(-0.1, 0.6), min_size=4, max_size=8), st.booleans())
@pytest.mark.filterwarnings("error")
def test_any_boxes_give_unique_ids_and_finite_positions(boxes, gaps, posed):
    tracker, view = (
        manager(track_probability=0),
        drive_view() if posed else drive_view()._replace(base_from_camera=None),
    )
    for frame, time_s in enumerate(np.cumsum(gaps)):
        detections, tracks = step(tracker, time_s, *boxes[frame // 4 :], view=view)
        assert len(detections) == sum(box.score >= 0.25 for box in boxes[frame // 4 :])
        assert len({track.id for track in tracks}) == len(tracks)
        for track in tracks:
            if track.position is not None:
                assert np.isfinite([*track.position, *track.velocity, *track.size, *track.box[1:5]]).all()
                assert (np.diag(track.position_covariance) > 0).all()
