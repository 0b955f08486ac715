"""Choosing a device, and opening ONNX Runtime sessions."""

import ctypes
import logging
import os
import re
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from cascade_fusion_ros.base.errors import DeviceLostError, InputError, ModelError, one_line
from cascade_fusion_ros.base.images import Array

# Unless this is set before its import, ONNX Runtime stores a device id and queues telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

log = logging.getLogger(__name__)

NOT_FINITE = "the model returned NaN or infinity; check its weights"
_MAX_THREADS = 4
_ONNX_CUDA = "CUDAExecutionProvider"


def cause(error: BaseException) -> str:
    """An error's first line, without the advice on debugging that PyTorch adds."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def _cuda_torch() -> Any:
    """PyTorch, if it is a CUDA build and there is a driver. A broken installation may raise anything."""
    # Importing it costs seconds and hundreds of megabytes, so ask for the driver first.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not find_spec("torch"):
        return None
    import torch

    return torch if torch.backends.cuda.is_built() else None


@cache
def _import_fault() -> str | None:
    try:
        _cuda_torch()
    except Exception as error:
        return f"PyTorch cannot be imported: {cause(error)}"
    return None


@cache
def _gpu_fault(index: int) -> str | None:
    """Why this GPU cannot run a network. PyTorch also counts GPUs that it has no kernels for."""
    torch = _cuda_torch()
    try:
        image = torch.ones((8, 8, 3, 3), dtype=torch.float16, device=f"cuda:{index}")
        torch.nn.functional.conv2d(image, image).cpu().numpy()  # the last step fails if it was built for another NumPy
    except Exception as error:
        return f"PyTorch {torch.__version__} cannot run on cuda:{index}: {cause(error)}"
    return None


def _gpu_count() -> int:
    torch = None if _import_fault() else _cuda_torch()
    return torch.cuda.device_count() if torch else 0


def _first_working_gpu() -> int | None:
    return next((index for index in range(_gpu_count()) if not _gpu_fault(index)), None)


def cuda_fallback_reason(request: str) -> str | None:
    """Why this request for a device runs on the CPU, although an NVIDIA driver and PyTorch are installed."""
    if request != "auto" or _first_working_gpu() is not None:
        return None
    if not (fault := _import_fault() or (_cuda_torch() and _gpu_fault(0))):
        return None
    return f"the CPU runs, because {fault}; install a PyTorch that fits the GPU, driver and NumPy, or use device cpu"


def choose_device(request: str) -> str:
    """'cpu' or 'cuda:N'."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", request):
        raise InputError(f"device '{request}' is none of auto, cpu, cuda and cuda:N")
    if request == "cpu":
        return "cpu"
    if request == "auto":
        if reason := cuda_fallback_reason(request):
            log.warning("%s", reason)
        gpu = _first_working_gpu()
        return "cpu" if gpu is None else f"cuda:{gpu}"
    index, count = int(request.partition(":")[2] or 0), _gpu_count()
    fault = _gpu_fault(index) if index < count else _import_fault() or f"{sys.executable} finds {count} CUDA devices"
    if fault:
        raise ModelError(
            f"device '{request}' was asked for, but {fault}; "
            "check the NVIDIA driver and that PyTorch is a CUDA build, or use device cpu"
        )
    return f"cuda:{index}"


def check_device(device: str) -> None:
    """After an error, see whether it was fatal. One that is, such as an illegal address, fails every later call too."""
    if device == "cpu":
        return
    try:
        _cuda_torch().cuda.current_stream(device).synchronize()
    except RuntimeError as error:
        raise DeviceLostError(f"{device} is lost, and the process must be started again: {cause(error)}") from error


def thread_count(request: int, processes: int = 1) -> int:
    """The `threads` setting, or for 0 an equal part of the cores for each process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return request or min(max(1, cores // processes), _MAX_THREADS)


def onnx_has_cuda() -> bool:
    return _ONNX_CUDA in onnxruntime.get_available_providers()


def _session_device(session: Any) -> str:
    if _ONNX_CUDA not in session.get_providers():
        return "cpu"
    return f"cuda:{session.get_provider_options()[_ONNX_CUDA]['device_id']}"


def session_status(session: Any, wanted: str) -> tuple[str, str | None]:
    """A runner's description and problem. ONNX Runtime takes the CPU without an error when it cannot load CUDA."""
    device, problem = _session_device(session), None
    if device != wanted:
        problem = f"ONNX Runtime cannot use {wanted}, so the CPU runs; install the CUDA and cuDNN of its build"
    return f"{device} (ONNX Runtime)", problem


def run_session(session: Any, **inputs: Array) -> list[Array]:
    """NaN is an error, because it fails every threshold and would pass for an empty road."""
    try:
        outputs = session.run(None, inputs)
    except Exception as error:
        check_device(_session_device(session))
        raise ModelError(
            f"the model cannot run; its weights do not fit it, or memory ran out: {one_line(error)[:200]}"
        ) from error
    if not all(np.isfinite(output).all() for output in outputs):
        raise ModelError(NOT_FINITE)
    return outputs


def open_session(model: bytes | str, threads: int, device: str = "cpu") -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count(threads)
    options.log_severity_level = 4  # failures are raised
    options.enable_mem_pattern = False  # it gains no time here, and holds a second set of buffers
    # Spin between the layers of a frame, but not between frames: other nodes need the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A longer wait means that another node has the other thread's core, and spinning on would hold up both.
    # Older runtimes ignore this.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device != "cpu":
        if not onnx_has_cuda():
            raise ModelError("an ONNX file needs onnxruntime-gpu to run on CUDA; install it, or use the .pt file")
        providers.insert(0, (_ONNX_CUDA, {"device_id": int(device.partition(":")[2])}))
    try:
        session = onnxruntime.InferenceSession(model, options, providers=providers)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ModelError(f"ONNX Runtime cannot load the model: {one_line(error)[:300]}") from error
    session.disable_fallback()  # or after an error it would go on with the CPU, unknown to the status
    return session
