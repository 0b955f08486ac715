import json
import shutil
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch

from cascade_fusion_ros import Fuser
from cascade_fusion_ros.cli.train import open_run
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.tools.training import loop
from cascade_fusion_ros.tools.training.config import load_config
from cascade_fusion_ros.tools.training.data import split_sets
from cascade_fusion_ros.tools.training.validation import compared_figures

from support import cli, scene, shared, write_pairs

KILLED_WHILE_SAVING = """
import os, signal, sys, torch
from cascade_fusion_ros.cli.main import main

def save(state, path, real=torch.save):
    real(state, path)
    if len(state["history"]) == 3:
        os.truncate(path, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

torch.save = save
main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def _short_validation(monkeypatch):
    monkeypatch.setattr(loop, "_VALIDATION_BATCHES", 2)


@pytest.fixture
def paper(tmp_path):
    data = write_pairs(tmp_path / "data", 4)
    return [
        "train",
        str(data),
        "--config",
        "paper",
        "--device",
        "cpu",
        "--set",
        "crop=32",
        "--set",
        "batch_size=2",
        "--set",
        "delays.gradient=0",
    ]


def weights_of(folder):
    return np.concatenate([value.ravel() for value in load_model(folder / "model.safetensors").weights.values()])


def test_a_killed_run_resumes_to_the_same_weights(paper, tmp_path, capsys):
    assert cli(*paper, "--epochs", 4, "--output", tmp_path / "whole") == 0
    history = json.loads((tmp_path / "whole/history.json").read_text())
    assert history[-1]["loss"] < history[0]["loss"]

    command = [sys.executable, "-c", KILLED_WHILE_SAVING, *paper, "--epochs", "4", "--output", tmp_path / "killed"]
    assert subprocess.run(command, check=False, timeout=300).returncode == -signal.SIGKILL
    assert len(json.loads((tmp_path / "killed/history.json").read_text())) == 2
    assert cli(*paper, "--epochs", 4, "--output", tmp_path / "killed") == 1
    assert cli(*paper, "--epochs", 4, "--output", tmp_path / "killed", "--resume", "--seed", 1) == 1
    assert "seed = 0, not 1" in capsys.readouterr().err
    assert cli(*paper, "--epochs", 4, "--output", tmp_path / "killed", "--resume") == 0
    assert np.array_equal(weights_of(tmp_path / "killed"), weights_of(tmp_path / "whole"))


def test_seeds_and_switched_off_losses_matter(paper, tmp_path, capsys):
    runs = {"plain": [], "seed": ["--seed", 1], "without": ["--without", "gradient"]}
    for name, options in runs.items():
        assert cli(*paper, "--epochs", 1, "--output", tmp_path / name, *options) == 0
    assert len({weights_of(tmp_path / name).tobytes() for name in runs}) == 3
    assert load_model(tmp_path / "without/model.safetensors").config["losses"]["gradient"] == 0
    assert cli(*paper, "--output", tmp_path / "typo", "--without", "gradiant") == 1
    assert "no loss is named gradiant" in capsys.readouterr().err


# The other order hangs only now and then, so the order itself is checked.
FREED_BEFORE_THE_GROUP = """
import gc, sys, torch
from cascade_fusion_ros.cli.main import main

def destroy(real=torch.distributed.destroy_process_group):
    assert not any(type(x) is torch.nn.parallel.DistributedDataParallel for x in gc.get_objects())
    real()

