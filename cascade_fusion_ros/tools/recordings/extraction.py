"""Choosing the frames of a recording that are worth labelling."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from cascade_fusion_ros.base.images import size_of
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.frames import SECOND, FrameSet
from cascade_fusion_ros.inference.engine import on_host
from cascade_fusion_ros.inference.passes import unrotate_boxes
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tools.datasets.narrow_view import without_coverage
from cascade_fusion_ros.tools.datasets.writer import Example, Novelty
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source import Source

_LEAST_DOUBT = 0.5  # as of one track whose probability lies between 0.15 and 0.85


def doubtful_times(source: Source, parameters: Parameters, apart_s: float, most: int) -> set[int]:
    """The log times of the frames whose tracks were least sure to be real, and least sure not to be."""
    doubts = {}
    for replayed in Replay(source, parameters.changed({"track_probability": 0})).results():
        if not replayed.result.capture.failed:
            doubts[replayed.log_ns] = sum(4 * x.probability * (1 - x.probability) for x in replayed.result.tracks or ())
    chosen: list[int] = []
    for time_ns, doubt in Counter(doubts).most_common():
        if doubt < _LEAST_DOUBT or len(chosen) == most:
            break
        place = bisect.bisect(chosen, time_ns)
        if all(abs(time_ns - other) >= apart_s * SECOND for other in chosen[max(place - 1, 0) : place + 1]):
            chosen.insert(place, time_ns)
    return set(chosen)


def as_example(result: Result) -> Example:
    """As the detector is given it: aligned, in 8 bits, and with people upright."""
    assert result.fused is not None
    images = {camera: image for camera, image in result.inputs().items() if image is not None}
    if "thermal" in images:
        images["thermal"] = without_coverage(on_host(result.pictures.thermal), result.pictures.coverage)
    view = result.rig.view(size := size_of(result.fused))
    turns = view.quarter_turns if view else 0
    return Example(
        result.capture.header.stamp_ns,
        {camera: np.ascontiguousarray(np.rot90(image, turns)) for camera, image in images.items()},
        np.ascontiguousarray(np.rot90(result.fused, turns)),
        unrotate_boxes(result.detections or [], size, -turns % 4),
    )


class Extraction:
    """Takes one frame in every `apart_s`, of those whose log time is `allowed`, if it is sound and shows news."""

    def __init__(self, replay: Replay, apart_s: float, allowed: Callable[[int], bool]) -> None:
        self._replay, self._apart_s, self._allowed = replay, apart_s, allowed
        self._last_ns: int | None = None
        self.alike = self.spoilt = 0

    def _due(self, frames: FrameSet) -> bool:
        time_ns = frames.frames[0].arrival_ns
        waited = self._last_ns is None or abs(time_ns - self._last_ns) >= self._apart_s * SECOND
        return waited and len(frames.frames) == len(self._replay.source.names) and self._allowed(time_ns)

    def examples(self) -> Iterator[Example]:
        is_new = Novelty()
        for replayed in self._replay.results(wanted=self._due):
            self._last_ns = replayed.log_ns
            if replayed.result.capture.failed:
                self.spoilt += 1
            elif is_new(*(example := as_example(replayed.result)).images.values()):
                yield example
            else:
                self.alike += 1
