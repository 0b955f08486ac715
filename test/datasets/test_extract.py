import json

import numpy as np
import pytest

from cascade_fusion_ros.base.images import resize
from cascade_fusion_ros.datasets.folders import find_pairs
from cascade_fusion_ros.datasets.pairs import load_pair

from support import cli, drive_messages, narrow_rig, scene, write_bag


def make_bag(folder, pairs, seconds):
    write_bag(folder / "bag", drive_messages(pairs, seconds))
    return folder / "bag"


def test_pairs_are_spaced_aligned_and_tone_mapped(tmp_path, capsys, caplog):
    # The scene changes after one second and then stands still.
    scenes = [scene(0)] * 30 + [scene(1)] * 60
    bag = make_bag(tmp_path, [(visible, resize(thermal, (48, 32))) for visible, thermal in scenes], 3)
    narrow_rig((96, 64), (48, 32)).save(tmp_path / "rig.yaml")
    command = "extract", bag, "--output", tmp_path / "set", "--calibration", tmp_path / "rig.yaml", "--every", 0.6
    assert cli(*command) == 0
    assert "no detector weights" in capsys.readouterr().out
    assert "no detector weights" in caplog.text
    pairs = [load_pair(files) for files in find_pairs(tmp_path / "set", "train")]
    assert len(pairs) == 2
    for seed, pair in enumerate(pairs):
        visible, thermal = scene(seed)
        assert pair.boxes is None
        assert np.array_equal(pair.visible[1:], visible[1:])
        assert pair.own_thermal.shape == (64, 96)
        assert not pair.thermal[:3].any()
        expected = resize(thermal, (77, 51))
        assert np.corrcoef(pair.thermal[10:54, 12:82].ravel(), expected[4:48, 3:73].ravel())[0, 1] > 0.9
    assert cli(*command) == 1
    assert cli(*command, "--overwrite") == 0


def test_boxes_are_model_labelled_and_evaluate_reads_them(tmp_path, weights, night_pair, capsys, caplog):
    bag = make_bag(tmp_path, [night_pair], 0.3)
    assert cli("extract", bag, "--output", tmp_path / "set", "--weights", weights) == 0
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
