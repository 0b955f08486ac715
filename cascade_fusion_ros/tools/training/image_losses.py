"""The losses that keep `drive`'s fused image close to a plain blend of the cameras, so that a driver can trust it.

Luma is in [0, 1], and `thermal` is normalised thermal. Names that end in `_low` are at a quarter of the resolution.
"""

import torch
from torch import Tensor
from torch.nn import functional

from cascade_fusion_ros.networks.constants import MID_GREY
from cascade_fusion_ros.networks.drive import FusionCoefficients, normalised_thermal, scene_lift
from cascade_fusion_ros.networks.formulas import illumination
from cascade_fusion_ros.networks.operators import chroma, luma, scale, tensor_size, unit_clamp
from cascade_fusion_ros.tools.training.config import TrainingConfig
from cascade_fusion_ros.tools.training.data import Batch

_CLIPPING_LEVEL = 0.94
_RIM_ALLOWANCE = 0.08
_NOISE = 1.5 / 255  # what even the noise-free inputs hold in the dark
_CONTRASTED_BOXES = 12  # people come first
_THERMAL_TO_CONTRAST = 0.25


def shrink(image: Tensor, factor: int) -> Tensor:
    """Means of square cells. Strided sums are faster than avg_pool2d on so few channels."""
    rows = image.unflatten(2, (-1, factor)).sum(3)
    return functional.avg_pool2d(rows, (1, factor)) / factor


def _surround(image: Tensor, factor: int) -> Tensor:
    """The mean of a neighbourhood about three times `factor` wide."""
    coarse = functional.avg_pool2d(shrink(image, factor), 3, 1, 1, count_include_pad=False)
    return scale(coarse, tensor_size(image))


def _ramp(value: Tensor, start: float, end: float) -> Tensor:
    return unit_clamp((value - start) / (end - start))


def _region_mean(values: Tensor, region: Tensor) -> Tensor:
    """A mean in which a small region still counts."""
    return (values * region).mean() / (region.mean() + 0.02)


def _denoised(image: Tensor, noise: Tensor) -> Tensor:
    """Without the fine detail that is no stronger than `noise`, a map on the grid."""
    smooth = scale(shrink(image, 4), tensor_size(image))
    energy = shrink((image - smooth).square(), 4)
    return torch.lerp(smooth, image, scale(energy / (energy + noise.square() + 1e-9), tensor_size(image)))


def _daylight(batch: Batch) -> Tensor:
    return _ramp(batch["scene"][:, :1], 0.15, 0.35)


def plain_blend(enhanced: Tensor, thermal: Tensor, batch: Batch, config: TrainingConfig) -> tuple[Tensor, Tensor]:
    """The target that training may depart from only to show people, and the mask of glare in it.

    Thermal has most weight in the dark, and none in a lamp. Broad glare is dimmed, to make room for
    thermal's outlines. The sky is told from glare by being cold.
    """
    alive, daylight = batch["alive"], _daylight(batch)
    thermal_weight = (0.5 - 0.5 * enhanced.clamp(max=0.5)) * (1 - _ramp(enhanced, 0.7, 1))
    thermal_weight = thermal_weight * (1 - daylight * (1 - config.thermal_by_day))
    thermal_weight = torch.maximum(thermal_weight, 1 - alive[:, :1]) * alive[:, 1:]
    blend = torch.lerp(
        enhanced, (0.38 + config.thermal_contrast * thermal).clamp(0.02, _CLIPPING_LEVEL), thermal_weight
    )

    around = _surround(thermal, 16)
    glare = _ramp(torch.minimum(enhanced, _surround(enhanced, 8)), 0.55, 0.95) * _ramp(around, -0.9, -0.4)
    glare = glare * alive[:, 1:] * (1 - 0.3 * daylight) * config.thermal_in_glare
    return blend + glare * (0.22 * (1.6 * (thermal - around)).tanh() - 0.2), glare


def _people_mask(boxes: Tensor, like: Tensor, cell: int) -> Tensor:
    x, y = ((torch.arange(count, device=like.device) + 0.5) * cell for count in tensor_size(like))
    columns = (x >= boxes[..., 0:1]) & (x <= boxes[..., 2:3]) & (boxes[..., 4:5] == 0)
    rows = (y >= boxes[..., 1:2]) & (y <= boxes[..., 3:4])
    return (rows[..., None] & columns[..., None, :]).any(1, keepdim=True).float()


def box_contrast(boxes: Tensor, image: Tensor, cell: int) -> Tensor:
    """How far each box's middle is from the mean of a ring around it. `image` is shrunk by `cell`."""
    middle, half = (boxes[..., :2] + boxes[..., 2:4]) / 2, (boxes[..., 2:4] - boxes[..., :2]) / 2

    def within(*reach: float) -> Tensor:
        columns, rows = (
            ((torch.arange(count, device=image.device) + 0.5) * cell - middle[..., axis, None]).abs()
            <= (half[..., axis, None] * reach[axis]).clamp(min=cell / 2)
            for axis, count in enumerate(tensor_size(image))
        )
        return (rows[..., None] & columns[..., None, :]).float()

    def mean(values: Tensor, region: Tensor) -> Tensor:
        return (values * region).sum((2, 3), keepdim=True) / region.sum((2, 3), keepdim=True).clamp(min=1)

    ring = mean(image, within(2.2, 1.3) - within(1.2, 1.05))
    return mean((image - ring).abs(), within(0.5, 0.8))[..., 0, 0]


