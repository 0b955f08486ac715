import math

import numpy as np
import pytest

from cascade_fusion_ros.cameras.soiling import PATH_BLOCKED, SoilingFilter
from cascade_fusion_ros.pipeline.soiling_zones import soiling_zones
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.rig.view import camera_pose

CAMERA = CameraModel(size=(640, 480), focal=(600, 600), centre=(319.5, 239.5))


def failure(blocked, rig):
    probabilities, soiling = np.zeros((9, 12)), SoilingFilter()
    probabilities[blocked] = 1
    for time_s in (0, 1):
        soiling.update(probabilities, time_s, soiling_zones(rig, "")["thermal"], 0)
    return soiling.blockage.failure


@pytest.mark.parametrize("heading", [np.eye(4), np.diag([-1, -1, 1, 1])], ids=["front", "rear"])
def test_the_path_lies_where_the_cameras_pose_puts_it(heading):
    level, down = (Rig(camera=CAMERA, road_from_camera=heading @ camera_pose(1.5, math.radians(x))) for x in (0, 20))
    top, middle = np.s_[:3], np.s_[4:7]
    assert (failure(top, level), failure(middle, level)) == (None, PATH_BLOCKED)
    assert (failure(top, down), failure(middle, down)) == (PATH_BLOCKED, None)


def test_a_camera_that_looks_sideways_sees_no_path():
    left = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]) @ camera_pose(1.5)
    assert failure(np.s_[3:7], Rig(camera=CAMERA, road_from_camera=left)) is None


def test_the_mask_is_carried_into_a_narrower_thermal_view():
    middle_half = Calibration.from_matrix(np.array([[1.0, 0, 160], [0, 1, 120], [0, 0, 1]]), (640, 480), (320, 240))
    zones = soiling_zones(Rig(middle_half), "0,0.625 1,0.625 1,1 0,1")
    assert zones["visible"].ego_vehicle.mean() == pytest.approx(0.375, abs=0.01)
    assert zones["thermal"].ego_vehicle[28:].min() == 1
    assert zones["thermal"].ego_vehicle[:26].max() == 0
