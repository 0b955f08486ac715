import json
import shutil

import cv2
import numpy as np
import pytest

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.images import resize, write_image
from cascade_fusion_ros.inference import kernels
from cascade_fusion_ros.tools.datasets.folders import find_sets
from cascade_fusion_ros.tools.datasets.pairs import load_pair

from support import cli, drive_messages, find_pairs, narrow_rig, scene, write_bag


def make_bag(folder, pairs, seconds):
    messages = drive_messages(pairs, seconds)
    for _, topic, image in messages:
        if topic == "/cam/image_raw":
            image[:, 0] //= 8  # its frame counter shows that the camera lives, and must not count as a change of scene
    write_bag(folder / "bag", messages)
    return folder / "bag"


def test_pairs_are_spaced_aligned_and_tone_mapped(tmp_path, capsys, caplog):
    # The scene changes after one second and then stands still.
    scenes = [scene(0)] * 30 + [scene(1)] * 60
    bag = make_bag(tmp_path, [(visible, resize(thermal, (48, 32))) for visible, thermal in scenes], 3)
    narrow_rig((96, 64), (48, 32)).save(tmp_path / "rig.yaml")
    command = "extract", bag, "--output", tmp_path / "set", "--calibration", tmp_path / "rig.yaml", "--every", 0.6
    command += "--set", "faults.detect_blocked=false"  # the smooth scene looks out of focus
    assert cli(*command) == 0
    assert "no detector weights" in capsys.readouterr().out
    assert "no detector weights" in caplog.text
    pairs = [load_pair(files) for files in find_pairs(tmp_path / "set", "train")]
    assert len(pairs) == 2
    for seed, pair in enumerate(pairs):
        visible, thermal = scene(seed)
        assert pair.boxes is None
        assert np.array_equal(pair.visible[:, 1:], visible[:, 1:])
        assert pair.own_thermal.shape == (64, 96)
        assert np.ptp(pair.thermal[:3]) == 0
        expected = resize(thermal, (77, 51))
        assert np.corrcoef(pair.thermal[10:54, 12:82].ravel(), expected[4:48, 3:73].ravel())[0, 1] > 0.9
    assert cli(*command) == 1
    assert cli(*command, "--overwrite") == 0


def test_boxes_are_model_labelled_and_evaluate_reads_them(tmp_path, weights, night_pair, capsys, caplog):
    bag = make_bag(tmp_path, [night_pair], 0.3)
    assert cli("extract", bag, "--output", tmp_path / "set", "--weights", weights, "--set", "nms_threshold=0.5") == 0
    assert "model-labelled" in capsys.readouterr().out
    assert cli("evaluate", tmp_path / "set", "--weights", weights, "--no-metrics", "--json") == 0
    *_, ours = json.loads(capsys.readouterr().out).values()
    assert ours["AP50"] == pytest.approx(100)
    assert "model-labelled" in caplog.text


def test_a_bag_without_a_pair_leaves_nothing(tmp_path, capsys):
    visible, thermal = scene()
    bag = make_bag(tmp_path, [(visible, np.zeros((64, 200), np.uint8) + thermal[:, :1])], 1)
    assert cli("extract", bag, "--output", tmp_path / "set") == 1
    assert "different shapes" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["bag"]


def normalised_thermal(thermal):
    levels = np.empty(256, np.float32)
    kernels.measure_thermal(kernels.rows(thermal), levels)
    return levels[thermal]


def test_a_narrow_view_is_stored_with_the_normalised_thermal_that_the_node_sees(tmp_path, night_pair):
    rig = narrow_rig((640, 480), (640, 480))
    rig.save(tmp_path / "rig.yaml")
    for camera, image in zip(("visible", "thermal"), night_pair, strict=True):
        write_image(tmp_path / "drive" / camera / "0.png", image)
    assert cli("extract", tmp_path / "drive", "--output", tmp_path / "set", "--calibration", tmp_path / "rig.yaml") == 0
    images = Pipeline(calibration=rig, device="cpu").process(*night_pair).images
    node = normalised_thermal(images.thermal) * images.coverage
    stored = normalised_thermal(load_pair(find_pairs(tmp_path / "set")[0]).thermal)
    assert np.linalg.norm(stored - node) < 0.15 * np.linalg.norm(node)


def write_frames(folder, images):
    for index, image in enumerate(images):
        write_image(folder / "thermal" / f"{index}.png", image)
    return folder


def test_a_drive_is_added_beside_corrected_labels_and_only_once(tmp_path, weights, capsys, caplog):
    first, second = (write_frames(tmp_path / f"drive{seed}", [scene(seed)[1]]) for seed in (0, 1))
    options = "--output", tmp_path / "set", "--weights", weights, "--set", "input_size=64"
    assert cli("extract", first, *options, "--add") == 0
    corrected = (tmp_path / "set/annotations.xml").read_text().replace("model-labelled by cascade-fusion", "")
    (tmp_path / "set/annotations.xml").write_text(corrected)
    assert [cli("extract", second, *options, *how) for how in ((), ("--overwrite",), ("--add",))] == [1, 1, 0]
    assert cli("extract", first, *options, "--add") == 1
    assert "has its frames already" in capsys.readouterr().err
    assert (tmp_path / "set/annotations.xml").read_text() == corrected
    samples = [sample for samples in find_sets(tmp_path / "set", single=True) for sample in samples]
    assert [x.labels.parent.name for x in samples] == ["set", "added-1"]
    assert [np.array_equal(load_pair(x).thermal, scene(seed)[1]) for seed, x in enumerate(samples)] == [True, True]
    assert "ignoring" not in caplog.text


def test_the_doubtful_frame_is_where_someone_appears(tmp_path, weights, night_pair, capsys):
    someone = cv2.resize(night_pair[1], (320, 240), interpolation=cv2.INTER_AREA)
    tiles = np.random.default_rng(0).integers(20, 200, (6, 2), np.uint8)
    road = [np.roll(np.kron(tiles, np.ones((40, 160), np.uint8)), shift, 0) for shift in range(4)]
    drive = write_frames(tmp_path / "drive", [*road[:3], someone, road[3]])
    options = "--doubtful", "--output", tmp_path / "set", "--weights", weights, "--set", "input_size=320"
    assert cli("extract", drive, *options) == 0
    (kept,) = (tmp_path / "set/thermal").iterdir()
    assert round(int(kept.stem.partition("_")[2]) * 30e-9) in (3, 4)
    shutil.rmtree(tmp_path / "set")
    assert cli("extract", write_frames(tmp_path / "empty", road), *options) == 1
    assert "in doubt in no frame" in capsys.readouterr().err
