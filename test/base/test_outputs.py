"""The rule for outputs, on each of their three shapes."""

import errno
import os
import pickle
import signal
import subprocess
import sys
from argparse import Namespace
from itertools import product
from pathlib import Path

import pytest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.files import scratch_folder
from cascade_fusion_ros.tools.manifest import MANIFEST
from cascade_fusion_ros.tools.outputs import CONVERSION, Outputs

MIB = 1 << 20
RIG = "format_version: 2\nhomography: [1, 0, 0, 0, 1, 0, 0, 0, 1]\n"


def outputs(**arguments):
    return Outputs(Namespace(**arguments))


def write(output, files, meanwhile=lambda: None):
    """`files` is one file's bytes, or a folder's by name."""
    with output.draft() as draft:
        for name, content in files.items() if isinstance(files, dict) else [("", files)]:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        meanwhile()


def listing(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file() and x.name != MANIFEST}


def edit_middle(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture(params=["links", "no links"])
def any_file_system(request, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "as on FAT")

    if request.param == "no links":
        monkeypatch.setattr(os, "link", link)


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize(("shape", "overwrite"), [("file", False), *product(["folder", "growing"], [False, True])])
def test_a_file_that_appears_meanwhile_is_kept(tmp_path, shape, overwrite):
    given, mine = outputs(overwrite=overwrite), tmp_path / "out/a.png"
    output, files = {
        "file": (given.file(mine), b"ours"),
        "folder": (given.folder(mine.parent, "set"), {"a.png": b"ours"}),
        "growing": (given.growing(mine.parent, "run", ["a.png"]), {"a.png": b"ours"}),
    }[shape]

    def appear():
        mine.parent.mkdir(exist_ok=True)
        mine.write_bytes(b"mine")

    with pytest.raises(InputError, match=r"a\.png"):
        write(output, files, appear)
    assert listing(tmp_path) == {"out/a.png": b"mine"}
    mine.unlink()
    write(output, files)
    assert mine.read_bytes().startswith(b"ours")


@pytest.mark.usefixtures("any_file_system")
def test_a_file_that_appears_after_the_last_check_is_kept(tmp_path, monkeypatch):
    output = outputs().file(tmp_path / "a.png")
    monkeypatch.setattr(type(output), "check", lambda _: not (tmp_path / "a.png").write_bytes(b"mine"))
    with pytest.raises(InputError, match="appeared"):
        write(output, b"ours")
    assert listing(tmp_path) == {"a.png": b"mine"}


@pytest.mark.parametrize("way", ["path", "text", "list", "set", "parameters", "link", "home"])
def test_an_input_is_kept_however_it_is_named(tmp_path, monkeypatch, way):
    monkeypatch.setenv("HOME", str(tmp_path))
    (rig := tmp_path / "rig.yaml").write_text(RIG)
    (tmp_path / "p.yaml").write_text(f"any_node:\n  ros__parameters:\n    calibration: {rig}\n")
    (tmp_path / "link").symlink_to(rig)
    arguments = {
        "path": {"points": rig},
        "text": {"calibration": str(rig)},
        "list": {"data": [tmp_path / "other", rig]},
        "set": {"set": [("calibration", str(rig))]},
        "parameters": {"params_file": tmp_path / "p.yaml"},
        "link": {"calibration": str(tmp_path / "link")},
        "home": {"calibration": "~/rig.yaml"},
    }[way]
    assert outputs(output=rig, overwrite=True).file(rig).check()
    with pytest.raises(InputError, match="overlaps the input"):
        outputs(overwrite=True, **arguments).file(rig)
    with pytest.raises(InputError, match="overlaps the input"):
        outputs(overwrite=True, **arguments).growing(tmp_path, "run", [rig.name], named=[rig.name])


def test_overwrite_replaces_the_named_file_but_no_device(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(InputError, match="pass --overwrite"):
        outputs().file(tmp_path / "file")
    write(outputs(overwrite=True).file(tmp_path / "file"), b"new")
    assert listing(tmp_path) == {"file": b"new"}
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="device"):
        outputs(overwrite=True).file(tmp_path / "pipe")


def test_a_folder_of_another_kind_is_kept(tmp_path):
    write(outputs().growing(tmp_path, "run", []), {"model.safetensors": b"ours"})
    with pytest.raises(InputError, match="of this kind"):
        outputs(overwrite=True).folder(tmp_path, CONVERSION)


def test_an_edit_in_the_middle_of_a_large_file_shows(tmp_path):
    write(outputs().folder(tmp_path, CONVERSION), {"a.db3": bytes(3 * MIB)})
    edit_middle(tmp_path / "a.db3")
    with pytest.raises(InputError, match=r"a\.db3 in it has changed"):
        outputs(overwrite=True).folder(tmp_path, CONVERSION)


def test_the_working_directory_and_links_stay_what_they_are(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.chdir(tmp_path / "real")
    for path, name in ((Path(), "a/b/first"), (tmp_path / "link", "second"), (Path(), "a")):
        write(outputs(overwrite=True).folder(path, "set"), {name: b"ours"})
        assert listing(Path()) == {name: b"ours"}
    (tmp_path / "latest.png").symlink_to("disk/1.png")
    for content in (b"first", b"second"):
        write(outputs(overwrite=True).file(tmp_path / "latest.png"), content)
        assert (tmp_path / "disk/1.png").read_bytes() == content


def test_a_growing_folder_replaces_only_its_own_unchanged_files(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    first, rival = (outputs().growing(tmp_path, "run", ["history"]) for _ in range(2))
    for epoch in (b"1", b"2"):
        write(first, {"history": epoch})
    with pytest.raises(InputError, match="exists"):
        write(rival, {"history": b"1"})
    resumed = outputs().growing(tmp_path, "run", ["history"], resume=True)
    write(resumed, {"history": b"3", "more/a": b"a"})
    write(outputs().growing(tmp_path, "report", []), {"page": b"p"})
    write(resumed, {"history": b"4"})
    edit_middle(tmp_path / "history")
    with pytest.raises(InputError, match="has changed"):
        write(resumed, {"history": b"6", "more/a": b"b"})
    assert listing(tmp_path) == {"notes.txt": b"mine", "history": b"5", "more/a": b"a", "page": b"p"}


def test_a_set_that_grew_is_still_ours(tmp_path):
    write(outputs().folder(tmp_path, "set"), {"visible/1": b"1"})
    write(outputs().growing(tmp_path, "set", []), {"visible/2": b"2"})
    assert len(outputs(overwrite=True).folder(tmp_path, "set").check()) == 2


def test_a_part_of_a_growing_folder_is_written_whole_by_a_worker(tmp_path):
    top = outputs(data=tmp_path).growing(tmp_path / "out", "survey", ["index"], resume=True)
    write(pickle.loads(pickle.dumps(top.folder("monday"))), {"tracks": b"1"})
    write(top, {"index": b"i"})
    with pytest.raises(InputError, match="exists"):
        write(top.folder("monday"), {"tracks": b"2"})
    assert listing(tmp_path) == {"out/monday/tracks": b"1", "out/index": b"i"}


def test_what_a_killed_run_left_goes_but_a_live_runs_draft_stays(tmp_path, caplog):
    code = (
        "import os, pathlib, sys; from cascade_fusion_ros.base.files import scratch_folder\n"
        "with scratch_folder(pathlib.Path(sys.argv[1])) as x: (x / 'half').touch(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path], check=False).returncode == -signal.SIGKILL
    (tmp_path / ".partial-cascade-fusion-unlocked").mkdir()
    with scratch_folder(tmp_path) as live:
        write(outputs().folder(tmp_path / "out", "set"), {"a": b"a"})
        assert {x.name for x in tmp_path.iterdir()} == {live.parent.name, "out", ".partial-cascade-fusion-unlocked"}
    assert "removed" in caplog.text
    assert ".partial-cascade-fusion-unlocked seems to be left" in caplog.text
