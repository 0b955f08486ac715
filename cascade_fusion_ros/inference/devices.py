"""Choosing a device, and opening ONNX Runtime sessions."""

import ctypes
import os
import re
import sys
from importlib.util import find_spec
from typing import Any

from cascade_fusion_ros.base.errors import InputError, ModelError, one_line
from cascade_fusion_ros.base.images import Array

# Unless this is set before its import, ONNX Runtime stores a device id and queues telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_MOST_THREADS = 4


def _cuda_devices() -> int:
    # Importing PyTorch costs seconds and hundreds of megabytes, so ask for the driver first.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    if not find_spec("torch"):
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(request: str) -> str:
    """'cpu' or 'cuda:N'."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", request):
        raise InputError(f"device '{request}' is none of auto, cpu, cuda and cuda:N")
    if request == "cpu":
        return "cpu"
    index, available = int(request.partition(":")[2] or 0), _cuda_devices()
    if index < available:
        return f"cuda:{index}"
    if request == "auto":
        return "cpu"
    raise ModelError(
        f"device '{request}' was asked for, but {sys.executable} finds {available} CUDA devices; "
        "check the NVIDIA driver and that PyTorch is a CUDA build, or use device cpu"
    )


def thread_count(request: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return request or min(cores, _MOST_THREADS)


def onnx_has_cuda() -> bool:
    return "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def run_session(session: Any, **inputs: Array) -> list[Array]:
    try:
        return session.run(None, inputs)
    except Exception as error:
        raise ModelError(
            f"the model cannot run; its weights do not fit it, or memory ran out: {one_line(error)[:200]}"
        ) from error


def open_session(model: bytes | str, threads: int, device: str = "cpu") -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count(threads)
    options.log_severity_level = 4  # failures are raised
    options.enable_mem_pattern = False  # it gains no time here, and holds a second set of buffers
    # Spin between the layers of a frame, but not between frames: other nodes need the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A longer wait means that another node has the partner's core, and spinning on would hold up both.
    # Older runtimes ignore this.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device != "cpu":
        if not onnx_has_cuda():
            raise ModelError("an ONNX file needs onnxruntime-gpu to run on CUDA; install it, or use the .pt file")
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(device.partition(":")[2])}))
    try:
        return onnxruntime.InferenceSession(model, options, providers=providers)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ModelError(f"ONNX Runtime cannot load the model: {one_line(error)[:300]}") from error
