"""The paper's six metrics, by the conventions of the field's reference code. Images are grey uint8."""

import cv2
import numpy as np

from cascade_fusion_ros.images import Array

NAMES = ("EN", "MI", "SF", "AG", "Qabf", "VIF")
_VIF_NOISE = 2.0
_EPSILON = 1e-10


def _entropy(counts: Array) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log2(shares)).sum()) + 0.0


def entropy(image: Array) -> float:
    return _entropy(np.bincount(image.ravel()))


def mutual_information(source: Array, fused: Array) -> float:
    joint = np.bincount(source.ravel().astype(np.intp) * 256 + fused.ravel(), minlength=65536).reshape(256, 256)
    return _entropy(joint.sum(0)) + _entropy(joint.sum(1)) - _entropy(joint)


def spatial_frequency(image: Array) -> float:
    values = image.astype(np.float32)
    return float(np.sqrt(sum(np.square(np.diff(values, axis=axis)).mean() for axis in (0, 1))))


def average_gradient(image: Array) -> float:
    gy, gx = np.gradient(image.astype(np.float32))
    return float(np.sqrt((gx * gx + gy * gy) / 2).mean())


def _edges(image: Array) -> tuple[Array, Array]:
    gx, gy = (cv2.Sobel(image, cv2.CV_32F, dx, 1 - dx, borderType=cv2.BORDER_CONSTANT) for dx in (1, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        angle = np.where(gx == 0, np.float32(np.pi / 2), np.arctan(-gy / gx))
    return np.sqrt(gx * gx + gy * gy), angle


def qabf(visible: Array, thermal: Array, fused: Array) -> float:
    """Xydeas and Petrovic: how much of the sources' edges the fused image keeps."""
    strength, angle = _edges(fused)
    kept = total = 0.0
    for own_strength, own_angle in map(_edges, (visible, thermal)):
        ratio = np.minimum(own_strength, strength) / np.maximum(np.maximum(own_strength, strength), _EPSILON)
        agreement = 1 - np.abs(own_angle - angle) / (np.pi / 2)
        quality = 0.9994 / (1 + np.exp(-15 * (ratio - 0.5))) * 0.9879 / (1 + np.exp(-22 * (agreement - 0.8)))
        kept += float((quality * own_strength).sum())
        total += float(own_strength.sum())
    return kept / total if total else 0.0


def _local_mean(image: Array, width: int) -> Array:
    rim = width // 2
    return cv2.GaussianBlur(image, (width, width), width / 5)[rim:-rim, rim:-rim]


def visual_fidelity(source: Array, fused: Array) -> float:
    """Sheikh and Bovik's VIF, in the pixel domain."""
    a, b = source.astype(np.float64), fused.astype(np.float64)
    kept = total = 0.0
    for width in (17, 9, 5, 3):
        if width < 17 and min(a.shape) >= width:
            a, b = (np.ascontiguousarray(_local_mean(image, width)[::2, ::2]) for image in (a, b))
        if min(a.shape) < width:
            break
        mean_a, mean_b = _local_mean(a, width), _local_mean(b, width)
        variance_a = np.maximum(_local_mean(a * a, width) - mean_a * mean_a, 0)
        variance_b = np.maximum(_local_mean(b * b, width) - mean_b * mean_b, 0)
        covariance = _local_mean(a * b, width) - mean_a * mean_b
        gain = np.maximum(covariance, 0) / (variance_a + _EPSILON) * (np.minimum(variance_a, variance_b) >= _EPSILON)
        distortion = np.maximum(variance_b - gain * covariance, _EPSILON)
        kept += float(np.log1p(gain * gain * variance_a / (distortion + _VIF_NOISE)).sum())
        total += float(np.log1p(variance_a[variance_a >= _EPSILON] / _VIF_NOISE).sum())
    # A flat source holds no information, so none of it can be kept.
    return kept / total if total else 0.0


def measure(visible: Array, thermal: Array, fused: Array) -> dict[str, float]:
    sources = (visible, thermal)
    return {
        "EN": entropy(fused),
        "MI": sum(mutual_information(source, fused) for source in sources),
        "SF": spatial_frequency(fused),
        "AG": average_gradient(fused),
        "Qabf": qabf(visible, thermal, fused),
        "VIF": sum(visual_fidelity(source, fused) for source in sources),
    }
