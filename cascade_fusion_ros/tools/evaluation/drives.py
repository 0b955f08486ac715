"""All the figures of a drive: of a recording through the pipeline, or of another detector's boxes."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.tools.datasets.drive_labels import DriveLabels, TruePosition
from cascade_fusion_ros.tools.datasets.kitti import CAMERA_HEIGHT_M, PERIOD_S, BoxedDrive
from cascade_fusion_ros.tools.datasets.positions import Measurements
from cascade_fusion_ros.tools.evaluation.drive_replay import Driven, Outcome, drive_through
from cascade_fusion_ros.tools.evaluation.identity import identity_figures
from cascade_fusion_ros.tools.evaluation.precision import SCORE_THRESHOLD, Precision
from cascade_fusion_ros.tools.evaluation.ranges import range_figures
from cascade_fusion_ros.tools.evaluation.runs import Run
from cascade_fusion_ros.tools.evaluation.tracking_metrics import following_figures
from cascade_fusion_ros.tools.recordings.source import Source
from cascade_fusion_ros.tracking.tracker import Tracker

log = logging.getLogger(__name__)


class Truth(NamedTuple):
    """Without `labels`, nothing says that a track is false."""

    labels: DriveLabels | None
    measurements: Measurements | None = None


def track_boxes(drive: BoxedDrive, *, with_poses: bool, **parameters: Any) -> Run:
    """`parameters` are the tracker's. The true velocities over the ground use the poses either way."""
    parameters = {"camera_height_m": CAMERA_HEIGHT_M} | parameters
    tracker = Tracker(camera_matrix=drive.camera_matrix, size=drive.size, **parameters)
    times_s = [PERIOD_S * frame for frame in range(len(drive.boxes))]
    poses: Sequence[Array | None] = drive.poses if with_poses and drive.poses else [None] * len(times_s)
    return Run(drive.labels, times_s, list(map(tracker.update, drive.boxes, times_s, poses)), drive.poses)


def drive_figures(runs: Sequence[Run]) -> dict[str, float]:
    return following_figures(runs) | identity_figures(runs) | range_figures(runs)


def _check_fit(labels: DriveLabels, frames: int, damage: str | None) -> None:
    if not labels.frames:
        return
    if damage:
        raise InputError(f"{damage}, so its frames cannot be matched with the labels")
    first, last = min(labels.frames) + 1, max(labels.frames) + 1
    if last > frames:
        raise InputError(f"the labels reach frame {last}, but the recording has {frames}; are they another drive's?")
    if len(labels.frames) < frames / 2:
        message = "the labels name %d of %d frames, from %d to %d; all others count as showing nobody"
        log.warning(message, len(labels.frames), frames, first, last)


def _from_base(place: TruePosition, road_from_camera: Array) -> TruePosition:
    """KITTI's places count from the camera."""
    x, y, _, _ = road_from_camera @ (-place.y, road_from_camera[2, 3], place.x, 1)
    return place._replace(x=x, y=y)


def _labels_of_outcomes(truth: Truth, driven: Driven) -> DriveLabels:
    """With frames counted among those that are scored."""
    labels, measured = truth.labels or DriveLabels({}), truth.measurements
    if driven.road_from_camera is not None:
        labels = labels._replace(places=[_from_base(place, driven.road_from_camera) for place in labels.places])
    if measured and not measured.timed:
        labels = labels._replace(places=measured.places(driven.times_s))
    labels = labels.only([outcome.frame for outcome in driven.outcomes])
    if measured and measured.timed:
        labels = labels._replace(places=measured.places([outcome.time_s for outcome in driven.outcomes]))
    return labels


def _detection_figures(labels: DriveLabels, outcomes: Sequence[Outcome], threshold: float) -> dict[str, float]:
    frames = [labels.at(index) for index in range(len(outcomes))]
    ignored = [[box._replace(name="person") for box in frame.excused + frame.regions] for frame in frames]
    found = [outcome.detections for outcome in outcomes]
    return Precision([frame.people for frame in frames], found, "person", ignored).figures(threshold)


def recording_figures(source: Source, parameters: Parameters, truth: Truth) -> dict[str, float]:
    assert parameters.detector is not None
    threshold, anyone = parameters.detector.score_threshold, truth.labels and truth.labels.frames
    driven = drive_through(source, parameters, SCORE_THRESHOLD if anyone else threshold)
    if not (outcomes := driven.outcomes):
        raise InputError(f"no frame of {next(iter(source.names.values()))} gave a result")
    _check_fit(truth.labels or DriveLabels({}), len(driven.times_s), source.damage)
    for message in filter(None, [source.damage, *(fault.message for fault in driven.faults)]):
        log.warning("%s", message)

    labels = _labels_of_outcomes(truth, driven)
    run = Run(labels, [x.time_s for x in outcomes], [x.tracks for x in outcomes], [x.pose for x in outcomes])
    figures: dict[str, float] = {"frames": len(outcomes), "frames_without_result": sum(x.outage for x in outcomes)}
    if labels.places and driven.road_from_camera is None:
        log.warning("no ranges: they need the camera's intrinsics and its pose; give --calibration, or a bag with both")
        run = run._replace(labels=labels._replace(places=()))
    if truth.labels is None:
        return figures | range_figures([run])
    return figures | drive_figures([run]) | _detection_figures(labels, outcomes, threshold)
