import math
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.recordings.synthetic import drive_view
from cascade_fusion_ros.tracking.tracks import EXPIRY_S, MAX_TRACKS, Tracker, weak_score

from support import shared

BLANK = np.zeros((480, 640, 3), np.uint8)
_COARSE = np.random.default_rng(0).integers(0, 255, (24, 70, 3), np.uint8)
WORLD = cv2.resize(_COARSE, (2100, 720), interpolation=cv2.INTER_CUBIC)


def person(x, score=0.8, height=60, top=210, name="person"):
    return Box(name, x, top, x + height / 3, top + height, score)


def step(tracker, time_s, *boxes, image=BLANK, view=None):
    return tracker.update(list(boxes), time_s, image, view, 0.25)


def followed(x=300, **options):
    tracker = Tracker()
    for frame in range(10):
        step(tracker, frame / 25, person(x), **options)
    return tracker


def test_strong_boxes_come_back_at_once_in_their_order_and_weak_ones_start_nothing():
    boxes = [person(100, 0.25), person(200, weak_score(0.25)), person(300, 0.9)]
    strong, tracks = step(Tracker(), 0, *boxes)
    assert strong == [boxes[0]._replace(id=1), boxes[2]._replace(id=2)] == [track.box for track in tracks]
    assert all(track.sighted and track.position is None and track.distance is None for track in tracks)


def test_a_weak_box_continues_a_track_only_where_it_lies_on_it():
    tracker = followed()
    for frame in range(10, 60):
        strong, (track,) = step(tracker, frame / 25, person(300, 0.12))
        assert (strong, track.id, track.sighted, track.score) == ([], 1, True, 0.12)
    step(tracker, 3)
    assert not step(tracker, 3.04, person(322, 0.12))[1][0].sighted


def test_a_prediction_says_so_and_expires():
    tracker = followed()
    (track,) = step(tracker, 0.36 + EXPIRY_S - 0.01)[1]
    assert (track.sighted, track.unseen_s) == (False, pytest.approx(EXPIRY_S - 0.01))
    assert step(tracker, 0.36 + EXPIRY_S + 0.01) == ([], [])


def test_a_single_false_detection_is_not_predicted():
    tracker = Tracker()
    step(tracker, 0, person(300))
    assert step(tracker, 0.04) == ([], [])


def test_a_second_box_on_one_person_is_not_predicted():
    tracker = Tracker()
    for frame in range(10):
        assert len(step(tracker, frame / 25, person(300, 0.9), person(304, 0.3, height=25))[1]) == 2
    assert [track.id for track in step(tracker, 0.4)[1]] == [1]


@pytest.mark.parametrize("period", [0.033, 0.11, 0.2])
def test_people_who_cross_keep_their_ids_through_an_occlusion_at_uneven_times(period):
    tracker, rng, ids = Tracker(), np.random.default_rng(1), set()
    times = np.cumsum(rng.uniform(0.3, 1.7, int(3 / period)) * period)
    for time_s in times:
        boxes = [person(230 + 50 * time_s + rng.normal()), person(380 - 50 * time_s + rng.normal(), height=56)]
        hidden = 1.2 < time_s < 1.8
        ids |= set(enumerate(box.id for box in step(tracker, time_s, *boxes[: 2 - hidden])[0]))
    assert ids == {(0, 1), (1, 2)}


def test_a_row_of_small_people_keep_their_ids_while_the_camera_jerks_and_they_are_hidden():
    tracker, rng, x, y, ids = Tracker(), np.random.default_rng(2), 600, 120, set()
    for frame in range(50):
        x, y = x + int(rng.integers(-20, 25)), 120 + int(rng.integers(-12, 12))
        boxes = [person(950 + 18 * index - x, height=27, top=340 - y) for index in range(4) if not 20 <= frame < 33]
        strong, _ = step(tracker, frame / 25, *boxes, image=WORLD[y : y + 480, x : x + 640])
        ids |= set(enumerate(box.id for box in strong))
    assert ids == {(index, index + 1) for index in range(4)}


@pytest.mark.parametrize("after", [BLANK, 255 - WORLD[:480, :640], WORLD[200:680, 900:1540]])
def test_a_picture_that_changes_as_a_camera_fails_moves_no_track(after):
    tracker = followed(image=WORLD[:480, :640])
    assert [track.id for track in step(tracker, 0.4, person(300), image=after)[1]] == [1]


