"""What a tracker made of a labelled drive, and which of its boxes lie on which labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask
from scipy.optimize import linear_sum_assignment

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.datasets.drive_labels import DriveLabels
from cascade_fusion_ros.tracking.track import Track

SAME_BOX = 0.5  # the IoU from which the benchmarks take two boxes for one person


class Run(NamedTuple):
    """The lists have an entry for each frame."""

    labels: DriveLabels
    times_s: Sequence[float]
    tracks: Sequence[Sequence[Track]]
    poses: Sequence[Array | None] | None = None  # 4x4: the base frame in a fixed one

    @property
    def seconds(self) -> float:
        """By the usual step, so that a jump in a recording's time does not count as driving."""
        return len(self.times_s) * float(np.median(np.diff(self.times_s))) if len(self.times_s) > 1 else 0.0


def overlaps(boxes: Sequence[Box], others: Sequence[Box], *, regions: bool = False) -> Array:
    """The IoU of each box with each other. With `regions`, the share of the box that lies inside."""
    found = mask.iou([box.xywh for box in boxes], [box.xywh for box in others], [regions] * len(others))
    return np.reshape(found, (len(boxes), len(others)))


def best_pairs(fit: Array, least: float) -> list[tuple[int, int]]:
    """Rows and columns, each used once, with the greatest sum of the fits that reach `least`."""
    rows, columns = linear_sum_assignment(np.where(fit >= least, fit, 0), maximize=True)
    return [(row, column) for row, column in zip(rows, columns, strict=True) if fit[row, column] >= least]


def beyond_labels(boxes: Sequence[Box], labels: DriveLabels, frame: int) -> Array:
    """For each box, whether it is too small to have been labelled, or lies where nobody was."""
    small = np.array([box.bottom - box.top <= labels.least_height_px for box in boxes], bool)
    return small | (overlaps(boxes, labels.at(frame).regions, regions=True) > 0.5).any(1)
