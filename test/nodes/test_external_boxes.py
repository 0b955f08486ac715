"""Converting and checking other detectors' boxes. These tests need no ROS."""

import math

import pytest

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.base.settings import BoxSettings
from cascade_fusion_ros.nodes.external_boxes import BoxConverter
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.view import CameraView, camera_pose

VIEW = CameraView(CameraModel(size=(1280, 720), focal=(900, 900), centre=(640, 360)), camera_pose(0.9))


def person(range_m=4.0, y=0.0, height_m=1.72, hidden_m=0.0):
    left, right = (640 - 900 * (y + side) / range_m for side in (0.3, -0.3))
    top, bottom = (360 + 900 * (0.9 - z) / range_m for z in (height_m, hidden_m))
    return Box("person", left, top, right, bottom, 0.85)


def in_network(box, scale_x, scale_y, x=0, y=0):
    box = box.scaled(scale_x, scale_y)
    return box._replace(left=box.left + x, right=box.right + x, top=box.top + y, bottom=box.bottom + y)


def convert(boxes, frames=1, **settings):
    """The last frame's boxes, and the messages of the faults."""
    converter = BoxConverter(monitor := Monitor())
    converted = [converter.convert(boxes, BoxSettings(**settings), VIEW) for _ in range(frames)][-1]
    return converted, " | ".join(fault.message for fault in monitor.faults())


@pytest.mark.parametrize(
    ("fit", "settings"),
    [
        pytest.param((0.5, 0.5, 0, 140), {"width": 640, "height": 640, "resize": "padded"}, id="Isaac ROS YOLOv8"),
        pytest.param((300 / 1280, 300 / 720), {"width": 300, "height": 300}, id="DepthAI MobileNet-SSD"),
        pytest.param((0.5, 0.5), {"width": 640, "height": 640, "resize": "padded_top_left"}, id="padded on one side"),
        pytest.param((0.5, 0.5, -140, 0), {"width": 360, "height": 360, "resize": "cropped"}, id="cropped"),
        pytest.param((1 / 1280, 1 / 720), {"width": 1, "height": 1}, id="normalised"),
    ],
)
def test_the_parameters_bring_boxes_back_to_the_cameras_pixels(fit, settings):
    (box,), faults = convert([in_network(person(y=1), *fit)], 30, **settings)
    assert (box[1:5], faults) == (pytest.approx(person(y=1)[1:5]), "")


@pytest.mark.parametrize(
    ("box", "remedy"),
    [
        (in_network(person(), 1 / 1280, 1 / 720), "set boxes.width and boxes.height to 1"),
        (in_network(person(), 3, 3), "outside the CameraInfo's 1280x720 pixels"),
        (person()._replace(score=0), "set boxes.default_score"),
        (person()._replace(score=85), "score 85"),
        (person()._replace(score=math.nan), "score nan"),
        (person()._replace(left=math.nan), "not a number"),
        (person()._replace(right=0), "negative"),
    ],
)
def test_an_impossible_box_is_a_fault_and_never_an_empty_road(box, remedy):
    for others, expected in (([], None), ([person()], [person()])):
        converted, faults = convert([box, *others])
        assert (converted, remedy in faults) == (expected, True)


@pytest.mark.parametrize("fit", [(416 / 1280, 416 / 720), (0.5, 0.5, 0, 140)])
def test_boxes_in_a_smaller_networks_pixels_are_suspected_and_still_tracked(fit):
    converted, faults = convert([box := in_network(person(), *fit)], 30)
    assert (converted, "set boxes.width" in faults) == ([box], True)


@pytest.mark.parametrize(
    "box", [person(y=1), person(y=1, height_m=1.1), person(y=1, height_m=2.0), person(6, 1, hidden_m=0.9), person(1.2)]
)
def test_children_tall_people_and_hidden_legs_are_not_suspected(box):
    assert convert([box], 30) == ([box], "")


def test_classes_and_scores():
    def names(*classes, **settings):
        boxes, faults = convert([person()._replace(name=name) for name in classes], **settings)
        return [box.name for box in boxes], faults

    assert names("0", "Pedestrian", "2") == (["person", "person", "2"], "")
    assert names("0", "15", person_class=15) == (["0", "person"], "")
    assert "set boxes.person_class" in names("15")[1]
    assert convert([person()._replace(name="", score=0)], default_score=0.85) == ([person()], "")
    assert convert([]) == ([], "")
    assert convert([], width=640) == (None, "set both boxes.width and boxes.height, or neither")
