"""Drives in KITTI's tracking layout that have a detector's boxes in place of images."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.rig.view import camera_pose
from cascade_fusion_ros.tools.datasets.drive_labels import DriveLabels, frame_index, read_drive_labels
from cascade_fusion_ros.tools.datasets.rows import TextRow, read_rows

log = logging.getLogger(__name__)

CAMERA_HEIGHT_M = 1.65
PERIOD_S = 0.1
_DETECTIONS = "detections"
_MAX_FRAMES = 1_000_000
# The tracking files do not give the image's size, but each day of recording has its own focal length.
_SIZES = {721.54: (1242, 375), 707.05: (1224, 370), 718.34: (1238, 374), 707.09: (1226, 370), 718.86: (1241, 376)}


class KittiDrive(NamedTuple):
    name: str
    labels: DriveLabels  # positions are measured from the ground under the camera
    camera_matrix: Array
    size: Size
    boxes: list[Array]  # for each frame, rows of left, top, right, bottom and score
    poses: list[Array] | None  # 4x4: the level frame on the ground under the camera, in that of the first frame


def _camera(path: Path) -> tuple[Array, Size]:
    entries = {row.cells[0].rstrip(":").upper(): row for row in read_rows(path)}
    if "P2" not in entries:
        raise InputError(f"{path} has no line that starts with P2, the left colour camera's 3x4 matrix")
    projection = np.reshape(entries["P2"].numbers(1, 13), (3, 4))
    if size := entries.get("S_RECT_02"):
        return projection, (size.integer(1), size.integer(2))
    if (focal := round(float(projection[0, 0]), 2)) not in _SIZES:
        raise InputError(f"{path} is not one of KITTI's own cameras, so add the line 'S_rect_02: WIDTH HEIGHT'")
    return projection, _SIZES[focal]


def _values(row: TextRow, count: int, meaning: str) -> list[float]:
    if len(row.cells) != count:
        raise row.error(f"it has {len(row.cells)} values, and must have {count}: {meaning}")
    return row.numbers(0, count)


def _poses(path: Path) -> list[Array]:
    mount = camera_pose(CAMERA_HEIGHT_M)
    matrices = (_values(row, 12, "the camera's 3x4 pose") for row in read_rows(path))
    return [mount @ np.reshape([*values, 0, 0, 0, 1], (4, 4)) @ np.linalg.inv(mount) for values in matrices]


def _read_drive(root: Path, file: str) -> KittiDrive:
    labels = read_drive_labels(root / ("label_02" if (root / "label_02").is_dir() else "labels") / file)
    if not labels.frames:
        log.warning("the labels %s are empty, so every track there counts as false", file)
    projection, size = _camera(root / "calib" / file)
    right, _, ahead = np.linalg.solve(projection[:, :3], projection[:, 3])  # the labels' origin is another camera
    labels = labels._replace(positions=[x._replace(x=x.x + ahead, y=x.y - right) for x in labels.positions])
    found: dict[int, list[list[float]]] = {}
    for row in read_rows(root / _DETECTIONS / file):
        values = _values(row, 6, "frame, left, top, right, bottom and score")
        found.setdefault(frame_index(row, 0, 0), []).append(values[1:])
    if (frames := 1 + max([0, *found, *labels.frames])) > _MAX_FRAMES:
        raise InputError(f"the files {file} in {root} reach frame {frames - 1}, and the limit is {_MAX_FRAMES:,}")
    poses = _poses(root / "poses" / file) if (root / "poses").is_dir() else None
    if poses is not None and len(poses) < frames:
        raise InputError(f"{root / 'poses' / file} has {len(poses)} poses for {frames} frames")
    boxes = [np.reshape(found.get(frame, []), (-1, 5)) for frame in range(len(poses) if poses else frames)]
    return KittiDrive(Path(file).stem, labels, projection[:, :3], size, boxes, poses)


def is_kitti_folder(root: Path) -> bool:
    return (root / _DETECTIONS).is_dir() and (root / "calib").is_dir()


def read_kitti_drives(root: Path) -> list[KittiDrive]:
    """One for each file in `detections`, with its namesakes in `labels`, `calib` and, if that is there, `poses`."""
    files = sorted(path.name for path in (root / _DETECTIONS).glob("[!.]*.[tT][xX][tT]"))
    if not files:
        raise InputError(f"{root / _DETECTIONS} holds no .txt file of a detector's boxes")
    return [_read_drive(root, file) for file in files]
