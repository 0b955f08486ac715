import cv2
import numpy as np
import pytest

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.pipeline.annotator import HIGHLIGHT, Annotator
from cascade_fusion_ros.pipeline.drawing import ALARM, operator_view, side_by_side
from cascade_fusion_ros.tracking.track import Track

GREY = np.full((480, 640, 3), 90, np.uint8)
PERSON = Track(7, "person", 0.8, 300, 200, 330, 290, position=np.array([12.0, 5, 0]))


@pytest.fixture
def labels(monkeypatch):
    """The text, left, top and right of each label that is written."""
    written, write = [], Annotator.write

    def spy(annotator, text, left, top, colour):
        written.append((text, left, top, left + annotator._text_width(text)))
        write(annotator, text, left, top, colour)

    monkeypatch.setattr(Annotator, "write", spy)
    return written


def changed(view):
    return (view != 90).any(2)


@pytest.mark.parametrize("nothing", [None, []])
def test_with_nothing_to_show_it_is_a_copy(nothing):
    view = operator_view(GREY, nothing, nothing, None, {})
    assert np.array_equal(view, GREY)
    assert not np.shares_memory(view, GREY)


def test_a_person_is_outlined_and_labelled_once_and_not_covered(labels):
    view = operator_view(GREY, [PERSON.box], [PERSON], None, {})
    assert [label[0] for label in labels] == ["#7: 13 m"]
    assert not changed(view)[200:290, 300:330].any()
    assert (view[245, 290:300] == HIGHLIGHT).all(1).any()


def test_a_prediction_has_only_corners_and_a_question_mark(labels):
    gone = PERSON._replace(id=8, left=700, right=730, sighted=False)
    view = operator_view(GREY, [], [PERSON._replace(sighted=False), gone], None, {})
    assert [label[0] for label in labels] == ["#7: 13 m?"]
    assert not changed(view)[220:270].any()
    assert changed(view)[285:295].any()


def test_detections_are_shown_only_without_tracks_and_other_classes_are_named(labels):
    boxes = [Box("person", 50, 50, 70, 99), Box("car", 200, 50, 270, 90, 0.5, 3)]
    assert changed(operator_view(GREY, boxes, None, None, {}))[75, 40:50].any()
    assert [label[0] for label in labels] == ["car"]
    assert np.array_equal(operator_view(GREY, boxes, [], None, {}), GREY)


@pytest.mark.parametrize(("seconds", "colour", "text"), [(2.4, ALARM, "#7: 13 m, 2.4 s"), (2.5, HIGHLIGHT, "#7: 13 m")])
def test_someone_turns_red_under_two_and_a_half_seconds(labels, seconds, colour, text):
    view = operator_view(GREY, None, [PERSON._replace(time_to_collision_s=seconds)], None, {})
    assert (view[245, 290:300] == colour).all(1).any()
    assert [label[0] for label in labels] == [text]


@pytest.mark.parametrize(
    ("position", "seconds", "count"),
    [((30, 5), np.inf, 0), ((30, 1), np.inf, 1), ((30, 5), 3.0, 1), ((9, 5), np.inf, 1)],
)
def test_everyone_is_outlined_but_only_the_near_and_those_in_the_path_are_labelled(labels, position, seconds, count):
    track = PERSON._replace(position=np.array([*position, 0.0]), time_to_collision_s=seconds)
    assert changed(operator_view(GREY, None, [track], None, {}))[245].any()
    assert len(labels) == count


def test_in_a_crowd_the_most_urgent_have_labels_which_cover_neither_each_other_nor_a_person(labels):
    crowd = [
        Track(i, "person", 1, 250 + 5 * i, 220, 262 + 5 * i, 250, position=np.array([50.0 - i, 0, 0]))
        for i in range(30)
    ]
    crowd[3] = crowd[3]._replace(time_to_collision_s=4.0)
    view, cover = operator_view(GREY, None, crowd, None, {}), np.zeros((480, 640), int)
    for _, left, top, right in labels:
        cover[top : top + 20, left:right] += 1
    assert [label[0] for label in labels] == ["#3: 47 m", "#29: 21 m", "#28: 22 m", "#27: 23 m"]
    assert cover.max() == 1
    assert view[220:250].any(2).all()


@pytest.mark.parametrize(("size", "step"), [((640, 480), 2), ((1920, 1080), 6)])
def test_an_outline_survives_a_viewer_that_skips_pixels(size, step):
    view = operator_view(cv2.resize(GREY, size), None, [PERSON], None, {})
    for first in range(step):
        sides = np.flatnonzero((view[245, first::step] == HIGHLIGHT).all(1)) * step
        assert sides.min() < PERSON.left < PERSON.right - step < sides.max()


def test_labels_leave_most_of_a_small_image_free(labels):
    people = [Track(i, "person", 1, 30 * i, 50, 30 * i + 12, 80, position=np.array([8.0, i, 0])) for i in (1, 2, 3)]
    view = operator_view(cv2.resize(GREY, (160, 120)), None, people, None, {})
    assert len(labels) == 3
    assert changed(view).mean() < 0.12


def test_the_blocked_part_is_striped_and_named():
    blocked = np.zeros((480, 640), np.uint8)
    assert np.array_equal(operator_view(GREY, None, None, None, {}, blocked=blocked), GREY)
    blocked[200:, :300] = 255
    marked = changed(operator_view(GREY, None, None, None, {}, blocked=blocked))
    assert 0.03 < marked[200:, :300].mean() < 0.2
    assert not marked[100:][blocked[100:] == 0].any()
    assert marked[30].all()


def test_a_short_outage_gets_an_amber_banner():
    failure, outage = (operator_view(GREY, None, None, None, {"thermal": "silent"}, in_grace=x) for x in (False, True))
    assert (tuple(failure[30, 0]), tuple(outage[30, 0])) == ((30, 30, 200), (0, 120, 210))


def test_a_missing_view_says_so_in_letters_that_span_its_panel():
    row = side_by_side({"visible": GREY, "thermal": None}, (320, 240))
    assert (row[30:, :320] == 90).all()
    assert np.ptp(np.nonzero(row[30:, 320:].any(2))[1]) > 160


def test_the_line_follows_the_edge_of_thermal_and_not_that_of_the_image():
    for edge in (400, 200):
        coverage = np.zeros((480, 640), np.float32)
        coverage[:, :edge] = 1
        for _ in range(2):
            rows, columns = np.nonzero(changed(operator_view(GREY, None, None, coverage, {})))
            assert (set(columns), len(set(rows))) == ({edge - 2, edge - 1, edge}, 480)


@pytest.mark.parametrize("size", [(160, 120), (640, 480), (1920, 1080)])
def test_each_failed_camera_has_a_banner_whose_words_fit(size):
    image, heights = cv2.resize(GREY, size), []
    for failed in ({"thermal": "silent"}, {"thermal": "silent", "visible": "frozen"}):
        view = operator_view(image, None, None, None, failed)
        red = (view[:, [0, -1]] == (30, 30, 200)).all((1, 2))
        heights.append(red.sum())
        assert changed(view).any(1).tolist() == red.tolist()
        assert (view[red].min(2) > 150).mean() > 0.02
    assert size[1] / 25 < heights[0] < 0.6 * heights[1]
