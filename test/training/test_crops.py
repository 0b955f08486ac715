"""From files to the networks' inputs."""

import numpy as np
import pytest
import torch

from cascade_fusion_ros.base.images import write_image
from cascade_fusion_ros.networks.drive import DriveCascade
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.datasets.folders import find_sets
from cascade_fusion_ros.tools.training import data
from cascade_fusion_ros.tools.training.augment import augment
from cascade_fusion_ros.tools.training.config import load_config
from cascade_fusion_ros.tools.training.crops import CropSampler
from cascade_fusion_ros.tools.training.drive import DriveObjective

from support import write_pairs


def write_person(folder, cameras=("visible", "thermal"), thermal_shift=0):
    image = np.full((960, 1280), 40, np.uint8)
    image[400:560, 200:260] = 255
    for name in cameras:
        write_image(folder / name / "a.png", np.roll(image, thermal_shift * (name == "thermal"), axis=1))
    (folder / "labels").mkdir()
    (folder / "labels/a.txt").write_text(f"0 {230 / 1280} 0.5 {60 / 1280} {160 / 960}\n")
    return find_sets(folder, single=True)


def draw(sets, config, count, calibration=None):
    sampler = CropSampler(sets, data.Scenes(sets, calibration, 640), {}, config)
    batch = data.Batches(sampler, count, 0, 0)[0]
    torch.manual_seed(batch.pop("seed"))
    return batch


@pytest.mark.parametrize("thermal_shift", [0, 100])
def test_boxes_follow_the_crop_in_both_cameras(tmp_path, thermal_shift):
    matrix = np.array([[1.0, 0, -thermal_shift], [0, 1, 0], [0, 0, 1]])
    calibration = Calibration.from_matrix(matrix, (1280, 960), (1280, 960)) if thermal_shift else None
    sets = write_person(tmp_path, thermal_shift=thermal_shift)
    batch = draw(
        sets,
        load_config("night", {"variation.shift_px": 0, "variation.lying": 0, "variation.large_crops": 0}),
        24,
        calibration,
    )
    shown = batch["boxes"][:, 0, 5] > 0
    assert shown.sum() > 15
    for images, boxes in zip(batch["images"][shown], batch["boxes"][shown], strict=True):
        for image in images[2:]:
            rows, columns = torch.nonzero(image > 147).numpy().T
            found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            assert boxes[0, :4].tolist() == pytest.approx(found, abs=0.7)
    assert batch["labelled"].unique(dim=0).tolist() == [[1, 0]]  # the set labels no cars


@pytest.mark.parametrize("cameras", [("visible", "thermal"), ("visible",), ("thermal",)])
def test_one_camera_is_always_alive_and_a_missing_one_is_black(tmp_path, cameras):
    config = load_config(
        "night", {"crop": 64, "variation.large_crops": 0, "variation.fog": 0, "variation.dead_visible": 0.3}
    )
    batch = augment(draw(write_person(tmp_path, cameras), config, 48), config.variation)
    assert batch["alive"].sum(1).min() == 1
    for index, name in enumerate(("visible", "thermal")):
        alive = batch["alive"][:, index].flatten().bool()
        assert alive.any() == (name in cameras)
        assert not batch[name][~alive].any()
        assert 0 <= batch[name].min() <= batch[name].max() <= 1
    assert batch["scene"].isfinite().all()


def test_frames_beyond_the_memory_limit_are_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "CACHE_BYTES", 2 * 96 * 64 * 4)
    sets = find_sets(write_pairs(tmp_path, 5))
    frames = data.Scenes(sets, None, 640)
    assert [frames[files] is frames[files] for files in sets[0]] == [True, True, False, False, False]
    assert all(frames[files].visible.shape == (64, 96, 3) for files in sets[0])


def test_a_step_keeps_to_the_device_of_its_batch(tmp_path, weights):
    """The meta device refuses to mix with the CPU, as CUDA does, and holds no values to read."""
    config = load_config("drive", {"crop": 64})
    batch = {name: x.to("meta") for name, x in draw(write_person(tmp_path), config, 2).items()}
    batch = augment(batch, config.variation)
    assert all(x.is_meta for x in batch.values())
    detector = load_checkpoint(weights)
    detector.keep_classes([0, 2])
    losses = DriveObjective(DriveCascade(), detector, config).to("meta")(batch)
    assert losses.keys() == config.losses.keys()
