"""Our reader of torch.save's files, which must be safe under every PyTorch."""

import os
import random
import subprocess
import zipfile

import numpy as np
import pytest
import torch

from cascade_fusion_ros.base.errors import ModelError
from cascade_fusion_ros.networks import yolov5_file
from cascade_fusion_ros.networks.torch_file import Placeholder, read_arrays
from cascade_fusion_ros.networks.yolov5_file import load_checkpoint


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def write_archive(path, program, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("m/data.pkl", program)
    return path


@pytest.mark.parametrize("protocol", [2, 5])
def test_tensors_and_containers_come_back_as_saved(tmp_path, protocol):
    grid = torch.arange(24).reshape(2, 3, 4)
    kinds = ["float16", "bfloat16", "float32", "float64", "bool", "uint8", "int8", "int16", "int32", "int64"]
    tensors = {kind: grid.to(getattr(torch, kind)) for kind in kinds}
    tensors |= {"view": grid[1].T[1:], "scalar": torch.tensor(2.5), "empty": torch.empty(0, 3)}
    tensors |= {"parameter": torch.nn.Parameter(torch.ones(2)), **torch.nn.BatchNorm1d(2).state_dict()}
    plain = {"text": "größe", "list": [1, (2.5, None)], 3: True}
    torch.save({"tensors": tensors, "plain": plain, "other": np.ones(1)}, tmp_path / "m.pt", pickle_protocol=protocol)
    content = read_arrays(tmp_path / "m.pt", torch.from_numpy)
    tensors["bfloat16"] = tensors["bfloat16"].float()
    torch.testing.assert_close(content["tensors"], tensors, rtol=0, atol=0)
    assert content["plain"] == plain
    assert isinstance(content["other"], Placeholder)


def test_the_stock_detector_loads_without_torch_load(weights, monkeypatch):
    monkeypatch.delattr(torch, "load")
    assert load_checkpoint(weights).names[:2] == ["person", "bicycle"]


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_that_a_file_names_is_called(tmp_path, zipped):
    ran = str(tmp_path / "ran")
    calls = [Calls(os.mkdir, ran), Calls(exec, f"open({ran!r}, 'w')"), Calls(subprocess.call, ["touch", ran])]
    torch.save({"model": calls}, tmp_path / "m.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ModelError, match=r"m\.pt is"):
        load_checkpoint(tmp_path / "m.pt")
    assert not (tmp_path / "ran").exists()


def test_a_model_of_the_ultralytics_package_is_named(tmp_path):
    with pytest.raises(ModelError, match="YOLOv8"):
        load_checkpoint(write_archive(tmp_path / "m.pt", b"\x80\x02cultralytics.nn.tasks\nDetectionModel\n)\x81."))


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "index is out of range"),
        (b"\x80\x05\x96\x00\x00\x00\x00\x10\x00\x00\x00.", "bytes in a bytearray"),
        (b"N" * 100_000 + b".", "20 times its size"),
    ],
    ids=["memo", "length", "zip"],
)
def test_a_small_file_cannot_claim_much_memory(tmp_path, program, cause):
    with pytest.raises(ModelError, match=cause):
        read_arrays(write_archive(tmp_path / "m.pt", program, zipfile.ZIP_DEFLATED), torch.from_numpy)


@pytest.mark.parametrize(("count", "offset", "stride"), [(4, 1, 1), (4, 0, 2), (4, 0, -1), (4, -1, 1), (0, 0, 1)])
def test_a_tensor_cannot_reach_outside_its_samples(tmp_path, count, offset, stride):
    storage = torch.storage.TypedStorage(
        wrap_storage=torch.zeros(count).untyped_storage(), dtype=torch.float32, _internal=True
    )
    torch.save(Calls(torch._utils._rebuild_tensor_v2, storage, offset, (4,), (stride,)), tmp_path / "m.pt")
    with pytest.raises(ModelError, match=r"outside its samples|size of buffer"):
        read_arrays(tmp_path / "m.pt", torch.from_numpy)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"f": [17, 20, 30]}, "reads no earlier layer"), ({"f": [17, 20]}, "does not fit"), ({"nc": 3}, "does not fit")],
)
def test_a_head_that_is_wired_wrongly_is_named(weights, monkeypatch, change, cause):
    content = read_arrays(weights)
    vars(content["model"].model._modules["24"]).update(change)
    monkeypatch.setattr(yolov5_file, "read_arrays", lambda _: content)
    with pytest.raises(ModelError, match=cause):
        yolov5_file.read_checkpoint(weights)


def test_a_changed_weight_is_noticed(tmp_path, weights):
    data = bytearray(weights.read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "m.pt").write_bytes(data)
    with pytest.raises(ModelError, match="damaged"):
        load_checkpoint(tmp_path / "m.pt")


def test_a_damaged_pickle_gives_our_error_or_nothing(tmp_path):
    torch.save({"model": torch.nn.Conv2d(1, 1, 1)}, tmp_path / "m.pt")
    with zipfile.ZipFile(tmp_path / "m.pt") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    chance = random.Random(0)
    for _ in range(100):
        program = bytearray(entries["m/data.pkl"])
        program[chance.randrange(len(program))] = chance.randrange(256)
        with zipfile.ZipFile(tmp_path / "bad.pt", "w") as archive:
            for name, data in (entries | {"m/data.pkl": program}).items():
                archive.writestr(name, data)
        with pytest.raises(ModelError):
            load_checkpoint(tmp_path / "bad.pt")
