import cv2
import numpy as np
import pytest

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.pipeline.drawing import operator_view
from cascade_fusion_ros.pipeline.pen import HIGHLIGHT, Pen
from cascade_fusion_ros.tracking.tracks import Track

GREY = np.full((480, 640, 3), 90, np.uint8)
PERSON = Track(7, "person", 0.8, 300, 200, 330, 290, position=np.array([12.0, 5, 0]))


@pytest.fixture
def labels(monkeypatch):
    """The text, left, top and right of each label that is written."""
    written, write = [], Pen.write

    def spy(pen, text, left, top, colour):
        written.append((text, left, top, left + pen._length(text)))
        write(pen, text, left, top, colour)

    monkeypatch.setattr(Pen, "write", spy)
    return written


def changed(picture):
    return (picture != 90).any(2)


@pytest.mark.parametrize("nothing", [None, []])
def test_with_nothing_to_show_it_is_a_copy(nothing):
    picture = operator_view(GREY, nothing, nothing, None, {})
    assert np.array_equal(picture, GREY)
    assert not np.shares_memory(picture, GREY)


def test_a_person_is_framed_and_labelled_once_and_not_covered(labels):
    picture = operator_view(GREY, [PERSON.box], [PERSON], None, {})
    assert [label[0] for label in labels] == ["#7: 13 m"]
    assert not changed(picture)[200:290, 300:330].any()
    assert (picture[245, 290:300] == HIGHLIGHT).all(1).any()


def test_a_prediction_has_only_corners_and_a_question_mark(labels):
    gone = PERSON._replace(id=8, left=700, right=730, sighted=False)
    picture = operator_view(GREY, [], [PERSON._replace(sighted=False), gone], None, {})
    assert [label[0] for label in labels] == ["#7: 13 m?"]
    assert not changed(picture)[220:270].any()
    assert changed(picture)[285:295].any()


def test_detections_without_tracks_are_shown_and_other_classes_are_named(labels):
    operator_view(GREY, [Box("person", 50, 50, 70, 99), Box("car", 200, 50, 270, 90, 0.5, 3)], None, None, {})
    assert [label[0] for label in labels] == ["person", "car #3"]


def test_in_a_crowd_no_label_covers_another_or_a_person_and_the_nearest_has_one(labels):
    crowd = [
        Track(i, "person", 1, 250 + 5 * i, 220, 262 + 5 * i, 250, position=np.array([50.0 - i, 0, 0]))
        for i in range(30)
    ]
    picture, cover = operator_view(GREY, None, crowd, None, {}), np.zeros((480, 640), int)
    for _, left, top, right in labels:
        cover[top : top + 16, left:right] += 1
    assert (cover.max(), labels[0][0], len(labels) > 8) == (1, "#29: 21 m", True)
    assert picture[220:250].any(2).all()


def test_the_line_follows_the_edge_of_thermal_and_not_that_of_the_picture():
    for edge in (400, 200):
        coverage = np.zeros((480, 640), np.float32)
        coverage[:, :edge] = 1
        for _ in range(2):
            rows, columns = np.nonzero(changed(operator_view(GREY, None, None, coverage, {})))
            assert (set(columns), len(rows)) == ({edge - 1}, 480)


@pytest.mark.parametrize("size", [(160, 120), (640, 480), (1920, 1080)])
def test_each_failed_camera_has_a_banner_whose_words_fit(size):
    image, heights = cv2.resize(GREY, size), []
    for failed in ({"thermal": "silent"}, {"thermal": "silent", "visible": "frozen"}):
        picture = operator_view(image, None, None, None, failed)
        red = (picture[:, [0, -1]] == (30, 30, 200)).all((1, 2))
        heights.append(red.sum())
        assert changed(picture).any(1).tolist() == red.tolist()
        assert (picture[red].min(2) > 150).mean() > 0.02
    assert size[1] / 25 < heights[0] < 0.6 * heights[1]
