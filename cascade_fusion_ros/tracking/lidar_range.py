"""The range of each box from a point cloud, by a weighted histogram of the ranges of the points inside it.

A box also holds background, ground and things in front of the person. So each slab of range gets a score, and the
nearest slab with a good score wins. A slab scores well if its points fill the box's middle and top, if they do not go
on beside or above the box as those of a wall or a car do, and if the box has the size of a person at that range.
"""

import math

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel, kernel_using
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking import box_height
from cascade_fusion_ros.tracking.box_height import WALKER_ASPECT, Record

_MIN_RANGE_M, _MAX_RANGE_M, _BIN_M = 0.3, 150.0, 0.2  # a slab is three bins deep
_BINS = round(_MAX_RANGE_M / _BIN_M) + 3
_SECTORS = 1024  # of azimuth; each lists the boxes that reach into it, so that most points are compared with no box
_GROUND_M = 0.2  # points this near to the ground plane are left out
_FEET = 0.2  # so is this fraction of the box's height, which holds ground on a slope too
_WEIGHT_AT_FEET, _WEIGHT_AROUND = 0.25, 0.5  # of a point, where one at the top of the head has 1
_MIN_WEIGHT = 0.2  # of a slab
_GOOD_SCORE = 0.5  # as a fraction of the best
# People of these heights are equally likely. Outside them the likelihood falls with these relative deviations.
_SHORT_M, _SHORT_SIGMA, _TALL_M, _TALL_SIGMA = 1.5, 0.35, 1.9, 0.15
_MIN_HEIGHT_M, _MAX_HEIGHT_M = 0.4, 2.4
_SURFACE_TO_CENTRE_M = 0.07  # of a body

_INSIDE, _RANGE_SUM, _AROUND = range(3)  # a histogram's rows: weights in the box, the same times range, weights around


def box_ranges(points: Array, boxes: Array, is_person: Array, view: CameraView) -> Array:
    """Each box's range along the ground from the camera, in metres, or 0 where the points give none.

    `points` are N x 3 in the view's base frame, and may hold NaN. `boxes` are `bearings.BOX_ANGLES`.
    """
    with np.errstate(over="ignore"):
        columns = np.require(points.T, np.float32, ["C", "W"])
    histograms = _histograms(columns, boxes, np.array(view.pose[:3, 3], float), _GROUND_M if view.height_m else 0.0)
    return _nearest_good_slabs(histograms, boxes, is_person)


@kernel
def _sector(x: float, y: float) -> int:
    """A direction's sector, counted anticlockwise. It uses the "diamond angle", which is quicker than atan2."""
    slope = y / (abs(x) + abs(y) + 1e-9)
    return int((1 + slope if x >= 0 else 3 - slope) * (_SECTORS / 4)) % _SECTORS


@kernel
def _histograms(columns: Array, boxes: Array, camera: Array, ground_m: float) -> Array:
    """One histogram over range for each box. `columns` holds the points' x, y and z as its three rows."""
    members, counts = np.empty((_SECTORS, len(boxes)), np.int32), np.zeros(_SECTORS, np.int32)
    for index, box in enumerate(boxes):
        right, left = box["right"], box["left"]  # the sectors cover twice the box's width
        first = _sector(3 * right[0] - left[0], 3 * right[1] - left[1])
        last = _sector(3 * left[0] - right[0], 3 * left[1] - right[1])
        for step in range((last - first) % _SECTORS + 1):
            sector = (first + step) % _SECTORS
            members[sector, counts[sector]] = index
            counts[sector] += 1

    histograms = np.zeros((len(boxes), 3, _BINS))
    for i in range(columns.shape[1]):
        x, y, z = columns[0, i] - camera[0], columns[1, i] - camera[1], columns[2, i] - camera[2]
        if not (_MIN_RANGE_M**2 < x * x + y * y < _MAX_RANGE_M**2 and abs(columns[2, i]) >= ground_m):  # NaN fails too
            continue
        sector = _sector(x, y)
        for member in range(counts[sector]):
            index, range_m = members[sector, member], math.sqrt(x * x + y * y)
            inside, around = _weights(boxes[index], x / range_m, y / range_m, z / range_m)
            histogram_bin = int(range_m / _BIN_M)
            histograms[index, _INSIDE, histogram_bin] += inside
            histograms[index, _RANGE_SUM, histogram_bin] += inside * range_m
            histograms[index, _AROUND, histogram_bin] += around
    return histograms


@kernel
def _weights(box: Record, x: float, y: float, rise: float) -> tuple[float, float]:
    """The weights of a point in this direction as a part of the body, and as a part of what surrounds the box."""
    middle_x, middle_y = box["left"][0] + box["right"][0], box["left"][1] + box["right"][1]
    across = abs(middle_x * y - middle_y * x) / box["width"]  # 0 in the box's middle, and 1 at its sides
    up = (rise + box["foot_drop"]) / box["height"]  # 0 at its bottom, and 1 at its top
    if across < 1 and _FEET < up < 1:
        return (1 - across) * (_WEIGHT_AT_FEET + (1 - _WEIGHT_AT_FEET) * up), 0.0
    # A gap is left around the box, since boxes are not exact.
    if across < 1 and 1.15 < up < 1.5:
        return 0.0, (1 - across) * _WEIGHT_AROUND
    return 0.0, _WEIGHT_AROUND if 1.2 < across < 2 and _FEET < up < 1 else 0.0


@kernel_using(box_height)
def _height_likelihood(box: Record, range_m: float) -> float:
    """How likely this box is for a person at this range. If the legs are hidden, the width still shows the size."""
    visible_m = box["height"] * range_m
    whole_m = max(visible_m, box["width"] * range_m / WALKER_ASPECT)
    if whole_m < _MIN_HEIGHT_M or visible_m > _MAX_HEIGHT_M:
        return 0.0
    too_short = min(math.log(whole_m / _SHORT_M), 0.0) / _SHORT_SIGMA
    too_tall = max(math.log(visible_m / _TALL_M), 0.0) / _TALL_SIGMA
    return math.exp(-0.5 * (too_short**2 + too_tall**2))


@kernel_using(box_height)
def _nearest_good_slabs(histograms: Array, boxes: Array, is_person: Array) -> Array:
    chosen, scores, ranges_m = np.zeros(len(boxes)), np.zeros(_BINS), np.zeros(_BINS)
    for index in range(len(boxes)):
        best = 0.0
        for slab in range(_BINS - 2):
            inside = range_sum = around = scores[slab] = 0.0
            for histogram_bin in range(slab, slab + 3):
                inside += histograms[index, _INSIDE, histogram_bin]
                range_sum += histograms[index, _RANGE_SUM, histogram_bin]
                around += histograms[index, _AROUND, histogram_bin]
            if inside >= _MIN_WEIGHT:
                ranges_m[slab] = range_sum / inside
                likelihood = _height_likelihood(boxes[index], ranges_m[slab]) if is_person[index] else 1.0
                scores[slab] = likelihood * inside**2 / (inside + around)
                best = max(best, scores[slab])
        for slab in range(_BINS - 2):
            if best > 0 and scores[slab] >= _GOOD_SCORE * best and scores[slab] >= scores[slab + 1]:
                chosen[index] = ranges_m[slab] + _SURFACE_TO_CENTRE_M
                break
    return chosen
