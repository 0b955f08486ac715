"""CUDA graphs for several threads. PyTorch keeps a capture's state for the whole process, so this module does too."""

import gc
import threading
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from cascade_fusion_ros.inference.devices import cause

# While one thread captures, PyTorch 2.5 and 2.6 refuse another thread's replay, and the release of memory.
_CAPTURE_LOCK = threading.Lock()


class CudaGraph:
    """Records some work on the current stream. Each call replays it, and overwrites the last one's results."""

    # A capture that fails leaves those PyTorch versions in that state for good. From then on, all work is done eagerly.
    failure: ClassVar[str | None] = None

    def __init__(self, work: Callable[[], Sequence[Tensor]]) -> None:
        self._work, self._graph = work, torch.cuda.CUDAGraph()
        for _ in range(3):  # cuDNN chooses its kernels, and a compiler builds its own, outside the capture
            work()
        gc.collect()  # to destroy an old graph in the middle of a capture would spoil it
        with _CAPTURE_LOCK:
            try:
                with torch.cuda.graph(
                    self._graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"
                ):
                    self._results = work()
            except torch.cuda.OutOfMemoryError:  # the capture has ended in good order
                raise
            except Exception as error:
                CudaGraph.failure = cause(error.__context__ or error)
                raise
        for result in self._results:  # so that a check sees what a replay wrote, and nothing older
            result.zero_()

    def __call__(self) -> Sequence[Tensor]:
        with _CAPTURE_LOCK:
            if not CudaGraph.failure:
                self._graph.replay()
                return self._results
        return self._work()


def release(drop: Callable[[], object]) -> None:
    """Call a function that deletes some graphs, and give their memory back to the device."""
    with _CAPTURE_LOCK:
        drop()
        if not CudaGraph.failure:
            torch.cuda.empty_cache()
