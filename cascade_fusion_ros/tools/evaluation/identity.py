"""Whether tracks keep to their people: HOTA, IDF1 and id switches, by TrackEval, on sightings."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.datasets.drive_labels import RIDER, DriveLabels
from cascade_fusion_ros.tools.evaluation.runs import SAME_BOX, Run, best_pairs, beyond_labels, overlaps

log = logging.getLogger(__name__)


def _counted(boxes: Sequence[Box], labels: DriveLabels, frame: int) -> list[Box]:
    """By the rules of MOT and KITTI, under which a box on a rider is false."""
    people, excused, _ = labels.at(frame)
    void = beyond_labels(boxes, labels, frame)
    for box, label in best_pairs(overlaps(boxes, people + [x for x in excused if x.name != RIDER]), SAME_BOX):
        void[box] = label >= len(people)
    return [box for box, is_void in zip(boxes, void, strict=True) if not is_void]


def _numbered(frames: Sequence[Sequence[Box]]) -> tuple[list[Array], int]:
    """Each frame's ids, counted again from 0 without gaps, and how many there are."""
    numbers: dict[int | None, int] = {}
    ids = [np.array([numbers.setdefault(box.id, len(numbers)) for box in boxes], int) for boxes in frames]
    return ids, len(numbers)


def _sequence(run: Run) -> dict[str, Any]:
    """As TrackEval's metrics take it."""
    sightings = [[track.box for track in tracks if track.sighted] for tracks in run.tracks]
    found = [_counted(boxes, run.labels, frame) for frame, boxes in enumerate(sightings)]
    people = [run.labels.at(frame).people for frame in range(len(found))]
    data: dict[str, Any] = {"num_timesteps": len(found), "similarity_scores": list(map(overlaps, people, found))}
    for side, frames in (("gt", people), ("tracker", found)):
        data[f"{side}_ids"], data[f"num_{side}_ids"] = _numbered(frames)
        data[f"num_{side}_dets"] = sum(map(len, frames))
    return data


def identity_figures(runs: Sequence[Run]) -> dict[str, float]:
    """Of all the runs together, in percent. Nothing if the labels have no ids."""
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
    figures = {name: 100 * float(np.mean(totals[name])) for name in ("HOTA", "DetA", "AssA", "IDF1")}
    return figures | {"id_switches": int(totals["IDSW"])}
