"""The two-stream detector, its adapter files, and training them."""

import dataclasses
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.networks.adapter_file import adapter_path, load_adapter
from cascade_fusion_ros.networks.download import SHA256
from cascade_fusion_ros.networks.two_stream import TwoStream
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint
from cascade_fusion_ros.tools.training import loop

from support import cli, shared, write_pairs

RGB, THERMAL = torch.rand(1, 4, 64, 96, generator=torch.Generator().manual_seed(0)).split(3, dim=1)


@pytest.fixture(scope="module")
def stock(weights):
    return load_checkpoint(weights)


@pytest.fixture
def train(tmp_path, weights, monkeypatch):
    """Trains on two frames each of pairs, of thermal alone and of visible alone."""
    monkeypatch.setattr(loop, "_VALIDATION_BATCHES", 1)
    for name in ("train/msrs", "train-thermal/flir", "train-visible/coco"):
        for folder in filter(Path.is_dir, shared(f"data/{name}").iterdir()):
            target = tmp_path / "data" / folder.parent.name / folder.name
            target.mkdir(parents=True)
            for path in sorted(folder.iterdir())[:2]:
                shutil.copyfile(path, target / path.name)
    small = ["--weights", weights, "--device", "cpu", "--set", "crop=64", "--set", "crops_per_pair=4"]
    return lambda run, *options: cli("train", tmp_path / "data", *small, "--output", tmp_path / run, *options)


def flat(adapter):
    """The shipped file holds the thermal stream's first filters for three equal channels."""
    return np.concatenate([x.ravel() for name, x in sorted(adapter.differences.items()) if "thermal.0." not in name])


def test_without_an_adapter_it_is_the_stock_network_which_stays_as_it_was(stock):
    before = stock(RGB)
    night = TwoStream(stock, load_adapter("night"))
    rows = night(RGB, THERMAL)
    assert not torch.allclose(rows, night(RGB, 1 - THERMAL))
    night.keep_classes([2])
    assert night.names == ["car"]
    assert torch.allclose(night(RGB, THERMAL)[..., 5], rows[..., 7], atol=1e-5)
    assert torch.equal(stock(RGB), before)
    assert torch.allclose(TwoStream(stock, None)(RGB, THERMAL), before)


@pytest.mark.parametrize("change", [{"mix.bias": np.zeros(1)}, {"another": np.zeros(1)}])
def test_an_adapter_that_does_not_fit_is_refused(stock, change):
    night = load_adapter("night")
    with pytest.raises(ModelError, match="does not fit"):
        TwoStream(stock, dataclasses.replace(night, differences=night.differences | change))


def test_bad_adapter_files_are_named(tmp_path):
    def stored(value=0.0, **changes):
        metadata = {"format_version": "1", "architecture": "night", "stock_sha256": SHA256} | changes
        return safetensors.numpy.save({"mix.bias": np.float32([value])}, metadata)

    cases = {
        "corrupt": adapter_path("night").read_bytes()[:100_000],
        "NaN": stored(np.nan),
        "format version 3": stored(format_version="3"),
        "not a detector adapter": stored(architecture="drive"),
    }
    with pytest.raises(ModelError, match="neither a file nor night"):
        load_adapter(tmp_path / "file")
    for message, content in cases.items():
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(ModelError, match=message):
            load_adapter(tmp_path / "file")


def test_night_trains_from_stock_and_resumes_to_the_same_file(train, tmp_path, stock):
    steady = ["--config", "night", "--set", "schedule=constant", "--set", "learning_rate=0.0002"]
    assert train("whole", *steady, "--epochs", 2) == train("broken", *steady, "--epochs", 1) == 0
    assert train("broken", "--resume", "--epochs", 2) == 0
    whole, resumed = (load_adapter(tmp_path / run / "adapter.safetensors") for run in ("whole", "broken"))
    assert np.array_equal(flat(whole), flat(resumed))
    assert whole.stock_sha256 == SHA256
    assert all(x.any() for x in whole.differences.values())
    assert TwoStream(stock, whole)(RGB, THERMAL).isfinite().all()
    assert json.loads((tmp_path / "whole/history.json").read_text())[-1]["person_AP50"] > 20

    saved = torch.load(tmp_path / "whole/checkpoint.pt", weights_only=True)["objective"]
    assert all(name.startswith("network.changes.") or name.endswith("anchors") for name in saved)


