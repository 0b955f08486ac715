"""The tracking stage through a dropout of the camera, and its predictions between frames."""

import numpy as np
import pytest
from scenes import CAR, base_at, seen

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.pipeline.perception import TrackingStage
from cascade_fusion_ros.rig.registration import Calibration

SIZE, SPEED = CAR.camera.size, 4.0


@pytest.fixture(scope="module")
def rig():
    lens = CAR.camera.model_dump()
    poses = {"thermal_from_visible": np.eye(4).tolist(), "base_from_visible": CAR.pose.tolist()}
    return Pipeline(device="cpu", calibration=Calibration.build({"visible": lens, "thermal": lens} | poses)).rig.latest


def box_at(time_s):
    """Someone who stands beside the road, 20 m ahead at first."""
    return seen(CAR, 20 - SPEED * time_s, 2)


def step(stage, rig, time_s, boxes, **options):
    return stage.update(boxes, time_s, rig.at_pose(base_at(SPEED * time_s)), None if boxes is None else SIZE, **options)


@pytest.fixture
def stage(rig):
    stage = TrackingStage(TrackingSettings())
    for time_s in np.arange(31) / 30:
        step(stage, rig, time_s, [box_at(time_s)])
    return stage


@pytest.mark.parametrize("boxes", [None, []])
def test_nobody_is_dropped_while_the_detector_is_impaired_and_the_uncertainty_grows(stage, rig, boxes):
    outputs = [step(stage, rig, 1 + frame / 30, boxes, impaired=True) for frame in range(1, 46)]
    assert all(output.detections == boxes and output.in_base_frame for output in outputs)
    tracks = [track for (track,) in (output.tracks for output in outputs)]
    assert (np.diff([track.position_covariance[1, 1] for track in tracks[::11]]) > 0).all()
    assert (tracks[-1].unseen_s, tracks[-1].position[0]) == pytest.approx((1.5, 10), rel=0.1)
    assert len(step(stage, rig, 2.53, []).tracks) == 1
    assert [(track.id, track.sighted) for track in step(stage, rig, 2.56, [box_at(2.56)]).tracks] == [(1, True)]


def test_a_frame_that_is_older_than_the_prediction_still_updates_the_track(stage, rig):
    step(stage, rig, 1.3, None)
    assert [(track.id, track.sighted) for track in step(stage, rig, 1.25, [box_at(1.25)]).tracks] == [(1, True)]


def test_the_id_survives_a_dropout_without_any_update_but_not_a_new_epoch(stage, rig):
    assert [track.id for track in step(stage, rig, 2.6, [box_at(2.6)]).tracks] == [1]
    assert [box.id for box in step(stage, rig, 2.63, [box_at(2.63)], epoch=1).detections] == [2]


def test_a_dropout_before_the_first_image_does_not_claim_a_free_road(stage, rig):
    assert not step(stage, rig, 0, None, epoch=1).in_base_frame
    assert not step(TrackingStage(TrackingSettings()), rig, 0, None).in_base_frame


def test_a_prediction_follows_the_vehicles_travel_and_changes_nothing(stage):
    (now,), (later,), (shifted,) = (stage.predict(*x).tracks for x in [(1,), (1.2,), (1.2, (10, -5))])
    assert later.box[1:5] == pytest.approx(box_at(1.2)[1:5], abs=1)
    assert now.position[0] - later.position[0] == pytest.approx(0.2 * SPEED, abs=0.1)
    assert (shifted.left - later.left, shifted.top - later.top) == pytest.approx((10, -5))
    assert stage.predict(1).tracks[0].box == now.box
    assert stage.predict(2.1).tracks == []
