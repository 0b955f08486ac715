"""The objective of `drive`: a detection loss through the frozen detector, and the image losses."""

from torch import Tensor, nn

from cascade_fusion_ros.networks.drive import (
    DriveCascade,
    FusionCoefficients,
    apply_coefficients,
    lift_colour,
    normalised_thermal,
)
from cascade_fusion_ros.networks.operators import colourise, luma
from cascade_fusion_ros.networks.yolov5 import YoloV5
from cascade_fusion_ros.tools.training.config import TrainingConfig
from cascade_fusion_ros.tools.training.data import Batch
from cascade_fusion_ros.tools.training.detection_loss import detection_loss
from cascade_fusion_ros.tools.training.image_losses import image_losses, shrink


def render(network: DriveCascade, batch: Batch) -> tuple[FusionCoefficients, Tensor, Tensor, Tensor]:
    """The coefficients, fused Y, enhanced Y and normalised thermal of a batch of crops."""
    visible, scene = batch["visible"], batch["scene"]
    thermal = normalised_thermal(batch["thermal"], scene)
    # A crop is cut at the detector's scale, where thumbnails are half size.
    coefficients = network.coefficients(shrink(visible, 2), shrink(thermal, 2), scene)
    return coefficients, *apply_coefficients(coefficients, luma(visible), thermal), thermal


class DriveObjective(nn.Module):
    def __init__(self, network: DriveCascade, detector: YoloV5 | None, config: TrainingConfig) -> None:
        super().__init__()
        self.network, self.detector, self._config = network, detector, config

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        coefficients, fused, enhanced, _ = render(self.network, batch)
        losses = image_losses(batch, coefficients, fused, enhanced, self._config)
        if self.detector is not None:
            rgb = colourise(fused, lift_colour(batch["visible"], coefficients.tint, coefficients.saturation)).flip(1)
            losses["detection"] = detection_loss(self.detector(rgb), batch["boxes"], batch["labelled"])
        return losses
