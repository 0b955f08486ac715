"""All the metrics of a drive: of a recording through the pipeline, or of another detector's boxes."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.tools.datasets.drive_labels import DriveLabels, TruePosition
from cascade_fusion_ros.tools.datasets.kitti import CAMERA_HEIGHT_M, PERIOD_S, KittiDrive
from cascade_fusion_ros.tools.datasets.positions import PositionTable
from cascade_fusion_ros.tools.evaluation.drive_replay import DriveResults, FrameResult, replay_drive
from cascade_fusion_ros.tools.evaluation.identity import measure_identity
from cascade_fusion_ros.tools.evaluation.precision import SCORE_THRESHOLD, Precision
from cascade_fusion_ros.tools.evaluation.ranges import measure_ranges
from cascade_fusion_ros.tools.evaluation.runs import Run
from cascade_fusion_ros.tools.evaluation.tracking_metrics import measure_tracking
from cascade_fusion_ros.tools.recordings.source import Source
from cascade_fusion_ros.tracking.tracker import Tracker

log = logging.getLogger(__name__)


class GroundTruth(NamedTuple):
    """Without `labels`, nothing says that a track is false."""

    labels: DriveLabels | None
    measurements: PositionTable | None = None


def track_boxes(drive: KittiDrive, *, with_poses: bool, **parameters: Any) -> Run:
    """`parameters` are the tracker's. The true velocities over the ground use the poses either way."""
    parameters = {"camera_height_m": CAMERA_HEIGHT_M} | parameters
    tracker = Tracker(camera_matrix=drive.camera_matrix, size=drive.size, **parameters)
    times_s = [PERIOD_S * frame for frame in range(len(drive.boxes))]
    poses: Sequence[Array | None] = drive.poses if with_poses and drive.poses else [None] * len(times_s)
    return Run(drive.labels, times_s, list(map(tracker.update, drive.boxes, times_s, poses)), drive.poses)


def measure_drives(runs: Sequence[Run]) -> dict[str, float]:
    return measure_tracking(runs) | measure_identity(runs) | measure_ranges(runs)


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


def _in_base_frame(truth: TruePosition, road_from_camera: Array) -> TruePosition:
    """KITTI's positions are measured from the camera."""
    x, y, _, _ = road_from_camera @ (-truth.y, road_from_camera[2, 3], truth.x, 1)
    return truth._replace(x=x, y=y)


def _labels_of_scored_frames(truth: GroundTruth, replayed: DriveResults) -> DriveLabels:
    """The ground truth, with the frames numbered among those that are scored."""
    labels, measured = truth.labels or DriveLabels({}), truth.measurements
    if replayed.road_from_camera is not None:
        labels = labels._replace(positions=[_in_base_frame(x, replayed.road_from_camera) for x in labels.positions])
    if measured and not measured.timed:
        labels = labels._replace(positions=measured.positions(replayed.times_s))
    labels = labels.only([result.frame for result in replayed.frames])
    if measured and measured.timed:
        labels = labels._replace(positions=measured.positions([result.time_s for result in replayed.frames]))
    return labels


def _detection_metrics(labels: DriveLabels, results: Sequence[FrameResult], threshold: float) -> dict[str, float]:
    frames = [labels.at(index) for index in range(len(results))]
    ignored = [[box._replace(name="person") for box in frame.ignored + frame.regions] for frame in frames]
    found = [result.detections for result in results]
    return Precision([frame.people for frame in frames], found, "person", ignored).metrics(threshold)


def measure_recording(source: Source, parameters: Parameters, truth: GroundTruth) -> dict[str, float]:
    assert parameters.detector is not None
    threshold, anyone = parameters.detector.score_threshold, truth.labels and truth.labels.frames
    replayed = replay_drive(source, parameters, SCORE_THRESHOLD if anyone else threshold)
    if not (results := replayed.frames):
        raise InputError(f"no frame of {next(iter(source.names.values()))} gave a result")
    _check_fit(truth.labels or DriveLabels({}), len(replayed.times_s), source.damage)
    for message in filter(None, [source.damage, *(fault.message for fault in replayed.faults)]):
        log.warning("%s", message)

    labels = _labels_of_scored_frames(truth, replayed)
    run = Run(labels, [x.time_s for x in results], [x.tracks for x in results], [x.pose for x in results])
    metrics: dict[str, float] = {"frames": len(results), "frames_without_result": sum(x.outage for x in results)}
    if labels.positions and replayed.road_from_camera is None:
        log.warning("no ranges: they need the camera's intrinsics and its pose; give --calibration, or a bag with both")
        run = run._replace(labels=labels._replace(positions=()))
    if truth.labels is None:
        return metrics | measure_ranges([run])
    return metrics | measure_drives([run]) | _detection_metrics(labels, results, threshold)
