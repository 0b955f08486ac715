import json

import numpy as np
import onnx
import pytest

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.base.settings import FaultSettings
from cascade_fusion_ros.cameras.health import Health
from cascade_fusion_ros.cameras.soiling_model import SHIPPED_MODEL, VERSION_KEY, SoilingModel, thumbnail
from cascade_fusion_ros.tools.training.soiling_examples import ExampleMaker

from support import cli, street, write_pairs


def test_the_command_trains_a_model_that_the_runtime_loads(tmp_path):
    write_pairs(tmp_path / "data", 4)
    short = "--epochs", 2, "--set", "steps_per_epoch=3", "--set", "batch_size=4"
    assert cli("train", tmp_path / "data", "--config", "soiling", "--output", tmp_path / "run", *short) == 0
    path = tmp_path / "run/soiling.onnx"
    assert len(json.loads(path.with_name("history.json").read_text())) == 2
    assert SoilingModel(path)(thumbnail(street((160, 120))[1]), None, 160).shape == (9, 12)
    assert Health(["thermal"], FaultSettings(soiling_model=str(path))).states() == {"thermal": "ok"}


def test_options_of_other_recipes_are_refused(tmp_path, capsys):
    assert cli("train", tmp_path, "--config", "soiling", "--output", tmp_path / "run", "--resume") != 0
    assert "takes no --resume" in capsys.readouterr().err


@pytest.mark.parametrize("visible", [False, True])
def test_only_covered_examples_have_blocked_cells(visible):
    make, frame = ExampleMaker(np.random.default_rng(0)), street((352, 264))[1]
    clean, covered = ([make(frame, visible=visible, covered=x) for _ in range(40)] for x in (False, True))
    assert all(np.isfinite(planes).all() for planes, _ in clean + covered)
    assert not any(blocked.any() for _, blocked in clean)
    assert 0.3 < np.mean([blocked for _, blocked in covered]) < 0.8


@pytest.mark.parametrize(("metadata", "message"), [({}, "not a soiling model"), ({VERSION_KEY: "2"}, "version 2")])
def test_another_graph_or_a_later_format_is_refused(tmp_path, metadata, message):
    model = onnx.load(SHIPPED_MODEL)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(ModelError, match=message):
        SoilingModel(tmp_path / "other.onnx")
