"""Exact boxes of people at known positions, and a track manager that is given them."""

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.view import CameraView, camera_pose
from cascade_fusion_ros.tracking.track_manager import Observation, TrackManager

LENS = CameraModel(size=(640, 480), focal=(620, 620), centre=(319.5, 239.5))
CAR = CameraView(LENS, camera_pose(1.4))


def seen(view, x, y=0.0, height=1.71, name="person", width=None, z=0.0):
    """The box of an upright cylinder, as far as the image reaches."""
    rim = np.exp(1j * np.linspace(0, 2 * np.pi, 16)) * (width or 0.36 * height) / 2 + complex(x, y)
    points = np.array([(x, y, z), (x, y, z + height), *((p.real, p.imag, z + height / 2) for p in rim)])
    pixels = view.camera.project((points - view.pose[:3, 3]) @ view.pose[:3, :3]) + 0.5
    return Box(name, *np.clip([pixels.min(0), pixels.max(0)], 0, view.camera.size).ravel().tolist(), 0.85)


def base_at(x, y=0.0, yaw=0.0):
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


def follow(view, boxes_at, seconds=1.5, pose_at=lambda _: None, period=0.05, **settings):
    """The confirmed tracks of each frame."""
    manager, times = TrackManager(TrackingSettings(**settings)), np.arange(0, seconds, period)
    return [manager.update(Observation(boxes_at(t), t, view.camera.size, view, pose_at(t))).tracks for t in times]


def holds(track, x, y=0.0):
    """Whether the position is in the 95% ellipse."""
    error = track.position[:2] - (x, y)
    return error @ np.linalg.solve(track.position_covariance[:2, :2], error) < 5.99
