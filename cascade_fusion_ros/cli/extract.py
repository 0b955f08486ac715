"""cascade-fusion extract."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cascade_fusion_ros.base.files import check_output
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, FrameSet
from cascade_fusion_ros.cli import options
from cascade_fusion_ros.cli.bag import convert
from cascade_fusion_ros.datasets.writing import ANNOTATIONS, PICTURES, Novelty, write_set
from cascade_fusion_ros.networks.download import cached_weights
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.recordings.conversion import Conversion, Converted, Sink
from cascade_fusion_ros.recordings.opening import open_source
from cascade_fusion_ros.recordings.source import Source

log = logging.getLogger(__name__)

_NO_WEIGHTS = "there are no detector weights; run 'cascade-fusion download yolov5n', or give --weights"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a bag as for 'bag', or a folder with a video from each camera")
    parser.add_argument("--output", type=Path, required=True, help="a new folder for the set")
    parser.add_argument(
        "--every", type=options.positive, default=0.5, metavar="SECONDS",
        help="the least time between two pairs (default: 0.5); a pair like the last one is skipped",
    )  # fmt: skip
    options.add_detector(parser)
    options.add_topics(parser)
    options.add_pipeline(parser)
    options.add_overwrite(parser)


class Extraction(Conversion):
    """A conversion that fuses only one pair in each interval, and keeps those that show something new."""

    def __init__(self, source: Source, pipeline: Pipeline, every_s: float) -> None:
        super().__init__(source, pipeline)
        self._every_s = every_s
        self._last_ns: int | None = None
        self._alike = self._spoilt = 0
        self._outcome: list[str] = []

    def frame_sets(self) -> Iterator[FrameSet]:
        for frames in super().frame_sets():
            due = self._last_ns is None or abs(frames.frames[0].arrival_ns - self._last_ns) >= self._every_s * SECOND
            if due and len(frames.frames) == len(CAMERAS):
                yield frames

    @contextmanager
    def sink(self, folder: Path) -> Iterator[Sink]:
        def write(converted: Converted) -> None:
            self._last_ns, stamped = converted.time_ns, converted.stamped
            visible, thermal = stamped.result.inputs().values()
            if visible is None or thermal is None:
                self._spoilt += 1
            elif is_new(visible, thermal):
                writer.add(stamped.stamp_ns, visible, thermal, stamped.fused, stamped.result.detections or [])
            else:
                self._alike += 1

        perception, is_new = self.pipeline.perception, Novelty()
        classes = list(perception.detector.backend.classes.values()) if perception else None
        with write_set(folder, classes) as writer:
            yield write
        self._outcome = [
            f"kept      {writer.pairs} pairs; {self._alike} were like the last, and {self._spoilt} had a blind camera",
            f"boxes     {writer.boxes}, model-labelled: correct them before you train or evaluate. In CVAT, make a task"
            f" from {folder / PICTURES} with the labels {', '.join(classes)}, and upload {ANNOTATIONS} as 'CVAT 1.1'"
            if classes
            else f"boxes     none: {_NO_WEIGHTS}",
        ]

    def summary(self) -> str:
        return "\n".join([f"sampled   one pair in every {self._every_s:g} s", super().summary(), *self._outcome])


def run(arguments: Namespace) -> int:
    settings, path, output = options.pipeline_settings(arguments), arguments.input, arguments.output
    # A file of a bag folder stands for that folder, whose other files are the user's input too.
    whole = path.parent if path.is_file() and (path.parent / "metadata.yaml").exists() else path
    check_output(output, [whole], overwrite=arguments.overwrite)
    arguments.weights = arguments.weights or ("yolov5n" if cached_weights().is_file() else None)
    with closing(open_source([path], topics=(arguments.visible_topic, arguments.thermal_topic))) as source:
        if not arguments.weights:
            log.warning("the pairs will have no boxes: %s", _NO_WEIGHTS)
        pipeline = Pipeline.from_settings(settings, options.detector_settings(arguments, settings))
        extraction = Extraction(source, pipeline, arguments.every)
        return convert(extraction, extraction.sink(output), output)
