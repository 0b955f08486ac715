import functools
import http.server
import os
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
import torch

from cascade_fusion_ros.base.errors import FusionError
from cascade_fusion_ros.base.settings import DetectorSettings
from cascade_fusion_ros.inference.detector import Detector, torch_network
from cascade_fusion_ros.inference.letterbox import Letterbox, non_max_suppression
from cascade_fusion_ros.inference.onnx_detector import CheckpointDetector
from cascade_fusion_ros.networks.adapter_file import adapter_path
from cascade_fusion_ros.networks.download import cached_weights
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint
from cascade_fusion_ros.networks.yolov5_graph import IMAGE_INPUT, THERMAL_INPUT
from cascade_fusion_ros.tools.export.fusion_graphs import to_onnx

from support import cli, read_pair, shared


@pytest.fixture(scope="module")
def street():
    return read_pair("train/msrs", "00218D")[0]


def detector(weights, adapter="none", **settings):
    return Detector(DetectorSettings(weights=str(weights), adapter=adapter, device="cpu", **settings))


def test_it_finds_the_person_at_any_size(weights, street):
    yolo = detector(weights)
    (box,) = yolo.detect(street)
    assert (box.name, box[1:5]) == ("person", pytest.approx((117, 147, 210, 335), abs=10))
    doubled = street.repeat(2, 0).repeat(2, 1)[:957]
    assert yolo.detect(doubled)[0][1:5] == pytest.approx(2 * np.array(box[1:5]), abs=12)
    assert len({box.name for box in detector(weights, classes=["all"]).detect(street)}) > 1
    with pytest.raises(FusionError, match="no class 'unicorn'"):
        detector(weights, classes=["unicorn"])


@pytest.mark.parametrize("adapter", ["night", "none"])
def test_the_written_graph_gives_what_pytorch_gives(weights, street, adapter):
    classes, images = ["person", "car"], street[None, 128:384, :320, ::-1].transpose(0, 3, 1, 2) / np.float32(255)
    planes = {IMAGE_INPUT: images} if adapter == "none" else {IMAGE_INPUT: images, THERMAL_INPUT: 1 - images[:, :1]}
    graph = CheckpointDetector(weights, None if adapter == "none" else adapter_path(adapter), classes, 1)
    network = torch_network(DetectorSettings(weights=str(weights), adapter=adapter, classes=classes))
    expected = network(*(torch.tensor(plane.copy()) for plane in planes.values()))[0].numpy()
    assert expected[:, 4].max() > 0.3
    np.testing.assert_allclose(graph.rows(-1, **planes), expected, rtol=1e-3, atol=2e-3)


WITHOUT_PYTORCH = """
import sys
sys.modules["torch"] = None
import cv2
from cascade_fusion_ros import Pipeline
pipeline = Pipeline(sys.argv[1], threads=1)
print(len(pipeline.process(cv2.imread(sys.argv[2]), cv2.imread(sys.argv[3], 0)).detections))
"""


def test_it_needs_no_pytorch_and_keeps_no_cache(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    pair = [next(shared(f"data/train/msrs/{camera}").glob("00218D.*")) for camera in ("visible", "thermal")]
    assert int(subprocess.check_output([sys.executable, "-c", WITHOUT_PYTORCH, weights, *pair])) >= 1
    assert not list(tmp_path.iterdir())


def test_damaged_weights_never_run_without_their_adapter_in_silence(weights, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cached_weights().parent.mkdir()
    for path in (cached_weights(), tmp_path / "yolov5n.pt"):
        path.write_bytes(weights.read_bytes() + b"\0")
    for name in ("yolov5n", cached_weights()):
        with pytest.raises(FusionError, match=r"damaged; run 'cascade-fusion download yolov5n' again"):
            detector(name, "auto")
    assert detector(tmp_path / "yolov5n.pt", "auto").adapter is None
    assert "without the adapter" in caplog.text


def test_it_is_differentiable(weights):
    image = torch.rand(1, 3, 64, 64, requires_grad=True)
    load_checkpoint(weights)(image)[..., 4].sum().backward()
    assert image.grad.abs().sum() > 0


def test_suppression_is_by_class_and_boxes_return_to_the_image():
    rows = np.array(
        [[50, 50, 20, 20, 0.9, 1, 0], [52, 50, 20, 20, 0.8, 1, 0.5], [5, 50, 20, 20, 0.3, 1, 0]], np.float32
    )
    boxes = non_max_suppression(
        Letterbox((200, 100), (100, 100), 100).undo(rows), {0: "a", 1: "b"}, (200, 100), 0.25, 0.45
    )
    assert [box[:5] for box in boxes] == [("a", 80, 30, 120, 70), ("b", 84, 30, 124, 70), ("a", 0, 30, 30, 70)]


def save_onnx(path, network, side, **metadata):
    model = to_onnx(network, {"images": torch.zeros(1, 3, side, side)}, [])
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def test_a_fixed_size_onnx_file(weights, street, tmp_path):
    network = load_checkpoint(weights)
    path = save_onnx(tmp_path / "m.onnx", network, 640, stride="32", names=str(dict(enumerate(network.names))))
    assert detector(path, input_size=320).detect(street)[0][1:5] == pytest.approx(
        detector(weights).detect(street)[0][1:5], abs=8
    )


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_no_code_runs_from_a_checkpoint(tmp_path):
    torch.save({"model": Runs(tmp_path / "ran")}, tmp_path / "m.pt")
    with pytest.raises(FusionError, match=r"m\.pt is"):
        detector(tmp_path / "m.pt")
    assert not (tmp_path / "ran").exists()


def test_other_kinds_of_model_are_named(tmp_path, weights):
    torch.save({"conv.weight": torch.zeros(1)}, tmp_path / "state.pt")
    torch.save({"model": torch.nn.Linear(1, 1)}, tmp_path / "linear.pt")
    (tmp_path / "cut.pt").write_bytes(weights.read_bytes()[:100_000])
    (tmp_path / "m.engine").touch()
    layers = {"v8": torch.nn.Flatten(2), "classes": torch.nn.Flatten(), "heads": torch.nn.Unflatten(3, (4, 8))}
    for name, layer in layers.items():
        save_onnx(tmp_path / f"{name}.onnx", layer, 32)
    kinds = {
        "state.pt": "state dict",
        "linear.pt": "a Linear",
        "cut.pt": "truncated",
        "m.engine": "TensorRT",
        "v8.onnx": "YOLOv8",
        "heads.onnx": "heads are not decoded",
        "classes.onnx": "classifier",
    }
    for name, kind in kinds.items():
        with pytest.raises(FusionError, match=kind):
            detector(tmp_path / name)


def test_download_checks_the_sum(tmp_path, weights, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "good.pt").write_bytes(weights.read_bytes())
    (tmp_path / "bad.pt").write_bytes(weights.read_bytes()[:-1])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def download(name):
            return cli("download", "yolov5n", "--url", f"http://127.0.0.1:{server.server_port}/{name}")

        assert download("missing.pt") == download("bad.pt") == 1
        assert "SHA256" in capsys.readouterr().err
        assert not list(cached_weights().parent.iterdir())
        assert download("good.pt") == 0
        server.shutdown()
    assert detector("").weights.read_bytes() == weights.read_bytes()
