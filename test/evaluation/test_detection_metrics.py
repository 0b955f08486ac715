import numpy as np
import pytest

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.tools.evaluation import fading
from cascade_fusion_ros.tools.evaluation.precision import Precision


def person(left, height, score=1.0):
    return Box("person", left, 0, left + 10, height, score)


def test_an_ignored_region_holds_neither_misses_nor_false_alarms():
    crowd = Box("person", 100, 0, 200, 100)
    labels, found = [[person(0, 40)], []], [[person(110, 40, 0.9), person(150, 40, 0.9), person(0, 40, 0.5)], []]
    assert Precision(labels, found, "person").at_threshold(0.25)["false_alarms"] == 1
    precision = Precision(labels, found, "person", [[crowd], [crowd]])
    assert (precision.ap50, precision.resampled(np.array([2, 0]))) == pytest.approx((100, 100))
    assert (precision.objects.sum(), precision.found_with) == (1, [[0.5], []])
    assert precision.at_threshold(0.25)["false_alarms"] == 0


def test_recall_by_height_and_false_alarms_at_the_threshold():
    labels = [[person(0, 20), person(20, 29), person(40, 30)], []]
    found = [[person(0, 20, 0.25), person(20, 29, 0.2), person(40, 30, 0.9)], [person(0, 9, 0.3), person(50, 9, 0.1)]]
    assert Precision(labels, found, "person").at_threshold(0.25) == pytest.approx(
        {"recall": 200 / 3, "false_alarms": 0.5, "recall_0_30": 50, "recall_30_80": 100}
        | {"objects_0_30": 2, "objects_30_80": 1, "objects_80_up": 0}
    )


def test_the_log_average_miss_rate():
    # Half are found at once, and a quarter more after 0.1 false alarms per frame, which is the fifth of nine points.
    labels = [[person(0, 40)]] * 4 + [[]] * 6
    found = [[person(0, 40, 0.9)]] * 2 + [[person(0, 40, 0.5)], [person(50, 40, 0.7)]] + [[]] * 6
    assert Precision(labels, found, "person").miss_rate == pytest.approx(100 * (0.5**4 * 0.25**5) ** (1 / 9))
    assert Precision(labels, [[]] * 10, "person").miss_rate == 100


def test_someone_dark_in_visible_and_warm_in_thermal_fades_in_their_mean():
    boxes = [Box("person", 40, 20, 60, 80), Box("person", 500, 500, 520, 560)]
    visible, thermal = np.full((2, 100, 100), 100, np.uint8)
    visible[20:80, 40:60], thermal[20:80, 40:60] = 60, 150
    cameras = [fading.contrasts(image, boxes) for image in (visible, thermal)]
    assert [contrasts[0] for contrasts in cameras] == [40, 50]
    assert fading.faded(fading.contrasts(visible // 2 + thermal // 2, boxes), *cameras) == [True]
    assert fading.faded(fading.contrasts(np.maximum(visible, thermal), boxes), *cameras) == [False]
