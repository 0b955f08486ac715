import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from known_rigs import BASE_FROM_VISIBLE, LENSES, THERMAL, VGA, misses, rig_fields, road, wall

from cascade_fusion_ros import Fuser, FusionError, Pipeline
from cascade_fusion_ros.base.images import read_image
from cascade_fusion_ros.rig.registration import Calibration, Warp

from support import cli, difference, scene, with_enhanced, write_pairs

DATA = Path(__file__).parent / "data"


def homography(size, zoom, degrees, shift):
    matrix = np.eye(3)
    matrix[:2] = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, zoom * 640 / size[0])
    matrix[:2, 2] += np.subtract(VGA, size) / 2 + shift
    return matrix


@pytest.mark.parametrize("view", [None, (0.2, 0, (0, 0)), (0.7, 3, (90, -60)), (1.5, -2, (-40, 70))])
def test_thermal_is_read_at_the_shifted_map_and_mirrored_beyond_its_view(view):
    thermal = scene(size=(96, 72))[1]
    warp = Warp(view and Calibration.from_matrix(homography((96, 72), *view), VGA, (96, 72)), (96, 72), VGA)
    for shift in (0, 0), (1.3, -2.6), (-500.5, 7), (0, 0):
        where = warp.pixel_map() + np.float32(shift)
        expected = cv2.remap(thermal, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        assert difference(warp(thermal, shift), expected).max() <= 1
    with pytest.raises(ValueError, match="shape"):
        warp(thermal[1:], (1, 1))


@pytest.mark.parametrize("model", LENSES)
def test_a_known_rig_lines_up_at_the_set_distance_and_on_the_road(model):
    calibration = Calibration.build(rig_fields(LENSES[model]))
    assert misses(calibration, np.vstack([wall(), road()]), LENSES[model]).max() < 0.2
    flat = Calibration.build(rig_fields(LENSES[model]) | {"base_from_visible": None})
    assert misses(flat, wall(), LENSES[model]).max() < 0.2
    assert misses(flat, road(), LENSES[model]).max() > 5


def test_a_lens_whose_polynomial_turns_back_shows_the_scene_once():
    folding = THERMAL.fields | {"distortion": [-0.4]}
    calibration = Calibration.build(rig_fields(LENSES["equidistant"]) | {"thermal": folding})
    coverage = Warp(calibration, THERMAL.size, (1280, 720)).coverage
    assert coverage[360, 640] == 1
    assert not coverage[:, :150].any()


@pytest.mark.parametrize("kind", ["rig", "fit"])
def test_format_2_comes_back_equal(tmp_path, kind):
    fit = Calibration.from_matrix(np.array([[-1, 0, 639], [0, 1, 0], [0, 0, 1]]), VGA, VGA, radial=-0.1)
    calibration = Calibration.build(rig_fields()) if kind == "rig" else fit
    calibration.save(tmp_path / "rig.yaml")
    assert "format_version: 2" in (tmp_path / "rig.yaml").read_text()
    loaded = Calibration.load(tmp_path / "rig.yaml")
    if kind == "rig":
        assert loaded.base_from_visible == pytest.approx(BASE_FROM_VISIBLE)
        assert loaded.visible_camera.size == (1280, 720)
    else:
        assert loaded.visible_camera is loaded.base_from_visible is None
    assert loaded == calibration != Calibration.build(rig_fields() | {"distance_m": 9})


def test_a_file_of_release_0_1_0_gives_the_same_image():
    y, x = np.indices((40, 48))
    thermal = ((np.sin(x / 3) + np.cos(y / 4 + x / 9)) * 60 + 128).astype(np.uint8)
    warp = Warp(Calibration.load(DATA / "format1.yaml"), (48, 40), (96, 64))
    picture, coverage = np.split(read_image(DATA / "format1.png"), 2)
    assert difference(warp(thermal), picture).max() <= 1
    assert difference(np.rint(warp.coverage * 255), coverage).mean() < 0.5


def test_outside_the_thermal_view_is_the_enhanced_image_with_no_seam(night_pair):
    visible, thermal = night_pair
    calibration = Calibration.from_matrix(np.array([[1, 0, 160], [0, 1, 90], [0, 0, 1]]), VGA, (320, 320))
    fuser = Fuser(calibration=calibration)
    views = with_enhanced(Pipeline(calibration=calibration), visible, thermal[90:410, 160:480])
    change = difference(views.fused, views.enhanced)
    assert np.array_equal(views.thermal[90:410, 160:480], thermal[90:410, 160:480])
    assert change[:, :160].max() == change[410:].max() == 0
    assert change[:, 160:162].max() <= 2 < change[130:370, 200:440].mean()
    assert fuser.fuse(cv2.resize(visible, (320, 240)), thermal[:160, :160]).shape == (240, 320, 3)
    with pytest.raises(FusionError, match="the calibration is for 320x320"):
        fuser.fuse(visible, thermal)


def test_the_same_shape_is_scaled_and_another_is_not(fuser, night_pair):
    visible, thermal = night_pair
    assert difference(fuser.fuse(visible, cv2.resize(thermal, (320, 240))), fuser.fuse(visible, thermal)).mean() < 3
    with pytest.raises(FusionError, match="calibrate"):
        fuser.fuse(visible, cv2.resize(thermal, (640, 512)))


FILE = "format_version: 1\nhomography: [1, 0, 0, 0, 1, 0, 1e-5, 0, 1]\nvisible_size: [96, 64]\nthermal_size: [96, 64]\n"


def test_a_version_1_file_opens_and_commands_take_it(tmp_path):
    (tmp_path / "rig.yaml").write_bytes(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode())
    assert Calibration.load(tmp_path / "rig.yaml").geometry.homography[6] == 0.00001
    data = write_pairs(tmp_path / "data")
    assert (
        cli(
            "fuse",
            "--visible",
            data / "visible",
            "--thermal",
            data / "thermal",
            "--output",
            tmp_path / "out",
            "--calibration",
            tmp_path / "rig.yaml",
        )
        == 0
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version: 1", "version: 3", "format_version 3"),
        ("format_version: 1", "", "cascade-fusion calibrate"),
        ("[1, 0, 0, 0, 1", "[1, 0, 0, 1, 0", "singular"),
        ("[1, 0, 0,", "[1, 0, 900,", "outside"),
        ("1e-5", ".nan", "finite"),
        ("1e-5, ", "", "at least 9"),
        ("thermal_size", "visible_size", "twice"),
    ],
)
def test_a_bad_file_is_named(tmp_path, old, new, cause):
    (tmp_path / "rig.yaml").write_text(FILE.replace(old, new))
    with pytest.raises(FusionError, match=cause):
        Calibration.load(tmp_path / "rig.yaml")


@pytest.mark.parametrize("kind", ["pair", "fit"])
def test_a_calibration_that_release_0_2_0_wrote_gives_the_same_map(kind):
    calibration = Calibration.load(DATA / f"format2_{kind}.yaml")
    warp = Warp(calibration, (160, 128), (320, 240))
    expected = json.loads((DATA / "format2_maps.json").read_text())[kind]
    assert warp.to_thermal(np.array([[40.0, 30], [160, 120], [250, 220]])) == pytest.approx(
        np.array(expected), abs=1e-3
    )
    assert kind == "fit" or calibration.base_from_visible[2, 3] == 1.4
