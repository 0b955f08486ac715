import cv2
import numpy as np
import pytest
from known_rigs import VGA, ThermalLens

from cascade_fusion_ros.base.images import read_image, write_image
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.rig.registration import Calibration

from support import EPOCH, cli, read_pairs, scene, write_bag


def calibrate(folder, pairs, *options):
    for index, pair in enumerate(pairs):
        for camera, image in zip(("visible", "thermal"), pair, strict=True):
            write_image(folder / camera / f"{index}.bmp", image)
    return cli(
        "calibrate",
        "--visible",
        folder / "visible",
        "--thermal",
        folder / "thermal",
        "--output",
        folder / "rig.yaml",
        *options,
    )


@pytest.fixture(scope="module")
def road():
    """RoadScene, because its authors registered each pair. MSRS is itself about 4 px out."""
    return [tuple(cv2.resize(image, VGA) for image in pair) for pair in read_pairs("train/roadscene", count=30)]


@pytest.mark.parametrize(
    ("degrees", "k1", "flip", "mount"),
    [(13.2, 0, (1, 1), "upright"), (32, -0.2, (-1, 1), "mirrored left"), (90, -0.25, (-1, -1), "upside down")],
)
def test_a_known_lens_is_found(road, tmp_path, capsys, degrees, k1, flip, mount):
    lens = ThermalLens(degrees, turn=(2, -3, 4), k1=k1, flip=flip)
    assert calibrate(tmp_path, [(visible, lens(thermal)) for visible, thermal in road]) == 0
    found = Calibration.load(tmp_path / "rig.yaml")
    assert (found.visible_size, found.thermal_size) == (VGA, lens.size)
    assert (np.percentile(lens.errors(found), [50, 95]) < [2, 5]).all()
    assert degrees < 90 or found.geometry.radial < -0.1
    assert mount in capsys.readouterr().out
    assert read_image(tmp_path / "rig_overlay.png").shape == (4 * 480, 640, 3)


def test_standing_cameras_are_fitted_to_the_scene_and_not_to_those_who_walk_by(tmp_path, capsys):
    lens = ThermalLens(40, turn=(2, 1, 2))
    assert calibrate(tmp_path, [(v, lens(t)) for v, t in read_pairs("video/night-frames")[::3]]) == 0
    assert np.percentile(lens.errors(Calibration.load(tmp_path / "rig.yaml")), 95) < 3
    assert "stood still" in capsys.readouterr().out


def test_from_a_bag(road, tmp_path):
    events = [
        (EPOCH + index * SECOND // 10, topic, image)
        for index, (visible, thermal) in enumerate(road[:16])
        for topic, image in (
            ("/rgb/image", visible),
            ("/lwir/image", cv2.resize(thermal, (320, 240)).astype(np.uint16) * 9),
        )
    ]
    assert cli("calibrate", "--bag", write_bag(tmp_path / "bag", events), "--output", tmp_path / "rig.yaml") == 0
    assert np.median(ThermalLens(60, (320, 240)).errors(Calibration.load(tmp_path / "rig.yaml"))) < 2


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("unrelated", "same moments"),
        ("black", "too dark"),
        ("capped", "thermal images show"),
        ("moved", "a mount may have moved"),
        ("one pair", "30 or more"),
    ],
)
def test_footage_that_cannot_tell_is_refused(road, tmp_path, capsys, kind, cause):
    pairs = {
        "unrelated": [(road[index][0], road[index + 15][1]) for index in range(12)],
        "black": [(visible * 0, thermal) for visible, thermal in road[:4]],
        "capped": [(visible, thermal * 0 + 90) for visible, thermal in road[:4]],
        "moved": [(v, np.roll(t, 14 * (index > 5), axis=1)) for index, (v, t) in enumerate(road[:12])],
        "one pair": road[:1],
    }
    assert calibrate(tmp_path, pairs[kind]) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "rig.yaml").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 10 5\n40 0 90 5\n40 20 90 45\n0 20 10 45\n", None),
        (
            '\ufeff"Visible_X";visible_y;thermal_x;thermal_y\r\n10;5;0;0\r\n90;5;40;0\r\n;;;\r\n90;45;40;20\r\n10;45;0;20',
            None,
        ),
        ("id,Thermal X,Thermal Y,Visible X,Visible Y\na,0,0,10,5\nb,40,0,90,5\nc,40,20,90,45\nd,0,20,10,45", None),
        ("0 0 10 5\n40 0 90 5\n40 20 90 45\n", "too few"),
        ("0 0 0 0\n1 1 2 2\n2 2 4 4\n9 9 18 18", "one line"),
        ("0 0 10 5\n40 0 90 5\n40 20 90 45\n0 20 10 45\n20 10 60 35\n30 5 70 15", "pair 5"),
        ("0 0 10 5\n400 0 90 5", "line 2: thermal_x 400"),
    ],
)
def test_picked_points(tmp_path, capsys, text, cause):
    (tmp_path / "points.csv").write_bytes(text.encode())
    assert calibrate(tmp_path, [scene()], "--points", tmp_path / "points.csv") == bool(cause)
    if cause:
        assert cause in capsys.readouterr().err
    else:
        assert Calibration.load(tmp_path / "rig.yaml").geometry.homography == pytest.approx(
            [2, 0, 10, 0, 2, 5, 0, 0, 1], abs=1e-4
        )
