"""Average precision, recall and miss rate by the COCO evaluator, with a bootstrap over the images."""

import contextlib
import io
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.images import Array

SCORE_THRESHOLD = 0.005
NMS_THRESHOLD = 0.5
RECALLS = np.linspace(0, 1, 101)
RESAMPLES = 1000
# The Caltech benchmark's far, medium and near, and its false positives per frame.
HEIGHTS = {"0_30": (0, 30), "30_80": (30, 80), "80_up": (80, np.inf)}
_FALSE_POSITIVE_RATES = np.logspace(-2, 0, 9)

PerImage = Sequence[Sequence[Box]]


def _coco(objects: PerImage, crowds: PerImage = ()) -> Any:
    found = [
        (index, box, is_crowd)
        for is_crowd, images in enumerate((objects, crowds))
        for index, boxes in enumerate(images)
        for box in boxes
    ]
    annotations = [
        {"id": number, "image_id": index, "category_id": 1, "bbox": box.xywh, "score": box.score,
         "area": box.xywh[2] * box.xywh[3], "iscrowd": is_crowd}
        for number, (index, box, is_crowd) in enumerate(found, 1)
    ]  # fmt: skip
    coco: Any = COCO()
    coco.dataset = {
        "images": [{"id": i} for i in range(len(objects))],
        "categories": [{"id": 1}],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


class Precision:
    """How well one class was found in a list of labelled images. Metrics are in percent, at an IoU of 0.5.

    A detection that matches no label and lies at least half inside an `ignored` region counts for nothing.
    """

    def __init__(self, labels: PerImage, detections: PerImage, name: str, ignored: PerImage = ()) -> None:
        labels, detections = (
            [[box for box in boxes if class_key(box.name) == name] for boxes in images]
            for images in (labels, detections)
        )
        with contextlib.redirect_stdout(io.StringIO()):
            coco: Any = COCOeval(_coco(labels, ignored), _coco(detections), "bbox")
            coco.params.areaRng, coco.params.maxDets = [[0, np.inf]], [100]
            coco.evaluate()
            coco.accumulate()
        curves = coco.eval["precision"][:, :, 0, 0, 0]
        self.curve: Array = curves[0]  # precision at RECALLS
        self.ap50 = 100 * float(curves[0].mean())
        self.ap50_95 = 100 * float(curves.mean())

        self.found_with: list[list[float]] = [[] for _ in labels]  # each object's score; 0 if missed
        rows, boxes = [], [box for image in detections for box in image]
        for image in filter(None, coco.evalImgs):
            index, scores = image["image_id"], dict(zip(image["dtIds"], image["dtScores"], strict=True))
            matches = image["gtMatches"][0][: len(labels[index])]  # the ignored regions come last
            self.found_with[index] = [scores.get(int(match), 0.0) for match in matches]
            for number, match, ignore in zip(image["dtIds"], image["dtMatches"][0], image["dtIgnore"][0], strict=True):
                if not ignore:
                    rows.append((scores[number], index, match > 0, boxes[number - 1]))
        self.objects = np.array([len(found) for found in self.found_with], int)
        self._heights = np.array([box.bottom - box.top for boxes in labels for box in boxes]).round(2)
        rows.sort(key=lambda row: -row[0])
        self._image = np.array([row[1] for row in rows], int)
        self._hit = np.array([row[2] for row in rows], bool)
        self._false_positives = [(index, box) for _, index, hit, box in rows if not hit]

    def false_positives(self, threshold: float) -> list[tuple[int, Box]]:
        """Each with the index of its image, highest score first."""
        return [(index, box) for index, box in self._false_positives if box.score >= threshold]

    def at_threshold(self, threshold: float) -> dict[str, float]:
        """Recall, overall and for each range of heights that holds anyone, and false positives per frame."""
        found = np.array([score > 0 and score >= threshold for scores in self.found_with for score in scores])
        metrics = {"false_alarms": len(self.false_positives(threshold)) / len(self.objects)}
        if len(found):
            metrics["recall"] = 100 * float(found.mean())
        for name, (low, high) in HEIGHTS.items():
            inside = (low <= self._heights) & (self._heights < high)
            metrics[f"objects_{name}"] = int(inside.sum())
            if inside.any():
                metrics[f"recall_{name}"] = 100 * float(found[inside].mean())
        return metrics

    def metrics(self, threshold: float) -> dict[str, float]:
        """Where there is nothing to find, only false positives mean anything."""
        metrics = {"objects": int(self.objects.sum()), "threshold": threshold} | self.at_threshold(threshold)
        if metrics["objects"]:
            metrics |= {"AP50": self.ap50, "AP50:95": self.ap50_95, "miss_rate": self.miss_rate}
        return metrics

    @property
    def miss_rate(self) -> float:
        """Dollár's log-average: the geometric mean of the miss rates at 0.01 to 1 false positives per frame."""
        misses = np.append(1, 1 - np.cumsum(self._hit) / self.objects.sum())
        false_per_image = np.cumsum(~self._hit) / len(self.objects)
        rates = misses[np.searchsorted(false_per_image, _FALSE_POSITIVE_RATES + 1e-12, "right")]
        return 100 * float(np.exp(np.log(np.maximum(rates, 1e-10)).mean()))

    def resampled(self, counts: Array) -> float:
        """AP50 if each image occurred `counts` times."""
        weights = counts[self._image]
        # Precision peaks at the hits, so the curve needs no other points.
        hits, tries = np.cumsum(weights[self._hit]), np.cumsum(weights)[self._hit]
        precision = np.maximum.accumulate((hits / np.maximum(tries, 1))[::-1])[::-1]
        reached = np.searchsorted(hits / max(1, counts @ self.objects), RECALLS)
        return 100 * float(np.append(precision, 0)[reached].mean())

    @cached_property
    def resamples(self) -> Array:
        """AP50 under each resampling. Every row gets the same ones, so that they can be compared in pairs."""
        rng, images = np.random.default_rng(0), len(self.objects)
        draws = (np.bincount(rng.integers(images, size=images), minlength=images) for _ in range(RESAMPLES))
        return np.array([self.resampled(counts) for counts in draws])


def gain_interval(row: Precision, rivals: Sequence[Precision]) -> tuple[float, float]:
    """A 95% interval on the AP50 gain over the best of the rivals, from resampling the images."""
    low, high = np.percentile(row.resamples - np.max([rival.resamples for rival in rivals], axis=0), [2.5, 97.5])
    return float(low), float(high)
