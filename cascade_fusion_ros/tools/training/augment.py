"""Photometric augmentation, which makes a few hundred pairs stand for many cameras, nights and faults.

It works on a whole batch, on its device. A change of exposure or gain is made to the crop and to its frame's thumbnail
alike, because the networks measure the whole scene.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from cascade_fusion_ros.networks.drive import measure_scene
from cascade_fusion_ros.networks.operators import luma, scale, tensor_size
from cascade_fusion_ros.tools.training.config import Variation
from cascade_fusion_ros.tools.training.data import Batch

Adjustment = Callable[[Tensor], Tensor]


class BatchRandom:
    """Draws a random value for each image of a batch, shaped to broadcast over it."""

    def __init__(self, batch: Tensor) -> None:
        self._count, self._device = len(batch), batch.device

    def uniform(self, low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self._count, channels, 1, 1, device=self._device)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def chance(self, probability: float) -> Tensor:
        return self.uniform() < probability


def augment(batch: Batch, variation: Variation) -> Batch:
    """Turn `CropSampler`'s crops into the networks' inputs, with noise-free copies from which to make targets."""
    random = BatchRandom(batch["images"])
    (visible, thermal), (small_visible, small_thermal) = _cameras(batch)
    expose, tone = _exposure(small_visible, random), _gain_control(small_thermal, random, variation)
    visible = _glare(_optics(expose(visible), random, 0.2), random, variation.glare)
    thermal = tone(thermal)
    if variation.warm_spots:
        thermal = _warm_spots(thermal, random, variation.warm_spots)
    thermal = _optics(thermal, random, 0.4)
    thermal = (thermal + random.chance(0.15) * random.uniform() * (thermal - _blurred(thermal, 32))).clamp(0, 1)
    small_visible, small_thermal = expose(small_visible), tone(small_thermal)

    has_visible, has_thermal = batch["cameras"].split(1, dim=1)
    both, fault = has_visible & has_thermal, random.uniform()
    visible_works = has_visible & ~(both & (fault < variation.dead_visible))
    thermal_works = has_thermal & ~(both & (fault >= 1 - variation.dead_thermal))
    covered = torch.where(both & visible_works & random.chance(variation.partial_view), _part_of(thermal, random), 1)
    thermal = torch.lerp(small_thermal.mean((2, 3), keepdim=True), thermal, covered)
    fogged = random.chance(variation.fog)
    visible, small_visible, visible_runs = _fail(visible, small_visible, visible_works, fogged)
    thermal, small_thermal, thermal_runs = _fail(thermal, small_thermal, thermal_works, fogged)
    return {
        "visible": _noisy(visible, random, 6) * visible_runs,
        "thermal": _noisy(thermal, random, 4) * thermal_runs,
        "clean_visible": visible,
        "clean_thermal": thermal,
        "alive": torch.cat([visible_works, thermal_works], dim=1).float(),
        "scene": measure_scene(luma(small_visible), small_thermal),
        "boxes": batch["boxes"],
        "labelled": batch["labelled"],
    }


def without_augmentation(batch: Batch) -> Batch:
    """The networks' inputs as the cameras gave them."""
    (visible, thermal), (small_visible, small_thermal) = _cameras(batch)
    return {"visible": visible, "thermal": thermal, "scene": measure_scene(luma(small_visible), small_thermal)}


def _cameras(batch: Batch) -> list[list[Tensor]]:
    return [(batch[name].contiguous() / 255).split(3, dim=1) for name in ("images", "thumbnails")]


def _exposure(thumbnail: Tensor, random: BatchRandom) -> Adjustment:
    """Darken a bright scene, brighten a dark one as a more sensitive camera would, or add haze."""
    mean, kind = thumbnail.mean((1, 2, 3), keepdim=True).clamp(min=0.01), random.uniform()
    dusk, sensitive, hazy = (kind < 0.3) & (mean > 0.15), (kind < 0.3) & (mean <= 0.15), kind > 0.88
    gamma = torch.where(sensitive | hazy, random.uniform(0.5, 1), random.log_uniform(0.85, 1.2))
    gamma = torch.where(dusk, random.uniform(1, 2.2), gamma)
    gain = torch.where(sensitive, random.log_uniform(1, 2), random.log_uniform(0.7, 1.4))
    gain = torch.where(dusk, (random.log_uniform(0.03, 0.25) / mean**gamma).clamp(max=1), gain)
    gain = gain * (random.uniform(-1, 1, channels=3) * torch.where(random.chance(0.3), 0.35, 0.07)).exp()
    veil, saturation = hazy * random.uniform(0.1, 0.5), random.chance(0.9) * random.uniform(0.6, 1.4)

    def expose(image: Tensor) -> Tensor:
        image = torch.lerp(luma(image), image, saturation).clamp(min=1e-6)
        return (veil + (1 - veil) * gain * (gamma * image.log()).exp()).clamp(0, 1)

    return expose


