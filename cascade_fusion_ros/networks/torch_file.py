"""Reading what torch.save wrote, without running any code from it.

torch.load is not used: before PyTorch 2.6, which JetPack 6 lacks, a file can get around its weights_only
(CVE-2025-32434). Here no name in a file is ever imported. Tensors and plain containers are rebuilt, and every other
class or function becomes an inert stand-in.
"""

import pickle
import pickletools
import zipfile
from collections import OrderedDict
from io import BytesIO
from pathlib import Path
from typing import Any

import torch

from cascade_fusion_ros.base.errors import ModelError, one_line

_SAMPLE_TYPES = {
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ShortStorage": torch.int16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
}
_MOST_EXPANSION = 20  # torch.save does not compress at all, and weights that were zipped anew shrink little


class StandIn:
    """Keeps an object's attributes. Its class has the name and module of the original."""

    def __init__(self, *_: object) -> None:
        pass

    def __setitem__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            for members in (state, *(state.get(key, {}) for key in ("_parameters", "_buffers", "_modules"))):
                self.__dict__.update(members)


def read_torch_file(path: Path) -> Any:
    """The content, on the CPU. A ModelError's message completes the sentence "The file is ..."."""
    if not zipfile.is_zipfile(path):
        raise ModelError("truncated, or not a PyTorch checkpoint")
    try:
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise ModelError("a TorchScript program")
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_EXPANSION * path.stat().st_size:
                raise ValueError(f"it would unpack to over {_MOST_EXPANSION} times its size")
            return _Unpickler(archive).load()
    except ModelError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ModelError(f"damaged, or not a PyTorch checkpoint: {one_line(error)[:200]}") from error


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._folder = archive.namelist()[0].partition("/")[0]
        self._storages: dict[str, bytearray] = {}
        program = archive.read(f"{self._folder}/data.pkl")
        # The unpickler would allocate whatever a length or an index says. genops checks the lengths.
        for operation, index, _ in pickletools.genops(program):
            if operation.name.endswith("PUT") and isinstance(index, int) and index > len(program):
                raise ValueError("an index is out of range")
        super().__init__(BytesIO(program))

    def find_class(self, module: str, name: str) -> Any:
        # A file can set attributes on whatever it is given, so the functions are new ones each time.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", _ if name in _SAMPLE_TYPES:
                return _SAMPLE_TYPES[name]
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda samples, offset, shape, strides, *_: samples.as_strided(shape, strides, offset)
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
        return type(name, (StandIn,), {"__module__": module})

    def persistent_load(self, reference: Any) -> torch.Tensor:
        _, sample_type, key, _, count = reference
        if key not in self._storages:
            self._storages[key] = bytearray(self._archive.read(f"{self._folder}/data/{key}"))
        if not count:
            return torch.empty(0, dtype=sample_type)
        return torch.frombuffer(self._storages[key], dtype=sample_type, count=count)
