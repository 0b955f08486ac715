import cv2
import numpy as np
import pytest

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tracking.mask import Mask

from support import street

BONNET_AND_ROAD = np.array([[0.5, 0.95], [0.5, 0.6]])


def bonnet(background):
    return cv2.ellipse(background.copy(), (320, 480), (400, 90), 0, 0, 360, (255, 255, 255), -1, cv2.LINE_AA)


def saved(path, image):
    cv2.imwrite(str(path), image, [cv2.IMWRITE_JPEG_QUALITY, 50] if path.suffix == ".jpg" else [])
    return str(path)


@pytest.mark.parametrize("name", ["mask.png", "mask.jpg"])
def test_soft_edges_and_jpeg_are_accepted(tmp_path, name):
    image = cv2.GaussianBlur(bonnet(np.zeros((480, 640), np.uint8)), (0, 0), 3)
    assert Mask(saved(tmp_path / name, image)).hides(BONNET_AND_ROAD).tolist() == [True, False]


@pytest.mark.parametrize("camera", [0, 1])
def test_a_mask_painted_on_a_camera_frame_is_refused(tmp_path, camera):
    with pytest.raises(InputError, match="not black and white"):
        Mask(saved(tmp_path / "mask.png", bonnet(street((640, 480))[camera])))


def test_a_mask_that_hides_the_path_is_refused(tmp_path):
    inverted = saved(tmp_path / "mask.png", 255 - bonnet(np.zeros((480, 640), np.uint8)))
    for setting in (inverted, "0,0 1,0 1,0.85 0,0.85", "0,0.5 1,0.5 1,1 0,1"):
        with pytest.raises(InputError, match="hides the vehicle's path"):
            Mask(setting)
    assert Mask("0,0.62 1,0.62 1,1 0,1").hides(BONNET_AND_ROAD).tolist() == [True, False]
