"""A YOLOv5 checkpoint as an ONNX graph. It is converted once, in another process, so that ours needs no PyTorch."""

import hashlib
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx

from cascade_fusion_ros.base.dependencies import explained_imports
from cascade_fusion_ros.base.errors import FusionError, ModelError
from cascade_fusion_ros.base.files import staged
from cascade_fusion_ros.networks.adapter_file import load_adapter
from cascade_fusion_ros.networks.download import cache_folder

log = logging.getLogger(__name__)

_HERE = Path(__file__).parent
_NETWORK_FILES = ("yolov5", "yolov5_file", "torch_file", "two_stream")
_CODE = [_HERE / "detector_export.py", *(_HERE.parent / "networks" / f"{name}.py" for name in _NETWORK_FILES)]


def load_network(weights: Path, adapter: Path | None = None) -> Any:
    """A checkpoint in PyTorch."""
    from cascade_fusion_ros.networks.two_stream import TwoStream
    from cascade_fusion_ros.networks.yolov5_file import load_checkpoint

    stock = load_checkpoint(weights)
    return TwoStream(stock, load_adapter(adapter)) if adapter else stock


def converted(weights: Path, adapter: Path | None) -> onnx.ModelProto:
    """The cache's key covers the code that defines the network, so an upgrade converts anew."""
    files = [path.absolute() for path in (weights, adapter) if path]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in (*files, *_CODE))).hexdigest()
    cached = cache_folder() / "detectors" / f"{key[:32]}.onnx"
    if cached.is_file():
        return onnx.load(cached)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, cached.name)
        paths = {"PYTHONPATH": os.pathsep.join([str(_HERE.parent.parent), *filter(None, sys.path)])}
        command = [sys.executable, "-m", __name__, *map(str, (draft, *files))]
        done = subprocess.run(command, capture_output=True, text=True, cwd=scratch, env=os.environ | paths)
        if done.returncode:
            raise ModelError((done.stderr.splitlines() or [f"converting {weights} was killed"])[-1])
        data = draft.read_bytes()
    try:
        with staged(cached) as target:
            target.write_bytes(data)
    except OSError as error:
        log.warning("%s is converted at every start; set XDG_CACHE_HOME to a folder for it (%s)", weights, error)
    return onnx.load_from_string(data)


if __name__ == "__main__":
    try:
        with explained_imports():
            from cascade_fusion_ros.inference.detector_export import detector_graph

        onnx.save(detector_graph(load_network(*map(Path, sys.argv[2:]))), sys.argv[1])
    except (FusionError, ImportError) as failure:
        sys.exit(str(failure))
