"""Fixed image operators on batches of shape (N, C, H, W)."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from cascade_fusion_ros.base.images import Size
from cascade_fusion_ros.networks.constants import BGR_TO_YCRCB, SOBEL_X, YCRCB_TO_BGR

# As plain numbers, nothing is uploaded to a GPU, autocast leaves them alone, and torch.compile can guard on them.
_TO_YCRCB, _TO_BGR = (tuple(map(tuple, matrix.tolist())) for matrix in (BGR_TO_YCRCB, YCRCB_TO_BGR))


def _mix(matrix: Sequence[Sequence[float]], image: Tensor) -> Tensor:
    a, b, c = image.unbind(1)
    return torch.stack([(a * p).add(b, alpha=q).add(c, alpha=r) for p, q, r in matrix], dim=1)


def luma(bgr: Tensor) -> Tensor:
    return _mix(_TO_YCRCB[:1], bgr)


def chroma(bgr: Tensor) -> Tensor:
    return _mix(_TO_YCRCB[1:], bgr)


def full_precision(like: Tensor) -> torch.autocast:
    return torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False)


def unit_clamp(values: Tensor) -> Tensor:
    """clamp(0, 1), with a backward pass that is several times faster."""
    return functional.hardtanh(values, 0, 1)


def colourise(y: Tensor, crcb: Tensor) -> Tensor:
    """Convert Y and CrCb to BGR."""
    return unit_clamp(_mix(_TO_BGR, torch.cat([y, crcb], dim=1)))


def scale(image: Tensor, size: Size) -> Tensor:
    """Resize bilinearly, with the pixel centres of OpenCV and ONNX."""
    if image.requires_grad and image.device.type == "cpu":
        # interpolate's backward pass would take a sixth of a training step.
        with torch.autocast("cpu", enabled=False):
            return _scaling(image.shape[2], size[1]).T @ (image @ _scaling(image.shape[3], size[0]))
    return functional.interpolate(image, size[::-1], mode="bilinear")


def zoom(image: Tensor, factor: int) -> Tensor:
    """Resize by an integer factor, which an exported graph does faster than resizing to a size."""
    return functional.interpolate(image, scale_factor=float(factor), mode="bilinear")


@lru_cache
def _scaling(source: int, target: int) -> Tensor:
    return functional.interpolate(torch.eye(source)[None], target, mode="linear")[0]


def tensor_size(image: Tensor) -> Size:
    return image.shape[3], image.shape[2]


def sobel_kernels(channels: int) -> Tensor:
    """Depthwise kernels for x, then for y: (2 * channels, 1, 3, 3)."""
    along_x = torch.from_numpy(SOBEL_X)
    return torch.stack([along_x, along_x.T])[:, None].repeat_interleave(channels, dim=0)


def sobel_magnitude(image: Tensor, kernels: Tensor, padding: int) -> Tensor:
    count = int(kernels.shape[0]) // 2
    gx, gy = (functional.conv2d(image, k, padding=padding, groups=count) for k in kernels.split(count))
    return gx.abs() + gy.abs()
