import dataclasses
import math
import os
import subprocess
import sys

import night_scene
import numpy as np
import pytest

from cascade_fusion_ros import Fuser, FusionError, Pipeline, ThermalSettings

from support import narrow_rig, raw_counts, scene, street

HEALTHY = {"visible": "ok", "thermal": "ok"}


def test_it_fuses_as_fuser_does_and_finds_people(weights, day_pair):
    result = Pipeline(weights=weights, device="cpu", classes=["person"], score_threshold=0.4).process(*day_pair)
    assert np.array_equal(result.fused, Fuser(device="cpu").fuse(*day_pair))
    assert result.cameras == HEALTHY
    best = result.detections[0]
    assert (best.name, best.score > 0.4) == ("person", True)
    assert (best.left, best.top, best.right, best.bottom) == pytest.approx((117, 147, 210, 335), abs=15)
    assert Pipeline().process(*day_pair).detections is None


def test_any_parameter_is_taken_by_name_and_a_bad_one_is_refused():
    visible, thermal = scene()
    expected = Pipeline().process(visible, 255 - thermal).fused
    for given in (
        {"thermal": {"black_hot": True}},
        {"thermal": ThermalSettings(black_hot=True)},
        {"thermal.black_hot": True},
    ):
        assert np.array_equal(Pipeline(**given).process(visible, thermal).fused, expected)
    for given, cause in (({"colour": 1}, "colour: there is no such name"), ({"score_threshold": 2}, "score_threshold")):
        with pytest.raises(FusionError, match=cause):
            Pipeline(**given)


@pytest.mark.parametrize("camera", HEALTHY)
def test_a_camera_without_signal_is_named_and_left_out(camera):
    images = dict(zip(HEALTHY, street((320, 240)), strict=True))
    alone, like = Pipeline().process(**images | {camera: None}), images[camera]
    assert alone.cameras == HEALTHY | {camera: "silent"}
    for state, image in (("black", like * 0), ("saturated", like * 0 + 255)):
        result = Pipeline().process(**images | {camera: image})
        assert state in result.cameras[camera]
        assert np.array_equal(result.fused, alone.fused)
        assert Pipeline(faults={"policy": "stop"}).process(**images | {camera: image}).fused is None


def test_with_no_healthy_camera_there_is_no_claim(weights, caplog):
    black = np.zeros((64, 96, 3), np.uint8), np.zeros((64, 96), np.uint8)
    pipeline = Pipeline(weights)
    for pair in (black, (None, None), (black[0], None)):
        result = pipeline.process(*pair)
        assert (result.fused, result.detections, len(result.capture.failed)) == (None, None, 2)
        with pytest.raises(FusionError, match="no image to draw on: the visible image is"):
            result.drawn()
    assert Fuser().fuse(*black).shape == (64, 96, 3)
    assert "the thermal image is black" in caplog.text


@pytest.mark.parametrize("buffers", [1, 2, 4, 8])
def test_frozen_cameras_are_named_even_in_a_buffer_that_the_caller_reuses(buffers):
    pipeline, (visible, thermal), results = Pipeline(faults={"detect_blocked": False}), scene(), []
    for tick in range(50):
        visible[:], thermal[:] = scene(tick if tick < 10 or tick >= 40 else 10 + tick % buffers)
        results.append(pipeline.process(visible, thermal, tick / 30))
    assert all(result.cameras == HEALTHY for result in results[:10] + results[40:])
    assert all(
        x.fused is None and x.cameras == {"visible": "frozen", "thermal": "shutter"} for x in results[18 + buffers : 40]
    )


def test_one_moving_pixel_is_no_freeze_and_nor_is_a_still_without_times():
    pipeline, (visible, thermal) = Pipeline(), street((640, 480))
    for tick in range(20):
        visible[207, 7] = thermal[207, 7] = tick
        assert pipeline.process(visible, thermal, tick / 30).cameras == HEALTHY
    assert all(pipeline.process(visible, thermal).cameras == HEALTHY for _ in range(20))


