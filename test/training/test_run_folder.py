"""What a run may replace, and runs of release 0.2.0.

That release wrote release_0.2.0/ in one epoch of `--config night --set crop=32`, for a tiny detector of random weights.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from cascade_fusion_ros.networks.adapter_file import load_adapter
from cascade_fusion_ros.networks.two_stream import TwoStream
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint
from cascade_fusion_ros.tools.training import loop

from support import cli, write_pairs

OLD = Path(__file__).with_name("release_0.2.0")
MINE = '{"loss": [0.9, 0.5], "by": "another trainer"}'


@pytest.fixture
def run(tmp_path):
    folder = shutil.copytree(OLD, tmp_path / "run")
    (folder / "format_2.checkpoint").rename(folder / "checkpoint.pt")
    return folder


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_VALIDATION_BATCHES", 1)
    data, weights = write_pairs(tmp_path / "data", 4), shutil.copy(OLD / "random.detector", tmp_path / "tiny.pt")
    (data / "labels").mkdir()
    for path in (data / "thermal").iterdir():
        (data / "labels" / f"{path.stem}.txt").write_text("0 0.5 0.5 0.2 0.5\n1 0.2 0.2 0.1 0.1\n")
    return lambda folder, *options: cli("train", data, "--weights", weights, "--output", folder, *options)


def test_an_adapter_of_0_2_0_gives_what_it_gave():
    network = TwoStream(load_checkpoint(OLD / "random.detector"), load_adapter(OLD / "adapter.safetensors"))
    rows = network(*torch.linspace(0, 1, 4 * 32 * 32).view(1, 4, 32, 32).split(3, dim=1))
    assert rows[0, 5, :4].tolist() == pytest.approx([12.383004, 11.333861, 20.160603, 27.004026], abs=2e-5)


def test_a_run_of_0_2_0_resumes_with_its_own_config(train, run, caplog):
    assert train(run, "--resume") == 0  # it is finished, so this writes what was read
    old, new = (load_adapter(folder / "adapter.safetensors").differences for folder in (OLD, run))
    assert all(np.array_equal(old[name], new[name]) for name in old)

    assert train(run, "--resume", "--epochs", 2) == 0
    before, after = (torch.load(x, weights_only=True) for x in (OLD / "format_2.checkpoint", run / "checkpoint.pt"))
    assert json.loads((run / "history.json").read_text())[:-1] == before["history"]
    assert (after["config"]["losses"], after["config"]["alarm_share"]) == (before["config"]["losses"], 0)
    assert after["optimizer"]["state"][1]["step"] == 2 * before["optimizer"]["state"][1]["step"]
    assert "not used: bicycle (4)" in caplog.text


def test_resuming_replaces_only_the_files_of_the_run(train, run):
    (run / "notes.json").write_text(MINE)
    assert train(run, "--resume") == 0
    assert (run / "notes.json").read_text() == MINE


def test_a_new_run_replaces_no_history(train, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/history.json").write_text(MINE)
    assert train(tmp_path / "mine", "--config", "night") == 1
    assert (tmp_path / "mine/history.json").read_text() == MINE


def test_a_checkpoint_that_lacks_weights_is_refused(train, run, capsys):
    state = torch.load(run / "checkpoint.pt", weights_only=True)
    state["objective"].popitem()
    torch.save(state, run / "checkpoint.pt")
    assert train(run, "--resume", "--epochs", 2) == 1
    assert "is damaged" in capsys.readouterr().err
