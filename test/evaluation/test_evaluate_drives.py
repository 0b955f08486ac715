import json
import shutil

import numpy as np
import pytest

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.images import write_image
from cascade_fusion_ros.tools.datasets.drive_labels import read_drive_labels
from cascade_fusion_ros.tools.evaluation.drive_replay import replay_drive
from cascade_fusion_ros.tools.evaluation.runs import Run
from cascade_fusion_ros.tools.evaluation.tracking_metrics import measure_tracking
from cascade_fusion_ros.tools.recordings.source_factory import open_source
from cascade_fusion_ros.tools.recordings.synthetic import night_drive, people_in

from support import cli, drive_messages, scene, shared, synthetic_calibration, write_bag

SMALL = "--set", "input_size=320"


def metrics(capsys, *arguments):
    assert cli("evaluate", *arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def drive(tmp_path, night_pair, weights):
    """Five thermal frames, labelled with what the pipeline detects in them."""
    pipeline, lines, tracks = Pipeline(weights, cameras="thermal", input_size=320), [], []
    for index in range(5):
        write_image(tmp_path / f"thermal/{index + 8}.png", image := np.roll(night_pair[1], index, 1))
        result = pipeline.process(None, image, index / 10)
        lines += [",".join(map(str, (index + 1, box.id, *box.xywh))) for box in result.detections]
        tracks.append(result.tracks)
    (tmp_path / "gt.txt").write_text("\n".join(lines))
    return tmp_path, tracks


def test_a_drive_gets_the_pipelines_tracks_for_each_adapter(drive, weights, capsys):
    folder, tracks = drive
    (folder / "seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    rows = metrics(capsys, folder, "--weights", weights, *SMALL, "--adapter", "auto", "--adapter", "none")
    assert list(rows) == ["night", "stock"]
    expected = measure_tracking([Run(read_drive_labels(folder / "gt.txt"), np.arange(5) / 10, tracks)])
    assert {key: rows["night"][key] for key in expected} == pytest.approx(expected)
    assert expected["tracked_25_up"] > 0
    assert rows["stock"]["AP50"] < rows["night"]["AP50"] == pytest.approx(100)

    assert cli("evaluate", folder, "--weights", weights, *SMALL, "--adapter", "auto", "--adapter", "none") == 0
    table = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert table[0] == ["night", "stock", "change"]
    assert table[2] == ["length", "of", "the", "drive,", "s", "0.5", "0.5"]
    before, after, change = next(map(float, line[-3:]) for line in table if line[0] == "AP50")
    assert change == pytest.approx(after - before)

    assert cli("evaluate", folder, "--weights", weights, "--nobody") == 1
    (folder / "gt.txt").unlink()
    empty = metrics(capsys, folder, "--weights", weights, *SMALL, "--nobody", "--fps", 10)["night"]
    assert empty["false_tracks_per_minute"] == pytest.approx(120 * len({x.id for frame in tracks for x in frame}))
    stills = metrics(capsys, folder, "--weights", weights, *SMALL, "--nobody")["night"]
    assert stills["false_alarms"] >= 1
    assert "AP50" not in stills


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (None, "has no gt.txt"),
        ("", "holds no person"),
        ("9,1,0,0,5,9", "reach frame 9"),
        ("1,1,0,0,5,9,1,0,1", "not counted: class 0 (1 boxes). Choose the classes that are people with --class"),
    ],
)
def test_missing_or_foreign_labels_are_no_empty_road(tmp_path, weights, capsys, labels, cause):
    write_image(tmp_path / "thermal/0.png", scene()[1])
    if labels is not None:
        (tmp_path / "gt.txt").write_text(labels)
    assert cli("evaluate", tmp_path, "--fps", 30, "--weights", weights, "--set", "input_size=64") == 1
    assert cause in capsys.readouterr().err