@pytest.mark.parametrize("size", [(320, 240), (1920, 1080)])
def test_another_image_size_keeps_the_id_and_the_range(size):
    tracker, view = followed(view=drive_view()), drive_view()
    before = step(tracker, 0.4, person(300), view=view)[1][0]
    box = Box("person", *np.multiply(person(300)[1:5], size * 2) / ((640, 480) * 2), 0.8)
    (after,) = step(tracker, 0.44, box, image=cv2.resize(BLANK, size), view=view)[1]
    assert (after.id, after.distance) == (1, pytest.approx(before.distance, rel=0.02))


@pytest.mark.parametrize("time_s", [0.1, 5, math.nan, None])
def test_a_jump_in_time_or_a_reset_starts_afresh_with_new_ids(time_s):
    tracker = followed()
    if time_s is None:
        tracker.reset()
    assert [track.id for track in step(tracker, time_s or 0.4, person(300))[1]] == [2]


def test_classes_do_not_share_tracks():
    tracks = step(followed(), 0.4, person(300, name="dog"))[1]
    assert [(track.id, track.name, track.sighted) for track in tracks] == [(1, "person", False), (2, "dog", True)]


def test_metres_come_and_go_with_the_view():
    tracker = followed()
    assert step(tracker, 0.4, person(300), view=drive_view())[1][0].distance == pytest.approx(18, rel=0.1)
    assert step(tracker, 0.44, person(300))[1][0].position is None


def test_thousands_of_boxes_take_bounded_memory_and_the_best_are_tracked():
    tracker, rng = Tracker(), np.random.default_rng(3)
    tracemalloc.start()
    for frame in range(4):
        boxes = [person(x, score, top=y) for x, y, score in rng.uniform(0.3, (600, 400, 1), (5000, 3)).tolist()]
        strong, tracks = step(tracker, frame / 25, *boxes, view=drive_view())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert (len(strong), len(tracks) <= 2 * MAX_TRACKS) == (5000, True)
    assert [box.id is not None for box in sorted(strong, key=lambda box: -box.score)] == [True] * 500 + [False] * 4500


def test_the_four_near_people_keep_their_ids_behind_real_smoke(weights):
    videos = [cv2.VideoCapture(str(shared(f"data/video/smoke-mp4/{name}.mp4"))) for name in ("visible", "thermal")]
    pipeline, ids = Pipeline(weights, device="cpu"), []
    for frame in range(240):
        visible, thermal = (video.read()[1] for video in videos)
        if frame >= 60 and frame % 5 == 0:
            boxes = pipeline.process(visible, thermal[..., 1].copy(), frame / 30).detections
            ids += [box.id for box in boxes if box.score > 0.7 and box.bottom - box.top > 90]
    assert len(ids) > 60
    assert len(set(ids)) == 4


_PIXELS = st.floats(-50, 700, width=32) | st.sampled_from([0, 480, 640, math.nan, math.inf])
_BOXES = st.builds(Box, st.sampled_from(["person", "car"]), _PIXELS, _PIXELS, _PIXELS, _PIXELS, st.floats(0, 1))


@settings(max_examples=60)
@given(st.lists(_BOXES, max_size=12), st.lists(st.floats(-0.1, 0.6), min_size=4, max_size=8), st.booleans())
@pytest.mark.filterwarnings("error")
def test_any_boxes_give_unique_ids_and_finite_metres(boxes, gaps, posed):
    tracker, view = Tracker(), drive_view() if posed else drive_view()._replace(base_from_camera=None)
    for frame, time_s in enumerate(np.cumsum(gaps)):
        strong, tracks = step(tracker, time_s, *boxes[frame // 4 :], view=view)
        assert len(strong) == sum(box.score >= 0.25 for box in boxes[frame // 4 :])
        assert len({track.id for track in tracks}) == len(tracks)
        for track in tracks:
            if track.position is not None:
                assert np.isfinite([*track.position, *track.velocity, *track.size, *track.box[1:5]]).all()
                assert (np.diag(track.position_covariance) > 0).all()
