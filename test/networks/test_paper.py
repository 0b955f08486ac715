"""The paper's network, and its losses on cases worked out by hand."""

import math

import cv2
import numpy as np
import pytest
import torch

from cascade_fusion_ros import Fuser
from cascade_fusion_ros.base.images import to_bgr, to_grey
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.networks.operators import chroma, colourise, luma
from cascade_fusion_ros.networks.paper import PaperCascade
from cascade_fusion_ros.tools.training.config import load_config
from cascade_fusion_ros.tools.training.paper import (
    PaperObjective,
    fidelity_loss,
    gradient_loss,
    intensity_loss,
    smoothness_loss,
)

from support import scene


def image(rows, channels=1):
    return torch.tensor(rows, dtype=torch.float32).expand(1, channels, -1, -1)


def batch():
    visible = torch.rand(2, 3, 16, 16) * torch.tensor([0.1, 0.4, 0.2]).view(3, 1, 1)
    return {"visible": visible, "night": visible / 2, "thermal": torch.rand(2, 1, 16, 16)}


def test_size():
    assert 160_000 <= sum(weight.size for weight in load_model("paper").weights.values()) <= 170_000


def test_the_config_has_the_weights_of_equations_5_and_9():
    config = load_config("paper", {})
    assert config.losses == pytest.approx(
        {"fidelity": 1 * 2.8, "smoothness": 1 * 1, "intensity": 0.1, "gradient": 0.1 * 15}
    )
    assert (config.batch_size, config.learning_rate, config.weight_decay, config.epochs) == (6, 0.001, 0, 50)


def test_equation_4():
    red = torch.tensor([0.0, 0, 1]).view(1, 3, 1, 1)
    assert [*luma(red).flatten(), *chroma(red).flatten()] == pytest.approx([0.299, 0.5, -0.1687], abs=1e-3)
    assert torch.allclose(colourise(luma(red), chroma(red)), red, atol=1e-6)


def test_equation_6():
    assert fidelity_loss(image([[0.5, 0.9]], 3), image([[0.2, 0.5]], 3)) == pytest.approx((0.3**2 + 0.4**2) / 2)


def test_equations_7_and_8():
    # Greys 0.1 apart weigh exp(-0.01 / 0.02). Each of the two pixels counts the other once.
    assert smoothness_loss(image([[0.2, 0.6]], 3), image([[0.1, 0.2]], 3)) == pytest.approx(0.4 * math.exp(-0.5))
    # A spike in a flat 7x7 image has 24 neighbours, and is a neighbour to each.
    spike = torch.zeros(1, 3, 7, 7)
    spike[..., 3, 3] = 1
    assert smoothness_loss(spike, torch.zeros_like(spike)) == pytest.approx(48 / 49)


def test_equation_10():
    assert intensity_loss(image([[0.5, 0.5]]), image([[0.9, 0.1]]), image([[0.2, 0.3]])) == pytest.approx(
        (0.4 + 0.2) / 2
    )


def test_equation_11():
    # A step of s gives a Sobel response of 4s on both of its sides.
    fused, y, thermal = image([[0, 0.1, 0.1, 0.1]] * 3), image([[0, 0.3, 0.3, 0.3]] * 3), image([[0, 0, 0, 0.5]] * 3)
    assert gradient_loss(fused, y, thermal) == pytest.approx((0.8 + 0.8 + 2 + 2) / 4)


def test_three_stages_share_one_estimator_and_every_weight_learns():
    torch.manual_seed(0)
    objective, calls = PaperObjective(PaperCascade()), []
    objective.network.llenet.register_forward_hook(lambda *_: calls.append(1))
    sum(objective(batch()).values()).backward()
    assert len(calls) == 3 + 1  # and once for the image that is fused
    assert all(parameter.grad.abs().sum() > 0 for parameter in objective.parameters())


def test_training_on_tinted_images_keeps_grey_grey():
    torch.manual_seed(0)
    objective = PaperObjective(PaperCascade())
    optimizer = torch.optim.Adam(objective.parameters(), 0.02)
    for _ in range(5):
        optimizer.zero_grad()
        sum(objective(batch()).values()).backward()
        optimizer.step()
    illumination = objective.network.llenet(torch.rand(1, 1, 16, 16).expand(-1, 3, -1, -1) / 4)
    assert illumination.std(1).max() < 1e-5


def test_the_shipped_model_adds_no_colour():
    visible, thermal = scene()
    fused = Fuser("paper", "cpu").fuse(to_bgr(to_grey(visible)) // 3, thermal)
    assert np.ptp(fused, axis=2).max() <= 1


def test_the_shipped_model_shows_a_warm_figure_in_the_dark():
    visible = np.random.default_rng(0).integers(7, 10, (96, 96), np.uint8)
    thermal = np.full((96, 96), 40, np.uint8)
    thermal[28:68, 42:54] = 220
    fused = to_grey(Fuser("paper", "cpu").fuse(visible, cv2.GaussianBlur(thermal, (0, 0), 1)))
    assert fused[32:64, 45:51].mean() > fused[:, :30].mean() + 80
