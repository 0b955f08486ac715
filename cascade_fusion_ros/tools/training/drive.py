"""Training `drive`: through the frozen detector, and held to a picture that a driver can trust."""

from torch import Tensor, nn

from cascade_fusion_ros.networks.drive import (
    DriveCascade,
    FusionCoefficients,
    apply_plan,
    lift_colour,
    normalised_thermal,
)
from cascade_fusion_ros.networks.operators import colourise, luma
from cascade_fusion_ros.networks.yolov5 import YoloV5
from cascade_fusion_ros.tools.training.config import TrainingConfig
from cascade_fusion_ros.tools.training.data import Batch
from cascade_fusion_ros.tools.training.detection_loss import detection_loss
from cascade_fusion_ros.tools.training.image_losses import picture_losses, shrink


def render(network: DriveCascade, batch: Batch) -> tuple[FusionCoefficients, Tensor, Tensor, Tensor]:
    """The plan, fused Y, enhanced Y and warmth of a batch of crops."""
    visible, scene = batch["visible"], batch["scene"]
    warm = normalised_thermal(batch["thermal"], scene)
    # A crop is cut at the detector's scale, where thumbnails are half size.
    plan = network.plan(shrink(visible, 2), shrink(warm, 2), scene)
    return plan, *apply_plan(plan, luma(visible), warm), warm


class DriveObjective(nn.Module):
    def __init__(self, network: DriveCascade, detector: YoloV5 | None, config: TrainingConfig) -> None:
        super().__init__()
        self.network, self.detector, self._config = network, detector, config

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        plan, fused, enhanced, _ = render(self.network, batch)
        losses = picture_losses(batch, plan, fused, enhanced, self._config)
        if self.detector is not None:
            rgb = colourise(fused, lift_colour(batch["visible"], plan.tint, plan.saturation)).flip(1)
            losses["detection"] = detection_loss(self.detector(rgb), batch["boxes"], batch["labelled"])
        return losses
