"""Importing a stereo pair from two files of ROS's camera_calibration."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera
from cascade_fusion_ros.rig.calibration_formats import Imported, read_camera_file
from cascade_fusion_ros.rig.intrinsics import Intrinsics, stereo_pose
from cascade_fusion_ros.rig.poses import from_quaternion


def read_camera_files(
    paths: Sequence[Path], pose: Sequence[float] | None, rectified: Mapping[Camera, bool]
) -> Imported:
    """The visible and the thermal camera's files. `pose` is of the thermal optical frame in the visible one."""
    rig: dict[str, Any] = {}
    infos: dict[Camera, Intrinsics] = {}
    for camera, path in zip(CAMERAS, paths, strict=True):
        infos[camera] = read_camera_file(path)
        try:
            rig[camera] = infos[camera].camera(rectified[camera])
        except InputError as error:
            raise InputError(f"cannot use {path}: {error}") from error
    if pose:
        if not abs(np.linalg.norm(pose[3:]) - 1) < 0.01:
            raise InputError("the last four numbers of --pose are not a quaternion of length 1")
        visible, thermal = (
            infos[camera].rectified_from_raw() if rectified[camera] else np.eye(4) for camera in CAMERAS
        )
        extrinsics = thermal @ np.linalg.inv(visible @ from_quaternion(pose))
    elif any(info.stereo_offset().any() for info in infos.values()):
        extrinsics = stereo_pose(infos, rectified)
    else:
        raise InputError("these files are not of one stereo calibration, so they hold no pose; give --pose")
    notes = [f"{camera} is {path}" for camera, path in zip(CAMERAS, paths, strict=True)]
    return Imported(rig | {"thermal_from_visible": extrinsics.tolist()}, notes)
