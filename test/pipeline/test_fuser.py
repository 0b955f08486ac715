import cv2
import numpy as np
import pytest

from cascade_fusion_ros import Fuser, FusionError, Pipeline
from cascade_fusion_ros.base.images import read_image, write_image
from cascade_fusion_ros.networks.model_file import SHIPPED

from support import cli, difference, scene, shared, with_enhanced, write_pairs


@pytest.mark.parametrize("model", SHIPPED)
@pytest.mark.parametrize("size", [(1, 1), (3, 50), (97, 65), (700, 9)])
def test_any_size(model, size):
    fused = Fuser(model).fuse(*scene(size=size))
    assert (fused.shape, fused.dtype, fused.flags.c_contiguous) == ((size[1], size[0], 3), np.uint8, True)


def test_sixteen_bits_stay_until_after_the_gain():
    ramp = np.tile(np.linspace(500, 2500, 640).astype(np.uint16)[None, :, None], (480, 1, 3))
    assert len(np.unique(with_enhanced(Pipeline(), ramp, None).enhanced)) > 3 * len(np.unique(ramp >> 8))


def test_inputs_are_left_alone_and_results_are_new(fuser):
    visible, thermal = scene()
    first = fuser.fuse(visible, thermal)
    kept = first.copy()
    fuser.fuse(*scene(1))
    assert np.array_equal(first, kept)
    assert all(np.array_equal(a, b) and a.flags.writeable for a, b in zip((visible, thermal), scene(), strict=True))
    assert np.array_equal(fuser.fuse(np.asfortranarray(visible), np.dstack([thermal] * 3)), first)


def test_reset_forgets(fuser):
    visible, thermal = scene()
    counts = thermal.astype(np.uint16) * 10
    first = fuser.fuse(visible, counts)
    fuser.reset()
    fuser.fuse(visible, counts + 20)
    assert not np.array_equal(fuser.fuse(visible, counts), first)
    fuser.reset()
    assert np.array_equal(fuser.fuse(visible, counts), first)


@pytest.mark.parametrize(
    ("visible", "thermal", "cause"),
    [
        (None, scene()[1], "None"),
        (scene()[0].astype(float), scene()[1], "float64"),
        (scene()[0][:0], scene()[1], "96x0"),
        (scene()[0], scene()[1][:, :64], "calibrate"),
        (scene()[0], scene()[1][None], "shape"),
    ],
)
def test_bad_images_are_refused(fuser, visible, thermal, cause):
    with pytest.raises(FusionError, match=cause):
        fuser.fuse(visible, thermal)


def test_fuse_command_on_images_and_folders(tmp_path, fuser, capsys, caplog):
    data = write_pairs(tmp_path / "in")
    single = ["fuse", "--visible", data / "visible/0.png", "--thermal", data / "thermal/0.png", "--output"]
    assert cli(*single, tmp_path / "one.png") == 0
    assert difference(read_image(tmp_path / "one.png"), fuser.fuse(*scene())).max() <= 2
    assert cli(*single, tmp_path / "one.png") == cli(*single, data / "thermal/0.png", "--overwrite") == 1
    assert "overlaps the input" in capsys.readouterr().err

    (data / "visible/1.png").write_text("not an image")
    (data / "thermal/2.png").unlink()
    write_image(data / "thermal/2.TIFF", scene(2)[1].astype(np.uint16) * 9)
    write_image(data / "thermal/lonely.png", scene()[1])
    assert cli("fuse", "--visible", data / "visible", "--thermal", data / "thermal", "--output", tmp_path / "out") == 1
    assert sorted(path.name for path in (tmp_path / "out").glob("*.png")) == ["0.png", "2.png"]
    assert "lonely.png" in caplog.text
    assert "1.png" in caplog.text


def test_fuse_command_on_two_videos(tmp_path):
    folder = shared("data/video/day-mp4")
    assert (
        cli(
            "fuse",
            "--visible",
            folder / "visible.mp4",
            "--thermal",
            folder / "thermal.mp4",
            "--output",
            tmp_path / "out.mp4",
        )
        == 0
    )
    video = cv2.VideoCapture(str(tmp_path / "out.mp4"))
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.read()[1].shape) == (151, (480, 640, 3))