torch.distributed.destroy_process_group = destroy
sys.exit(main(sys.argv[1:]))
"""


def test_two_processes_under_torchrun(paper, tmp_path):
    script = tmp_path / "checked.py"
    script.write_text(FREED_BEFORE_THE_GROUP)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run([*torchrun, script, *paper, "--epochs", "2", "--output", tmp_path / "run"], check=True, timeout=300)
    assert len(json.loads((tmp_path / "run/history.json").read_text())) == 2


@pytest.mark.parametrize("labelled", [True, False])
def test_fine_tuning_drive(tmp_path, weights, labelled):
    for folder in ("visible", "thermal", "labels")[: 2 + labelled]:
        (tmp_path / "data" / folder).mkdir(parents=True)
        for path in sorted(shared(f"data/train/msrs/{folder}").iterdir())[:3]:
            shutil.copyfile(path, tmp_path / "data" / folder / path.name)
    options = ["--init", "drive", "--weights", weights, "--epochs", 1, "--set", "crop=96", "--set", "crops_per_pair=4"]
    assert cli("train", tmp_path / "data", *options, "--output", tmp_path / "run") == 0
    tuned, shipped = (
        load_model(name).weights["ixnet.stem.weight"] for name in (tmp_path / "run/model.safetensors", "drive")
    )
    assert 0 < np.abs(tuned - shipped).max() < 0.05
    assert Fuser(tmp_path / "run/model.safetensors").fuse(*scene()).shape == (64, 96, 3)
    assert cli("train", tmp_path / "data", *options, "--epochs", 2, "--resume", "--output", tmp_path / "run") == 0
    assert not any(
        "detector" in name for name in torch.load(tmp_path / "run/checkpoint.pt", weights_only=True)["objective"]
    )


def test_validation_is_cut_in_runs():
    split = split_sets([list(range(100)), list(range(100, 105))], 0.16)
    assert split.validation == [[*range(21, 29), *range(71, 79)], [102]]
    assert sorted(x for sets in split for each in sets for x in each) == list(range(105))


def test_a_checkpoint_of_format_1_resumes_with_its_own_config(tmp_path):
    """Release 0.1.0 wrote the file, with the options below but for one epoch."""
    (tmp_path / "run").mkdir()
    shutil.copyfile(Path(__file__).with_name("format_1.checkpoint"), tmp_path / "run/checkpoint.pt")
    before = torch.load(tmp_path / "run/checkpoint.pt", weights_only=True)
    options = ["--init", "drive", "--without", "detection", "--set", "crop=64", "--set", "crops_per_pair=2"]
    data = write_pairs(tmp_path / "data", 4)
    assert cli("train", data, *options, "--epochs", 2, "--resume", "--output", tmp_path / "run") == 0

    after = torch.load(tmp_path / "run/checkpoint.pt", weights_only=True)
    assert (before["format_version"], after["format_version"]) == (1, 2)
    assert after["history"][:-1] == before["history"]
    assert after["config"]["losses"] == before["config"]["losses"]
    assert after["optimizer"]["state"][1]["step"] == 2 * before["optimizer"]["state"][1]["step"]
    assert 0 < max((after["objective"][name] - x).abs().max() for name, x in before["objective"].items()) < 1e-3


def test_a_checkpoint_of_a_later_format_is_refused(paper, tmp_path, capsys):
    torch.save({"format_version": 3}, tmp_path / "checkpoint.pt")
    assert cli(*paper, "--resume", "--output", tmp_path) == 1
    assert "has format version 3" in capsys.readouterr().err


class Normalised(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.BatchNorm1d(1)

    def forward(self, batch):
        return dict.fromkeys(("fidelity", "smoothness", "intensity", "gradient"), self.network(batch["x"]).var())


def test_buffers_are_averaged_and_resumed(tmp_path):
    def run(epochs, folder, resume=False):
        exported = []
        recipe = loop.Recipe(Normalised(), lambda *_: sample, sample, 60, lambda x, _: exported.append(x.network))
        config = load_config("paper", {"epochs": epochs, "schedule": "constant"})
        output = open_run(Namespace(output=tmp_path / folder, resume=resume), config.result)
        loop.train(recipe, config, output, torch.device("cpu"))
        return exported[-1]

    def sample(rng, count):
        return [{"x": torch.tensor([rng.normal(5)])} for _ in range(count)]

    whole = run(2, "whole")
    run(1, "broken")
    resumed = run(2, "broken", resume=True)
    assert whole.running_mean.item() == pytest.approx(5, abs=0.5)
    assert resumed.running_mean == whole.running_mean
    assert resumed.num_batches_tracked == 40


@pytest.mark.parametrize(
    ("after", "worse"),
    [
        ((79.5, 70, 0.6), []),
        ((80, 65, 0), ["person_recall"]),
        ((80, 70, 1), ["false_alarms_per_frame"]),
        ((85, 80, 1), []),
    ],
)
def test_which_validation_figures_count_as_worse(after, worse):
    names = ("person_AP50", "person_recall", "false_alarms_per_frame")
    figures = compared_figures(*(dict(zip(names, values, strict=True)) for values in ((80, 70, 0.5), after)))
    assert [name for name in names if figures[name]] == worse


def test_a_config_file_takes_its_defaults_from_its_architecture_in_any_letter_case(tmp_path):
    (tmp_path / "mine.yaml").write_text("architecture: Night\nepochs: 2\n")
    assert load_config(str(tmp_path / "mine.yaml"), {}) == load_config("night", {"epochs": 2})
