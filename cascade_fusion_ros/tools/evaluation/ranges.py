"""The errors of tracks' ranges and velocities, against people's true positions."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.datasets.drive_labels import TruePosition
from cascade_fusion_ros.tools.evaluation.runs import MATCH_IOU, Run, best_matches, overlaps
from cascade_fusion_ros.tracking.track import Track

NEAR_M = 10
_CHI_SQUARE_95 = -2 * math.log(0.05)  # with two degrees of freedom
_SAME_BEARING_RAD = math.radians(10)
_RATE_OVER_S = 0.25  # to either side, so that a measurement's jitter does not pass for speed
_UNKNOWN = np.full(3, np.nan)


class Match(NamedTuple):
    """A detected track and its true position. The true velocities are NaN where they are unknown."""

    truth: TruePosition
    track: Track
    velocity: Array
    ground_velocity: Array


def _associate(positions: Sequence[TruePosition], tracks: Sequence[Track]) -> list[tuple[int, int]]:
    """By box, or else by bearing: the range is being tested, so it only decides between people on one bearing."""
    boxes = [truth.box for truth in positions if truth.box]
    if len(boxes) == len(positions):
        return best_matches(overlaps(boxes, [track.box for track in tracks]), MATCH_IOU)
    true = np.array([complex(truth.x, truth.y) for truth in positions])[:, None]
    found = np.array([complex(*track.position[:2]) for track in tracks if track.position is not None])
    in_line = np.abs(np.angle(found * true.conj())) <= _SAME_BEARING_RAD
    return best_matches(in_line / (1 + np.abs(found - true)), 1e-9)


def _rate(times_s: Array, points: Array, index: int) -> Array:
    """The velocity at one position, by a central difference. It needs a neighbour on each side."""
    if not 0 < index < len(points) - 1:
        return _UNKNOWN
    first, after = np.searchsorted(times_s, times_s[index] + np.array([-_RATE_OVER_S, _RATE_OVER_S]))
    first, last = min(first, index - 1), max(after - 1, index + 1)
    seconds = times_s[last] - times_s[first]
    return (points[last, :3] - points[first, :3]) / seconds if seconds > 0 else _UNKNOWN


def _true_velocities(run: Run) -> dict[TruePosition, tuple[Array, Array]]:
    paths = defaultdict(list)
    for truth in sorted(run.labels.positions, key=lambda truth: truth.frame):
        if truth.id is not None:
            paths[truth.id].append(truth)
    velocities = {}
    for path in paths.values():
        times_s = np.array([run.times_s[truth.frame] for truth in path])
        points = np.array([(truth.x, truth.y, 0, 1) for truth in path])
        known = [run.poses[truth.frame] if run.poses else None for truth in path]
        poses = np.array([np.full((4, 4), np.nan) if pose is None else pose for pose in known])
        fixed = np.einsum("nij,nj->ni", poses, points)
        for index, truth in enumerate(path):
            over_ground = poses[index, :3, :3].T @ _rate(times_s, fixed, index)
            velocities[truth] = _rate(times_s, points, index), over_ground
    return velocities


def matches(run: Run) -> Iterator[Match]:
    velocities, frames = _true_velocities(run), defaultdict(list)
    for truth in run.labels.positions:
        frames[truth.frame].append(truth)
    for frame, positions in frames.items():
        tracks = [track for track in run.tracks[frame] if track.sighted and track.position is not None]
        for true, found in _associate(positions, tracks):
            yield Match(positions[true], tracks[found], *velocities.get(positions[true], (_UNKNOWN, _UNKNOWN)))


def _in_ellipse(match: Match) -> bool:
    position, covariance = match.track.position, match.track.position_covariance
    assert position is not None
    assert covariance is not None
    error = position[:2] - (match.truth.x, match.truth.y)
    return bool(error @ np.linalg.solve(covariance[:2, :2], error) <= _CHI_SQUARE_95)


def measure_ranges(runs: Sequence[Run]) -> dict[str, float]:
    """The metrics of all the runs together, with fractions in percent. They are empty without true positions."""
    if not (positions := sum(len(run.labels.positions) for run in runs)):
        return {}
    found = [match for run in runs for match in matches(run)]
    true = np.array([math.hypot(match.truth.x, match.truth.y) for match in found])
    errors, near = np.array([match.track.distance for match in found]) / true - 1, true < NEAR_M
    fractions = {
        "range_within_10": np.abs(errors) <= 0.1,
        "near_range_within_10": np.abs(errors[near]) <= 0.1,
        "near_range_too_far": errors[near] > 0.2,
        "in_ellipse": np.array([_in_ellipse(match) for match in found]),
    }
    metrics: dict[str, float] = {"places": positions, "ranges": len(found), "near_ranges": int(near.sum())}
    metrics |= {name: 100 * float(holds.mean()) for name, holds in fractions.items() if len(holds)}
    for name in ("velocity", "ground_velocity"):
        pairs = [(getattr(match, name), getattr(match.track, name)) for match in found]
        if differences := [math.dist(a[:2], b[:2]) for a, b in pairs if b is not None and np.isfinite(a).all()]:
            metrics[f"{name}_error"], metrics[f"{name}_error_90"] = np.percentile(differences, [50, 90]).tolist()
    return metrics
