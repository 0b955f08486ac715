"""The public `Tracker`, and the mask."""

import math

import cv2
import numpy as np
import pytest
from scenes import CAR, LENS, base_at, seen

from cascade_fusion_ros import FusionError, Tracker
from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.view import CameraView, camera_pose
from cascade_fusion_ros.tools.datasets.kitti import read_kitti_drives
from cascade_fusion_ros.tools.evaluation.drives import track_boxes
from cascade_fusion_ros.tools.evaluation.ranges import measure_ranges
from cascade_fusion_ros.tracking.track_manager import Observation, TrackManager

from support import shared

CAMERA = {"camera_matrix": [[620, 0, 319.5], [0, 620, 239.5], [0, 0, 1]], "size": (640, 480)}
ON_BONNET, AHEAD = Box("person", 300, 410, 325, 470, 0.9), Box("person", 100, 200, 170, 420, 0.9)


def last(tracker, view=CAR):
    return [tracker.update([seen(view, 20 - frame)[1:6]], frame / 10, base_at(frame)) for frame in range(9)][-1]


def test_boxes_and_poses_give_tracks_with_positions():
    tracker = Tracker(**CAMERA, camera_height_m=1.4, camera_pitch_deg=5, score_threshold=0.7)
    (track,) = last(tracker, CameraView(LENS, camera_pose(1.4, math.radians(5))))
    assert (track.distance, track.time_to_collision_s) == pytest.approx((12, 1.2), rel=0.05)
    assert track.nearest_position[0] == pytest.approx(track.distance - 1.5 * track.range_sigma_m, rel=0.05)
    assert [track.sighted for track in tracker.update([], 0.9)] == [False]
    tracker.reset()
    assert tracker.update(np.empty((0, 5)), 1.0) == []


def test_a_calibration_serves_instead_and_a_size_alone_gives_pixels(tmp_path):
    lenses = dict.fromkeys(("visible", "thermal"), LENS.model_dump())
    poses = {"thermal_from_visible": np.eye(4).tolist(), "base_from_visible": CAR.pose.tolist()}
    Calibration.build(lenses | poses).save(tmp_path / "rig.yaml")
    assert last(Tracker(calibration=tmp_path / "rig.yaml"))[0].distance == pytest.approx(12, rel=0.05)
    assert [track.position for track in last(Tracker(size=(640, 480)))] == [None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": None}, "size"),
        ({"size": (0, 480)}, "size"),
        ({"camera_matrix": np.eye(2)}, "3x3"),
        ({"camera_matrix": np.transpose(CAMERA["camera_matrix"])}, "rows"),
        ({"camera_matrix": None, "camera_height_m": 1.4}, "no positions"),
        ({"calibration": "rig.yaml"}, "not both"),
        ({"camera_height_m": -1}, "camera_height_m"),
        ({"camera_pitch_deg": 5}, "needs camera_height_m"),
        ({"threshold": 0.5}, "no such name"),
        ({"mask": "0,0 1,1"}, "three or more corners"),
        ({"mask": "0,400 640,400 640,480"}, "fractions"),
        ({"mask": "0,0 1,0 1,1 0,1"}, "a part of the image"),
        ({"mask": "absent.png"}, "cannot read"),
    ],
)
def test_a_bad_camera_or_setting_is_refused(arguments, message):
    with pytest.raises(FusionError, match=message):
        Tracker(**CAMERA | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2, 3, 4]], 0), "rows of left"),
        (([[1, 2, 3, 4, 90]], 0), "between 0 and 1"),
        (([[300, 200, 20, 60, 0.9]], 0), "not a width"),
        (([[1, 2, 3, math.nan, 1]], 0), "finite"),
        (("people", 0), "numbers"),
        (([], math.nan), "time_s"),
        (([], 0, np.eye(3)), "pose"),
        (([], 0, np.zeros((4, 4))), "rotation"),
        (([], 1e300), "time_s"),
        (([], 0, None, np.zeros((5, 4))), "N x 3"),
        (([], 0, None, np.zeros(3)), "N x 3"),
        (([], 0, None, [[1, 2, 3], [4]]), "N x 3"),
        (([], 0, None, np.zeros(5, "f4,f4,f4")), "N x 3"),
    ],
)
def test_a_bad_frame_is_refused_and_loses_no_track(arguments, message):
    tracker = Tracker(**CAMERA)
    last(tracker)
    with pytest.raises(FusionError, match=message):
        tracker.update(*arguments)
    assert [track.id for track in tracker.update([], 0.9)] == [1]


def test_a_late_frame_is_dropped_and_a_replay_starts_new_tracks():
    tracker = Tracker(**CAMERA)
    (before,) = last(tracker)
    assert tracker.update([], 0.3) == [before]
    assert [track.id for track in tracker.update([before.box[1:6]], 0.9)] == [1]
    assert [track.id for track in last(tracker)] == [2]


def detected(manager):
    return [box.left for box in manager.update(Observation([ON_BONNET, AHEAD], 0, (640, 480))).detections]


@pytest.mark.parametrize(
    "polygon", ["0,0.85 1,0.85 1,1 0,1", " [(0, .85), (1, .85), (1, 1), (0, 1)] ", "0,85e-2 1,85e-2 1,1 0,1"]
)
def test_nothing_is_detected_in_a_polygon(polygon):
    assert detected(TrackManager(TrackingSettings(mask=polygon))) == [AHEAD.left]


@pytest.mark.parametrize("white", [np.uint8(1), np.uint8(255), np.uint16(65535)])
def test_a_painted_mask_of_any_size_is_read_once_and_a_bad_one_changes_nothing(tmp_path, white):
    image, path = np.zeros((120, 160), white.dtype), tmp_path / "bonnet.PNG"
    image[102:] = white
    cv2.imwrite(str(path), image)
    manager = TrackManager(TrackingSettings(mask=str(path)))
    path.unlink()
    manager.change(TrackingSettings(mask=str(path), score_threshold=0.5))
    with pytest.raises(FusionError):
        manager.change(TrackingSettings(mask="absent.png", score_threshold=0.95))
    assert detected(manager) == [AHEAD.left]
    manager.change(TrackingSettings())
    assert detected(manager) == [ON_BONNET.left, AHEAD.left]


def test_real_ranges_and_velocities_on_kitti():
    drives = read_kitti_drives(shared("data/kitti"))
    figures = measure_ranges([track_boxes(drive, with_poses=True, score_threshold=0.7) for drive in drives])
    assert figures["range_within_10"] >= 79
    assert figures["near_range_within_10"] >= 72
    assert figures["near_range_too_far"] < 4
    assert 92 <= figures["in_ellipse"] <= 98
    assert figures["velocity_error"] <= 0.45
    assert figures["velocity_error_90"] <= 1.4


def test_the_covariance_is_honest_for_a_noisier_detector_on_kitti():
    drive = next(drive for drive in read_kitti_drives(shared("data/kitti")) if drive.name == "0017")
    mot = np.loadtxt(shared("data/kitti/frcnn/0017.txt"), delimiter=",")
    rows = np.c_[mot[:, 2:4], mot[:, 2:4] + mot[:, 4:6], mot[:, 6]]
    drive = drive._replace(boxes=[rows[mot[:, 0] == frame + 1] for frame in range(len(drive.boxes))])
    figures = measure_ranges([track_boxes(drive, with_poses=True, score_threshold=0.7)])
    assert figures["in_ellipse"] >= 90
    assert figures["range_within_10"] >= 55