def test_fine_tuning_starts_from_the_adapter(train, tmp_path):
    assert train("run", "--init", "night", "--epochs", 1) == 0
    tuned, shipped = flat(load_adapter(tmp_path / "run/adapter.safetensors")), flat(load_adapter("night"))
    assert load_adapter(tmp_path / "run/adapter.safetensors").config["teacher"] == "night"
    assert 0 < np.linalg.norm(tuned - shipped) < 0.01 * np.linalg.norm(shipped)

    assert train("run", "--resume", "--set", "start_share=1") == 1
    assert train("run", "--resume", "--set", "start_share=1", "--init", "night") == 0
    blended = flat(load_adapter(tmp_path / "run/adapter.safetensors"))
    assert np.linalg.norm(blended - shipped) < 0.1 * np.linalg.norm(tuned - shipped)


def test_night_fast_prunes_with_unlabelled_frames_resumes_and_can_be_fine_tuned(train, tmp_path, stock, monkeypatch):
    shutil.rmtree(tmp_path / "data/flir/labels")
    options = ["--config", "night-fast", "--epochs", 2, "--set", "batch_size=4", "--set", "pruning.duration=1"]
    assert train("whole", *options) == 0
    with monkeypatch.context() as patch:
        learning_rate = loop._learning_rate
        patch.setattr(loop, "_learning_rate", lambda *args: sys.exit() if args[1] == 4 else learning_rate(*args))
        with pytest.raises(SystemExit):
            train("broken", *options)
    assert train("broken", "--resume") == 0
    whole, resumed = (load_adapter(tmp_path / run / "adapter.safetensors") for run in ("whole", "broken"))
    assert np.array_equal(flat(whole), flat(resumed))
    assert flat(whole).size < 0.8 * flat(load_adapter("night")).size

    assert train("tuned", "--init", tmp_path / "whole/adapter.safetensors", "--epochs", 1) == 0
    tuned = load_adapter(tmp_path / "tuned/adapter.safetensors")
    assert TwoStream(stock, tuned).names == ["person"]
    assert 0 < np.linalg.norm(flat(tuned) - flat(whole)) < 0.05 * np.linalg.norm(flat(whole))


def test_a_run_ends_with_figures_and_warns_when_they_got_worse(train, capsys, caplog):
    assert train("still", "--init", "night", "--epochs", 1, "--set", "learning_rate=1e-9") == 0
    before, after = re.search(r"person AP50 +(\S+) +(\S+)", capsys.readouterr().out).groups()
    assert float(before) == float(after) > 20
    assert "validation got worse" not in caplog.text
    assert train("wild", "--init", "night", "--epochs", 1, "--set", "learning_rate=3") == 0
    assert "validation got worse (person AP50" in caplog.text


def test_the_thermal_detector_has_no_second_stream(train, tmp_path, stock, caplog):
    assert train("run", "--config", "thermal", "--epochs", 1) == 0
    assert "ignoring 2 frames" in caplog.text
    network = TwoStream(stock, load_adapter(tmp_path / "run/adapter.safetensors"))
    assert torch.equal(network(RGB, THERMAL), network(RGB, 1 - THERMAL))
    assert not torch.equal(network(RGB, THERMAL), stock(RGB))


def test_what_cannot_be_trained_is_refused(train, tmp_path, weights, capsys):
    dataclasses.replace(load_adapter("night"), stock_sha256="0" * 64).save(tmp_path / "other.safetensors")
    cases = {
        "other detector weights": ["--init", tmp_path / "other.safetensors"],
        "--init is a night model": ["--init", "night", "--config", "drive"],
        "paper is not one": ["--config", "night", "--model", "paper"],
        "missing.yaml": ["--config", "night", "--calibration", tmp_path / "missing.yaml"],
    }
    for message, options in cases.items():
        assert train("run", *options) == 1
        assert message in capsys.readouterr().err
    for path in tmp_path.glob("data/*/labels/*"):
        path.write_text("2 0.5 0.5 0.1 0.1\n")
    assert train("run", "--config", "night") == 1
    assert "no class named person" in capsys.readouterr().err
    assert cli("train", write_pairs(tmp_path / "bare"), "--config", "night", "--output", tmp_path / "run") == 1
    assert "learns from labelled frames" in capsys.readouterr().err


@pytest.mark.parametrize("config", ["night", "drive"])
def test_a_step_in_mixed_precision_as_on_cuda(train, config, monkeypatch):
    monkeypatch.setattr(loop, "has_bfloat16", lambda _: True)
    small = ["--set", "crop=32", "--set", "batch_size=2", "--set", "crops_per_pair=1"]
    assert train("run", "--init", config, "--epochs", 1, *small) == 0
