"""Copy-paste augmentation that makes people lying on the road from standing ones, because no data set has any."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.training.data import Scene, overlaps

_MIN_HEIGHT_PX = 45
_DECOY_PROBABILITY = 0.5
_DECOY_TRIES = 5


def in_full_view(people: Sequence[Box]) -> list[Box]:
    """The people who are near, upright and unoccluded. Part of a person would teach that any warm patch is one."""
    near = [box for box in people if box.xywh[3] >= _MIN_HEIGHT_PX and 0.2 <= box.xywh[2] / box.xywh[3] <= 0.55]
    return [box for box in near if not any(overlaps(box, other) for other in people if other != box)]


def lay_down(scene: Scene, person: Box, rng: Generator) -> tuple[Scene, Box]:
    """Paste a rotated copy of `person`, or of a decoy, between their feet and the camera. Return the scene and its box.

    If the copy would cover something labelled, return the unchanged scene and `person`.
    """
    decoy = _decoy(scene, person, rng) if rng.random() < _DECOY_PROBABILITY else None
    copied, boxes = decoy or person, scene.boxes or []
    size = np.array(copied.xywh[2:])
    turn = cv2.getRotationMatrix2D((0, 0), rng.choice([-90, 90]) + rng.normal(0, 8), rng.uniform(0.8, 1.5))[:, :2]
    turn[1] *= rng.uniform(0.75, 1.1)  # seen from a low angle
    extent = np.hypot(*(turn * size).T)
    width, height = scene.size
    centre = np.array([rng.uniform(0.1, 0.9) * width, height - rng.random() * (height - person.bottom)])
    centre = np.minimum(centre, scene.size - extent / 2)
    position = _box(centre, extent)
    if any(overlaps(position, box) for box in boxes):
        return scene, person

    move = np.column_stack([turn, centre - turn @ (copied.xywh[:2] + size / 2)])
    cover = cv2.warpAffine(_outline(scene.thermal, copied, rng), move, scene.size)
    visible, thermal = (
        cv2.blendLinear(cv2.warpAffine(image, move, scene.size), image, cover, 1 - cover)
        for image in (scene.visible.copy(), scene.thermal.copy())
    )
    return scene._replace(visible=visible, thermal=thermal, boxes=boxes if decoy else [*boxes, position]), position


def _decoy(scene: Scene, person: Box, rng: Generator) -> Box | None:
    """Something else that is warm. Without these, the detector takes any lone warm patch for a person."""
    rows, columns = np.nonzero(scene.thermal >= np.percentile(scene.thermal[::4, ::4], rng.uniform(80, 99.5)))
    for index in rng.integers(len(rows), size=_DECOY_TRIES):
        box = _box(np.array([columns[index], rows[index]]), person.xywh[2:] * rng.uniform((0.7, 0.3), (1.6, 1.1)))
        if not any(overlaps(box, other) for other in (*scene.people, *scene.ignored)):
            return box
    return None


def _box(centre: Array, size: Array) -> Box:
    (left, top), (right, bottom) = centre - size / 2, centre + size / 2
    return Box("person", left, top, right, bottom)


def _outline(thermal: Array, box: Box, rng: Generator) -> Array:
    """How much of each pixel is copied: the warmer part of the box, and some or all of the rest."""
    left, top, right, bottom = np.round(box[1:5]).astype(int).clip(0)
    cover = np.zeros(thermal.shape, np.float32)
    inside = thermal[top:bottom, left:right]
    if inside.size:
        warm = cv2.dilate(cv2.threshold(inside, 0, 1, cv2.THRESH_OTSU)[1], np.ones((3, 3)))
        cover[top:bottom, left:right] = np.maximum(warm, rng.uniform(-0.3, 1.5)).clip(0, 1)
    return cv2.GaussianBlur(cover, (0, 0), rng.uniform(0.3, 1.5))
