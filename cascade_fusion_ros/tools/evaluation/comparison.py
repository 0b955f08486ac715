"""Scoring several methods on the same images."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, to_grey
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.datasets.folders import SampleFiles
from cascade_fusion_ros.tools.datasets.labels import ANY_CLASS
from cascade_fusion_ros.tools.datasets.pairs import Pair, Sample, load_pair
from cascade_fusion_ros.tools.evaluation import fading
from cascade_fusion_ros.tools.evaluation.image_metrics import VIF_WINDOWS, ImageStatistics, measure_image
from cascade_fusion_ros.tools.evaluation.methods import CAMERA_ROWS, ComparisonRow, MethodImage, apply_fault
from cascade_fusion_ros.tools.evaluation.precision import SCORE_THRESHOLD, Precision, gain_interval

log = logging.getLogger(__name__)

MetricsByRow = dict[str, dict[str, float]]
_SATURATED_LEVEL = 250


class Comparison:
    """Runs each row's method and detector on the samples, and gathers the image and detection metrics."""

    def __init__(
        self, rows: Mapping[str, ComparisonRow], name: str = "person", calibration: Calibration | None = None,
        fault: str | None = None, *, with_metrics: bool = True, nobody: bool = False,
    ) -> None:  # fmt: skip
        """With `nobody`, the user has said that no image shows one of the class, labelled or not."""
        self._nobody = nobody
        self.rows, self.name = rows, class_key(name)
        self.cameras = [row for row in CAMERA_ROWS if row in rows]
        self._calibration, self._fault, self._with_metrics = calibration, fault, with_metrics
        self._detects = any(row.detector for row in rows.values())
        self._image_metrics: dict[str, list[dict[str, float]]] = defaultdict(list)
        self._faded: dict[str, list[bool]] = defaultdict(list)
        self._detections: dict[str, list[list[Box]]] = defaultdict(list)
        self._ignored: list[list[Box]] = []
        self._classes: set[str] = set()
        self.labelled: list[SampleFiles] = []
        self.labels: list[list[Box]] = []
        self.left_out: list[str] = []

    def load(self, files: SampleFiles) -> Sample:
        sample = load_pair(files, self._calibration)
        if self._nobody and sample.boxes is None:
            sample = sample._replace(boxes=[])
        return apply_fault(sample, self._fault) if self._fault and isinstance(sample, Pair) else sample

    def run(self, samples: Sequence[SampleFiles]) -> None:
        with logging_redirect_tqdm():
            for files in tqdm(samples, unit="pair", leave=False, mininterval=0.5):
                try:
                    self._add(files)
                except InputError as error:  # left out of every row, so that the rows stay comparable
                    log.warning("left out: %s", error)
                    self.left_out.append(str(error))
        if len(self.left_out) == len(samples):
            raise InputError("no pair could be scored; the reasons are above")
        if self._nobody and (count := sum(map(len, self.labels))):
            raise InputError(f"--nobody is given, but the labels hold {count} of the class {self.name}")

    def _add(self, files: SampleFiles) -> None:
        sample = self.load(files)
        images: dict[str, MethodImage] = {}
        for name, row in self.rows.items():
            images[name] = images[row.image_of] if row.image_of else row.method(files, sample)
        grey_images = {name: to_grey(x.image) if x.grey is None else x.grey for name, x in images.items()}
        values = self._measure_images(files, sample, images, grey_images)
        scored = self._detects and sample.boxes is not None
        found = {name: row.detect(images[name], SCORE_THRESHOLD) for name, row in self.rows.items() if scored}

        objects = [box for box in sample.boxes or () if box.name == self.name]
        for name in self.rows:
            self._image_metrics[name].append(values[name])
        if isinstance(sample, Pair) and (tall := [x for x in objects if x.xywh[3] >= fading.LEAST_HEIGHT_PX]):
            contrasts = {name: fading.contrasts(grey, tall) for name, grey in grey_images.items()}
            for name in self.rows.keys() - CAMERA_ROWS:
                self._faded[name] += fading.faded(contrasts[name], contrasts["visible"], contrasts["thermal"])
        if scored:
            self.labelled.append(files)
            self.labels.append(objects)
            self._classes |= {box.name for box in sample.boxes or ()}
            self._ignored.append([box for box in sample.ignored if box.name in (self.name, ANY_CLASS)])
            for name, boxes in found.items():
                self._detections[name].append(boxes)
        elif self._detects:
            log.warning("%s has no labels, so it does not count for detection", files.visible or files.thermal)

    def _measure_images(
        self, files: SampleFiles, sample: Sample, images: Mapping[str, MethodImage], grey_images: Mapping[str, Array]
    ) -> dict[str, dict[str, float]]:
        values = {
            name: {"grey": float(grey.mean()), "burnt": 100 * float(np.mean(grey >= _SATURATED_LEVEL))}
            for name, grey in grey_images.items()
        }
        if not (self._with_metrics and isinstance(sample, Pair)):
            return values
        if min(sample.thermal.shape) < VIF_WINDOWS[0]:
            raise InputError(f"{files.visible} is under {VIF_WINDOWS[0]} pixels a side, too small for VIF")
        cameras = {name: ImageStatistics(grey_images[name]) for name in CAMERA_ROWS}
        for name, row in self.rows.items():
            if row.image_of:
                values[name] = values[row.image_of]
                continue
            source = images[name].source
            visible = cameras["visible"] if source is None else ImageStatistics(to_grey(source))
            fused = cameras.get(name) or ImageStatistics(grey_images[name])
            values[name] = measure_image(visible, cameras["thermal"], fused) | values[name]
        return values

    @cached_property
    def precisions(self) -> dict[str, Precision]:
        if self._detects and not any(self.labels) and not self._nobody:
            others = f", only {', '.join(sorted(self._classes)[:20])}" if self._classes else ""
            log.warning("the labels hold no %s%s, so every detection counts as a false positive", self.name, others)
        return {name: Precision(self.labels, x, self.name, self._ignored) for name, x in self._detections.items()}

    def threshold(self, row: str) -> float:
        """The score from which the row's detector would report an object."""
        detector = self.rows[row].detector
        assert detector is not None
        return detector.settings.score_threshold

    def metrics(self) -> MetricsByRow:
        metrics: MetricsByRow = {}
        for row, per_image in self._image_metrics.items():
            row_metrics = metrics[row] = {"pairs": len(per_image)}
            for name in per_image[0]:
                values = [image[name] for image in per_image]
                row_metrics |= {name: float(np.mean(values)), f"{name}_std": float(np.std(values))}
            if faded := self._faded[row]:
                row_metrics |= {"faded": 100 * sum(faded) / len(faded), "faded_of": len(faded)}
            if row in self.precisions:
                row_metrics |= self._detection_metrics(row)
        return metrics

    def _detection_metrics(self, row: str) -> dict[str, float]:
        precision, threshold = self.precisions[row], self.threshold(row)
        metrics = precision.metrics(threshold)
        if not metrics["objects"]:
            return metrics
        comparisons = {} if row in CAMERA_ROWS else {"": self.cameras}
        comparisons |= {f":{other}": [other] for other in self.precisions if other != row}
        for ending, names in comparisons.items():
            rivals = [self.precisions[name] for name in names]
            metrics[f"gain{ending}"] = precision.ap50 - max(rival.ap50 for rival in rivals)
            metrics[f"gain_low{ending}"], metrics[f"gain_high{ending}"] = gain_interval(precision, rivals)
        return metrics
