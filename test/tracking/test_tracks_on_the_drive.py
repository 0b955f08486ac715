"""The tracker behind the real detector."""

import math
from itertools import islice

import cv2
import numpy as np
import pytest
from scenes import CAR, seen

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.evaluation.runs import overlaps
from cascade_fusion_ros.tools.recordings.synthetic import FPS, drive_view, night_drive, people_in, pose_at

from support import shared


def frames(name, start, stop, step):
    video = cv2.VideoCapture(str(shared(f"data/{name}.mp4")))
    return islice(((number / 30, video.read()[1]) for number in range(stop)), start, None, step)


@pytest.mark.parametrize(("drive", "start"), [("roadworks", 195), ("highway", 0)])
def test_an_empty_road_has_no_false_tracks(weights, drive, start):
    pipeline = Pipeline(weights, device="cpu", cameras="thermal")
    for time_s, image in frames(f"drives/{drive}/thermal", start, start + 60, 3):
        assert pipeline.process(None, image[..., 1].copy(), time_s).tracks == []


def test_the_four_near_people_keep_their_ids_behind_real_smoke(weights):
    pipeline, ids = Pipeline(weights, device="cpu"), []
    videos = (frames(f"video/smoke-mp4/{name}", 60, 240, 5) for name in ("visible", "thermal"))
    for (time_s, visible), (_, thermal) in zip(*videos, strict=True):
        tracks = pipeline.process(visible, thermal[..., 1].copy(), time_s).tracks
        ids += [track.id for track in tracks if track.bottom - track.top > 90]
    assert len(ids) > 60
    assert len(set(ids)) == 4


def pipeline_for(view, weights):
    lens = view.camera.model_dump()
    poses = {"thermal_from_visible": np.eye(4).tolist(), "base_from_visible": view.pose.tolist()}
    return Pipeline(weights, device="cpu", calibration=Calibration.build({"visible": lens, "thermal": lens} | poses))


def test_driving_up_to_a_real_person_over_a_bonnet_that_nobody_has_masked(weights):
    (_, visible), (_, thermal) = (next(frames(f"video/day-mp4/{name}", 45, 46, 1)) for name in ("visible", "thermal"))
    pair, pipeline = (visible, thermal[..., 1].copy()), pipeline_for(CAR, weights)
    person = max(pipeline.process(*pair).detections, key=lambda box: box.bottom)
    pipeline.reset()
    for number, metres in enumerate(np.arange(7, 1.9, -0.2)):
        target = seen(CAR._replace(camera=CAR.camera.cropped(0, 0, (640, 4800))), metres)
        zoom = (target.bottom - target.top) / (person.bottom - person.top)
        move = np.array(
            [[zoom, 0, 320 - zoom * (person.left + person.right) / 2], [0, zoom, target.top - zoom * person.top]]
        )
        images = [cv2.warpAffine(image, move, (640, 480), borderMode=cv2.BORDER_REPLICATE) for image in pair]
        for image in images:
            image[400:] = 50
        tracks = [track for track in pipeline.process(*images, number / 10).tracks if track.bottom > 330]
        # The first boxes miss the feet, which puts the person too near for half a second.
        assert number < 3 or 0.7 < min(track.distance for track in tracks) / metres < 1.2


def on_the_synthetic_drive(weights, numbers):
    """For each frame, each track with the person it lies on."""
    pipeline = pipeline_for(drive_view(), weights)
    for frame in numbers:
        tracks = pipeline.process(*next(night_drive(1, start=frame)), frame / FPS, pose_at(frame)).tracks
        people = people_in(frame)
        ious = overlaps([track.box for track in tracks], [person.box for person in people])
        assert all(row.max() > 0.1 for track, row in zip(tracks, ious, strict=True) if track.sighted)
        yield [(track, people[row.argmax()]) for track, row in zip(tracks, ious, strict=True)]


def test_whoever_steps_into_the_lane_soon_has_a_time_to_collision(weights):
    *_, pairs = on_the_synthetic_drive(weights, range(293, 301))  # half of them shows in frame 295
    ((track, person),) = [(track, person) for track, person in pairs if track.time_to_collision_s < math.inf]
    assert person.box.id == 9
    assert track.time_to_collision_s == pytest.approx(person.position[0] / 10, rel=0.2)


def test_a_swerve_towards_the_pavement_gives_no_imminent_collision(weights):
    """The corridor follows the yaw rate, so it sweeps over distant people until the vehicle steers back."""
    tracks = [track for pairs in on_the_synthetic_drive(weights, range(120, 165, 3)) for track, _ in pairs]
    assert len(tracks) > 10
    assert min(track.time_to_collision_s for track in tracks) > 2


@pytest.mark.parametrize(("frame", "size"), [(30, (640, 480)), (125, (960, 540)), (310, (640, 480))])
def test_the_truth_is_where_the_images_and_the_camera_say(frame, size):
    visible, counts = next(night_drive(1, size, frame))
    assert (visible.shape, visible.dtype, counts.dtype) == ((*size[::-1], 3), np.uint8, np.uint16)
    assert np.array_equal(visible, list(night_drive(2, size, frame - 1))[1][0])
    nearest, view = next(person for person in people_in(frame, size) if person.shown > 0.99), drive_view(size)
    left, top, right, bottom = np.round(nearest.box[1:5]).astype(int)
    rows = np.flatnonzero((counts[top - 6 : bottom + 6, left:right] > 21000 + 45 * 17).any(1)) + top - 6
    assert (rows[0], rows[-1] + 1) == pytest.approx((top, bottom), abs=2)
    pixel = view.camera.project((nearest.position - view.pose[:3, 3])[None] @ view.pose[:3, :3])[0]
    assert pixel == pytest.approx(((left + right) / 2, bottom), abs=12)  # the vehicle pitches
