"""Model files and the shipped graphs. format1/ was written by release 0.1.0, commit e9dd5b0."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

from cascade_fusion_ros import Fuser, FusionError
from cascade_fusion_ros.base.images import read_image
from cascade_fusion_ros.networks import model_file
from cascade_fusion_ros.networks.model_file import SHIPPED, load_model
from cascade_fusion_ros.tools.export.fusion_graphs import shipped_graphs

from support import difference

FORMAT_1 = Path(__file__).parent / "format1"


@pytest.mark.parametrize("model", SHIPPED)
def test_files_of_format_1_give_the_image_that_they_gave(model):
    visible, thermal = read_image(FORMAT_1 / "visible.png"), read_image(FORMAT_1 / "thermal.png")
    fusers = [Fuser(FORMAT_1 / f"{model}.safetensors", "cpu", rig) for rig in (None, FORMAT_1 / "rig.yaml")]
    errors = difference(np.hstack([x.fuse(visible, thermal) for x in fusers]), read_image(FORMAT_1 / f"{model}.png"))
    assert errors[:, : visible.shape[1]].max() <= 1
    assert (
        np.percentile(errors, 99) <= 1
    )  # with the rig, 0.1.0's own image varies by 9 levels between OpenCV's releases
    assert errors.mean() < 0.1


def test_the_shipped_graphs_are_in_step_with_pytorch(tmp_path, monkeypatch):
    """Their bytes differ between PyTorch's releases, so outputs are compared. tools.export.fusion_graphs mends it."""
    rng, shipped = np.random.default_rng(0), model_file.GRAPHS
    for name, graph in shipped_graphs().items():
        onnx.save(graph, tmp_path / f"{name}.onnx")
        model = load_model(name.removesuffix("_cpu"))
        for value in model.weights.values():  # the trained networks keep to a part of their activations' range
            value += rng.normal(0, 0.02, value.shape)
        sessions = []
        for folder in (shipped, tmp_path):
            monkeypatch.setattr(model_file, "GRAPHS", folder)
            sessions.append(onnxruntime.InferenceSession(model.graph(name).SerializeToString()))
        inputs = {}
        for slot in sessions[1].get_inputs():
            values = rng.random([{"height": 32, "width": 80}.get(side, side) for side in slot.shape], np.float32) / 3
            inputs[slot.name] = (255 * values).astype(np.uint8) if "uint8" in slot.type else values
        for ours, fresh in zip(*(session.run(None, inputs) for session in sessions), strict=True):
            assert np.abs(ours - fresh.astype(float)).max() <= (1 if ours.dtype == np.uint8 else 1e-4), name
    assert sorted(path.name for path in shipped.iterdir()) == sorted(path.name for path in tmp_path.iterdir())


def test_bad_model_files_are_refused(tmp_path):
    weights, path = load_model("drive").weights, tmp_path / "model.safetensors"
    metadata = {"format_version": "1", "architecture": "drive", "config": json.dumps({})}
    files = {
        "corrupt or not a safetensors": pickle.dumps(weights),
        "corrupt or not": safetensors.numpy.save(weights, metadata)[:-100],
        "not a fusion model": safetensors.numpy.save(weights),
        "format version 2": safetensors.numpy.save(weights, metadata | {"format_version": "2"}),
        "lacks llenet": safetensors.numpy.save({"other": np.ones(1)}, metadata),
    }
    for cause, changes in {
        "NaN": {"ixnet.mix.bias": np.full(16, np.nan)},
        "ixnet.mix.weight has shape": {"ixnet.mix.weight": np.ones((16, 5, 1, 1))},
        "llenet.last.bias has shape": {"llenet.last.bias": np.ones(0)},
        "do not fit": {name: weights[name][:5] for name in ("ixnet.head.weight", "ixnet.head.bias")},
        "returned NaN or infinity": {"ixnet.mix.bias": np.full(16, 3e38), "ixnet.head.weight": np.ones((8, 16, 1, 1))},
    }.items():
        files[cause] = safetensors.numpy.save(weights | changes, metadata)
    for cause, data in files.items():
        path.write_bytes(data)
        with pytest.raises(FusionError, match=cause):
            Fuser(path, "cpu").warm_up()


@pytest.mark.parametrize(("name", "kind"), [("yolov5n.PT", "a PyTorch checkpoint"), ("drive.onnx", "an ONNX graph")])
def test_another_kind_of_file_is_named(tmp_path, name, kind):
    (tmp_path / name).touch()
    with pytest.raises(FusionError, match=f"is {kind}, not a fusion model"):
        Fuser(tmp_path / name)
