"""Reading what torch.save wrote with NumPy alone, without running any code from it.

torch.load is not used: before PyTorch 2.6, which JetPack 6 lacks, a file can bypass its weights_only option
(CVE-2025-32434). Here no name in a file is ever imported. Tensors and plain containers are rebuilt, and every other
class or function becomes an inert placeholder.
"""

import pickle
import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from cascade_fusion_ros.base.errors import ModelError, one_line
from cascade_fusion_ros.base.images import Array

# As text, because a file could set the state of a dtype. NumPy lacks bfloat16, so that is widened to float32.
_SAMPLE_TYPES = {
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "IntStorage": "int32",
    "LongStorage": "int64",
}
_MAX_EXPANSION = 20  # torch.save does not compress at all, and weights that were zipped anew shrink little


class Placeholder:
    """Keeps an object's attributes. Its class has the name and module of the original."""

    def __init__(self, *_: object) -> None:
        pass

    def __setitem__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            for members in (state, *(state.get(key, {}) for key in ("_parameters", "_buffers", "_modules"))):
                self.__dict__.update(members)


def read_arrays(path: Path, convert: Callable[[Array], Any] = np.asarray) -> Any:
    """Return the content, with each tensor converted. A ModelError's message completes "The file is ..."."""
    if not zipfile.is_zipfile(path):
        raise ModelError("truncated, or not a PyTorch checkpoint")
    try:
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise ModelError("a TorchScript program")
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_EXPANSION * path.stat().st_size:
                raise ValueError(f"it would unpack to over {_MAX_EXPANSION} times its size")
            return _Unpickler(archive, convert).load()
    except ModelError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ModelError(f"damaged, or not a PyTorch checkpoint: {one_line(error)[:200]}") from error


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, convert: Callable[[Array], Any]) -> None:
        self._archive, self._convert = archive, convert
        self._folder = archive.namelist()[0].partition("/")[0]
        self._storages: dict[str, Array] = {}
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
                return lambda samples, offset, shape, strides, *_: self._convert(_view(samples, offset, shape, strides))
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
        return type(name, (Placeholder,), {"__module__": module})

    def persistent_load(self, reference: Any) -> Array:
        _, sample_type, key, _, count = reference
        if sample_type not in _SAMPLE_TYPES.values():
            raise ValueError("its tensors are of an unknown type")
        if key not in self._storages:
            data = bytearray(self._archive.read(f"{self._folder}/data/{key}"))
            if sample_type == "bfloat16":
                self._storages[key] = (np.frombuffer(data, np.uint16, count).astype(np.uint32) << 16).view(np.float32)
            else:
                self._storages[key] = np.frombuffer(data, sample_type, count)
        return self._storages[key]


def _view(samples: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """The constructor checks that the view stays inside its samples, unless there are none."""
    if offset < 0 or not (samples.size or 0 in shape):
        raise ValueError("a tensor lies outside its samples")
    step = samples.itemsize
    return np.ndarray(shape, samples.dtype, samples, offset * step, [stride * step for stride in strides])
