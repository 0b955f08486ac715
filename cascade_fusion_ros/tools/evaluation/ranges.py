"""Tracks' ranges and velocities, against where people truly were."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tools.datasets.drive_labels import TruePosition
from cascade_fusion_ros.tools.evaluation.runs import SAME_BOX, Run, best_pairs, overlaps
from cascade_fusion_ros.tracking.track import Track

NEAR_M = 10
_NINETY_FIVE = -2 * math.log(0.05)  # of a chi-square in two dimensions
_SAME_BEARING_RAD = math.radians(10)
_RATE_OVER_S = 0.25  # to either side, so that a measurement's jitter does not pass for speed
_UNKNOWN = np.full(3, np.nan)


class Match(NamedTuple):
    """A sighting of someone whose place is known. Their true velocities are NaN where they cannot be told."""

    place: TruePosition
    track: Track
    velocity: Array
    ground_velocity: Array


def _pairs(places: Sequence[TruePosition], tracks: Sequence[Track]) -> list[tuple[int, int]]:
    """By box, or else by bearing: the range is on trial, so it may only choose between people in one direction."""
    boxes = [place.box for place in places if place.box]
    if len(boxes) == len(places):
        return best_pairs(overlaps(boxes, [track.box for track in tracks]), SAME_BOX)
    true = np.array([complex(place.x, place.y) for place in places])[:, None]
    found = np.array([complex(*track.position[:2]) for track in tracks if track.position is not None])
    in_line = np.abs(np.angle(found * true.conj())) <= _SAME_BEARING_RAD
    return best_pairs(in_line / (1 + np.abs(found - true)), 1e-9)


def _rate(times_s: Array, points: Array, index: int) -> Array:
    """From the places around one, which must have a neighbour on each side."""
    if not 0 < index < len(points) - 1:
        return _UNKNOWN
    first, after = np.searchsorted(times_s, times_s[index] + np.array([-_RATE_OVER_S, _RATE_OVER_S]))
    first, last = min(first, index - 1), max(after - 1, index + 1)
    seconds = times_s[last] - times_s[first]
    return (points[last, :3] - points[first, :3]) / seconds if seconds > 0 else _UNKNOWN


def _true_velocities(run: Run) -> dict[TruePosition, tuple[Array, Array]]:
    paths = defaultdict(list)
    for place in sorted(run.labels.places, key=lambda place: place.frame):
        if place.id is not None:
            paths[place.id].append(place)
    velocities = {}
    for path in paths.values():
        times_s = np.array([run.times_s[place.frame] for place in path])
        points = np.array([(place.x, place.y, 0, 1) for place in path])
        known = [run.poses[place.frame] if run.poses else None for place in path]
        poses = np.array([np.full((4, 4), np.nan) if pose is None else pose for pose in known])
        fixed = np.einsum("nij,nj->ni", poses, points)
        for index, place in enumerate(path):
            over_ground = poses[index, :3, :3].T @ _rate(times_s, fixed, index)
            velocities[place] = _rate(times_s, points, index), over_ground
    return velocities


def matches(run: Run) -> Iterator[Match]:
    velocities, frames = _true_velocities(run), defaultdict(list)
    for place in run.labels.places:
        frames[place.frame].append(place)
    for frame, places in frames.items():
        tracks = [track for track in run.tracks[frame] if track.sighted and track.position is not None]
        for true, found in _pairs(places, tracks):
            yield Match(places[true], tracks[found], *velocities.get(places[true], (_UNKNOWN, _UNKNOWN)))


def _in_ellipse(match: Match) -> bool:
    position, covariance = match.track.position, match.track.position_covariance
    assert position is not None
    assert covariance is not None
    error = position[:2] - (match.place.x, match.place.y)
    return bool(error @ np.linalg.solve(covariance[:2, :2], error) <= _NINETY_FIVE)


def range_figures(runs: Sequence[Run]) -> dict[str, float]:
    """Of all the runs together. Shares are in percent. Nothing if no place is known."""
    if not (places := sum(len(run.labels.places) for run in runs)):
        return {}
    found = [match for run in runs for match in matches(run)]
    true = np.array([math.hypot(match.place.x, match.place.y) for match in found])
    errors, near = np.array([match.track.distance for match in found]) / true - 1, true < NEAR_M
    shares = {
        "range_within_10": np.abs(errors) <= 0.1,
        "near_range_within_10": np.abs(errors[near]) <= 0.1,
        "near_range_too_far": errors[near] > 0.2,
        "in_ellipse": np.array([_in_ellipse(match) for match in found]),
    }
    figures: dict[str, float] = {"places": places, "ranges": len(found), "near_ranges": int(near.sum())}
    figures |= {name: 100 * float(holds.mean()) for name, holds in shares.items() if len(holds)}
    for name in ("velocity", "ground_velocity"):
        pairs = [(getattr(match, name), getattr(match.track, name)) for match in found]
        if misses := [math.dist(a[:2], b[:2]) for a, b in pairs if b is not None and np.isfinite(a).all()]:
            figures[f"{name}_error"], figures[f"{name}_error_90"] = np.percentile(misses, [50, 90]).tolist()
    return figures
