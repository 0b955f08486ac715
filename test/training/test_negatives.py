"""Recordings with nobody in them, as training data."""

import shutil
from contextlib import closing

import numpy as np
import pytest

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.images import read_image, write_image
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.networks.adapter_file import load_adapter
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.recordings.source_factory import open_source
from cascade_fusion_ros.tools.training import loop
from cascade_fusion_ros.tools.training.data import Scenes
from cascade_fusion_ros.tools.training.negatives import store_frames

from support import cli, drive_messages, narrow_rig, read_pairs, shared, street, write_bag, write_pairs


def test_a_bag_gives_what_the_node_would_see(tmp_path):
    size = (160, 120)
    narrow_rig(size, size).save(tmp_path / "rig.yaml")
    events = drive_messages([street(size)], 1.4)
    with closing(open_source([write_bag(tmp_path / "bag", [x for x in events if "info" not in x[1]])])) as source:
        parameters = Parameters().changed({"calibration": str(tmp_path / "rig.yaml"), "threads": 1})
        samples = store_frames(source, "bag", parameters, tmp_path / "frames")
    assert len(samples) == 3

    scene = Scenes([samples], None, 640, set(samples))[samples[1]]
    counts = next(image for _, topic, image in events if "boson" in topic)
    seen = Pipeline(calibration=tmp_path / "rig.yaml", threads=1).process(street(size)[0], counts)
    inside = seen.images.coverage == 1
    assert scene.boxes == []
    assert np.corrcoef(scene.thermal[inside], seen.thermal[inside])[0, 1] > 0.99
    assert scene.thermal[0, 0] == pytest.approx(seen.images.thermal.mean(), abs=3)  # no cold wall outside its view


def test_a_camera_on_its_side_gives_upright_frames(tmp_path):
    camera = {"size": (96, 64), "focal": (100, 100), "centre": (48, 32)}
    rolled = [[0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 1.5], [0, 0, 0, 1]]
    poses = {"thermal_from_visible": np.eye(4).tolist(), "base_from_visible": rolled}
    Calibration.build({"visible": camera, "thermal": camera} | poses).save(tmp_path / "rig.yaml")
    parameters = Parameters().changed({"calibration": tmp_path / "rig.yaml", "threads": 1})
    samples = store_frames(open_source([write_pairs(tmp_path / "road")]), "road", parameters, tmp_path / "frames")
    assert {read_image(path).shape[:2] for x in samples for path in (x.visible, x.thermal)} == {(96, 64)}


@pytest.fixture
def train(tmp_path, weights, monkeypatch):
    monkeypatch.setattr(loop, "_VALIDATION_BATCHES", 1)
    for folder in ("thermal", "labels"):
        (tmp_path / "data" / folder).mkdir(parents=True)
        for path in sorted(shared(f"data/train-thermal/msrs/{folder}").iterdir())[:2]:
            shutil.copy(path, tmp_path / "data" / folder)
    return lambda *options: cli("train", "--weights", weights, "--output", tmp_path / "run", *options)


def test_a_folder_needs_no_labels_and_people_in_it_are_named(train, tmp_path, caplog, capsys):
    for index, (_, thermal) in enumerate(read_pairs("train/msrs", count=3)):
        write_image(tmp_path / f"road/thermal/{index}.png", thermal)
    assert train(tmp_path / "data", "--init", "night", "--nobody", tmp_path / "road", "--epochs", 1) == 0
    assert "3 frames, 2 held out" in capsys.readouterr().out
    assert f"taught to miss; look at {tmp_path / 'road'}, image" in caplog.text
    assert load_adapter(tmp_path / "run/adapter.safetensors").config["alarm_share"] > 0
    assert not [path for path in (tmp_path / "run").iterdir() if path.is_dir()]


def test_nobody_alone_or_for_a_fusion_model_is_refused(train, capsys):
    road = shared("data/train-thermal/flir2")
    assert train("--init", "night", "--nobody", road) == 1
    assert "would learn to find nobody" in capsys.readouterr().err
    assert train(shared("data/train-more"), "--nobody", road) == 1
    assert "--nobody teaches a detector" in capsys.readouterr().err


def test_nobody_is_read_with_the_calibration(train, tmp_path, capsys):
    options = "--init", "night", "--nobody", write_pairs(tmp_path / "road"), "--calibration", tmp_path / "rig.yaml"
    narrow_rig((160, 120), (160, 120)).save(tmp_path / "rig.yaml")
    assert train(tmp_path / "data", *options) == 1
    assert "but the calibration is for 160x120" in capsys.readouterr().err
