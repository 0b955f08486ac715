import cv2
import numpy as np
import pytest
import yaml
from known_rigs import LENSES, THERMAL, THERMAL_FROM_VISIBLE, misses, road, turned, wall

from cascade_fusion_ros import FusionError
from cascade_fusion_ros.base.images import read_image, write_image
from cascade_fusion_ros.rig.registration import Calibration

from support import cli, scene

VISIBLE = LENSES["equidistant"]


def kalibr(lens, topic, **more):
    return {
        "camera_model": "pinhole",
        "distortion_model": {"plumb_bob": "radtan"}.get(lens.model, lens.model),
        "distortion_coeffs": lens.d[:4],
        "intrinsics": [*lens.fields["focal"], *lens.fields["centre"]],
        "resolution": list(lens.size),
        "rostopic": topic,
    } | {name: np.asarray(value).tolist() for name, value in more.items()}


def write(path, content):
    path.write_text(yaml.safe_dump(content))
    return path


def camchain(folder, *cameras):
    return write(folder / "camchain.yaml", {f"cam{index}": camera for index, camera in enumerate(cameras)})


def pair(topic="/boson/image_raw", **more):
    return kalibr(VISIBLE, "/a/image_raw"), kalibr(THERMAL, topic, **{"T_cn_cnm1": THERMAL_FROM_VISIBLE} | more)


def test_a_camchain_with_a_height_and_a_pitch(tmp_path, capsys):
    between = turned((3, 0, 1), (0.3, 0, 0))
    path = camchain(
        tmp_path,
        kalibr(THERMAL, "/lwir/image_raw", timeshift_cam_imu=-0.03),
        kalibr(VISIBLE, "/right/image_raw", T_cn_cnm1=between, camera_model="ds"),
        kalibr(
            VISIBLE, "/left/image_raw", T_cn_cnm1=np.linalg.inv(between @ THERMAL_FROM_VISIBLE), timeshift_cam_imu=0.01
        ),
    )
    arguments = "calibrate", "--kalibr", path, "--output", tmp_path / "rig.yaml", "--height", 1.5, "--pitch", 4
    assert cli(*arguments) == 1
    assert "--visible-topic" in capsys.readouterr().err
    assert cli(*arguments, "--visible-topic", "/left/image_raw", "--distance", 30) == 0
    assert "sync.thermal_offset_s to -0.0400" in capsys.readouterr().out
    assert misses(Calibration.load(tmp_path / "rig.yaml"), np.vstack([wall(30), road(5, 30)]), VISIBLE).max() < 0.2


def test_a_camchain_is_a_calibration_as_it_is(tmp_path):
    assert misses(Calibration.load(camchain(tmp_path, *pair())), wall(), VISIBLE).max() < 0.2
    with pytest.raises(FusionError, match="cascade-fusion calibrate --kalibr"):
        Calibration.load(camchain(tmp_path, *pair("/b/image_raw")))


def test_footage_beside_an_import_is_drawn_on(tmp_path):
    write_image(tmp_path / "v.png", scene(size=(320, 180))[0])
    write_image(tmp_path / "t.png", scene(size=(160, 128))[1])
    path, footage = camchain(tmp_path, *pair("/b")), ("--visible", tmp_path / "v.png", "--thermal", tmp_path / "t.png")
    assert (
        cli("calibrate", "--kalibr", path, "--thermal-topic", "cam1", *footage, "--output", tmp_path / "rig.yaml") == 0
    )
    assert read_image(tmp_path / "rig_overlay.png").shape == (180, 320, 3)


@pytest.mark.parametrize(
    ("cameras", "options", "cause"),
    [
        (pair(camera_model="omni"), [], "omni-radtan, which is not supported"),
        (pair(distortion_model="fov"), [], "pinhole-fov, which is not supported"),
        (pair(intrinsics=[1, 2, 3]), [], "4 intrinsics"),
        (pair(T_cn_cnm1=THERMAL_FROM_VISIBLE.T), [], "not a rotation"),
        (pair(T_cn_cnm1=None), [], "no T_cn_cnm1"),
        (pair()[:1], [], "both cameras in one run"),
        (pair(), ["--thermal-topic", "/other"], "cannot tell"),
        (pair(), ["--pitch", 3], "--pitch needs --height"),
        (pair(), ["--height", 1, "--pitch", "nan"], "--pitch must be"),
    ],
)
def test_a_camchain_that_will_not_do_is_named(tmp_path, capsys, cameras, options, cause):
    assert cli("calibrate", "--kalibr", camchain(tmp_path, *cameras), "--output", tmp_path / "rig.yaml", *options) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "rig.yaml").exists()


def test_camera_calibrations_files_with_a_pose(tmp_path, capsys):
    files = [
        write(
            tmp_path / f"{lens.model}.yaml",
            {
                "image_width": lens.size[0],
                "image_height": lens.size[1],
                "camera_name": "narrow_stereo",
                "camera_matrix": {"rows": 3, "cols": 3, "data": lens.k},
                "distortion_model": lens.model,
                "distortion_coefficients": {"rows": 1, "cols": len(lens.d), "data": lens.d},
            },
        )
        for lens in (VISIBLE, THERMAL)
    ]
    arguments = "calibrate", "--camera-files", *files, "--output", tmp_path / "rig.yaml"
    assert cli(*arguments) == 1
    assert "give --pose" in capsys.readouterr().err
    pose = np.linalg.inv(THERMAL_FROM_VISIBLE)
    half_turn = cv2.Rodrigues(pose[:3, :3])[0].ravel() / 2
    assert cli(*arguments, "--pose", *(f"{x:f}" for x in (*pose[:3, 3], *half_turn, 1))) == 0
    assert misses(Calibration.load(tmp_path / "rig.yaml"), wall(), VISIBLE).max() < 0.2
    with pytest.raises(FusionError, match="--camera-files"):
        Calibration.load(files[0])
