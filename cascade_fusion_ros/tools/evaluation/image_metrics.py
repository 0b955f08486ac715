"""The paper's six metrics, by the conventions of the field's reference code. Images are grey uint8."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array

NAMES = ("EN", "MI", "SF", "AG", "Qabf", "VIF")
VIF_WINDOWS = (17, 9, 5, 3)
_VIF_NOISE = 2.0
_EPSILON = 1e-10


class _Scale(NamedTuple):
    image: Array
    mean: Array
    variance: Array


class ImageStatistics:
    """An image with its gradients and local statistics, cached because each source image serves every row."""

    def __init__(self, image: Array) -> None:
        self.image = image

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        gx, gy = (cv2.Sobel(self.image, cv2.CV_32F, dx, 1 - dx, borderType=cv2.BORDER_CONSTANT) for dx in (1, 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            angle = np.where(gx == 0, np.float32(np.pi / 2), np.arctan(-gy / gx))
        return cv2.magnitude(gx, gy), angle

    @cached_property
    def scales(self) -> list[_Scale]:
        # About the mean, so that the variances lose few of float32's digits.
        image = self.image.astype(np.float32) - np.float32(round(self.image.mean()))
        scales: list[_Scale] = []
        for width in VIF_WINDOWS:
            if scales and min(image.shape) >= width:
                image = np.ascontiguousarray(_local_mean(image, width)[::2, ::2])
            if min(image.shape) < width:
                break
            mean = _local_mean(image, width)
            scales.append(_Scale(image, mean, np.maximum(_local_mean(image * image, width) - mean * mean, 0)))
        return scales

    @cached_property
    def information(self) -> float:
        return sum(_log_sum(scale.variance / _VIF_NOISE) for scale in self.scales)


def _log_sum(values: Array) -> float:
    return float(cv2.sumElems(cv2.log(values + 1))[0])


def _entropy(counts: Array) -> float:
    fractions = counts[counts > 0].astype(np.float64) / counts.sum(dtype=np.float64)
    return float(-(fractions * np.log2(fractions)).sum()) + 0.0


def entropy(image: Array) -> float:
    return _entropy(cv2.calcHist([image], [0], None, [256], [0, 256]))


def mutual_information(source: Array, fused: Array) -> float:
    joint = cv2.calcHist([source, fused], [0, 1], None, [256, 256], [0, 256, 0, 256])
    return _entropy(joint.sum(0)) + _entropy(joint.sum(1)) - _entropy(joint)


def spatial_frequency(image: Array) -> float:
    steps = (image[1:], image[:-1]), (image[:, 1:], image[:, :-1])
    return float(np.sqrt(sum(cv2.norm(a, b, cv2.NORM_L2SQR) / a.size for a, b in steps)))


def average_gradient(image: Array) -> float:
    return float(cv2.magnitude(*np.gradient(image.astype(np.float32))).mean() / np.sqrt(2))


def qabf(visible: ImageStatistics, thermal: ImageStatistics, fused: ImageStatistics) -> float:
    """Xydeas and Petrovic: how much of the sources' edges the fused image keeps."""
    strength, angle = fused.edges
    kept = total = 0.0
    for own_strength, own_angle in (visible.edges, thermal.edges):
        ratio = np.minimum(own_strength, strength) / (np.maximum(own_strength, strength) + _EPSILON)
        agreement = 1 - cv2.absdiff(own_angle, angle) / (np.pi / 2)
        loss = (1 + cv2.exp(-15 * (ratio - 0.5))) * (1 + cv2.exp(-22 * (agreement - 0.8)))
        kept += 0.9994 * 0.9879 * float((own_strength / loss).sum())
        total += float(own_strength.sum())
    return kept / total if total else 0.0


def _local_mean(image: Array, width: int) -> Array:
    rim = width // 2
    return cv2.GaussianBlur(image, (width, width), width / 5)[rim:-rim, rim:-rim]


def visual_fidelity(source: ImageStatistics, fused: ImageStatistics) -> float:
    """Sheikh and Bovik's VIF, in the pixel domain."""
    kept = 0.0
    for width, a, b in zip(VIF_WINDOWS, source.scales, fused.scales, strict=False):
        covariance = np.maximum(_local_mean(a.image * b.image, width) - a.mean * b.mean, 0)
        # The part of the fused image's variance that the source explains. Rounding must not make it more than all.
        explained = np.minimum(covariance * covariance / (a.variance + _EPSILON), b.variance)
        kept += _log_sum(explained / (b.variance - explained + _VIF_NOISE))
    # A flat source holds no information, so none of it can be kept.
    return kept / source.information if source.information else 0.0


def measure_image(visible: ImageStatistics, thermal: ImageStatistics, fused: ImageStatistics) -> dict[str, float]:
    sources = (visible, thermal)
    return {
        "EN": entropy(fused.image),
        "MI": sum(mutual_information(source.image, fused.image) for source in sources),
        "SF": spatial_frequency(fused.image),
        "AG": average_gradient(fused.image),
        "Qabf": qabf(visible, thermal, fused),
        "VIF": sum(visual_fidelity(source, fused) for source in sources),
    }
