import numpy as np
import pytest

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.tools.datasets.drive_labels import DriveLabels, FrameLabels, TruePosition, read_drive_labels
from cascade_fusion_ros.tools.datasets.kitti import read_kitti_drives
from cascade_fusion_ros.tools.evaluation.drives import track_boxes
from cascade_fusion_ros.tools.evaluation.identity import measure_identity
from cascade_fusion_ros.tools.evaluation.ranges import measure_ranges
from cascade_fusion_ros.tools.evaluation.runs import Run
from cascade_fusion_ros.tools.evaluation.tracking_metrics import measure_tracking
from cascade_fusion_ros.tracking.track import Track

from support import shared

TIMES = [frame / 10 for frame in range(10)]


def person(number, left, height=40):
    return Box("person", left, 0, left + 10, height, id=number)


def track(number, left, height=40, **fields):
    return Track(number, "person", 0.9, left, 0, left + 10, height, **fields)


def track_at(x, y, **fields):
    return track(1, 0, position=np.array([x, y, 0]), position_covariance=np.eye(3), **fields)


def test_false_tracks_people_tracked_and_the_delay():
    labels = FrameLabels([person(1, 0), person(2, 20, 60), person(3, 40, 20)], [person(4, 60)], [person(None, 80)], [])
    tracks = [[track(4, 60), track(5, 80, 30), track(6, 47, 20)] for _ in TIMES]
    for frame in range(3, 10):
        tracks[frame].append(track(1, 4, sighted=frame < 5))
    for frame, left in enumerate((200, 200, 20)):  # a ghost is not made real by crossing someone
        tracks[frame].append(track(9, left, 60))
    metrics = measure_tracking([Run(DriveLabels(dict.fromkeys(range(10), labels)), TIMES, tracks)])
    assert metrics == pytest.approx(
        {"frames": 10, "seconds": 1, "false_tracks": 1, "false_tracks_per_minute": 60, "frames_with_false_track": 30}
        | {"unlabelled_per_frame": 0.2, "people": 2, "never_tracked": 0, "delay_s": 0.25, "delay_s_90": 0.29}
        | {"tracked_25_up": 40, "tracked_0_25": 0, "tracked_25_50": 70, "tracked_50_up": 10}
        | {"labels_25_up": 20, "labels_0_25": 10, "labels_25_50": 10, "labels_50_up": 10}
    )


