"""The shipped default model on real pairs: it must keep its lead, and stay an image to trust."""

import cv2
import numpy as np
import pytest

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.images import to_grey
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.inference.detector import Detector
from cascade_fusion_ros.tools.datasets.pairs import load_pair
from cascade_fusion_ros.tools.evaluation import fading
from cascade_fusion_ros.tools.evaluation.precision import NMS_THRESHOLD, SCORE_THRESHOLD, Precision
from cascade_fusion_ros.tools.recordings.source_factory import open_source

from support import difference, find_pairs, read_pairs, shared, with_enhanced


@pytest.mark.parametrize(
    ("name", "visible", "thermal", "lead"), [("msrs-night", 16.9, 62.4, 12), ("roadscene", 39.6, 50.6, 7)]
)
def test_it_finds_more_people_than_either_camera(name, visible, thermal, lead, fuser, weights):
    detector = Detector(
        DetectorSettings(
            weights=str(weights), adapter="none", score_threshold=SCORE_THRESHOLD, nms_threshold=NMS_THRESHOLD
        )
    )
    pairs = [load_pair(files) for files in find_pairs(shared(f"data/test/{name}"))]

    def ap50(view):
        return Precision([pair.boxes for pair in pairs], [detector.detect(view(pair)) for pair in pairs], "person").ap50

    cameras = [ap50(lambda pair: pair.visible), ap50(lambda pair: pair.thermal)]
    assert cameras == pytest.approx([visible, thermal], abs=2)
    assert ap50(lambda pair: fuser.fuse(pair.visible, pair.thermal)) >= max(cameras) + lead


def test_night_is_lifted_and_does_not_burn_out(fuser):
    pairs = read_pairs("test/msrs-night")
    before, after = np.array([(to_grey(pair[0]), to_grey(fuser.fuse(*pair))) for pair in pairs]).swapaxes(0, 1)
    assert after.mean() >= 70
    assert np.mean(after >= 250) <= np.mean(before >= 250) + 0.01


def test_few_people_fade_and_little_is_drawn_dark(fuser):
    faded, darkened = [], []
    for pair in map(load_pair, [*find_pairs(shared("data/test/msrs-day")), *find_pairs(shared("data/val/m3fd"))]):
        fused, visible = to_grey(fuser.fuse(pair.visible, pair.thermal)), to_grey(pair.visible)
        people = [box for box in pair.boxes if box.name == "person" and box.xywh[3] >= fading.LEAST_HEIGHT_PX]
        faded += fading.faded(*(fading.contrasts(grey, people) for grey in (fused, visible, pair.thermal)))
        darkened.append(np.mean((fused + 30.0 < visible) & (visible < 150)))
    assert len(faded) > 200
    assert np.mean(faded) < 0.03
    assert np.mean(darkened) < 0.0005


def test_a_car_in_glare_is_not_burnt_out(fuser):
    visible, thermal = read_pairs("train/roadscene", "FLIR_03909*")[0]
    glare = to_grey(visible) >= 250
    assert glare.mean() > 0.03
    assert np.mean(to_grey(fuser.fuse(visible, thermal))[glare] >= 250) < 0.3


def test_daylight_is_left_alone():
    visible, thermal = read_pairs("train/msrs", "01445D*")[0]
    assert difference(to_grey(with_enhanced(Pipeline(), visible, thermal).enhanced), to_grey(visible)).mean() < 0.5


def test_lamps_stay_bright_and_signals_keep_their_colour(fuser, night_pair):
    visible, thermal = night_pair[0].copy(), night_pair[1]
    lamps = {(100, 100): (20, 20, 250), (450, 80): (140, 240, 30), (320, 330): (255, 255, 255)}
    for centre, colour in lamps.items():
        cv2.circle(visible, centre, 8, colour, cv2.FILLED)
    fused = fuser.fuse(visible, thermal)
    for (x, y), colour in lamps.items():
        assert difference(fused[y, x], np.array(colour)).max() < 70
        assert fused[y, x].max() > 230


@pytest.mark.parametrize("name", ["night-frames", "day-mp4"])
def test_no_flicker(name, fuser):
    images = (decode(frame.payload) for frame in open_source([shared(f"data/video/{name}")]).items())
    means = [
        [to_grey(image).mean() for image in (*pair, fuser.fuse(*pair))] for pair in zip(images, images, strict=True)
    ]
    steps = np.abs(np.diff(means, axis=0))
    for visible, thermal, fused in (steps.mean(0), steps.max(0)):
        assert fused <= max(visible, thermal) + 0.5