def test_a_faster_cameras_spare_frames_are_not_scored_but_an_outage_is(tmp_path, weights):
    messages = drive_messages([scene(seed) for seed in range(7)], 2)
    half_ns = messages[len(messages) // 2][0]
    write_bag(tmp_path / "bag", [x for x in messages if "boson" not in x[1] or x[0] < half_ns])
    parameters = Pipeline(
        weights, input_size=64, faults={"policy": "stop", "detect_blocked": False, "grace_s": 0}
    ).parameters
    frames = replay_drive(open_source([tmp_path / "bag"]), parameters, 0.5).frames
    assert [x.frame for x in frames if not x.outage] == [round((0.004 + i / 8.7) * 30) for i in range(9)]
    assert [x.frame for x in frames if x.outage][-20:] == list(range(40, 60))


def test_thermal_only_results_are_scored_while_the_visible_camera_is_frozen(tmp_path, weights):
    messages = drive_messages([scene(seed) for seed in range(7)], 3)
    visible = [image for _, topic, image in messages if topic == "/cam/image_raw"]
    for image in visible[15:]:
        image[:] = visible[14]
    write_bag(tmp_path / "bag", messages)
    parameters = Pipeline(weights, input_size=64, faults={"detect_blocked": False}).parameters
    replayed = replay_drive(open_source([tmp_path / "bag"]), parameters, 0.5)
    assert any("frozen" in fault.message for fault in replayed.faults)
    last_second = [(x.frame, x.outage) for x in replayed.frames if x.frame > 60]
    assert last_second == [(round((0.004 + i / 8.7) * 30), False) for i in range(18, 26)]


def test_kittis_boxes_are_ranged_with_and_without_poses(tmp_path, capsys):
    for folder in ("labels", "calib", "detections", "poses"):
        (tmp_path / folder).mkdir()
        shutil.copyfile(shared(f"data/kitti/{folder}/0014.txt"), tmp_path / folder / "0014.txt")
    rows = metrics(capsys, tmp_path, "--score-threshold", 0.7)
    assert rows["with poses"]["velocity_error"] < rows["without poses"]["velocity_error"]
    assert "ground_velocity_error" in rows["with poses"].keys() - rows["without poses"].keys()
    assert cli("evaluate", tmp_path, "--set", "camera_height_m=1.7") == 0
    assert "ranges within 10%" in capsys.readouterr().out


def test_measured_positions_score_the_ranges_of_a_recording(tmp_path, weights, capsys, caplog):
    frames = range(60, 64)
    for frame, pair in zip(frames, night_drive(len(frames), start=frames[0]), strict=True):
        for camera, image in zip(("visible", "thermal"), pair, strict=True):
            write_image(tmp_path / f"drive/{camera}/{frame}.png", image)
    synthetic_calibration().save(tmp_path / "rig.yaml")
    people = [(index + 1, x) for index, frame in enumerate(frames) for x in people_in(frame)]
    rows = "".join(f"{frame},{x.box.id},{x.position[0]},{x.position[1]}\n" for frame, x in people)
    (tmp_path / "places.csv").write_text(f"frame,id,x_m,y_m\n{rows}")
    command = tmp_path / "drive", "--weights", weights, "--places", tmp_path / "places.csv"
    ranged = metrics(capsys, *command, "--calibration", tmp_path / "rig.yaml")["night"]
    assert ranged["in_ellipse"] >= 50
    assert "velocity_error" in ranged
    assert "false_tracks" not in ranged
    assert "ranges" not in metrics(capsys, *command, "--set", "input_size=64")["night"]
    assert "no ranges" in caplog.text


def test_a_vehicles_clock_offset_does_not_upset_a_thermal_drive(drive, weights, capsys):
    options = drive[0], "--weights", weights, *SMALL, "--fps", 10, "--set", "sync.thermal_offset_s=0.03"
    row = metrics(capsys, *options)["night"]
    assert (row["frames"], row["AP50"]) == (5, pytest.approx(100))
