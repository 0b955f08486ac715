"""Crops for `drive` and `night`: around people, at the scale that the detector sees.

Only the cut is made here, so that little goes to the device. `augment` does the rest there.
"""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch
from numpy.random import Generator

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.datasets.folders import SampleFiles
from cascade_fusion_ros.training.config import TrainingConfig
from cascade_fusion_ros.training.data import Batch, Frames, Sets

CLASSES = ("person", "car")
IGNORED = len(CLASSES)  # the class of a region in which nothing is a false alarm
MAX_BOXES = 40
DETECTOR_SIDE = 640
_THUMBNAIL = (80, 64)
_SINGLE_CAMERA_WEIGHT = 0.55
_GUESSED_TRUST = 0.1  # an unlabelled pair may hold people whom the detector's guesses missed


class CropSampler:
    """`guesses` holds model-labelled boxes for frames that have no labels."""

    def __init__(
        self, sets: Sets, frames: Frames, guesses: Mapping[SampleFiles, list[Box]], config: TrainingConfig
    ) -> None:
        self._sets, self._frames, self._guesses = sets, frames, guesses
        self._crop, self._variation = config.crop, config.variation
        # By the root of its size, so that a large set does not drown a small one from another rig.
        weights = [len(x) ** 0.5 * (1 if x[0].visible and x[0].thermal else _SINGLE_CAMERA_WEIGHT) for x in sets]
        self._chances = np.divide(weights, sum(weights))
        self._labels_cars = [any(box.name == "car" for x in each for box in frames.boxes[x] or []) for each in sets]

    def __call__(self, rng: Generator) -> Batch:
        """`images` and `thumbnails` are uint8 BGR and thermal. `labelled` is the trust in each class's boxes."""
        index = rng.choice(len(self._sets), p=self._chances)
        # The better of two draws, so that labelled frames with people come up more often.
        files = max((self._sets[index][x] for x in rng.integers(len(self._sets[index]), size=2)), key=self._worth)
        frame, boxes = self._frames[files], self._boxes(files)
        view = self._choose_view(frame.size, boxes, rng)
        shifted = view.copy()
        if files.visible and files.thermal and rng.random() < 0.4:
            shifted[:, 2] += view[:, :2] @ rng.uniform(-1, 1, 2) * self._variation.shift_px
        # Labels are more often drawn on the thermal image.
        views = (shifted, view) if rng.random() < 0.75 else (view, shifted)

        crops, thumbnails = (np.zeros((*size[::-1], 4), np.uint8) for size in ((self._crop, self._crop), _THUMBNAIL))
        cameras = zip((files.visible, files.thermal), frame[:2], views, (slice(3), slice(3, 4)), strict=True)
        for present, image, own_view, channels in cameras:
            if present:
                small = cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_NEAREST)
                crop = cv2.warpAffine(image, own_view, crops.shape[:2], borderValue=cv2.mean(small))
                crops[..., channels], thumbnails[..., channels] = np.atleast_3d(crop), np.atleast_3d(small)
        labelled = [_GUESSED_TRUST] * 2 if frame.boxes is None else [1.0, float(self._labels_cars[index])]
        return {
            "images": torch.from_numpy(crops).permute(2, 0, 1),
            "thumbnails": torch.from_numpy(thumbnails).permute(2, 0, 1),
            "cameras": torch.tensor([bool(files.visible), bool(files.thermal)]).view(2, 1, 1),
            "boxes": torch.from_numpy(self._place(boxes, frame.ignored, view)),
            "labelled": torch.tensor(labelled),
        }

    def _boxes(self, files: SampleFiles) -> list[Box]:
        return [box for box in self._guesses.get(files) or self._frames.boxes[files] or [] if box.name in CLASSES]

    def _worth(self, files: SampleFiles) -> int:
        return (self._frames.boxes[files] is not None) + any(box.name == "person" for box in self._boxes(files))

    def _choose_view(self, size: Size, boxes: list[Box], rng: Generator) -> Array:
        """An affine map from the frame to the crop."""
        usual = math.exp(rng.uniform(math.log(self._variation.least_zoom), math.log(1.5)))
        zoom = usual if rng.random() < 0.8 else rng.uniform(1.5, 2.8)
        scale = zoom * DETECTOR_SIDE / max(size) * np.exp(rng.normal(0, 0.07, 2))
        people = [box for box in boxes if box.name == "person"]
        targets = people if people and rng.random() < 0.8 else boxes
        centre = rng.uniform(0, size)
        if targets and rng.random() < 0.85:
            box = targets[rng.integers(len(targets))]
            scale *= min(1, 0.9 * self._crop / (scale[1] * max(box.bottom - box.top, 1)))
            centre = np.array([box.left + box.right, box.top + box.bottom]) / 2
            centre += rng.uniform(-0.35, 0.35, 2) * self._crop / scale
        reach = np.minimum(self._crop / 2 / scale, np.array(size) / 2)
        centre = np.clip(centre, reach, size - reach)
        scale[0] *= rng.choice([-1, 1])
        # OpenCV counts from the first pixel's centre, and boxes from its corner.
        return np.column_stack([np.diag(scale), (self._crop - 1) / 2 - scale * (centre - 0.5)])

    def _place(self, boxes: list[Box], ignored: Sequence[Box], view: Array) -> Array:
        """Rows of (left, top, right, bottom, class, weight), people first, padded with class -1."""
        classes = [CLASSES.index(box.name) for box in boxes] + [IGNORED] * len(ignored)
        corners = np.reshape([box[1:5] for box in (*boxes, *ignored)], (-1, 2, 2))
        corners = np.sort((corners - 0.5) * view.diagonal() + view[:, 2] + 0.5, axis=1)
        inside = corners.clip(0, self._crop)
        area, whole_area = (np.prod(x[:, 1] - x[:, 0], axis=1) for x in (inside, corners))
        # A sliver at the crop's edge is neither to be found nor a false alarm.
        placed = np.column_stack([inside.reshape(-1, 4), classes, area > whole_area / 2])[area > 0]
        rows = np.zeros((MAX_BOXES, 6), np.float32)
        rows[:, 4] = -1
        rows[: len(placed)] = placed[placed[:, 4].argsort(kind="stable")][:MAX_BOXES]
        return rows
