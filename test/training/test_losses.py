import pytest
import torch

from cascade_fusion_ros.tools.training.config import load_config
from cascade_fusion_ros.tools.training.crops import IGNORED
from cascade_fusion_ros.tools.training.detection_loss import adapter_losses, detection_loss, keep_loss
from cascade_fusion_ros.tools.training.image_losses import box_contrast, plain_blend

PERSON = torch.tensor([[[40.0, 30, 60, 70, 0, 1], [0, 0, 0, 0, -1, 0]]])


def quality_loss(*arguments):
    return sum(adapter_losses(*arguments).values())


@pytest.mark.parametrize("loss", [detection_loss, quality_loss])
def test_people_are_to_be_found_and_nothing_else(loss):
    rows = torch.tensor([[[50.0, 50, 20, 40, 0.5, 0.9, 0]] * 6 + [[150.0, 50, 20, 40, 0.5, 0.9, 0.5]] * 40])
    loss(rows.requires_grad_(), PERSON, torch.tensor([[1.0, 0]])).backward()
    assert rows.grad[0, :6, 4].max() <= 0 > rows.grad[0, :6, 4].min()
    assert rows.grad[0, 6:, 4].min() >= 0 < rows.grad[0, 6:, 4].max()
    assert not rows.grad[..., 6].any()  # where cars are not labelled, a car is no false alarm


def test_nothing_in_a_crowd_is_a_false_alarm():
    rows = torch.tensor([[[50.0, 50, 20, 40, 0.5, 0.9, 0]] * 6 + [[150.0, 50, 20, 40, 0.5, 0.9, 0]]])
    quality_loss(rows.requires_grad_(), torch.tensor([[[0.0, 0, 100, 100, IGNORED, 1]]]), torch.ones(1, 2)).backward()
    assert (rows.grad[0, :, 4] != 0).tolist() == [False] * 6 + [True]


def test_the_floor_loss_penalises_every_low_score():
    rows = torch.tensor([[[150.0, 50, 20, 40, 0.01, 0.9, 0]] * 500], requires_grad=True)
    adapter_losses(rows, PERSON * 0 - 1, torch.ones(1, 2))["floor"].backward()
    assert rows.grad[0, :, 4].min() > 0.4


def test_only_unlabelled_classes_follow_the_stock_detector():
    teacher = torch.tensor([[[50.0, 50, 20, 40, 0.9, 0.9, 0.9]]])
    rows = torch.tensor([[[50.0, 50, 20, 40, 0.9, 0.2, 0.2]]], requires_grad=True)
    unlabelled = torch.tensor([[0.0, 1]])
    keep_loss(rows, teacher, unlabelled).sum().backward()
    assert rows.grad[0, 0, 6] < 0 == rows.grad[0, 0, 5]
    assert keep_loss(teacher, teacher, unlabelled).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("shade", "contrast"), [(0.9, 0.5), (0.1, 0.3), (0.4, 0)])
def test_contrast_counts_bright_and_dark_people_alike(shade, contrast):
    image = torch.full((1, 1, 50, 50), 0.4)
    image[..., 15:35, 20:30] = shade
    assert box_contrast(PERSON, image, 2)[0, 0].item() == pytest.approx(contrast, abs=1e-6)


def test_the_blend_shows_thermal_in_glare_and_leaves_a_lamp_alone():
    enhanced, thermal = torch.full((1, 1, 128, 256), 0.2), torch.zeros(1, 1, 128, 256)
    enhanced[..., :128] = enhanced[..., 60:68, 200:208] = 1
    thermal[..., 56:72, 56:72] = 1
    batch = {"alive": torch.ones(1, 2, 1, 1), "scene": torch.full((1, 3, 1, 1), 0.1)}
    blend = plain_blend(enhanced, thermal, batch, load_config("drive", {}))[0][0, 0]
    assert blend[64, 64] - blend[64, 40] > 0.15
    assert blend[64, 204] == 1
