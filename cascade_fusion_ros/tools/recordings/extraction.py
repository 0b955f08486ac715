"""Choosing the frames of a recording that are worth labelling."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import size_of
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.frames import SECOND, FrameSet
from cascade_fusion_ros.inference.engine import on_host
from cascade_fusion_ros.inference.passes import unrotate_boxes
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tools.datasets.pairs import without_coverage
from cascade_fusion_ros.tools.datasets.writer import Example, Novelty
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source import Source

_MIN_UNCERTAINTY = 0.5  # that of one track whose probability is 0.15 or 0.85


def doubtful_times(source: Source, parameters: Parameters, interval_s: float, max_count: int) -> set[int]:
    """Uncertainty sampling: the log times of the frames that the tracker is least sure of, `interval_s` apart.

    A frame's uncertainty is the sum of 4 p (1 - p) over its tracks, where p is a track's probability of existence.
    """
    uncertainties = {
        replayed.log_ns: sum(4 * x.probability * (1 - x.probability) for x in replayed.result.tracks or ())
        for replayed in Replay(source, parameters.changed({"track_probability": 0})).results()
        if not replayed.result.capture.failed
    }
    chosen: list[int] = []
    for time_ns, uncertainty in Counter(uncertainties).most_common():
        if uncertainty < _MIN_UNCERTAINTY or len(chosen) == max_count:
            break
        index = bisect.bisect(chosen, time_ns)
        if all(abs(time_ns - other) >= interval_s * SECOND for other in chosen[max(index - 1, 0) : index + 1]):
            chosen.insert(index, time_ns)
    return set(chosen)


def as_example(result: Result, boxes: Sequence[Box] | None = None, ignored: Sequence[Box] = ()) -> Example:
    """The images as the detector gets them: aligned, in 8 bits and upright. `boxes` replace the result's detections."""
    assert result.fused is not None
    images = {camera: image for camera, image in result.inputs().items() if image is not None}
    if "thermal" in images:
        images["thermal"] = without_coverage(on_host(result.images.thermal), result.images.coverage)
    view = result.rig.view(size := size_of(result.fused))
    turns = view.quarter_turns if view else 0
    return Example(
        result.capture.header.stamp_ns,
        {camera: np.ascontiguousarray(np.rot90(image, turns)) for camera, image in images.items()},
        np.ascontiguousarray(np.rot90(result.fused, turns)),
        unrotate_boxes((result.detections or []) if boxes is None else boxes, size, -turns % 4),
        unrotate_boxes(ignored, size, -turns % 4),
    )


class Extraction:
    """Takes a frame every `interval_s` whose log time is `allowed`, unless a camera has failed or nothing is new."""

    def __init__(self, replay: Replay, interval_s: float, allowed: Callable[[int], bool]) -> None:
        self.replay, self._interval_s, self._allowed = replay, interval_s, allowed
        self._last_ns: int | None = None
        self.unchanged = self.with_failed_camera = 0  # the frames that were skipped

    def _is_due(self, frames: FrameSet) -> bool:
        waited = self._last_ns is None or abs(frames.arrival_ns - self._last_ns) >= self._interval_s * SECOND
        return waited and len(frames.frames) == len(self.replay.source.names) and self._allowed(frames.arrival_ns)

    def examples(self) -> Iterator[Example]:
        is_new = Novelty()
        for replayed in self.replay.results(wanted=self._is_due):
            self._last_ns = replayed.log_ns
            if replayed.result.capture.failed:
                self.with_failed_camera += 1
            elif is_new(*(example := as_example(replayed.result)).images.values()):
                yield example
            else:
                self.unchanged += 1
