"""Turning the marks of a review into training frames, in which the marked tracks are background.

The tracks that the user left unmarked are the frame's people. The detector runs again at a low threshold, and what
else it finds is ignored: the user never saw it on the page, and it may be a person as well as another false one.
"""

from collections.abc import Iterator, Sequence

from cascade_fusion_ros.base.boxes import Box, class_key, is_person_class
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.frames import FrameSet
from cascade_fusion_ros.tools.datasets.writer import Example, Novelty
from cascade_fusion_ros.tools.recordings.extraction import as_example
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.source import Source
from cascade_fusion_ros.tools.survey.review import ReviewedBag, ReviewedFrame

_MIN_IGNORED_SCORE = 0.1  # a weaker detection is background
_MIN_LABEL_SCORE = 0.5  # for classes other than person; a weaker box is an ignored region
_SAME_OBJECT_IOU = 0.3


def _iou(a: Box, b: Box) -> float:
    width, height = min(a.right, b.right) - max(a.left, b.left), min(a.bottom, b.bottom) - max(a.top, b.top)
    intersection = max(width, 0) * max(height, 0)
    return intersection / (sum(box.xywh[2] * box.xywh[3] for box in (a, b)) - intersection or 1)


def label_frame(marked: Sequence[Box], others: Sequence[Box], detections: Sequence[Box]) -> tuple[list[Box], list[Box]]:
    """A frame's labels and its ignored regions, from the marked tracks, the other tracks and the detections."""

    def matches(box: Box, tracks: Sequence[Box]) -> bool:
        return is_person_class(box.name) and any(_iou(box, track) >= _SAME_OBJECT_IOU for track in tracks)

    labels = [box for box in detections if class_key(box.name) != "person" and box.score >= _MIN_LABEL_SCORE]
    ignored: list[Box] = []
    for track in others:
        # A detection's box fits better than a track's, which lags behind a person who moves.
        box = max((x for x in detections if matches(x, [track])), key=lambda x: _iou(x, track), default=track)
        (ignored if matches(track, marked) else labels).append(box)
    return labels, ignored + [box for box in detections if box not in labels and not matches(box, [*marked, *others])]


class ReviewExtraction:
    """Reads the frames of one bag that show a marked track."""

    def __init__(self, source: Source, parameters: Parameters, bag: ReviewedBag) -> None:
        self.replay = Replay(
            source, parameters.changed({"score_threshold": _MIN_IGNORED_SCORE, "sync.hold_thermal": False})
        )
        self._bag, self._frames = bag, {(frame.time_s, frame.stamp_ns): frame for frame in bag.frames}
        self.unchanged = self.with_failed_camera = 0  # the frames that were skipped

    def _reviewed(self, frames: FrameSet) -> ReviewedFrame | None:
        return self._frames.get((round(self.replay.seconds_at(frames.arrival_ns), 3), frames.header.stamp_ns))

    def examples(self) -> Iterator[Example]:
        is_new, shown, found = Novelty(), set[int | None](), 0
        for result, frames in self.replay.results(wanted=lambda frames: self._reviewed(frames) is not None):
            frame, found = self._reviewed(frames), found + 1
            assert frame
            marked, others = self._bag.boxes_in(frame)
            example = as_example(result, *label_frame(marked, others, result.detections or []))
            if not example.images.keys() >= self._bag.topics.keys():
                self.with_failed_camera += 1
            elif is_new(*example.images.values()) or not shown >= {box.id for box in marked}:
                shown |= {box.id for box in marked}
                yield example
            else:
                self.unchanged += 1
        if found < len(self._frames) / 2:
            raise InputError(
                f"only {found} of the {len(self._frames)} marked frames of {self._bag.name} were found; "
                "the bag, or the parameters that pair its frames, are not those of the survey"
            )
