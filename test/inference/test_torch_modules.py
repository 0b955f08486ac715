"""The CUDA path as far as it can be shown without a GPU: the same modules and runner, on PyTorch's CPU."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
import torch

from cascade_fusion_ros import Pipeline, ThermalSettings
from cascade_fusion_ros.cameras.tone_mapping import fixed_window
from cascade_fusion_ros.inference import cpu, cuda, detector, torch_runner
from cascade_fusion_ros.inference.engine import FusionInput
from cascade_fusion_ros.inference.torch_fusion import fuse
from cascade_fusion_ros.networks.cascades import to_module
from cascade_fusion_ros.networks.model_file import SHIPPED, load_model
from cascade_fusion_ros.pipeline import fusion
from cascade_fusion_ros.rig.registration import Warp

from support import assert_same_boxes, difference, narrow_rig, raw_counts, street, with_enhanced

WINDOW = fixed_window(ThermalSettings(), np.dtype(np.uint8))


def on_torch(make):
    """What `make` gives where there is a GPU, but on PyTorch's CPU."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (fusion, detector):
            patch.setattr(module, "choose_device", lambda _: "cpu:0")
        return make()


def assert_alike(make, visible, thermal, levels, rounded=0.0):
    """A fraction of the thermal pixels may be `rounded` the other way, which `drive` can amplify."""
    ours, theirs = with_enhanced(make(), visible, thermal), on_torch(lambda: with_enhanced(make(), visible, thermal))
    thermal_error = difference(ours.images.thermal, theirs.images.thermal.numpy())
    assert thermal_error.max() <= 1
    assert thermal_error.mean() <= rounded
    assert (
        np.percentile(difference(ours.fused, theirs.fused)[thermal_error == 0], 99.9 if thermal_error.any() else 100)
        <= levels
    )
    assert ours.enhanced is None or difference(ours.enhanced, theirs.enhanced).max() <= 1


@pytest.mark.parametrize(
    ("model", "size"),
    [*(("drive", x) for x in [(640, 480), (533, 311), (1280, 1024), (61, 97), (2, 3), (700, 9)]), ("paper", (341, 60))],
)
@pytest.mark.parametrize("deep", [False, True])
def test_the_cpu_path_matches_pytorch(model, size, deep):
    visible, thermal = street(size)
    assert_alike(
        lambda: Pipeline(model=model, device="cpu"), visible.astype(np.uint16) * 250 if deep else visible, thermal, 1
    )


@pytest.mark.parametrize("thermal_size", [(160, 120), (500, 375), (320, 240)])
@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("kind", ["counts", "kelvin", "black hot", "dead"])
def test_a_real_rig_matches_within_two_levels(thermal_size, calibrated, kind):
    visible, counts = street((320, 240))[0], raw_counts(street(thermal_size)[1])
    counts += np.random.default_rng(0).integers(0, 10, counts.shape, np.uint16)  # or a whole flat sky may be a tie
    thermal = {"kelvin": counts / 100, "dead": None}.get(kind, counts)
    rig = narrow_rig((320, 240), thermal_size) if calibrated else None
    settings = {"calibration": rig, "thermal": {"black_hot": kind == "black hot"}}
    # OpenCV scales in a fixed point of its own.
    scaled = thermal_size != (320, 240) and not calibrated
    assert_alike(lambda: Pipeline(device="cpu", **settings), visible, thermal, 2, 0.15 if scaled else 0.02)


def test_other_weights_and_a_shift_are_followed_too():
    shipped, random = load_model("drive"), np.random.default_rng(0)
    changed = {
        name: value + random.normal(0, 0.3, value.shape).astype(np.float32)
        for name, value in shipped.weights.items()
        if name.startswith(("llenet", "ixnet.head"))
    }
    model = replace(shipped, weights=shipped.weights | changed)
    job = FusionInput(*street((320, 240)), 255, WINDOW, Warp(None, (320, 240), (320, 240)), (3.0, -2.0))
    ours, theirs = (engine.run(job)[0] for engine in (cpu.CpuEngine(model, 3), cuda.TorchEngine(model, "cpu")))
    assert difference(ours, theirs).max() <= 1


@pytest.mark.parametrize(
    "settings", [{"adapter": "none"}, {"distant": "always", "calibration": narrow_rig((800, 600), (800, 600))}]
)
def test_detections_match(weights, day_pair, settings):
    pair = [cv2.resize(image, (800, 600)) for image in day_pair]
    make = partial(Pipeline, weights, device="cpu", input_size=320, **settings)
    ours, theirs = make(), on_torch(make)
    assert_same_boxes(theirs.perception.detector.detect(pair[0]), ours.perception.detector.detect(pair[0]))
    assert_same_boxes(ours.process(*pair).detections, theirs.process(*pair).detections)


@pytest.mark.parametrize("model", SHIPPED)
def test_each_module_traces_whole_and_reads_nothing_on_the_host(model, weights, monkeypatch):
    steps = []
    prepare = torch_runner.TorchRunner._prepare
    monkeypatch.setattr(torch_runner.TorchRunner, "_prepare", lambda *x: steps.append(x[1:]) or prepare(*x))
    rig, detects = narrow_rig((96, 64), (120, 96)), model == "drive"
    settings = {"weights": weights, "input_size": 320} if detects else {}
    pipeline = on_torch(lambda: Pipeline(model=model, calibration=rig, **settings))
    images = pipeline.fusion.warm_up(pipeline.rig.latest)
    if detects:  # a camera on its side, with a horizon, takes every branch
        pipeline.perception.detector.find(images, hint=detector.CropHint(1, 0.5))
        steps = steps[0], steps[-1]
        assert len(steps[1][0].module.passes) > 1
    for step, examples in steps:
        inputs = [torch.tensor(np.asarray(getattr(x, "array", x), np.float32)) for x in examples]
        with torch.no_grad():
            expected = step(*inputs)[0]
            assert torch.equal(torch.compile(step, backend="eager", fullgraph=True)(*inputs)[0], expected)
            # A meta tensor has no values, so reading one raises.
            assert step.to("meta")(*(x.to("meta") for x in inputs))[0].shape == expected.shape


@pytest.mark.parametrize("model", SHIPPED)
def test_half_precision_stays_within_two_levels(model):
    visible, thermal = (torch.tensor(image).float() for image in street((48, 32)))
    inputs = to_module(load_model(model)), visible / 255, thermal, None
    with torch.no_grad():
        full = fuse(*inputs)[0]
        with torch.autocast("cpu", torch.float16):
            assert np.percentile((fuse(*inputs)[0] - full).abs(), 99.9) <= 2
