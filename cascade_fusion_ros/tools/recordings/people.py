"""The tracks of a recording: when each was detected, and how near it came."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from cascade_fusion_ros.base.boxes import class_key, is_person_class
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tools.recordings.replay import Replay, Replayed
from cascade_fusion_ros.tracking.track import Track


class TrackSummary(NamedTuple):
    """One track, over the frames in which it was detected. Times are in seconds from the recording's first frame."""

    id: int
    name: str
    first_s: float
    last_s: float
    nearest_s: float  # without a distance, the time at which its box was tallest
    distance_m: float = math.inf  # at that time
    height: float = 0.0  # of its box at that time, as a fraction of the image's height
    time_to_collision_s: float = math.inf  # the least
    most_urgent_s: float = math.inf  # the time of that least value

    @property
    def is_person(self) -> bool:
        return is_person_class(self.name)


def metric_values(track: Track, result: Result) -> tuple[float, float]:
    """The track's distance and time to collision. Both are infinite unless its position in the base frame is known."""
    if not result.in_base_frame or track.distance is None:
        return math.inf, math.inf
    return track.distance, track.time_to_collision_s


class People:
    """Collects a `TrackSummary` of every track. Predictions are left out, since nobody was seen where they lie."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self.tracks: dict[int, TrackSummary] = {}
        self._lidar_tracks: set[int] = set()

    def add(self, replayed: Replayed) -> None:
        result, time_s = replayed.result, self._replay.seconds_at(replayed.log_ns)
        if result.fused is None or not result.for_planner:
            return
        for track in (track for track in result.tracks or () if track.sighted):
            known = self.tracks.get(track.id) or TrackSummary(track.id, track.name, time_s, time_s, time_s)
            distance_m, time_to_collision_s = metric_values(track, result)
            height = (track.bottom - track.top) / result.fused.shape[0]
            if (distance_m, -height) < (known.distance_m, -known.height):
                known = known._replace(nearest_s=time_s, distance_m=distance_m, height=height)
            if time_to_collision_s < known.time_to_collision_s:
                known = known._replace(time_to_collision_s=time_to_collision_s, most_urgent_s=time_s)
            self.tracks[track.id] = known._replace(last_s=time_s)
            if track.range_source == "lidar":
                self._lidar_tracks.add(track.id)

    @property
    def persons(self) -> list[TrackSummary]:
        return [track for track in self.tracks.values() if track.is_person]

    def rows(self) -> Iterator[tuple[str, str]]:
        """Lines for the summary. It counts people only if the detector has searched for them."""
        if not (perception := self._replay.stages.perception):
            return
        if topic := self._replay.source.points_topic:
            ranged = f"{len(self._lidar_tracks)} of {len(self.tracks)} tracks"
            yield "lidar", f"{self._replay.stages.lidar.scans} scans from {topic} gave the range of {ranged}"
        if "person" in map(class_key, perception.detector.classes):
            yield "people", f"{len(self.persons)} tracked"
        if others := Counter(track.name for track in self.tracks.values() if not track.is_person):
            yield "others", ", ".join(f"{count} {name}" for name, count in others.items())
        closest = min(self.persons, key=lambda track: track.distance_m, default=None)
        if closest and math.isfinite(closest.distance_m):
            yield "closest", f"{closest.distance_m:.1f} m: #{closest.id} at {closest.nearest_s:.1f} s"
        urgent = min(self.persons, key=lambda track: track.time_to_collision_s, default=None)
        if urgent and math.isfinite(least_s := urgent.time_to_collision_s):
            yield "urgent", f"{least_s:.1f} s to collision: #{urgent.id} at {urgent.most_urgent_s:.1f} s"
