"""The planner of inference passes, and the detector that runs them, in ONNX Runtime and in PyTorch."""

import math

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cascade_fusion_ros.base.errors import FusionError
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.inference import torch_detector
from cascade_fusion_ros.inference.detector import CropHint, Detector, torch_network
from cascade_fusion_ros.inference.engine import FusionImages
from cascade_fusion_ros.inference.letterbox import non_max_suppression
from cascade_fusion_ros.inference.passes import Crop, PassPlanner, thermal_crop
from cascade_fusion_ros.inference.torch_detector import TorchDetector
from cascade_fusion_ros.tools.export.fusion_graphs import to_onnx
from cascade_fusion_ros.tools.export.whole_frame import FixedDetection

from support import assert_same_boxes

NEAREST = np.array([117, 147, 210, 335])
COST = {"lean": 0.65, "auto": 1.0, "always": 2.0}


def cost(plan):
    return sum(math.prod(each.letterbox.canvas) for each in plan.passes)


@pytest.mark.parametrize("distant", COST)
@pytest.mark.parametrize("size", [(640, 480), (640, 512), (1920, 1080), (1080, 1920), (336, 256)])
def test_the_horizon_crop_keeps_its_shape_and_its_budget_wherever_the_horizon_is(size, distant):
    planner, reference = (PassPlanner(size, 640, 32, mode) for mode in (distant, "never"))
    plans = {horizon: planner.plan(horizon) for horizon in (0, 0.31, 0.5, 0.77, 1)}
    assert len({plan.shapes for plan in plans.values()}) == 1
    assert cost(plans[0.5]) <= COST[distant] * cost(reference.plan(0.5))
    for horizon, plan in plans.items():
        top, height = plan.bounds[1, 1], plan.passes[1].letterbox.image[1]
        assert 0 <= top <= horizon * size[1] <= top + height <= size[1]


@pytest.mark.parametrize("horizon", [None, -0.5, 2, math.nan, math.inf])
def test_without_a_horizon_in_view_there_is_no_horizon_crop(horizon):
    def canvases(distant):
        return [each.letterbox.canvas for each in PassPlanner((640, 480), 640, 32, distant).plan(horizon).passes]

    assert canvases("auto") == canvases("lean") == canvases("never") == [(640, 480)]
    assert canvases("always") == [(640, 480), (960, 736)]


@given(
    st.tuples(st.integers(1, 4000), st.integers(1, 4000)),
    st.sampled_from([64, 333, 640, 1280]),
    st.sampled_from(list(COST)),
    st.none() | st.floats(-0.2, 1.2),
    st.floats(0.05, 1),
    st.tuples(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1)),
)
def test_some_pass_reports_anyone_anywhere(size, side, distant, horizon, thermal_fraction, person):
    thermal_view = Crop((size[0] / 3, size[1] / 2), tuple(math.ceil(thermal_fraction * extent) for extent in size))
    plan = PassPlanner(size, side, 32, distant, thermal_view=thermal_view).plan(horizon)
    x, y, height = np.multiply(person, (*size, size[1]))
    box = np.array([[x, y, height / 3, height]])
    assert any(plan.owns(index, box, plan.bounds)[0] for index in range(len(plan.passes)))
    for each, place in zip(plan.passes, plan.bounds, strict=True):
        assert place[:2].min() >= 0
        assert np.all(place[:2] + each.letterbox.image <= size)


def test_the_input_size_suits_the_camera_unless_it_is_set():
    sizes = [(80, 60), (160, 120), (129, 164), (256, 192), (320, 256), (1920, 1080)]
    assert [PassPlanner(size, 0, 32, "auto").reference_side for size in sizes] == [320, 320, 320, 512, 640, 640]
    assert PassPlanner((160, 120), 960, 32, "auto").reference_side == 960


def narrow_coverage(size, left, top, width, height):
    coverage = np.zeros(size[::-1], np.float32)
    coverage[top : top + height, left : left + width] = 1
    return coverage


def test_a_thermal_crop_that_shifts_keeps_its_size():
    first = thermal_crop(narrow_coverage((1920, 1080), 700, 300, 480, 360), 0)
    second = thermal_crop(narrow_coverage((1920, 1080), 740, 300, 484, 358), 0, first)
    assert (second.size, second.centre) == (first.size, (982, 479))
    assert thermal_crop(np.zeros((4, 4), np.float32), 0) is None


def settings(weights, **values):
    return DetectorSettings(weights=str(weights), device="cpu", threads=1, **values)


def on_torch(chosen):
    detector = Detector(chosen)
    every_class = torch_network(chosen.model_copy(update={"classes": ["all"]}))
    detector.backend = TorchDetector(every_class, "cpu", chosen.classes)
    return detector


@pytest.fixture(scope="module")
def detector(weights):
    return Detector(settings(weights, score_threshold=0.4))


@pytest.fixture(scope="module")
def near(day_pair):
    """The nearest person is at NEAREST."""
    return FusionImages(day_pair[0], *day_pair)


def shrunk(images, factor, size, left, top):
    """The scene from further away, in even surroundings."""
    visible, thermal = (cv2.resize(x, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA) for x in images[1:3])
    height, width = thermal.shape
    margins = top, size[1] - top - height, left, size[0] - left - width, cv2.BORDER_CONSTANT
    visible = cv2.copyMakeBorder(visible, *margins, value=(100, 100, 100))
    return FusionImages(visible, visible, cv2.copyMakeBorder(thermal, *margins, value=float(thermal.mean())))


