import math

import numpy as np
import pytest

from cascade_fusion_ros.pipeline.perception import crop_hint
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.poses import pose
from cascade_fusion_ros.rig.view import CameraView, camera_pose

CAMERA = CameraModel(size=(600, 600), focal=(600, 600), centre=(299.5, 299.5))


@pytest.mark.parametrize("turns", range(4))
def test_the_horizon_follows_the_pitch_and_the_tilt_however_the_camera_is_mounted(turns):
    sin, cos = math.sin(-turns * math.pi / 2), math.cos(-turns * math.pi / 2)
    rolled = camera_pose(1.4, 0.1) @ pose(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]))
    view = CameraView(CAMERA, rolled)
    assert crop_hint(view, -1, 0.0) == (turns, pytest.approx(0.5 - math.tan(0.1), abs=1e-3))
    assert crop_hint(view, -1, 0.05).horizon == pytest.approx(0.5 - math.tan(0.15), abs=1e-3)
    assert crop_hint(view, 0.3, 0.05) == (turns, 0.3)


@pytest.mark.parametrize("mount", [None, camera_pose(8, 0.1), camera_pose(2, math.pi / 2)])
def test_there_is_none_without_a_pose_from_a_mast_or_straight_down(mount):
    assert crop_hint(CameraView(CAMERA, mount), -1, 0.0).horizon is None
