"""Making a few hundred pairs stand for many cameras, nights and faults."""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from cascade_fusion_ros.cameras.tonemap import ToneMapper
from cascade_fusion_ros.images import Array, size_of
from cascade_fusion_ros.settings import ThermalSettings

_LEVELS = np.arange(256, dtype=np.float32) / 255


class Conditions(NamedTuple):
    visible: Array
    thermal: Array
    visible_alive: bool
    thermal_alive: bool


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _apply_curve(image: Array, curve: Array) -> Array:
    table = np.rint(255 * np.clip(curve, 0, 1)).astype(np.uint8)
    return cv2.LUT(image, table.reshape(256, 1, -1))


def vary_cameras(visible: Array, thermal: Array, rng: Generator) -> Conditions:
    """The whole frame as other cameras might have seen it. Now and then one of them is dead."""
    fault = rng.random()
    if fault < 0.05:
        return Conditions(np.zeros_like(visible), _vary_thermal(thermal, rng), False, True)
    if fault < 0.10:
        return Conditions(_vary_exposure(visible, rng), np.zeros_like(thermal), True, False)
    return Conditions(_vary_exposure(visible, rng), _vary_thermal(thermal, rng), True, True)


def _vary_exposure(visible: Array, rng: Generator) -> Array:
    mean = max(cv2.mean(visible)[1] / 255, 0.01)
    kind, gamma, gain, veil = rng.random(), 1.0, log_uniform(rng, 0.7, 1.4), 0.0
    if kind < 0.3 and mean > 0.15:  # night falls
        gamma = rng.uniform(1, 2.2)
        gain = min(1, log_uniform(rng, 0.03, 0.25) / mean**gamma)
    elif kind < 0.3:  # a more sensitive camera
        gamma, gain = rng.uniform(0.5, 0.9), log_uniform(rng, 1, 2)
    elif kind < 0.45:  # haze or flare
        gamma, veil = rng.uniform(0.5, 1), rng.uniform(0.1, 0.5)
    tint = np.exp(rng.normal(0, 0.2 if rng.random() < 0.3 else 0.04, 3))
    return _apply_curve(visible, veil + (1 - veil) * gain * tint * _LEVELS[:, None] ** gamma)


def _vary_thermal(thermal: Array, rng: Generator) -> Array:
    """Cameras' own gain control ranges from linear to full histogram equalisation."""
    if rng.random() < 0.15:  # as our own tone mapping shows a 16-bit camera
        return ToneMapper(ThermalSettings())(thermal.astype(np.uint16) * 8, 0)
    cumulative = np.cumsum(np.bincount(thermal[::8, ::8].ravel(), minlength=256))
    cumulative = cumulative / cumulative[-1]
    curve = _LEVELS ** log_uniform(rng, 0.5, 1.6) if rng.random() < 0.6 else _LEVELS
    if rng.random() < 0.5:
        low, high = curve[np.searchsorted(cumulative, [0.005, rng.uniform(0.99, 0.9999)])]
        stretched = np.clip((curve - low) / max(high - low, 0.1), 0, 1)
        share = rng.uniform(0, 0.8)
        curve = (1 - share) * stretched + share * cumulative
    if rng.random() < 0.5:
        gain = rng.uniform(0.5, 1)
        curve = gain * curve + rng.uniform(0, 1 - gain)
    thermal = _apply_curve(thermal, curve)
    return cv2.createCLAHE(rng.uniform(1, 3), (4, 4)).apply(thermal) if rng.random() < 0.15 else thermal


def vary_optics(image: Array, rng: Generator, chance: float) -> Array:
    """Softer, or sharpened as many cameras do."""
    if rng.random() > chance:
        return image
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.6, 1.8))
    return blurred if rng.random() < 0.6 else cv2.addWeighted(image, 1.8, blurred, -0.8, 0)


def add_glare(visible: Array, rng: Generator) -> Array:
    """The bloom of a headlight."""
    width, height = size_of(visible)
    radius = rng.uniform(15, 70)
    x, y = (np.exp(-(((np.arange(n) - rng.uniform(0, n)) / radius) ** 2) / 2) for n in (width, height))
    bloom = np.outer(y, x)[..., None] * rng.uniform(150, 450) * rng.uniform(0.85, 1, 3)
    return cv2.add(visible, np.minimum(bloom, 255).astype(np.uint8))


@cache
def _noise(count: int) -> Array:
    return np.random.default_rng(0).standard_normal(count, np.float32)


def add_noise(image: Array, rng: Generator, most: float) -> Array:
    """Sensor noise with a deviation of up to `most` grey levels."""
    if rng.random() < 0.6:
        return image
    start = rng.integers(image.size)
    noise = _noise(2 * image.size)[start : start + image.size].reshape(image.shape)
    return cv2.add(image, noise * np.float32(log_uniform(rng, most / 6, most)), dtype=cv2.CV_8U)
