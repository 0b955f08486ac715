"""A tracker's output on a labelled drive, and the matching of its boxes with the ground truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask
from scipy.optimize import linear_sum_assignment

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.datasets.drive_labels import DriveLabels
from cascade_fusion_ros.tracking.track import Track

MATCH_IOU = 0.5  # from which the benchmarks take two boxes for one person
_JUMP_PERIODS = 10  # a longer step between two frames is a jump in the recording's time


class Run(NamedTuple):
    """The lists have an entry for each frame."""

    labels: DriveLabels
    times_s: Sequence[float]
    tracks: Sequence[Sequence[Track]]
    poses: Sequence[Array | None] | None = None  # 4x4: the base frame in a fixed one

    @property
    def seconds(self) -> float:
        """The length of the drive. A jump in the recording's time does not count as driving."""
        steps = np.diff(self.times_s)
        if not len(steps := steps[steps > 0]):
            return 0.0
        return len(self.times_s) * float(steps[steps <= _JUMP_PERIODS * np.median(steps)].mean())


def overlaps(boxes: Sequence[Box], others: Sequence[Box], *, regions: bool = False) -> Array:
    """The IoU of each box with each of the others. With `regions`, the fraction of the box that lies inside."""
    found = mask.iou([box.xywh for box in boxes], [box.xywh for box in others], [regions] * len(others))
    return np.reshape(found, (len(boxes), len(others)))


def best_matches(similarity: Array, minimum: float) -> list[tuple[int, int]]:
    """The rows and columns of the Hungarian assignment, among the similarities that reach `minimum`."""
    rows, columns = linear_sum_assignment(np.where(similarity >= minimum, similarity, 0), maximize=True)
    return [(row, column) for row, column in zip(rows, columns, strict=True) if similarity[row, column] >= minimum]


def outside_labelled_area(boxes: Sequence[Box], labels: DriveLabels, frame: int) -> Array:
    """For each box, whether it is too small to have been labelled, or lies in a region that was left unlabelled."""
    small = np.array([box.bottom - box.top <= labels.min_height_px for box in boxes], bool)
    return small | (overlaps(boxes, labels.at(frame).regions, regions=True) > 0.5).any(1)
