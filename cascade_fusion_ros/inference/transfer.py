"""Copies between NumPy arrays and a module's tensors, which a CUDA graph needs at fixed addresses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from cascade_fusion_ros.base.images import Array, Size

_SENT_AS = {np.dtype(np.uint8): torch.uint8, np.dtype(np.uint16): torch.uint16}  # and all else as float32


@dataclass(frozen=True, eq=False)
class ConstantArray:
    """A large input that is never written to. It is uploaded only when another array takes its place."""

    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


Value = Array | Tensor | ConstantArray


@lru_cache(4)
def _ones(size: Size) -> Array:
    return np.broadcast_to(np.float32(1), size[::-1])


def constant_coverage(coverage: Array | None, size: Size) -> ConstantArray:
    """The thermal coverage as an input. None stands for full coverage."""
    return ConstantArray(_ones(size) if coverage is None else coverage)


def _pinned(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


class InputBuffer:
    """Samples travel in their own type and become float32 on the device, so that one graph serves every type."""

    def __init__(self, shape: Sequence[int], device: torch.device) -> None:
        self.tensor = torch.empty(shape, device=device)
        self._staging: dict[torch.dtype, Tensor] = {}
        self._last_constant: Array | None = None

    def load(self, value: Value) -> None:
        if isinstance(value, ConstantArray):
            if value.array is not self._last_constant:
                self.load(value.array)
                self._last_constant = value.array
            return
        self._last_constant = None
        self.tensor.copy_(value if isinstance(value, Tensor) else self._staged(value), non_blocking=True)

    def _staged(self, array: Array) -> Tensor:
        dtype = _SENT_AS.get(array.dtype, torch.float32)
        if dtype not in self._staging:
            self._staging[dtype] = _pinned(array.shape, dtype, self.tensor.device)
        np.copyto(self._staging[dtype].numpy(), array)
        return self._staging[dtype]


class Downloads:
    """Copies a module's results to the host."""

    def __init__(self) -> None:
        self._staging: list[Tensor] = []

    def fetch(self, results: Sequence[Tensor]) -> list[Array]:
        """Views of pinned memory, which hold the results once the stream has been waited for."""
        if not self._staging:
            self._staging = [_pinned(result.shape, result.dtype, result.device) for result in results]
        pairs = zip(self._staging, results, strict=True)
        return [target.copy_(result, non_blocking=True).numpy() for target, result in pairs]
