"""Grouping a bag's tracks into encounters, and ranking them by urgency.

Two tracks are neighbours if they were measured close together in time and position. The most urgent track that is
left starts an encounter, and takes in its neighbours, their neighbours and so on, as long as they were present within
a few seconds of its most urgent moment. That limit keeps a drive along a busy street from becoming one encounter.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cascade_fusion_ros.tools.survey.track_table import Measurement

URGENT_S = 4.0  # with a longer time to collision, the distance ranks a track
_MAX_GAP_S = 2.5  # between the measurements of two neighbours
_MAX_SEPARATION_M = 5.0
_MAX_SEPARATION_HEIGHTS = 3.0  # the same without positions in metres, in box heights
_MAX_HEIGHT_RATIO = 1.7  # without positions in metres, boxes that differ more are at different ranges
_MAX_REACH_S = 10.0  # from an encounter's most urgent moment to any of its tracks
_COMPARE_S = 0.5  # each track is compared with the others this often

TrackEntry = dict[str, Any]  # one of `people` or `others` in summary.json


def urgency(time_to_collision_s: float | None, distance_m: float | None, height: float) -> tuple[float, float, float]:
    """A sort key that puts the most urgent first: by time to collision, then by distance, then by the box's height."""
    if time_to_collision_s is None or time_to_collision_s >= URGENT_S:
        time_to_collision_s = math.inf
    return time_to_collision_s, math.inf if distance_m is None else distance_m, -height


def track_urgency(track: TrackEntry) -> tuple[float, float, float]:
    return urgency(track["time_to_collision_s"], track["distance_m"], track["height"])


def find_encounters(tracks: Sequence[TrackEntry], frames: Iterable[Sequence[Measurement]]) -> list[list[int]]:
    """The track ids of each encounter. Encounters, and the ids within each, have the most urgent first."""
    neighbours, encounters = _neighbours(frames), []
    remaining = {track["id"]: track for track in sorted(tracks, key=track_urgency)}
    rank = {track_id: index for index, track_id in enumerate(remaining)}
    for first_id in rank:
        if (first := remaining.pop(first_id, None)) is None:
            continue
        members, moment_s = [first_id], first["moment"]["time_s"]
        for member in members:  # a breadth-first search, in which the list grows
            for other in neighbours[member]:
                track = remaining.get(other)
                if track and track["first_s"] - _MAX_REACH_S <= moment_s <= track["last_s"] + _MAX_REACH_S:
                    members.append(remaining.pop(other)["id"])
        encounters.append(sorted(members, key=rank.__getitem__))
    return encounters


def _neighbours(frames: Iterable[Sequence[Measurement]]) -> Mapping[int, set[int]]:
    """Compare each track with the latest measurement of every other recent track."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    latest: dict[int, Measurement] = {}
    compared_s: dict[int, float] = {}
    for frame in frames:
        time_s = frame[0].time_s
        latest = {x.id: x for x in (*latest.values(), *frame) if time_s - x.time_s <= _MAX_GAP_S}
        for new in (x for x in frame if time_s - compared_s.get(x.id, -math.inf) >= _COMPARE_S):
            compared_s[new.id] = time_s
            for old in (x for x in latest.values() if _are_close(x, new)):
                neighbours[new.id].add(old.id)
                neighbours[old.id].add(new.id)
    return neighbours


def _are_close(old: Measurement, new: Measurement) -> bool:
    if old.position is not None and new.position is not None:
        # The base frame moves with the vehicle, so the older position is predicted to the newer time.
        return abs(old.position + old.velocity * (new.time_s - old.time_s) - new.position) <= _MAX_SEPARATION_M
    shorter, taller = sorted(x.box.bottom - x.box.top for x in (old, new))
    separation = math.dist(*(((x.box.left + x.box.right) / 2, x.box.bottom) for x in (old, new)))
    return taller <= _MAX_HEIGHT_RATIO * shorter and separation <= _MAX_SEPARATION_HEIGHTS * taller
