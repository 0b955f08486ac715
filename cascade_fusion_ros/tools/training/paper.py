"""The paper's joint training: equations 5 to 11."""

from itertools import permutations

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascade_fusion_ros.networks.operators import chroma, luma, sobel_kernels, sobel_magnitude
from cascade_fusion_ros.networks.paper import PaperCascade, retinex
from cascade_fusion_ros.tools.training.data import Batch

STAGES = 3
SIGMA = 0.1


def fidelity_loss(illumination: Tensor, source: Tensor) -> Tensor:
    """Equation 6 for one stage, as a mean over pixels."""
    return functional.mse_loss(illumination, source)


def smoothness_loss(illumination: Tensor, source: Tensor) -> Tensor:
    """Equations 7 and 8: a sum over the 5x5 window, and a mean over pixels and channels."""
    yuv = torch.cat([luma(source), chroma(source)], dim=1)
    height, width = source.shape[2:]
    total = source.new_zeros(())
    # Each unordered pair of neighbours once, and so counted twice.
    for dy, dx in ((dy, dx) for dy in range(3) for dx in range(-2, 3) if (dy, dx) > (0, 0)):
        here = (..., slice(0, height - dy), slice(max(0, -dx), width - max(0, dx)))
        there = (..., slice(dy, height), slice(max(0, dx), width - max(0, -dx)))
        weight = torch.exp(-(yuv[here] - yuv[there]).square().sum(1, keepdim=True) / (2 * SIGMA**2))
        total = total + 2 * (weight * (illumination[here] - illumination[there]).abs()).sum()
    return total / illumination.numel()


def intensity_loss(fused: Tensor, y: Tensor, thermal: Tensor) -> Tensor:
    """Equation 10."""
    return functional.l1_loss(fused, torch.maximum(y, thermal))


def gradient_loss(fused: Tensor, y: Tensor, thermal: Tensor) -> Tensor:
    """Equation 11."""
    padded = functional.pad(torch.cat([fused, y, thermal], dim=1), (1, 1, 1, 1), mode="replicate")
    edges = sobel_magnitude(padded, sobel_kernels(3).to(padded), 0)
    return functional.l1_loss(edges[:, 0], torch.maximum(edges[:, 1], edges[:, 2]))


def colours_alike(gradient: Tensor) -> Tensor:
    """The mean of an LLENet layer's gradient over every order of the three colours."""
    orders = [list(order) for order in permutations(range(3))]
    views = [gradient[order] if gradient.ndim == 1 else gradient[order][:, order] for order in orders]
    # Sorted, so that the sums round alike.
    return torch.stack(views).sort(0).values.mean(0)


class Calibrator(nn.Module):
    """Corrects LLENet's input between training stages. It is not part of a shipped model."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, width, 3, padding=1)
        self.middle = nn.Conv2d(width, width, 3, padding=1)
        self.last = nn.Conv2d(width, 3, 3, padding=1)

    def forward(self, enhanced: Tensor) -> Tensor:
        features = self.first(enhanced).relu()
        features = features + self.middle(features).relu()
        return enhanced - self.last(features).sigmoid()


class PaperObjective(nn.Module):
    def __init__(self, network: PaperCascade) -> None:
        super().__init__()
        self.network = network
        self.calibrator = Calibrator()
        # No loss of the paper's keeps grey grey, and a free LLENet drifts to a colour cast.
        for parameter in network.llenet.parameters():
            parameter.register_hook(colours_alike)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        visible, thermal = batch["visible"], batch["thermal"]
        fidelity = smoothness = visible.new_zeros(())
        stages: list[Tensor] = []
        for _ in range(STAGES):
            source = visible + self.calibrator(stages[-1]) if stages else visible
            illumination = self.network.llenet(source)
            stages.append(retinex(visible, illumination))
            fidelity = fidelity + fidelity_loss(illumination, source)
            smoothness = smoothness + smoothness_loss(illumination, source)
        y = luma(retinex(batch["night"], self.network.llenet(batch["night"])))
        fused = self.network.ixnet(y, thermal)
        # With a live target, the enhancer would be rewarded for flattening the image.
        target = y.detach()
        return {
            "fidelity": fidelity,
            "smoothness": smoothness,
            "intensity": intensity_loss(fused, target, thermal),
            "gradient": gradient_loss(fused, target, thermal),
        }
