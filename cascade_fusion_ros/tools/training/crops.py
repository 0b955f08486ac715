"""Samples training crops for `drive` and the adapters: around people and false alarms, at the detector's scales.

Only the geometry is handled here, so that little data goes to the device. `augment` changes the intensities there.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.datasets.folders import SampleFiles
from cascade_fusion_ros.tools.training.config import TrainingConfig
from cascade_fusion_ros.tools.training.data import Batch, Scene, Scenes, Sets
from cascade_fusion_ros.tools.training.lying_people import in_full_view, lay_down

CLASSES = ("person", "car")
IGNORED = len(CLASSES)  # the class of a region in which nothing is a false alarm
MAX_BOXES = 40
DETECTOR_SIDE = 640
_THUMBNAIL = (80, 64)
_SINGLE_CAMERA_WEIGHT = 0.55
# How often mining picks a frame without thermal, and a frame of --nobody, relative to other frames.
_PHOTOGRAPH_WEIGHT, _EMPTY_WEIGHT = 0.15, 10.0
_PSEUDO_LABEL_WEIGHT = 0.1  # of the false alarms in an unlabelled frame, whose pseudo-labels may miss people


class FalseAlarm(NamedTuple):
    """Something that the detector took for a person, and the scale at which it did."""

    source: SampleFiles
    box: Box
    scale: float


class CropWindow(NamedTuple):
    """A square of `side` pixels out of a scene."""

    source: SampleFiles
    scene: Scene
    side: int
    view: Array  # an affine map from the scene to the crop, which the boxes follow
    shifts: Array = np.zeros((2, 2))  # of the visible and the thermal image against that, in the scene's pixels

    def in_scene(self, box: Box) -> Box:
        corners = (np.reshape(box[1:5], (2, 2)) - 0.5 - self.view[:, 2]) / self.view.diagonal() + 0.5
        (left, top), (right, bottom) = np.sort(corners, axis=0).tolist()
        return box._replace(left=left, top=top, right=right, bottom=bottom)


class CropSampler:
    """`pseudo_labels` holds model-labelled boxes for frames that have no labels."""

    def __init__(
        self, sets: Sets, scenes: Scenes, pseudo_labels: Mapping[SampleFiles, list[Box]], config: TrainingConfig
    ) -> None:
        self._sets, self._scenes, self._pseudo_labels = sets, scenes, pseudo_labels
        self._crop, self._variation, self._alarm_share = config.crop, config.variation, config.alarm_share
        # A set is weighted by the square root of its size, so that a large set does not swamp a small one.
        weights = [len(x) ** 0.5 * (1 if x[0].visible and x[0].thermal else _SINGLE_CAMERA_WEIGHT) for x in sets]
        self._set_probabilities = _probabilities(weights)
        self._cars_labelled = {source for each in filter(self._labels_cars, sets) for source in each}
        self._all = [x for each in sets for x in each]
        self._mining_probabilities = _probabilities([self._mining_weight(x) for x in self._all])
        labelled = [[x for x in each if x.thermal and scenes.boxes[x]] for each in sets]
        self._standing = [[x for x in each if in_full_view(self._people(x))] for each in labelled]

    def __call__(self, rng: Generator, count: int, alarms: Sequence[FalseAlarm] = ()) -> list[Batch]:
        side = self._crop
        large, very_large = self._variation.large_crops, self._variation.very_large_crops
        if (large or very_large) and (draw := rng.random()) < large + very_large:
            factor = 2 if draw < large else 3
            side, count = factor * side, math.ceil(count / factor**2)
        probabilities = _probabilities([alarm.box.score for alarm in alarms])
        windows = []
        for _ in range(count):
            if alarms and rng.random() < self._alarm_share:
                windows.append(self._around_alarm(alarms[rng.choice(len(alarms), p=probabilities)], side, rng))
            else:
                windows.append(self._around_object(side, rng))
        return [self.render(self._misaligned(window, rng)) for window in windows]

    def mining_window(self, rng: Generator) -> CropWindow:
        """A wide view in which to search for false alarms."""
        source = self._all[rng.choice(len(self._all), p=self._mining_probabilities)]
        scene = self._scenes[source]._replace(boxes=self._boxes(source))  # A pseudo-label is no false alarm.
        scale = _log_uniform(rng, 0.7, 1.8) * DETECTOR_SIDE / max(scene.size)
        centre = np.array([rng.random(), rng.uniform(0.35, 0.65)]) * scene.size
        return _window_at(source, scene, 2 * self._crop, np.full(2, scale), centre, rng)

    def render(self, window: CropWindow) -> Batch:
        """`images` and `thumbnails` are uint8 BGR and thermal. `labelled` weights each class's false alarms."""
        source, scene = window.source, window.scene
        crops, thumbnails = (np.zeros((*size[::-1], 4), np.uint8) for size in ((window.side, window.side), _THUMBNAIL))
        cameras = zip((source.visible, source.thermal), scene[:2], window.shifts, (slice(3), slice(3, 4)), strict=True)
        for present, image, shift, channels in cameras:
            if present:
                view = np.column_stack([window.view[:, :2], window.view @ (*shift, 1)])
                small = cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_NEAREST)
                crop = cv2.warpAffine(image, view, crops.shape[:2], borderValue=cv2.mean(small))
                crops[..., channels], thumbnails[..., channels] = np.atleast_3d(crop), np.atleast_3d(small)
        labelled = [_PSEUDO_LABEL_WEIGHT] * 2 if scene.boxes is None else [1.0, float(source in self._cars_labelled)]
        boxes = [box for box in self._pseudo_labels.get(source) or scene.boxes or [] if box.name in CLASSES]
        return {
            "images": torch.from_numpy(crops).permute(2, 0, 1),
            "thumbnails": torch.from_numpy(thumbnails).permute(2, 0, 1),
            "cameras": torch.tensor([bool(source.visible), bool(source.thermal)]).view(2, 1, 1),
            "boxes": torch.from_numpy(_box_rows(boxes, window)),
            "labelled": torch.tensor(labelled),
        }

    def _labels_cars(self, sources: list[SampleFiles]) -> bool:
        return any(box.name == "car" for x in sources for box in self._scenes.boxes[x] or [])

    def _boxes(self, source: SampleFiles) -> list[Box]:
        boxes = self._pseudo_labels.get(source) or self._scenes.boxes[source] or []
        return [box for box in boxes if box.name in CLASSES]

    def _people(self, source: SampleFiles) -> list[Box]:
        return [box for box in self._boxes(source) if box.name == "person"]

    def _priority(self, source: SampleFiles) -> int:
        return (self._scenes.boxes[source] is not None) + bool(self._people(source))

    def _mining_weight(self, source: SampleFiles) -> float:
        """The more people a frame has, the likelier it is that its labels miss some."""
        if source in self._scenes.empty:
            return _EMPTY_WEIGHT
        return float((1 + len(self._people(source))) ** -1.5 * (1 if source.thermal else _PHOTOGRAPH_WEIGHT))

    def _around_object(self, side: int, rng: Generator) -> CropWindow:
        index = rng.choice(len(self._sets), p=self._set_probabilities)
        target = None
        if (candidates := self._standing[index]) and rng.random() < self._variation.lying:
            source = candidates[rng.integers(len(candidates))]
            standing = in_full_view(self._people(source))
            scene, target = lay_down(self._scenes[source], standing[rng.integers(len(standing))], rng)
        else:
            # The better of two draws, so that labelled frames with people come up more often.
            frames = self._sets[index]
            source = max((frames[x] for x in rng.integers(len(frames), size=2)), key=self._priority)
            scene, people = self._scenes[source], self._people(source)
            targets = people if people and rng.random() < 0.8 else self._boxes(source)
            if targets and rng.random() < 0.85:
                target = targets[rng.integers(len(targets))]
        zoom = _log_uniform(rng, self._variation.least_zoom, 1.5) if rng.random() < 0.8 else rng.uniform(1.5, 2.8)
        return _around(source, scene, side, target, zoom * DETECTOR_SIDE / max(scene.size), rng)

    def _around_alarm(self, alarm: FalseAlarm, side: int, rng: Generator) -> CropWindow:
        scale = alarm.scale * _log_uniform(rng, 0.8, 1.25)
        return _around(alarm.source, self._scenes[alarm.source], side, alarm.box, scale, rng)

    def _misaligned(self, window: CropWindow, rng: Generator) -> CropWindow:
        shifts = np.zeros((2, 2))
        if window.source.visible and window.source.thermal and rng.random() < 0.4:
            # Labels are more often drawn on the thermal image.
            shifts[0 if rng.random() < 0.75 else 1] = rng.uniform(-1, 1, 2) * self._variation.shift_px
        return window._replace(shifts=shifts)


