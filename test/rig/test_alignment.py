from functools import cache
from itertools import cycle, islice
from typing import NamedTuple

import av
import cv2
import numpy as np
import pytest
from known_rigs import VGA

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.rig.alignment import Alignment
from cascade_fusion_ros.rig.registration import Calibration, Warp

from support import read_pairs, shared

SAMPLES_IN_10_S, SAMPLES_IN_25_S = 40, 100
QVGA = (320, 240)


class History(NamedTuple):
    corrections: np.ndarray
    verdicts: list


@pytest.fixture(scope="module", params=["*D.png", "*N.png"])
def stills(request):
    return read_pairs("train/msrs", request.param, 20)


def run_alignment(alignment, pairs, change=lambda thermal: thermal, warp=None, samples=SAMPLES_IN_10_S):
    warp, corrections, verdicts = warp or Warp(None, VGA, VGA), [], []
    for sample, (visible, thermal) in enumerate(islice(cycle(pairs), samples)):
        alignment.add(visible, warp(change(thermal), alignment.shift), warp, sample / 4)
        corrections.append(alignment.correction_px)
        verdicts.append(alignment.verdict)
    return History(np.array(corrections), verdicts)


def knocked(x=0.0, y=0.0, degrees=0.0, zoom=1.0):
    matrix = np.add(cv2.getRotationMatrix2D((319.5, 239.5), degrees, zoom), [[0, 0, x], [0, 0, y]])
    return lambda thermal: cv2.warpAffine(thermal, matrix, VGA, borderMode=cv2.BORDER_REFLECT)


@cache
def read_clip(name):
    cameras = []
    for camera, layout in ("visible", "bgr24"), ("thermal", "gray"):
        with av.open(str(shared(f"data/video/{name}/{camera}.mp4"))) as video:
            cameras.append([x.to_ndarray(format=layout) for x in islice(video.decode(video=0), 0, None, 8)])
    return list(zip(*cameras, strict=True))


@pytest.mark.parametrize(("light", "calibrated"), [("*D.png", False), ("*N.png", True)])
def test_a_shifted_mount_is_corrected_in_small_steps(light, calibrated):
    stills = read_pairs("train/msrs", light, 20)
    # The calibrated camera is mirrored and has half the pixels, so that the shift is not the correction.
    mirror = Calibration.from_matrix(np.array([[-2, 0, 638.5], [0, 2, 0.5], [0, 0, 1]]), VGA, (320, 240))
    warp = Warp(mirror, (320, 240), VGA) if calibrated else Warp(None, VGA, VGA)
    camera = (lambda image: cv2.resize(image[:, ::-1], (320, 240))) if calibrated else (lambda image: image)
    alignment, knock = Alignment(True), knocked(6.4, -4.8)
    before = run_alignment(alignment, stills, camera, warp, 20)
    after = run_alignment(alignment, stills, lambda thermal: camera(knock(thermal)), warp, SAMPLES_IN_25_S)
    assert not before.corrections.any()
    assert not any(before.verdicts + after.verdicts)
    assert np.hypot(*after.corrections[-1] + (6.4, -4.8)) < 2
    assert np.hypot(*(after.corrections[2:] - after.corrections[:-2]).T).max() <= 1.001
    assert alignment.shift == pytest.approx((-3.2, -2.4) if calibrated else (6.4, -4.8), abs=1.5)
    alignment.reset()
    assert (alignment.shift, alignment.correction_px, alignment.verdict) == ((0, 0), (0, 0), None)