def test_one_switch_halves_the_association():
    pytest.importorskip("trackeval")
    labels = DriveLabels(dict.fromkeys(range(10), FrameLabels([person(1, 0)], [], [], [])))
    tracks = [[track(frame // 5, 0), track(7, 50, sighted=False)] for frame in range(10)]
    assert measure_identity([Run(labels, TIMES, tracks)]) == pytest.approx(
        {"HOTA": 100 * 0.5**0.5, "DetA": 100, "AssA": 50, "IDF1": 50, "id_switches": 1}
    )


@pytest.mark.parametrize(
    "rows",
    [
        ["300,0,10,40,0,7,1"],
        ["300,0,10,40,0,1,1"],
        ["250,0,200,200,0,13,1"],
        ["301,0,10,40,0,7,1", "300,0,10,40,0,4,1"],
    ],
    ids=["static person", "flag 0", "crowd", "a bicycle fits better than a static person"],
)
def test_hota_is_what_trackeval_makes_of_mots_own_files(tmp_path, rows):
    trackeval = pytest.importorskip("trackeval")
    truth, found = tmp_path / "gt/drive/gt/gt.txt", tmp_path / "trackers/ours/data/drive.txt"
    for path, lines in (
        (truth, ["0,0,10,40,1,1,1", *rows]),
        (found, ["0,0,10,40,1,-1,-1,-1", "300,0,10,40,1,-1,-1,-1"]),
    ):
        path.parent.mkdir(parents=True)
        path.write_text("".join(f"{frame + 1},{n},{x}\n" for frame in range(10) for n, x in enumerate(lines, 1)))
    folders = {"GT_FOLDER": str(tmp_path / "gt"), "TRACKERS_FOLDER": str(tmp_path / "trackers")}
    mot = trackeval.datasets.MotChallenge2DBox(folders | {"SKIP_SPLIT_FOL": True, "SEQ_INFO": {"drive": 10}})
    data = mot.get_preprocessed_seq_data(mot.get_raw_seq_data("ours", "drive"), "pedestrian")
    ours = measure_identity([Run(read_drive_labels(truth), TIMES, [[track(1, 0), track(2, 300)]] * 10)])
    assert ours["HOTA"] == pytest.approx(100 * trackeval.metrics.HOTA().eval_sequence(data)["HOTA"].mean())


def test_the_length_of_a_drive_holds_at_uneven_steps_and_leaves_out_jumps():
    times_s = [round(frame / 8.7 * 30) / 30 for frame in range(87)]
    assert Run(DriveLabels({}), times_s, []).seconds == pytest.approx(10, rel=0.01)
    assert Run(DriveLabels({}), [*times_s, *times_s, 1000], []).seconds == pytest.approx(20, rel=0.01)


def test_hota_is_what_trackeval_makes_of_kittis_own_files(tmp_path):
    trackeval = pytest.importorskip("trackeval")
    drives = [drive for drive in read_kitti_drives(shared("data/kitti")) if drive.name in ("0000", "0017")]
    runs = [track_boxes(drive, with_poses=False, score_threshold=0.4) for drive in drives]
    (tmp_path / "label_02").symlink_to(shared("data/kitti/labels"))
    (tmp_path / "ours/data").mkdir(parents=True)
    lengths = "".join(f"{drive.name} empty 000000 {len(drive.boxes)}\n" for drive in drives)
    (tmp_path / "evaluate_tracking.seqmap.training").write_text(lengths)
    for drive, run in zip(drives, runs, strict=True):
        detected = [(frame, x) for frame, tracks in enumerate(run.tracks) for x in tracks if x.sighted]
        lines = [f"{i} {x.id} Pedestrian 0 0 0 {x.left} {x.top} {x.right} {x.bottom}{' 1' * 8}\n" for i, x in detected]
        (tmp_path / f"ours/data/{drive.name}.txt").write_text("".join(lines))
    folders = {"GT_FOLDER": str(tmp_path), "TRACKERS_FOLDER": str(tmp_path), "TRACKERS_TO_EVAL": ["ours"]}
    kitti, hota, results = trackeval.datasets.Kitti2DBox(folders), trackeval.metrics.HOTA(), {}
    for drive in drives:
        data = kitti.get_preprocessed_seq_data(kitti.get_raw_seq_data("ours", drive.name), "pedestrian")
        results[drive.name] = hota.eval_sequence(data)
    assert measure_identity(runs)["HOTA"] == pytest.approx(100 * hota.combine_sequences(results)["HOTA"].mean())


def test_ranges_of_positions_without_boxes_are_matched_by_bearing():
    positions = [TruePosition(0, None, 8, 0), TruePosition(0, None, 20, 10), TruePosition(0, None, 20, -10)]
    metrics = measure_ranges(
        [Run(DriveLabels({}, positions), [0], [[track_at(21, 10.5), track_at(16, 0), track_at(8, 3)]])]
    )
    assert metrics == {"places": 3, "ranges": 2, "near_ranges": 1, "range_within_10": 50, "in_ellipse": 50} | {
        "near_range_within_10": 0,
        "near_range_too_far": 100,
    }


def test_someone_who_stands_has_the_vehicles_speed_but_none_over_the_ground():
    positions = [TruePosition(frame, 1, 20 - frame, 0) for frame in range(10)]
    poses = [np.array([[0, -1, 0, 0], [1, 0, 0, frame], [0, 0, 1, 0], [0, 0, 0, 1]]) for frame in range(10)]
    speeds = {"velocity": np.array([-9, 0, 0]), "ground_velocity": np.array([0, 0.5, 0])}
    tracks = [[track_at(position.x, 0, **speeds)] for position in positions]
    metrics = measure_ranges([Run(DriveLabels({}, positions), TIMES, tracks, poses)])
    assert (metrics["velocity_error"], metrics["ground_velocity_error"]) == pytest.approx((1, 0.5))
