import numpy as np
import pytest

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.tools.datasets.drive_labels import DriveLabels, FrameLabels, TruePosition
from cascade_fusion_ros.tools.datasets.kitti import read_boxed_drives
from cascade_fusion_ros.tools.evaluation.drives import track_boxes
from cascade_fusion_ros.tools.evaluation.identity import identity_figures
from cascade_fusion_ros.tools.evaluation.ranges import range_figures
from cascade_fusion_ros.tools.evaluation.runs import Run
from cascade_fusion_ros.tools.evaluation.tracking_metrics import following_figures
from cascade_fusion_ros.tracking.track import Track

from support import shared

TIMES = [frame / 10 for frame in range(10)]


def person(number, left, height=40):
    return Box("person", left, 0, left + 10, height, id=number)


def track(number, left, height=40, **fields):
    return Track(number, "person", 0.9, left, 0, left + 10, height, **fields)


def placed(x, y, **fields):
    return track(1, 0, position=np.array([x, y, 0]), position_covariance=np.eye(3), **fields)


def test_false_tracks_people_tracked_and_the_delay():
    labels = FrameLabels([person(1, 0), person(2, 20, 60), person(3, 40, 20)], [person(4, 60)], [person(None, 80)])
    tracks = [[track(4, 60), track(5, 80, 30), track(6, 47, 20)] for _ in TIMES]
    for frame in range(3, 10):
        tracks[frame].append(track(1, 4, sighted=frame < 5))
    for frame, left in enumerate((200, 200, 20)):  # a ghost is not made real by crossing someone
        tracks[frame].append(track(9, left, 60))
    figures = following_figures([Run(DriveLabels(dict.fromkeys(range(10), labels)), TIMES, tracks)])
    assert figures == pytest.approx(
        {"frames": 10, "seconds": 1, "false_tracks": 1, "false_tracks_per_minute": 60, "frames_with_false_track": 30}
        | {"unlabelled_per_frame": 0.2, "people": 2, "never_tracked": 0, "delay_s": 0.25, "delay_s_90": 0.29}
        | {"tracked_25_up": 40, "tracked_0_25": 0, "tracked_25_50": 70, "tracked_50_up": 10}
        | {"labels_25_up": 20, "labels_0_25": 10, "labels_25_50": 10, "labels_50_up": 10}
    )


def test_one_switch_halves_the_association():
    pytest.importorskip("trackeval")
    labels = DriveLabels(dict.fromkeys(range(10), FrameLabels([person(1, 0)], [], [])))
    tracks = [[track(frame // 5, 0), track(7, 50, sighted=False)] for frame in range(10)]
    assert identity_figures([Run(labels, TIMES, tracks)]) == pytest.approx(
        {"HOTA": 100 * 0.5**0.5, "DetA": 100, "AssA": 50, "IDF1": 50, "id_switches": 1}
    )


def test_hota_is_what_trackeval_makes_of_kittis_own_files(tmp_path):
    trackeval = pytest.importorskip("trackeval")
    drives = [drive for drive in read_boxed_drives(shared("data/kitti")) if drive.name in ("0000", "0017")]
    runs = [track_boxes(drive, with_poses=False, score_threshold=0.4) for drive in drives]
    (tmp_path / "label_02").symlink_to(shared("data/kitti/labels"))
    (tmp_path / "ours/data").mkdir(parents=True)
    lengths = "".join(f"{drive.name} empty 000000 {len(drive.boxes)}\n" for drive in drives)
    (tmp_path / "evaluate_tracking.seqmap.training").write_text(lengths)
    for drive, run in zip(drives, runs, strict=True):
        sightings = [(frame, x) for frame, tracks in enumerate(run.tracks) for x in tracks if x.sighted]
        lines = [f"{i} {x.id} Pedestrian 0 0 0 {x.left} {x.top} {x.right} {x.bottom}{' 1' * 8}\n" for i, x in sightings]
        (tmp_path / f"ours/data/{drive.name}.txt").write_text("".join(lines))
    folders = {"GT_FOLDER": str(tmp_path), "TRACKERS_FOLDER": str(tmp_path), "TRACKERS_TO_EVAL": ["ours"]}
    kitti, hota, results = trackeval.datasets.Kitti2DBox(folders), trackeval.metrics.HOTA(), {}
    for drive in drives:
        data = kitti.get_preprocessed_seq_data(kitti.get_raw_seq_data("ours", drive.name), "pedestrian")
        results[drive.name] = hota.eval_sequence(data)
    assert identity_figures(runs)["HOTA"] == pytest.approx(100 * hota.combine_sequences(results)["HOTA"].mean())


def test_ranges_of_places_without_boxes_are_matched_by_bearing():
    places = [TruePosition(0, None, 8, 0), TruePosition(0, None, 20, 10), TruePosition(0, None, 20, -10)]
    figures = range_figures([Run(DriveLabels({}, places), [0], [[placed(21, 10.5), placed(16, 0), placed(8, 3)]])])
    assert figures == {"places": 3, "ranges": 2, "near_ranges": 1, "range_within_10": 50, "in_ellipse": 50} | {
        "near_range_within_10": 0,
        "near_range_too_far": 100,
    }


def test_someone_who_stands_has_the_vehicles_speed_but_none_over_the_ground():
    places = [TruePosition(frame, 1, 20 - frame, 0) for frame in range(10)]
    poses = [np.array([[0, -1, 0, 0], [1, 0, 0, frame], [0, 0, 1, 0], [0, 0, 0, 1]]) for frame in range(10)]
    speeds = {"velocity": np.array([-9, 0, 0]), "ground_velocity": np.array([0, 0.5, 0])}
    tracks = [[placed(place.x, 0, **speeds)] for place in places]
    figures = range_figures([Run(DriveLabels({}, places), TIMES, tracks, poses)])
    assert (figures["velocity_error"], figures["ground_velocity_error"]) == pytest.approx((1, 0.5))
