"""Running a drive through the tracker, and all its figures."""

from collections.abc import Sequence
from typing import Any

from cascade_fusion_ros.datasets.kitti import CAMERA_HEIGHT_M, PERIOD_S, BoxedDrive
from cascade_fusion_ros.evaluation.following import following_figures
from cascade_fusion_ros.evaluation.identity import identity_figures
from cascade_fusion_ros.evaluation.ranges import range_figures
from cascade_fusion_ros.evaluation.runs import Run
from cascade_fusion_ros.tracking.tracker import Tracker


def track_boxes(drive: BoxedDrive, *, with_poses: bool, **parameters: Any) -> Run:
    """`parameters` are the tracker's. The true velocities over the ground use the poses either way."""
    parameters = {"camera_height_m": CAMERA_HEIGHT_M} | parameters
    tracker = Tracker(camera_matrix=drive.camera_matrix, size=drive.size, **parameters)
    times_s = [PERIOD_S * frame for frame in range(len(drive.boxes))]
    poses = drive.poses if with_poses and drive.poses else [None] * len(times_s)
    return Run(drive.labels, times_s, list(map(tracker.update, drive.boxes, times_s, poses)), drive.poses)


def drive_figures(runs: Sequence[Run]) -> dict[str, float]:
    return following_figures(runs) | identity_figures(runs) | range_figures(runs)