@pytest.mark.parametrize("correct", [True, False])
def test_the_pipeline_fuses_the_corrected_image_unless_told_not_to(correct):
    pairs = small("train/roadscene")[:10]
    pipeline = Pipeline(device="cpu", threads=1, rig={"correct_shift": correct})
    for sample, (visible, thermal) in enumerate(9 * pairs if correct else pairs):
        result = pipeline.process(visible // 2 + sample, np.roll(thermal, 3, axis=1) // 2 + sample, sample / 4)
    (left, _), _ = cv2.phaseCorrelate(thermal.astype(float), result.thermal.astype(float))
    assert left == pytest.approx(0 if correct else 3, abs=0.8)


@cache
def small(folder, pattern="*"):
    pairs = read_clip(folder) if folder.endswith("mp4") else read_pairs(folder, pattern, 20)
    return [[cv2.resize(image, QVGA, interpolation=cv2.INTER_AREA) for image in pair] for pair in pairs]


def with_near_thing(columns, rows=np.s_[:], parallax=10, passing=False, samples=SAMPLES_IN_25_S):
    """A night drive, with other pictures over a part of it. They sway, or pass as a train does."""
    street, things, pairs = small("train/msrs", "*N.png"), small("train/roadscene"), []
    for sample in range(samples):
        pair, sway = [image.copy() for image in street[sample % 20]], sample % 5
        for image, thing, shift in zip(pair, things[(16 + sample * passing) % 20], (0, parallax // 2), strict=True):
            image[rows, columns] = np.roll(thing, sway + shift, axis=1)[rows, columns]
        pairs.append(pair)
    return pairs


@pytest.mark.parametrize(
    "thing",
    [
        pytest.param({"columns": np.s_[:112]}, id="a bus alongside"),
        pytest.param({"columns": np.s_[:130], "parallax": 20}, id="a bus nearer than is ever corrected"),
        pytest.param({"columns": np.s_[:272], "passing": True}, id="a train that leaves a gap"),
        pytest.param({"columns": np.r_[:125, 195:320], "passing": True}, id="an alley"),
        pytest.param({"columns": np.s_[50:270], "rows": np.s_[:200]}, id="a lorry ahead"),
        pytest.param({"columns": np.s_[:], "rows": np.s_[:120], "passing": True}, id="a long bridge"),
        pytest.param({"columns": np.s_[:]}, id="a wall"),
    ],
)
def test_the_parallax_of_near_objects_is_not_corrected(thing):
    pairs = small("train/msrs", "*N.png")[:8] + with_near_thing(**thing, samples=84)
    history = run_alignment(Alignment(True), pairs, warp=Warp(None, QVGA, QVGA), samples=len(pairs))
    assert not history.corrections.any()
    assert not any(history.verdicts)


def test_a_shift_that_one_scene_alone_shows_is_named_after_a_minute():
    history = run_alignment(
        Alignment(True), with_near_thing(np.s_[:], samples=5), warp=Warp(None, QVGA, QVGA), samples=250
    )
    assert not history.corrections.any()
    assert "unless something near fills the view" in history.verdicts[-1]


def test_a_standing_rig_is_mended_and_soon_returns_when_its_mount_does():
    alignment, warp, pairs = Alignment(True), Warp(None, QVGA, QVGA), small("day-mp4")
    run_alignment(alignment, pairs, warp=warp, samples=len(pairs))
    history = run_alignment(
        alignment, pairs[::-1] + pairs, lambda thermal: np.roll(thermal, 4, axis=1), warp, SAMPLES_IN_25_S
    )
    assert history.corrections[-1] == pytest.approx((-4, 0), abs=1)
    assert not run_alignment(alignment, pairs, warp=warp).corrections[-1].any()


def test_the_evidence_outlives_a_new_warp_of_the_same_geometry():
    alignment = Alignment(True)
    for sample, (visible, thermal) in enumerate(islice(cycle(small("train/roadscene")), SAMPLES_IN_25_S)):
        warp = Warp(None, QVGA, QVGA)
        alignment.add(visible, warp(np.roll(thermal, 4, axis=0), alignment.shift), warp, sample / 4)
    assert alignment.correction_px == pytest.approx((0, -4), abs=1)


@pytest.mark.parametrize("clip", ["day-mp4", "smoke-mp4", "night-frames"])
def test_an_aligned_rig_is_left_alone(clip):
    pairs = read_clip(clip) if clip.endswith("mp4") else read_pairs(f"video/{clip}")
    history = run_alignment(Alignment(True), pairs)
    assert not history.corrections.any()
    assert not any(history.verdicts)


@pytest.mark.parametrize(
    ("change", "correct", "cause"),
    [
        (lambda thermal: thermal[:, ::-1], True, "mirrored left to right"),
        (lambda thermal: thermal[::-1, ::-1], True, "upside down"),
        (knocked(degrees=6), True, "turned"),
        (knocked(zoom=1.1), True, "scale"),
        (knocked(20), True, "more than the 16 px"),
        (knocked(150), True, "do not match"),
        (knocked(12), False, "off by (12, "),
    ],
)
def test_what_cannot_be_corrected_is_named_until_it_is_mended(stills, change, correct, cause):
    alignment = Alignment(correct)
    history = run_alignment(alignment, stills, change, samples=20)
    assert cause in history.verdicts[-1]
    assert all("cascade-fusion calibrate" in verdict for verdict in history.verdicts[4:])
    assert not history.corrections.any()
    assert run_alignment(alignment, stills, samples=16).verdicts[-1] is None


def test_a_mirror_is_named_after_the_views_had_matched(stills):
    alignment = Alignment(True)
    run_alignment(alignment, stills, samples=10)
    assert (
        "mirrored left" in run_alignment(alignment, stills, lambda thermal: thermal[:, ::-1], samples=16).verdicts[-1]
    )


def test_sensor_noise_gives_no_correction_and_no_warning(stills):
    noise = np.random.default_rng(0).integers(0, 40, (len(stills), 480, 640, 3), np.uint8)
    history = run_alignment(
        Alignment(True), [(x, pair[1]) for x, pair in zip(noise, stills, strict=True)], knocked(8), samples=12
    )
    assert not history.corrections.any()
    assert not any(history.verdicts)


@pytest.mark.parametrize("matrix", [[0.15, 0, 10, 0, 0.15, 10], [1, 0, 560, 0, 1, 0]])
def test_views_that_barely_overlap_are_named(matrix):
    warp = Warp(Calibration.from_matrix(np.array([*matrix, 0, 0, 1]), VGA, VGA), VGA, VGA)
    black = np.zeros((480, 640, 3), np.uint8)
    assert (
        "barely overlap" in run_alignment(Alignment(True), [(black, black[..., 0])], warp=warp, samples=1).verdicts[0]
    )


@pytest.mark.parametrize("size", [(1, 1), (16, 12), (900, 3), (3, 900), (96, 64)])
def test_any_size_is_taken_and_only_when_due(size):
    alignment, image = Alignment(True), np.random.default_rng(0).integers(0, 255, (*size[::-1], 3), np.uint8)
    assert not any(run_alignment(alignment, [(image, image[..., 1])], warp=Warp(None, size, size), samples=9).verdicts)
    assert [alignment.due(time_s) for time_s in (2.1, 2.25, 0)] == [False, True, True]
