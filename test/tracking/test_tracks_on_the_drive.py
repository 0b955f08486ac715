import numpy as np
import pytest
from track_scoring import detected, follow, jittered, pairs, score, truth

from cascade_fusion_ros.recordings.synthetic import drive_view, night_drive, people_in


@pytest.fixture(scope="module")
def results():
    return follow(jittered(0))


def test_identities_ranges_and_ellipses_on_jittered_true_boxes(results):
    figures = score(results)
    assert figures["idf1"] >= 0.85
    assert figures["adults_within_10"] >= 0.95
    assert figures["within_10"] >= 0.8
    assert figures["worst_error"] < 0.7
    assert min(figures["in_ellipse"], figures["velocity_in_ellipse"]) >= 0.9
    assert figures["velocity_error"] < 1.3


def test_the_detector_s_people_are_tracked_at_four_frames_a_second(weights):
    figures = score(follow(detected(weights, every=6)))
    assert min(figures["idf1"], figures["recall"]) >= 0.85
    assert figures["median_error"] < 0.07
    assert figures["in_ellipse"] >= 0.9


def test_whoever_steps_out_from_behind_the_van_is_tracked_within_three_frames(results):
    shown = next(
        f for f, people in enumerate(truth()) for p in people if p.box.id == 9 and p.shown >= 0.5 and p.distance < 40
    )
    assert next(frame for frame, person, _ in pairs(results)[1] if person.box.id == 9) - shown <= 3


@pytest.mark.parametrize(("frame", "size"), [(30, (640, 480)), (125, (960, 540)), (310, (640, 480))])
def test_the_truth_is_where_the_pictures_and_the_camera_say(frame, size):
    visible, counts = next(night_drive(1, size, frame))
    assert (visible.shape, visible.dtype, counts.dtype) == ((*size[::-1], 3), np.uint8, np.uint16)
    assert np.array_equal(visible, list(night_drive(2, size, frame - 1))[1][0])
    nearest, view = next(person for person in people_in(frame, size) if person.shown > 0.99), drive_view(size)
    left, top, right, bottom = np.round(nearest.box[1:5]).astype(int)
    rows = np.flatnonzero((counts[top - 6 : bottom + 6, left:right] > 21000 + 45 * 17).any(1)) + top - 6
    assert (rows[0], rows[-1] + 1) == pytest.approx((top, bottom), abs=2)
    pixel = view.camera.project((nearest.position - view.pose[:3, 3])[None] @ view.pose[:3, :3])[0]
    assert pixel == pytest.approx(((left + right) / 2, bottom), abs=12)  # the vehicle pitches