def _probabilities(weights: Sequence[float]) -> Array:
    return np.divide(weights, sum(weights))


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _around(
    source: SampleFiles, scene: Scene, side: int, target: Box | None, zoom: float, rng: Generator
) -> CropWindow:
    """A window that contains `target`, zoomed out if necessary. Without a target it lies anywhere."""
    scale = zoom * np.exp(rng.normal(0, 0.07, 2))
    centre = rng.uniform(0, scene.size)
    if target:
        left, top, width, height = target.xywh
        length = max(width, height) if target.name == "person" else height
        scale *= min(1, 0.9 * side / (scale[1] * max(length, 1)))
        centre = np.array([left + width / 2, top + height / 2]) + rng.uniform(-0.35, 0.35, 2) * side / scale
    return _window_at(source, scene, side, scale, centre, rng)


def _window_at(source: SampleFiles, scene: Scene, side: int, scale: Array, centre: Array, rng: Generator) -> CropWindow:
    """A window as near to `centre` as the scene's edges allow, and mirrored half of the time."""
    reach = np.minimum(side / 2 / scale, np.array(scene.size) / 2)
    centre = np.clip(centre, reach, scene.size - reach)
    scale = scale * (rng.choice([-1, 1]), 1)
    # OpenCV counts from the first pixel's centre, and boxes from its corner.
    return CropWindow(source, scene, side, np.column_stack([np.diag(scale), (side - 1) / 2 - scale * (centre - 0.5)]))


def _box_rows(boxes: list[Box], window: CropWindow) -> Array:
    """Rows of (left, top, right, bottom, class, weight), people first, padded with class -1."""
    ignored = window.scene.ignored
    classes = [CLASSES.index(box.name) for box in boxes] + [IGNORED] * len(ignored)
    corners = np.reshape([box[1:5] for box in (*boxes, *ignored)], (-1, 2, 2))
    corners = np.sort((corners - 0.5) * window.view.diagonal() + window.view[:, 2] + 0.5, axis=1)
    inside = corners.clip(0, window.side)
    area, whole_area = (np.prod(x[:, 1] - x[:, 0], axis=1) for x in (inside, corners))
    # A box that is mostly outside the crop has no weight: it counts neither as a miss nor as a false alarm.
    placed = np.column_stack([inside.reshape(-1, 4), classes, area > whole_area / 2])[area > 0]
    rows = np.zeros((MAX_BOXES, 6), np.float32)
    rows[:, 4] = -1
    rows[: len(placed)] = placed[placed[:, 4].argsort(kind="stable")][:MAX_BOXES]
    return rows
