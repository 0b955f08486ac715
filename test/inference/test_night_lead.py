"""The product's lead, through `Pipeline` on the validation pairs. The test sets would become a thing to tune to."""

import shutil

import cv2
import numpy as np
import onnxruntime
import pytest

from cascade_fusion_ros import FusionError, Pipeline
from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.inference.detector import find_adapter, torch_network
from cascade_fusion_ros.inference.letterbox import non_max_suppression
from cascade_fusion_ros.inference.torch_detector import TorchDetector
from cascade_fusion_ros.tools.datasets.pairs import load_pair
from cascade_fusion_ros.tools.evaluation.precision import SCORE_THRESHOLD, Precision

from support import assert_same_boxes, cli, find_pairs, raw_counts, shared


def test_night_leads_with_both_cameras_and_holds_with_one(weights):
    pairs = [load_pair(files, None) for files in find_pairs(shared("data/val/m3fd"))]

    def ap50(find):
        return Precision([pair.boxes for pair in pairs], [find(pair) for pair in pairs], "person").ap50

    def through(pipeline, cameras=lambda pair: (pair.visible, pair.thermal)):
        return ap50(lambda pair: pipeline.reset() or pipeline.process(*cameras(pair)).detections)

    night, stock, distant = (
        Pipeline(weights, device="cpu", score_threshold=SCORE_THRESHOLD, threads=1, **options)
        for options in ({}, {"adapter": "none"}, {"distant": "always"})
    )
    both = through(night)
    visible, thermal = (
        ap50(lambda pair, camera=camera: stock.perception.detector.detect(getattr(pair, camera)))
        for camera in ("visible", "thermal")
    )
    assert both > max(55, through(stock) + 6, visible + 10, thermal + 10)
    assert through(distant) > 63
    assert through(night, lambda pair: (pair.visible, raw_counts(pair.thermal))) > both - 3
    assert through(night, lambda pair: (pair.visible, None)) > visible - 3
    assert through(night, lambda pair: (None, pair.thermal)) > thermal - 3


def test_an_empty_road_scores_near_zero(weights):
    night = Pipeline(weights, device="cpu", cameras="thermal", score_threshold=SCORE_THRESHOLD, threads=1)
    video = cv2.VideoCapture(str(shared("data/drives/roadworks/thermal.mp4")))
    frames = [video.retrieve()[1][..., 0].copy() for index in range(540) if video.grab() and index % 36 == 0]
    scores = np.array([box.score for x in frames for box in night.reset() or night.process(None, x).detections])
    assert len(frames) == 15
    assert len(scores) < 100 * len(frames)
    assert np.count_nonzero(scores > 0.1) < 3 * len(frames)


def test_someone_who_lies_on_the_road_is_found(weights):
    night, found = Pipeline(weights, device="cpu", threads=1), []
    for pair in map(load_pair, find_pairs(shared("data/val/m3fd"))):
        tall = [box for box in pair.boxes if box.name == "person" and 2 * box.xywh[2] < box.xywh[3] > 100]
        for left, top, right, bottom in (map(round, box[1:5]) for box in tall[:1]):
            for image in (pair.visible, pair.thermal):
                lying = np.rot90(image[top:bottom, left:right]).copy()
                image[-40 - lying.shape[0] : -40, 300 : 300 + lying.shape[1]] = lying
            night.reset()
            boxes = night.process(pair.visible, pair.thermal).detections
            found.append(any(abs(box.left - 300) < 40 and box.xywh[2] > box.xywh[3] for box in boxes))
    assert sum(found) > len(found) / 2 > 1


def test_night_is_applied_to_the_stock_weights_alone(weights, tmp_path):
    renamed = shutil.copy(weights, tmp_path / "mine.pt")
    assert find_adapter(renamed, "auto").stem == "night"
    assert find_adapter(renamed, "None") is None
    renamed.write_bytes(weights.read_bytes() + b"\0")
    assert find_adapter(renamed, "auto") is None
    with pytest.raises(ModelError, match="trained from other weights"):
        find_adapter(renamed, "night")


def test_night_fast_finds_nearly_as_many_people_and_knows_no_other_class(weights):
    pairs = [load_pair(files, None) for files in find_pairs(shared("data/val/m3fd"))]
    fast = Pipeline(weights, adapter="night-fast", device="cpu", score_threshold=SCORE_THRESHOLD, threads=1)
    found = [fast.reset() or fast.process(pair.visible, pair.thermal).detections for pair in pairs]
    assert Precision([pair.boxes for pair in pairs], found, "person").ap50 > 53
    with pytest.raises(FusionError, match="no class 'car'; it has person"):
        Pipeline(weights, adapter="night-fast", device="cpu", classes=["car"])


def test_night_fast_gives_the_same_boxes_in_pytorch_and_in_an_export(weights, day_pair, tmp_path):
    pipeline = Pipeline(weights, adapter="night-fast", device="cpu", threads=1)
    result, detector = pipeline.process(*day_pair), pipeline.perception.detector
    detector.backend = TorchDetector(torch_network(detector.settings), "cpu")
    assert_same_boxes(detector.find(result.images), result.detections)

    options = ["--weights", weights, "--set", "adapter=night-fast", "--thermal-bits", 8]
    assert cli("export", *options, "--output", tmp_path / "fast.onnx") == 0
    inputs = {"visible": day_pair[0][None], "thermal": day_pair[1][None, ..., None]}
    rows = onnxruntime.InferenceSession(tmp_path / "fast.onnx").run(None, inputs)[-1][0]
    assert_same_boxes(non_max_suppression(rows, {0: "person"}, (640, 480), 0.25, 0.45), result.detections)
