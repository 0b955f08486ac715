"""Running a stage on a PyTorch device: as one CUDA graph, copies included, and eagerly where that fails."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.errors import ModelError, one_line
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.inference.engine import NOT_FINITE
from cascade_fusion_ros.networks.download import cache_folder

_KEPT_SHAPES = 4
_TOLERANCE = 2 / 255  # of the full range: two grey levels
_CAPTURING = threading.Lock()  # a capture begins by waiting for the whole device, which would break another one

# Returns what goes to the host, and what stays on the device. The first is compared, and the last one is a checksum.
Step = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]


class Results(NamedTuple):
    on_host: list[Array]
    on_device: list[Tensor]


class _Step(nn.Module):
    """A stage in half precision, with its results sorted into those for the host and those that stay."""

    def __init__(self, stage: nn.Module, device: torch.device, kept: int) -> None:
        super().__init__()
        self.stage, self._half, self._kept = stage, device.type == "cuda", kept

    def forward(self, *inputs: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        with torch.autocast("cuda", torch.float16, enabled=self._half, cache_enabled=False):
            results = self.stage(*inputs)
        return [results[0], *results[max(self._kept, 1) :]], results[: self._kept]


class _Eager:
    """Owns a step's inputs and outputs for one set of shapes. An input is an array, or a tensor on any device."""

    def __init__(self, step: Step, examples: Sequence[Any], device: torch.device) -> None:
        self._step, self._cuda = step, device.type == "cuda"
        self._stream = torch.cuda.Stream(device) if self._cuda else None
        self._host = {
            index: self._pinned(torch.tensor(x)) for index, x in enumerate(examples) if isinstance(x, np.ndarray)
        }
        self._inputs = [self._host.get(index, x).to(device, copy=True) for index, x in enumerate(examples)]
        self._back: list[Tensor] = []
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream(device))

    def _pinned(self, tensor: Tensor) -> Tensor:
        return tensor.pin_memory() if self._cuda else tensor

    def _on_stream(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._stream) if self._stream else nullcontext()

    def _work(self) -> None:
        for index, source in self._host.items():
            self._inputs[index].copy_(source, non_blocking=True)
        results, self._staying = self._step(*self._inputs)
        self._back = self._back or [self._pinned(torch.empty(x.shape, dtype=x.dtype)) for x in results]
        for target, source in zip(self._back, results, strict=True):
            target.copy_(source, non_blocking=True)

    def _launch(self) -> None:
        self._work()

    def __call__(self, inputs: Sequence[Any], *, keep: bool) -> tuple[list[Array], list[Tensor]]:
        """The arrays are views that the next call overwrites. The tensors, if kept, are the caller's own."""
        with self._on_stream():
            for index, value in enumerate(inputs):
                if index in self._host:
                    np.copyto(self._host[index].numpy(), value)
                else:
                    self._inputs[index].copy_(value)
            self._launch()
            kept = [tensor.clone() for tensor in self._staying] if keep else []
        if self._stream:
            self._stream.synchronize()
        return [tensor.numpy() for tensor in self._back], kept


class _Graph(_Eager):
    def __init__(self, step: Step, examples: Sequence[Any], device: torch.device) -> None:
        super().__init__(step, examples, device)
        self._graph = torch.cuda.CUDAGraph()
        with self._on_stream():
            for _ in range(3):  # cuDNN chooses its kernels, and a compiler builds its own, outside the capture
                self._work()
            with _CAPTURING, torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._work()
        for tensor in self._back:  # so that the check sees what the replay wrote, and nothing older
            tensor.zero_()

    def _launch(self) -> None:
        self._graph.replay()


class StageRunner:
    """Keeps a stage ready for each of the last few shapes. It serves one thread."""

    _kept = 0  # how many of the stage's first results stay on the device

    def __init__(self, device: str, *, compiled: bool) -> None:
        self.device, self._compiled = torch.device(device), compiled
        self.description = f"{device} (PyTorch, float16, {'compiled ' * compiled}CUDA graph)"
        self.problem: str | None = None
        self._ready: OrderedDict[Hashable, _Eager] = OrderedDict()
        if compiled:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "compiled"))

    def _placed(self, network: Any) -> nn.Module:
        return network.to(self.device, memory_format=torch.channels_last)

    def _run(self, key: Hashable, make: Callable[[], nn.Module], inputs: Sequence[Any]) -> Results:
        key = key, *((type(x), tuple(x.shape), x.dtype) for x in inputs)
        try:
            with torch.no_grad():
                if key not in self._ready:
                    if len(self._ready) == _KEPT_SHAPES:
                        self._ready.popitem(last=False)
                    self._ready[key] = self._prepare(_Step(make().to(self.device), self.device, self._kept), inputs)
                self._ready.move_to_end(key)
                results, kept = self._ready[key](inputs, keep=True)
        except torch.cuda.OutOfMemoryError as error:  # this loses one frame only
            self._ready.clear()
            torch.cuda.empty_cache()
            raise ModelError(f"{self.device} is out of memory; free some, or send smaller images") from error
        if not np.isfinite(results[-1]):
            raise ModelError(NOT_FINITE)
        return Results(results, kept)

    def _prepare(self, step: Step, inputs: Sequence[Any]) -> _Eager:
        """The fastest way that gives what eager PyTorch gives."""
        eager = _Eager(step, inputs, self.device)
        expected = eager(inputs, keep=False)[0][0]
        scale = 255 if expected.dtype == np.uint8 else 4  # scores in float16 are coarser than grey levels
        for compiled in [True] * self._compiled + [False]:
            try:
                graph = _Graph(torch.compile(step, dynamic=False) if compiled else step, inputs, self.device)
                errors = np.abs(graph(inputs, keep=False)[0][0] - expected.astype(np.float32))
                if not np.percentile(errors, 99.9) > scale * _TOLERANCE:
                    return graph
                reason = "its result differs from eager PyTorch's"
            except torch.cuda.OutOfMemoryError:
                raise
            except Exception as error:  # compilers and drivers fail in many ways
                reason = one_line(error)[:200]
            failed, instead = (
                ("torch.compile", "the plain CUDA graph") if compiled else ("the CUDA graph", "eager PyTorch")
            )
            self.problem = f"{failed} failed, so {instead} runs, which is slower: {reason}"
            self.description = f"{self.device} (PyTorch, {instead.removeprefix('the plain ').removesuffix(' PyTorch')})"
        return eager
