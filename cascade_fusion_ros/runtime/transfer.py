"""Moving a frame to a PyTorch device and back: one copy each way, and one wait at the end."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from cascade_fusion_ros.errors import ModelError
from cascade_fusion_ros.images import Array


class Transfer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._cuda = device.type == "cuda"

    @contextmanager
    def frame(self) -> Iterator[None]:
        """The work on one frame. Running out of memory loses that frame only."""
        try:
            with torch.inference_mode():
                yield
        except torch.cuda.OutOfMemoryError as error:
            torch.cuda.empty_cache()
            raise ModelError(f"{self._device} is out of memory; free some, or send smaller images") from error

    def upload(self, *images: Array) -> list[Tensor]:
        """(H, W, C) images of 8 or 16 bits as channels-last (1, C, H, W) in [0, 1]."""
        # PyTorch caches pinned blocks, so this allocates only when the resolution changes.
        staging = torch.empty(sum(image.nbytes for image in images), dtype=torch.uint8, pin_memory=self._cuda)
        np.concatenate([image.reshape(-1).view(np.uint8) for image in images], out=staging.numpy())
        parts = staging.to(self._device, non_blocking=True).split([image.nbytes for image in images])
        tensors = []
        for image, part in zip(images, parts, strict=True):
            values = part if image.itemsize == 1 else part.view(torch.int16).int() & 0xFFFF
            tensors.append(values.view(1, *image.shape).permute(0, 3, 1, 2) / np.iinfo(image.dtype).max)
        return tensors

    def download(self, result: Tensor) -> Array:
        staging = torch.empty(result.shape, dtype=result.dtype, pin_memory=self._cuda)
        staging.copy_(result, non_blocking=True)
        if self._cuda:
            torch.cuda.current_stream(self._device).synchronize()
        return staging.numpy().copy()
