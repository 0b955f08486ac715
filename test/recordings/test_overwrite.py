"""--overwrite replaces the named file or our own unchanged folder, and never an input."""

import signal

import cv2
import pytest
from test_videos import VISIBLE

from cascade_fusion_ros.tools.manifest import MANIFEST
from cascade_fusion_ros.tools.recordings.replay import Replay

from support import cli, drive_messages, scene, write_bag, write_pairs

EVENTS = drive_messages([scene(seed) for seed in range(9)], 0.3)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("bag") / "in", EVENTS)


def contents(path):
    return {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


def is_kept(path, *command):
    before = contents(path)
    return cli(*command, "--output", path, "--overwrite") == 1 and contents(path) == before


@pytest.mark.parametrize(("name", "options"), [("out", []), ("out", ["--images"]), ("out.mp4", [])])
def test_our_output_is_replaced_also_after_a_move(bag, tmp_path, name, options):
    assert cli("bag", bag, "--output", tmp_path / name, *options) == 0
    moved = (tmp_path / name).rename(tmp_path / f"moved-{name}")
    assert cli("bag", bag, "--output", moved, *options) == 1
    assert cli("bag", bag, "--output", moved, "--overwrite") == 0


@pytest.mark.parametrize(
    "name", ["monday.mcap", "out.db3", "old.db3/notes.txt", "20240131_221503.png", "metadata.yaml", MANIFEST]
)
@pytest.mark.parametrize("options", [[], ["--images"]])
def test_a_file_that_only_looks_like_ours_is_kept(bag, tmp_path, name, options):
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_text("the user's own")
    assert is_kept(tmp_path / "out", "bag", bag, *options)


def test_the_users_own_bag_and_folder_of_photos_are_kept(bag, tmp_path, capsys):
    assert is_kept(write_bag(tmp_path / "mine", EVENTS), "bag", bag)
    data, photo = write_pairs(tmp_path / "pairs"), tmp_path / "photos" / "1.png"
    photo.parent.mkdir()
    cv2.imwrite(str(photo), VISIBLE[0])
    assert is_kept(photo.parent, "fuse", "--visible", data / "visible", "--thermal", data / "thermal")
    assert capsys.readouterr().err.count("is not our output") == 2


def test_an_input_image_is_never_replaced(tmp_path):
    data = write_pairs(tmp_path / "pairs")
    visible, thermal = data / "visible/0.png", data / "thermal/0.png"
    assert is_kept(visible, "fuse", "--visible", visible, "--thermal", thermal)
    assert is_kept(visible.parent, "fuse", "--visible", visible.parent, "--thermal", thermal.parent)


def test_a_folder_of_fused_stills_is_replaced_on_request(tmp_path):
    data = write_pairs(tmp_path / "pairs")
    command = ["fuse", "--visible", data / "visible", "--thermal", data / "thermal", "--output", tmp_path / "out"]
    assert [cli(*command, *x) for x in ([], [], ["--overwrite"])] == [0, 1, 0]


@pytest.mark.parametrize("options", [[], ["--images"]])
@pytest.mark.parametrize("change", ["add", "edit", "link"])
def test_our_folder_is_kept_once_the_user_has_changed_it(bag, tmp_path, options, change):
    out = tmp_path / "out"
    assert cli("bag", bag, "--output", out, *options) == 0
    file = max(out.iterdir())
    if change == "add":
        cv2.imwrite(str(out / "000099_1.png"), VISIBLE[0])
    elif change == "link":
        (out / "more").symlink_to(bag)
    else:
        file.write_bytes(file.read_bytes()[:90] + b"mine" + file.read_bytes()[94:])
    assert is_kept(out, "bag", bag, *options)


@pytest.mark.parametrize(("ignored", "code", "left"), [(False, 130, []), (True, 0, ["out"])])
def test_a_closed_terminal_leaves_nothing_unless_under_nohup(bag, tmp_path, monkeypatch, ignored, code, left):
    outputs = Replay.outputs

    def hang_up(*arguments):
        for replayed in outputs(*arguments):
            yield replayed
            signal.raise_signal(signal.SIGHUP)

    monkeypatch.setattr(Replay, "outputs", hang_up)
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN if ignored else signal.SIG_DFL)
    try:
        assert cli("bag", bag, "--output", tmp_path / "out", "--images") == code
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert [path.name for path in tmp_path.iterdir()] == left


def test_calibrate_replaces_a_calibration_but_no_input(tmp_path):
    data, points = write_pairs(tmp_path / "pairs"), tmp_path / "points.txt"
    points.write_text("0 0 0 0\n50 0 50 0\n0 50 0 50\n50 50 50 50\n")
    command = ["calibrate", "--visible", data / "visible", "--thermal", data / "thermal", "--points", points]
    assert [cli(*command, "--output", tmp_path / "rig.yaml", *x) for x in ([], [], ["--overwrite"])] == [0, 1, 0]
    assert all(is_kept(path, *command) for path in (points, tmp_path))
