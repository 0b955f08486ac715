"""Scores tracks against the synthetic drive's truth.

As a script it prints the figures of docs/tracks.md: python test/tracking/track_scoring.py yolov5n.pt
"""

import sys
from functools import cache

import motmetrics
import numpy as np
from pycocotools import mask

from cascade_fusion_ros import Pipeline
from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.recordings.synthetic import FPS, FRAMES, drive_view, night_drive, people_in
from cascade_fusion_ros.tracking.tracks import Tracker, weak_score

THRESHOLD = 0.25
NINETY_FIVE = -2 * np.log(0.05)  # of a chi-square in two dimensions


@cache
def truth():
    return [people_in(frame) for frame in range(FRAMES)]


def jittered(seed):
    """Like `detected`, with the true boxes of those half in sight. One in ten is missed, and one in ten is weak."""
    rng = np.random.default_rng(seed)
    for frame, (people, (visible, _)) in enumerate(zip(truth(), night_drive(FRAMES), strict=True)):
        boxes = []
        for person in people:
            height, luck = person.box.bottom - person.box.top, rng.random()
            corners = np.clip(person.box[1:5] + rng.normal(0, np.hypot(0.5, 0.025 * height), 4), 0, (640, 480) * 2)
            if person.shown >= 0.5 and height >= 15 and luck > 0.1:
                boxes.append(Box("person", *corners.tolist(), 0.15 if luck < 0.2 else 0.8))
        yield frame, boxes, visible


def detected(weights, every=1):
    """The number, the detector's boxes and the fused picture of each frame."""
    pipeline = Pipeline(weights, device="cpu")
    for frame in range(0, FRAMES, every):
        result = pipeline.fuse(*next(night_drive(1, start=frame)), frame / FPS, enhanced=True)
        yield frame, pipeline.perception.detector.find(result.pictures, weak_score(THRESHOLD)), result.fused


def follow(frames, view=None):
    tracker, view = Tracker(), view or drive_view()
    return {frame: tracker.update(boxes, frame / FPS, image, view, THRESHOLD)[1] for frame, boxes, image in frames}


def _inside(error, covariance):
    return error[:2] @ np.linalg.solve(covariance[:2, :2], error[:2]) <= NINETY_FIVE


def pairs(results):
    """The evaluator's events, and (frame, person, track) of each match.

    As in the MOT benchmarks, those who are under half in sight or beyond 40 m count neither for nor against.
    """
    events, matched = motmetrics.MOTAccumulator(), []
    for frame, tracks in results.items():
        people, tracks = truth()[frame], [track for track in tracks if track.sighted]
        boxes = [np.reshape([item.box.xywh for item in items], (-1, 4)) for items in (people, tracks)]
        overlap = np.reshape(mask.iou(*boxes, [0] * len(tracks)), (len(people), len(tracks)))
        costs = np.where(overlap >= 0.5, 1 - overlap, np.nan)
        counted, kept = (
            np.array([p.shown >= 0.5 and p.distance <= 40 for p in people], bool),
            np.ones(len(tracks), bool),
        )
        # The box round someone a few pixels wide is too loose to match, but it is no false detection.
        covered = np.reshape(mask.iou(*boxes, [1] * len(tracks)), overlap.shape)
        kept &= ~(covered[~counted] >= 0.25).any(0)
        for person, track in zip(*motmetrics.lap.linear_sum_assignment(costs), strict=True):
            kept[track] = counted[person]
            matched += [(frame, people[person], tracks[track])] * int(counted[person])
        ids = np.array([person.box.id for person in people]), np.array([track.id for track in tracks])
        events.update(ids[0][counted], ids[1][kept], costs[counted][:, kept], frame)
    return events, matched


def score(results):
    events, matched = pairs(results)
    summary = motmetrics.metrics.create().compute(events, metrics=["idf1", "num_switches", "recall"]).iloc[0]
    ranged = [(person, track) for _, person, track in matched if person.distance >= 5]
    errors = np.array([abs(track.distance / person.distance - 1) for person, track in ranged])
    child = np.array([person.height < 1.4 for person, _ in ranged])
    return summary.to_dict() | {
        "within_10": np.mean(errors <= 0.1),
        "adults_within_10": np.mean(errors[~child] <= 0.1),
        "children_within_10": np.mean(errors[child] <= 0.1),
        "median_error": np.median(errors),
        "worst_error": errors.max(),
        "in_ellipse": np.mean([_inside(t.position - p.position, t.position_covariance) for p, t in ranged]),
        "velocity_in_ellipse": np.mean([_inside(t.velocity - p.velocity, t.velocity_covariance) for p, t in ranged]),
        "velocity_error": np.median([np.hypot(*(t.velocity - p.velocity)[:2]) for p, t in ranged]),
    }


if __name__ == "__main__":
    for name, frames in {"jittered true boxes": jittered(0), "the detector": detected(sys.argv[1])}.items():
        print(name, {key: round(float(value), 3) for key, value in score(follow(frames)).items()})