def _contrast_loss(boxes: Tensor, fused: Tensor, enhanced: Tensor, thermal: Tensor) -> Tensor:
    """Each person stands out as much as in the better camera, and above all no less than in the worse."""
    boxes = boxes[:, :_CONTRASTED_BOXES]
    in_fused, in_visible, in_thermal = (
        box_contrast(boxes, image, 4) for image in (fused, enhanced, _THERMAL_TO_CONTRAST * thermal)
    )
    people = (boxes[..., 4] == 0) * boxes[..., 5]
    below_better = (torch.maximum(in_visible, in_thermal).clamp(0.02, 0.28) - in_fused).relu()
    below_worse = (1.15 * torch.minimum(in_visible, in_thermal) - in_fused).relu()
    return ((below_better + 4 * below_worse) * people).sum() / (people.sum() + 8)


def image_losses(
    batch: Batch, coefficients: FusionCoefficients, fused: Tensor, enhanced: Tensor, config: TrainingConfig
) -> dict[str, Tensor]:
    """How far fused Y is from the plain blend. The targets are made from noise-free inputs."""
    scene = batch["scene"]
    with torch.no_grad():
        y = luma(batch["clean_visible"])
        light = illumination(y, scale(coefficients.darkness, tensor_size(y)))
        clean = _denoised(y / light, _NOISE * (1 / shrink(light, 4) - 1))
        thermal = normalised_thermal(batch["clean_thermal"], scene)
        blend, glare = plain_blend(clean, thermal, batch, config)

        # Only a person's own warm pixels are free: not those around them.
        y_low, clean_low = shrink(y, 4), shrink(clean, 4)
        people = _people_mask(batch["boxes"], y_low, 4)
        inside = scale(people, tensor_size(y))
        bodies = inside * _ramp(thermal - _surround(thermal, 16), 0.05, 0.35)
        constrained = 1 - 0.9 * bodies
        constrained_low = shrink(constrained, 4)
        # A person may be drawn darker than in both cameras only in front of something bright.
        floor = torch.minimum(blend, clean) - 0.03 - bodies * _ramp(_surround(clean, 16), 0.6, 0.8)
        ceiling = torch.maximum(blend, clean) + 0.06
        colours = shrink(chroma(batch["clean_visible"]), 4).square().sum(1, keepdim=True).sqrt()
        signals = _ramp(colours, 0.08, 0.2) * (1 - people)
        lamps = _ramp(y_low, 0.75, 0.9) * (1 - people) * (1 - _ramp(shrink(glare, 4), 0, 0.2))
        dark_background = (1 - _daylight(batch)) * (1 - _ramp(y_low, 0.2, 0.5)) * (1 - _ramp(colours, 0.05, 0.1))
        lifted = (y_low / illumination(y_low, (-scene_lift(scene)).exp())).mean((2, 3), keepdim=True)
        exposure = torch.lerp(lifted, y_low.mean((2, 3), keepdim=True).clamp(min=MID_GREY), 0.25)

    error = fused - blend
    coarse = shrink(error, 4)
    broad = _surround(constrained_low * coarse, 4)
    saturation = coefficients.saturation
    low = shrink(fused, 4)
    too_dark = (floor - fused).relu()
    return {
        "contrast": _contrast_loss(batch["boxes"], low, clean_low, shrink(thermal, 4)),
        "exposure": (enhanced.mean((2, 3), keepdim=True) - exposure).square().mean() * 10,
        "tone": broad.abs().mean() + 10 * broad.square().mean(),
        "halo": (constrained_low * ((coarse - broad).abs() + 10 * (coarse - broad).square())).mean(),
        "rim": (constrained * (-error - _RIM_ALLOWANCE).relu().square()).mean() * 100,
        "blotch": (too_dark + 20 * too_dark.square()).mean() * 10,
        "glow": ((1 - inside) * _daylight(batch) * (fused - ceiling).relu().square()).mean() * 100,
        "glare": _region_mean(error.abs(), glare * constrained),
        "detail": (error - scale(coarse, tensor_size(error))).abs().mean(),
        "lamps": _region_mean((y_low - 0.02 - low).relu(), lamps),
        "colour": 0.2 * ((saturation - 0.9).square() * (0.1 + _ramp(y_low, 0.1, 0.3))).mean()
        + _region_mean(0.3 * (1 - saturation).relu() + (low - clean_low).abs(), signals),
        "cast": (dark_background * (saturation - 0.35).relu().square()).mean(),
        "burn": (fused - y.clamp(min=_CLIPPING_LEVEL)).relu().mean() + (-fused).relu().mean(),
    }
