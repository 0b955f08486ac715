"""Everything that needs a CUDA device. It needs no ROS: `make gpu-check`."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from cascade_fusion_ros import Fuser, FusionError, Pipeline
from cascade_fusion_ros.cameras.frames import FrameSet
from cascade_fusion_ros.networks.model_file import SHIPPED, load_model

from support import assert_same_boxes, cli, difference, narrow_rig, raw_counts, street, write_pairs

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() or os.environ.get("REQUIRE_GPU")), reason="there is no CUDA device"
)


@pytest.mark.parametrize(("model", "compiled"), [("drive", False), ("paper", False), ("drive", True)])
def test_graphs_match_the_cpu_across_changes_of_size_and_a_dead_camera(model, compiled):
    cuda, cpu = Pipeline(model=model, compile=compiled), Pipeline(model=model, device="cpu")
    assert cuda.fusion.device == "cuda:0"
    visible, thermal = street((640, 480))
    deep = visible.astype(np.uint16) * 257, raw_counts(thermal)
    pairs = [(visible, thermal), street((333, 201)), (255 - visible, None), (None, thermal), deep]
    results = [(cuda.process(*pair), cpu.process(*pair)) for pair in pairs]
    assert all(np.percentile(difference(ours.fused, theirs.fused), 99.9) <= 2 for ours, theirs in results)
    assert cuda.fusion.problem is None


def test_a_frame_is_one_launch_and_one_wait():
    fuser, pair = Fuser(device="cuda"), street((640, 480))
    fuser.fuse(*pair)
    with torch.profiler.profile() as profile:
        fuser.fuse(*pair)
    names = [event.name for event in profile.events()]
    assert [sum(kind in name for name in names) for kind in ("cudaGraphLaunch", "cudaStreamSynchronize")] == [1, 1]


def test_running_out_of_memory_loses_one_frame():
    fuser, pair = Fuser("paper", "cuda"), street((1920, 1080))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e8 / torch.cuda.get_device_properties(0).total_memory)
    try:
        with pytest.raises(FusionError, match="out of memory"):
            fuser.fuse(*pair)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert fuser.fuse(*pair).shape == (1080, 1920, 3)


def test_a_real_rig_agrees_with_the_cpu_with_the_detector_on_another_thread(weights, day_pair):
    pair, rig = (day_pair[0], raw_counts(day_pair[1])), narrow_rig((640, 480), (640, 480))
    cuda, cpu = (Pipeline(weights, device=device, calibration=rig, horizon=0.5) for device in ("cuda", "cpu"))

    def fuse(visible):
        return cuda.fusion.fuse(cuda.cameras.process(FrameSet.of_arrays(visible, pair[1])), cuda.rig.latest)

    fused = fuse(pair[0])
    with ThreadPoolExecutor(1) as pool:
        perceiving = pool.submit(cuda.perception.perceive, fused)
        while not perceiving.done():
            fuse(255 - pair[0])
    assert fused.images.fused.is_cuda
    assert cuda.fusion.problem is cuda.perception.problem is None
    assert_same_boxes(perceiving.result().detections, cpu.process(*pair).detections)


@pytest.mark.parametrize("model", SHIPPED)
def test_training(model, tmp_path, weights):
    options = ["--config", model, "--weights", weights, "--epochs", 1, "--device", "cuda"]
    assert cli("train", write_pairs(tmp_path / "data", 4), *options, "--output", tmp_path / "run") == 0
    assert load_model(tmp_path / "run/model.safetensors").architecture == model