def _gain_control(thumbnail: Tensor, random: BatchRandom, variation: Variation) -> Adjustment:
    """Cameras' own gain control ranges from linear to histogram equalisation. It is a table for each frame."""

    def levels(image: Tensor) -> Tensor:
        return (image * 255).round().long().flatten(2)[:, :, None]

    grey = levels(thumbnail)
    counts = thumbnail.new_zeros(len(grey), 1, 1, 256).scatter_add_(3, grey, torch.ones_like(grey).to(thumbnail))
    rank = counts.cumsum(3) / grey.shape[3]
    table = torch.linspace(0, 1, 256, device=grey.device) ** torch.where(
        random.chance(0.6), random.log_uniform(0.5, 1.6), 1
    )

    def quantile(low: float, high: float) -> Tensor:
        return table.gather(3, torch.searchsorted(rank, random.uniform(low, high)).clamp(max=255))

    cold, hot = quantile(0.002, 0.01), quantile(0.99, 0.9999)
    stretched = ((table - cold) / (hot - cold).clamp(min=0.1)).clamp(0, 1)
    table = torch.where(random.chance(0.5), torch.lerp(stretched, rank, random.uniform(0, 0.8)), table)

    # On a hot day the warmest things sink below the background, or the whole order turns over.
    folded = (table - (table - quantile(0.5, 0.9)).relu() * random.uniform(1, 1.7)).clamp(min=0)
    table = torch.where(random.chance(variation.hot_day), torch.where(random.chance(0.5), folded, 1 - table), table)
    contrast = torch.where(random.chance(0.5), random.uniform(variation.least_thermal_contrast, 1), 1)
    table = contrast * table + (1 - contrast) * random.uniform()
    return lambda image: table.gather(3, levels(image)).view_as(image)


def _blurred(image: Tensor, factor: int) -> Tensor:
    return scale(functional.avg_pool2d(image, factor), tensor_size(image))


def _optics(image: Tensor, random: BatchRandom, probability: float) -> Tensor:
    """Blur the image, or sharpen it as many cameras do."""
    soft = torch.where(random.chance(0.6), _blurred(image, 2), _blurred(image, 4))
    return torch.lerp(image, soft, random.chance(probability) * random.uniform(-0.7, 1)).clamp(0, 1)


def _axes(image: Tensor) -> tuple[Tensor, Tensor]:
    """x and y in pixels, from the middle of a square crop."""
    line = torch.arange(image.shape[3], device=image.device) - (image.shape[3] - 1) / 2
    return line, line[:, None]


def _glare(visible: Tensor, random: BatchRandom, probability: float) -> Tensor:
    """The bloom of a headlight."""
    radius, reach = random.uniform(15, 70), visible.shape[3] / 2
    x, y = ((-((axis - random.uniform(-reach, reach)) / radius).square() / 2).exp() for axis in _axes(visible))
    colour = random.chance(probability) * random.uniform(0.6, 1.8) * random.uniform(0.85, 1, channels=3)
    return (visible + colour * x * y).clamp(max=1)


def _warm_spots(thermal: Tensor, random: BatchRandom, probability: float) -> Tensor:
    """Add three small warm discs at random positions."""
    reach = thermal.shape[3] / 2
    x, y = ((axis - random.uniform(-reach, reach, channels=3)).square() for axis in _axes(thermal))
    discs = ((random.uniform(2.5, 9, channels=3) - (x + y).sqrt()) / 2).clamp(0, 1).amax(1, keepdim=True)
    return thermal + (1 - thermal) * discs * random.chance(probability) * random.uniform(0.3, 1)


def _part_of(image: Tensor, random: BatchRandom) -> Tensor:
    """The coverage of a thermal view that ends inside the crop."""
    side = image.shape[3]
    x, y = (
        (axis * torch.where(random.chance(0.5), -1, 1) + side * random.uniform(-0.1, 0.6)) / random.uniform(1, 24)
        for axis in _axes(image)
    )
    return x.clamp(0, 1) * y.clamp(0, 1)


def _fail(image: Tensor, thumbnail: Tensor, alive: Tensor, fogged: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A failed camera is black, or shows a blur of another frame. The third result says whether it gives an image."""
    runs = alive | (fogged & alive.roll(1, 0))
    return (
        torch.where(alive, image, _blurred(image, 32).roll(1, 0) * runs),
        torch.where(alive, thumbnail, thumbnail.roll(1, 0) * runs),
        runs,
    )


def _noisy(image: Tensor, random: BatchRandom, max_deviation: float) -> Tensor:
    """Add sensor noise with a standard deviation of up to `max_deviation` grey levels, and quantise to 8 bits."""
    noise = torch.randn_like(image) * (random.chance(0.4) * random.log_uniform(max_deviation / 6, max_deviation))
    return (image * 255 + noise).round().clamp(0, 255) / 255
