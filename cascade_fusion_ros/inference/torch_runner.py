"""Running a PyTorch module on a device: as one CUDA graph, or eagerly where that fails.

Such a module has fixed shapes and reads no tensor's value on the host, so that it can be captured, compiled and
exported. Whatever changes from frame to frame is one of its inputs.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.errors import ModelError, one_line
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.inference.cuda_graph import CudaGraph, release
from cascade_fusion_ros.inference.devices import NOT_FINITE, cause, check_device
from cascade_fusion_ros.inference.transfer import Downloads, InputBuffer, Value
from cascade_fusion_ros.networks.download import cache_folder

_MAX_GRAPHS = 4  # beyond this, the least recently used one is freed
_GREY_TOLERANCE, _SCORE_TOLERANCE = 2, 0.03  # by which a graph's result may differ from eager PyTorch's
_COMPILED, _GRAPH, _EAGER = "compiled CUDA graph", "CUDA graph", "eager"
_PREPARING = threading.Lock()  # a compiler waits for the whole device, which would spoil another thread's capture


class Results(NamedTuple):
    on_host: list[Array]  # views that the next frame overwrites
    on_device: list[Tensor]  # copies, which later frames leave alone


class _HalfPrecision(nn.Module):
    def __init__(self, module: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.module, self._enabled = module.to(device), device.type == "cuda"

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        with torch.autocast("cuda", torch.float16, enabled=self._enabled, cache_enabled=False):
            return self.module(*inputs)


class _Prepared(NamedTuple):
    """A module with its buffers, for one set of input shapes."""

    inputs: list[InputBuffer]
    work: Callable[[], Sequence[Tensor]]
    downloads: Downloads


class TorchRunner:
    """Keeps a module prepared for each of the last few input shapes. It serves one thread, on its own CUDA stream.

    A module's inputs arrive as float32. Its last result is a sum over the others, which shows any NaN.
    """

    _device_results = 0  # how many of the first results stay on the device; the very first also goes to the host

    def __init__(self, device: str, *, compiled: bool) -> None:
        self.device = torch.device(device)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._modes = [_COMPILED, _GRAPH, _EAGER] if compiled else [_GRAPH, _EAGER]  # those that have not failed
        self._failure: str | None = None
        self._prepared_modules: OrderedDict[Hashable, _Prepared] = OrderedDict()
        if compiled:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "compiled"))

    @property
    def description(self) -> str:
        return f"{self.device} (PyTorch, float16, {self._mode})"

    @property
    def problem(self) -> str | None:
        if CudaGraph.failure:
            return f"a CUDA graph's capture failed, so all stages run eagerly, which is slower: {CudaGraph.failure}"
        return self._failure

    @property
    def _mode(self) -> str:
        return _EAGER if CudaGraph.failure else self._modes[0]

    def _to_device(self, network: Any) -> nn.Module:
        with torch.cuda.stream(self._stream):
            return network.to(self.device, memory_format=torch.channels_last)

    def _run(self, key: Hashable, make: Callable[[], nn.Module], values: Sequence[Value]) -> Results:
        """`make` gives the module. It is called, and a graph is captured, for each new `key` or set of shapes."""
        key, modules = (key, *(tuple(value.shape) for value in values)), self._prepared_modules
        try:
            with torch.no_grad(), torch.cuda.stream(self._stream):
                if key not in modules:
                    if len(modules) == _MAX_GRAPHS:
                        release(partial(modules.__delitem__, next(iter(modules))))
                    with _PREPARING:
                        modules[key] = self._prepare(_HalfPrecision(make(), self.device), values)
                modules.move_to_end(key)
                return self._run_frame(modules[key], values)
        except ModelError:
            raise
        except torch.cuda.OutOfMemoryError as error:  # this loses one frame only
            release(modules.clear)
            raise ModelError(f"{self.device} is out of memory; free some, or send smaller images") from error
        except RuntimeError as error:
            check_device(str(self.device))
            raise ModelError(f"the model cannot run on {self.device}: {cause(error)}") from error

    def _run_frame(self, prepared: _Prepared, values: Sequence[Value]) -> Results:
        for target, value in zip(prepared.inputs, values, strict=True):
            target.load(value)
        results = prepared.work()
        on_host = prepared.downloads.fetch([results[0], *results[max(self._device_results, 1) :]])
        on_device = [result.clone() for result in results[: self._device_results]]
        if self._stream:
            self._stream.synchronize()
        if not np.isfinite(on_host[-1]):
            raise ModelError(NOT_FINITE)
        return Results(on_host, on_device)

    def _prepare(self, module: nn.Module, values: Sequence[Value]) -> _Prepared:
        """Take the fastest mode whose result equals eager PyTorch's. A mode that fails is not tried again."""
        inputs = [InputBuffer(value.shape, self.device) for value in values]
        tensors = [each.tensor for each in inputs]
        eager = _Prepared(inputs, partial(module, *tensors), Downloads())
        expected = self._run_frame(eager, values).on_host[0]
        while self._mode != _EAGER:
            try:
                step = torch.compile(module, dynamic=False, fullgraph=True) if self._mode == _COMPILED else module
                graph = _Prepared(inputs, CudaGraph(partial(step, *tensors)), Downloads())
                _check(self._run_frame(graph, values).on_host[0], expected)
                return graph
            except torch.cuda.OutOfMemoryError:
                raise
            except Exception as error:  # compilers and drivers fail in many ways
                self._failure = f"the {self._modes.pop(0)} failed, so a slower mode runs: {one_line(error)[:200]}"
        return eager


def _check(result: Array, expected: Array) -> None:
    tolerance = _GREY_TOLERANCE if expected.dtype == np.uint8 else _SCORE_TOLERANCE
    close = np.percentile(np.abs(result.astype(np.float32) - expected), 99.9) <= tolerance  # NaN is not
    # An empty road's scores are all close to zero.
    if not close or (expected.any() and not result.any()):
        raise ModelError("its result differs from eager PyTorch's")