def test_the_image_keeps_its_size_without_the_visible_camera():
    visible, thermal = street((320, 240))[0], raw_counts(street((160, 128))[1])
    pipeline = Pipeline(calibration=narrow_rig((640, 480), (160, 128)))
    assert pipeline.process(None, thermal).fused.shape == (480, 640, 3)
    pipeline.process(visible, thermal)
    assert pipeline.process(None, thermal).fused.shape == pipeline.process(visible, None).fused.shape == (240, 320, 3)


def test_a_checkpoint_runs_with_no_pytorch_in_our_process_and_no_telemetry(weights, tmp_path):
    code = "import sys; from cascade_fusion_ros import Pipeline; Pipeline(sys.argv[1], device='cpu').warm_up()"
    environment = {name: x for name, x in os.environ.items() if not name.startswith(("ORT_", "XDG_", "CI"))}
    command = [sys.executable, "-c", code + "; assert 'torch' not in sys.modules", weights]
    subprocess.run(command, check=True, env=environment | {"HOME": str(tmp_path)})
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_choices_take_any_letter_case():
    settings = Pipeline(device="CPU", faults={"policy": "Stop"}).parameters.fusion
    assert (settings.device, settings.faults.policy) == ("cpu", "stop")


@pytest.mark.parametrize("time_s", [math.nan, math.inf, 1e308, "now"])
def test_a_time_that_is_no_number_is_refused(time_s):
    with pytest.raises(FusionError, match="time_s must be a finite number"):
        Pipeline().process(*scene(), time_s)


@pytest.mark.parametrize("pose", [np.eye(3), np.full((4, 4), np.nan), 2 * np.eye(4), "here"])
def test_a_pose_that_is_none_is_refused(pose):
    with pytest.raises(FusionError, match="bad pose"):
        Pipeline().process(*scene(), 0.0, pose)


@pytest.mark.parametrize("given", [{"classes": ["car"]}, {"input_size": 320}, {"track_probability": 0.5}])
def test_the_detectors_options_need_weights(given):
    with pytest.raises(FusionError, match=f"{next(iter(given))} is for the detector"):
        Pipeline(**given)


def test_a_result_cannot_be_changed():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Pipeline().process(*scene()).fused = None


@pytest.mark.parametrize("camera", HEALTHY)
def test_one_camera_is_a_rig_with_metres_from_its_own_file(weights, day_pair, tmp_path, camera):
    (tmp_path / "camera.yaml").write_text(
        "{image_width: 640, image_height: 480, distortion_model: plumb_bob, distortion_coefficients: {data: []},"
        " camera_matrix: {data: [700, 0, 320, 0, 700, 240, 0, 0, 1]}}"
    )
    pipeline = Pipeline(weights, cameras=camera, calibration=tmp_path / "camera.yaml", camera_height_m=0.9)
    images = dict.fromkeys(HEALTHY) | {camera: day_pair[camera == "thermal"]}
    result = [pipeline.process(**images) for _ in range(3)][-1]
    assert result.cameras == {camera: "ok"}
    assert min(track.distance for track in result.tracks) == pytest.approx(6.6, abs=0.9)
    assert pipeline.process(None, None).fused is None


def test_a_late_frame_has_its_own_image_and_only_a_confirmed_jump_ends_the_tracks():
    pipeline, times_s = night_scene.pipeline(), (50, 50.1, 50.2, 49, 50.3, 7, 7.1, 7.2, 7.3, 7.4)
    pairs = [[night_scene.image(camera, n) for camera in HEALTHY] for n in range(len(times_s))]
    results = [pipeline.process(*pair, time_s) for pair, time_s in zip(pairs, times_s, strict=True)]
    assert [n for n, result in enumerate(results) if "out_of_order" in result.notices] == [3, 5, 6]
    assert np.array_equal(results[3].fused, Fuser().fuse(*pairs[3]))
    assert results[3].detections == [night_scene.PERSON]
    assert [[track.id for track in results[n].tracks] for n in (2, 3, 4, 5, 6, 9)] == [[1]] * 5 + [[2]]


def test_points_that_are_no_cloud_are_refused():
    with pytest.raises(FusionError, match="points must be"):
        Pipeline().process(*scene(), 0.0, points=np.zeros((5, 2)))