@pytest.mark.parametrize("factor", [1, 0.5, 0.3])
def test_nobody_is_lost_or_doubled_as_the_horizon_crop_passes_over_them(detector, near, factor):
    above = round(240 * (1 - factor))
    images, person = shrunk(near, factor, (640, 480), 0, above), factor * NEAREST + [0, above, 0, above]
    for horizon in np.arange(0.15, 0.85, 0.05):
        boxes = [x for x in detector.find(images, hint=CropHint(horizon=horizon)) if x.xywh[2] > 40 * factor]
        (box,) = (box for box in boxes if person[0] < (box.left + box.right) / 2 < person[2])
        assert box[1:5] == pytest.approx(person, abs=0.15 * (person[3] - person[1]))


@pytest.mark.parametrize("quarter_turns", [1, 2, 3, -1])
def test_a_rig_on_its_side_finds_what_an_upright_one_does(detector, near, quarter_turns):
    images = shrunk(near, 0.25, (640, 480), 100, 180)
    upright, *_ = detector.find(images, hint=CropHint(0, 0.5))
    box, *_ = detector.find(
        FusionImages(*(np.rot90(x, -quarter_turns) for x in images[:3])), hint=CropHint(quarter_turns, 0.5)
    )
    left, top, right, bottom = map(round, upright[1:5])
    mask = np.rot90(narrow_coverage((640, 480), left, top, right - left, bottom - top), -quarter_turns)
    assert (box.xywh, box.score) == (pytest.approx(cv2.boundingRect(mask.astype(np.uint8)), abs=1), upright.score)


def test_a_narrow_thermal_view_gets_its_own_pass(detector, near):
    wide = shrunk(near, 0.15, (1920, 1080), 900, 500)
    assert detector.find(wide) == []
    (box,) = detector.find(wide._replace(coverage=narrow_coverage((1920, 1080), 720, 360, 480, 360)))
    assert box[1:5] == pytest.approx(0.15 * NEAREST + [900, 500, 900, 500], abs=5)


def test_the_setting_gives_the_horizon_and_a_refused_change_changes_nothing(weights, near):
    chosen, images = settings(weights), shrunk(near, 0.25, (640, 480), 100, 180)
    detector = Detector(chosen)
    reference, cropped = detector.find(images), detector.find(images, hint=CropHint(horizon=0.5))
    with pytest.raises(FusionError, match="unicorn"):
        detector.change(chosen.model_copy(update={"classes": ["unicorn"], "horizon": 0.5}))
    assert detector.find(images) == reference != cropped
    detector.change(chosen.model_copy(update={"horizon": 0.5}))
    assert detector.find(images) == cropped
    detector.change(chosen.model_copy(update={"classes": ["car", "person"]}))
    assert detector.classes == ["person", "car"]


@pytest.fixture(scope="module")
def wide(near):
    """It needs all three passes."""
    return shrunk(near, 0.5, (1280, 480), 480, 120)._replace(coverage=narrow_coverage((1280, 480), 480, 120, 320, 240))


def test_pytorch_and_the_export_run_the_same_passes_as_the_cpu(weights, wide):
    chosen = settings(weights, horizon=0.45, distant="always")
    expected, module = Detector(chosen), on_torch(chosen)
    turned, hint = FusionImages(*(np.rot90(x).copy() for x in wide)), CropHint(3, 0.45)
    assert_same_boxes(module.find(turned, hint=hint), expected.find(turned, hint=hint))

    fixed = FixedDetection(torch_network(chosen), chosen, (1280, 480), wide.coverage, CropHint(0, 0.45))
    assert len(fixed.module.passes) == 3
    inputs = {name: getattr(wide, name).astype(np.float32) for name in ("fused", "enhanced", "thermal")}
    graph = to_onnx(fixed, {name: torch.from_numpy(x) for name, x in inputs.items()}, ["rows"])
    del inputs["fused"]  # two streams do not read it
    rows = onnxruntime.InferenceSession(graph.SerializeToString()).run(["rows"], inputs)[0]
    assert_same_boxes(non_max_suppression(rows, {0: "person"}, (1280, 480), 0.25, 0.45), expected.find(wide))


def test_no_failure_horizon_or_parameter_makes_a_new_module(weights, near, monkeypatch):
    made, module = [], torch_detector.DetectionModule
    monkeypatch.setattr(torch_detector, "DetectionModule", lambda *parts: made.append(parts) or module(*parts))
    chosen = settings(weights, input_size=448)
    detector, images = on_torch(chosen), near._replace(coverage=narrow_coverage((640, 480), 60, 120, 240, 240))
    detector.find(images)
    assert [len(plan.passes) for _, plan in made] == [2, 3]

    for horizon in (0.3, 0.55, -2, None):
        assert {box.name for box in detector.find(images, hint=CropHint(horizon=horizon))} == {"person"}
    detector.change(chosen.model_copy(update={"classes": ["car"], "horizon": 0.4, "score_threshold": 0.5}))
    assert "person" not in [box.name for box in detector.find(images)]
    detector.find(images._replace(thermal=None))
    detector.find(images._replace(enhanced=None, thermal=None))
    detector.find(images._replace(coverage=narrow_coverage((640, 480), 75, 118, 243, 239)))
    assert len(made) == 2
