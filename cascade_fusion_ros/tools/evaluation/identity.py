"""HOTA, IDF1 and id switches, computed by TrackEval on the tracks that were detected in each frame."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.datasets.drive_labels import CYCLIST, DISTRACTOR, DriveLabels
from cascade_fusion_ros.tools.evaluation.runs import MATCH_IOU, Run, best_matches, outside_labelled_area, overlaps

log = logging.getLogger(__name__)


def _preprocessed(boxes: Sequence[Box], labels: DriveLabels, frame: int) -> list[Box]:
    """The boxes that TrackEval's preprocessing keeps.

    Both benchmarks drop a box that matches a distractor. KITTI also drops an unmatched box that is small or in an
    unlabelled region. MOT matches boxes with objects of every class, and has no such regions.
    """
    people, ignored, regions, others = labels.at(frame)
    truths = people + [box for box in ignored if box.name != CYCLIST] + ([] if labels.is_kitti else regions + others)
    dropped = outside_labelled_area(boxes, labels, frame) & labels.is_kitti
    for box, truth in best_matches(overlaps(boxes, truths), MATCH_IOU):
        dropped[box] = truths[truth].name == DISTRACTOR
    return [box for box, is_dropped in zip(boxes, dropped, strict=True) if not is_dropped]


def _numbered(frames: Sequence[Sequence[Box]]) -> tuple[list[Array], int]:
    """Each frame's ids, numbered again from 0 without gaps, and how many there are."""
    numbers: dict[int | None, int] = {}
    ids = [np.array([numbers.setdefault(box.id, len(numbers)) for box in boxes], int) for boxes in frames]
    return ids, len(numbers)


def _sequence(run: Run) -> dict[str, Any]:
    """The run in the form that TrackEval's metrics take."""
    detected = [[track.box for track in tracks if track.sighted] for tracks in run.tracks]
    found = [_preprocessed(boxes, run.labels, frame) for frame, boxes in enumerate(detected)]
    people = [run.labels.at(frame).people for frame in range(len(found))]
    data: dict[str, Any] = {"num_timesteps": len(found), "similarity_scores": list(map(overlaps, people, found))}
    for side, frames in (("gt", people), ("tracker", found)):
        data[f"{side}_ids"], data[f"num_{side}_ids"] = _numbered(frames)
        data[f"num_{side}_dets"] = sum(map(len, frames))
    return data


def measure_identity(runs: Sequence[Run]) -> dict[str, float]:
    """The metrics of all the runs together, in percent. They are empty if the labels have no ids."""
    runs = [run for run in runs if run.labels.has_ids or not any(x.people for x in run.labels.frames.values())]
    if not any(run.labels.has_ids for run in runs):
        return {}
    try:
        from trackeval.metrics import CLEAR, HOTA, Identity
    except ImportError:
        # Its own requirements would replace the headless OpenCV, and the NumPy that ROS was built with.
        log.warning("no HOTA or IDF1: they need TrackEval; run 'pip install --no-deps trackeval'")
        return {}
    sequences, totals = [_sequence(run) for run in runs], dict[str, Any]()
    for metric in (HOTA(), Identity({"PRINT_CONFIG": False}), CLEAR({"PRINT_CONFIG": False})):
        totals |= metric.combine_sequences(dict(enumerate(map(metric.eval_sequence, sequences))))
    metrics = {name: 100 * float(np.mean(totals[name])) for name in ("HOTA", "DetA", "AssA", "IDF1")}
    return metrics | {"id_switches": int(totals["IDSW"])}
