"""Running a stage on a PyTorch device: as one CUDA graph, and eagerly where that fails."""

import os
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cascade_fusion_ros.base.errors import ModelError, one_line
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.inference.cuda_graph import CudaGraph, release
from cascade_fusion_ros.inference.devices import cause, check_device
from cascade_fusion_ros.inference.engine import NOT_FINITE
from cascade_fusion_ros.inference.transfer import Downloads, InputBuffer, Value
from cascade_fusion_ros.networks.download import cache_folder

_MOST_GRAPHS = 4
_STALE_AFTER_FRAMES = 100
_GREY_TOLERANCE, _SCORE_TOLERANCE = 2, 0.03
_COMPILED, _GRAPH, _EAGER = "compiled CUDA graph", "CUDA graph", "eager"
_PREPARING = threading.Lock()  # a compiler waits for the whole device, which would spoil another thread's capture


class Results(NamedTuple):
    on_host: list[Array]  # views that the next frame overwrites
    on_device: list[Tensor]  # the caller's own


class _Key(NamedTuple):
    pictures: tuple[tuple[int, ...], ...]  # the shapes of the inputs that have rows and columns
    rest: Hashable


class _HalfPrecision(nn.Module):
    def __init__(self, stage: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.stage, self._enabled = stage.to(device), device.type == "cuda"

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        with torch.autocast("cuda", torch.float16, enabled=self._enabled, cache_enabled=False):
            return self.stage(*inputs)


class _Ready(NamedTuple):
    """A stage for one set of shapes."""

    inputs: list[InputBuffer]
    work: Callable[[], Sequence[Tensor]]
    downloads: Downloads


class StageRunner:
    """Keeps a stage ready for each of the last few shapes. It serves one thread, on a stream of its own.

    A stage's inputs arrive as float32. Its last result is a sum that NaN spoils.
    """

    _kept = 0  # how many of the stage's first results stay on the device; the very first also goes to the host

    def __init__(self, device: str, *, compiled: bool) -> None:
        self.device = torch.device(device)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._ways = [_COMPILED, _GRAPH, _EAGER] if compiled else [_GRAPH, _EAGER]  # those that have not failed
        self._failure: str | None = None
        self._ready: OrderedDict[_Key, _Ready] = OrderedDict()
        self._recent_pictures: deque[Hashable] = deque(maxlen=_STALE_AFTER_FRAMES)
        if compiled:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "compiled"))

    @property
    def description(self) -> str:
        return f"{self.device} (PyTorch, float16, {self._way})"

    @property
    def problem(self) -> str | None:
        if CudaGraph.failure:
            return f"a CUDA graph's capture failed, so all stages run eagerly, which is slower: {CudaGraph.failure}"
        return self._failure

    @property
    def _way(self) -> str:
        return _EAGER if CudaGraph.failure else self._ways[0]

    def _placed(self, network: Any) -> nn.Module:
        with torch.cuda.stream(self._stream):
            return network.to(self.device, memory_format=torch.channels_last)

    def _run(self, key: Hashable, make: Callable[[], nn.Module], values: Sequence[Value]) -> Results:
        """`make` gives the stage. It is called, and a graph is captured, for each new `key` or set of shapes."""
        shapes = tuple(tuple(value.shape) for value in values)
        whole_key = _Key(tuple(shape for shape in shapes if len(shape) > 1), (key, shapes))
        try:
            with torch.no_grad(), torch.cuda.stream(self._stream):
                self._free_stale(whole_key)
                if whole_key not in self._ready:
                    with _PREPARING:
                        self._ready[whole_key] = self._prepare(_HalfPrecision(make(), self.device), values)
                self._ready.move_to_end(whole_key)
                return self._frame(self._ready[whole_key], values)
        except ModelError:
            raise
        except torch.cuda.OutOfMemoryError as error:  # this loses one frame only
            release(self._ready.clear)
            raise ModelError(f"{self.device} is out of memory; free some, or send smaller images") from error
        except RuntimeError as error:
            check_device(str(self.device))
            raise ModelError(f"the model cannot run on {self.device}: {cause(error)}") from error

    def _free_stale(self, key: _Key) -> None:
        self._recent_pictures.append(key.pictures)
        for old in list(self._ready):
            crowded = len(self._ready) == _MOST_GRAPHS and key not in self._ready
            if crowded or old.pictures not in self._recent_pictures:
                release(partial(self._ready.__delitem__, old))

    def _frame(self, ready: _Ready, values: Sequence[Value]) -> Results:
        for target, value in zip(ready.inputs, values, strict=True):
            target.load(value)
        results = ready.work()
        on_host = ready.downloads.fetch([results[0], *results[max(self._kept, 1) :]])
        on_device = [result.clone() for result in results[: self._kept]]
        if self._stream:
            self._stream.synchronize()
        if not np.isfinite(on_host[-1]):
            raise ModelError(NOT_FINITE)
        return Results(on_host, on_device)

    def _prepare(self, stage: nn.Module, values: Sequence[Value]) -> _Ready:
        """The fastest way that gives what eager PyTorch gives. A way that fails is not tried again."""
        inputs = [InputBuffer(value.shape, self.device) for value in values]
        tensors = [each.tensor for each in inputs]
        eager = _Ready(inputs, partial(stage, *tensors), Downloads())
        expected = self._frame(eager, values).on_host[0]
        while self._way != _EAGER:
            try:
                step = torch.compile(stage, dynamic=False, fullgraph=True) if self._way == _COMPILED else stage
                graph = _Ready(inputs, CudaGraph(partial(step, *tensors)), Downloads())
                _check(self._frame(graph, values).on_host[0], expected)
                return graph
            except torch.cuda.OutOfMemoryError:
                raise
            except Exception as error:  # compilers and drivers fail in many ways
                self._failure = f"the {self._ways.pop(0)} failed, so a slower way runs: {one_line(error)[:200]}"
        return eager


def _check(result: Array, expected: Array) -> None:
    tolerance = _GREY_TOLERANCE if expected.dtype == np.uint8 else _SCORE_TOLERANCE
    close = np.percentile(np.abs(result.astype(np.float32) - expected), 99.9) <= tolerance  # NaN is not
    # An empty road's scores are all close to zero.
    if not close or (expected.any() and not result.any()):
        raise ModelError("its result differs from eager PyTorch's")
