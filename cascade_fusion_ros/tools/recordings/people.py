"""Who was seen in a recording, and how near they came."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cascade_fusion_ros.base.boxes import class_key
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tools.recordings.replay import Replay, Replayed
from cascade_fusion_ros.tracking.track import Track


class Encounter(NamedTuple):
    """One track, over the frames in which it was sighted. Times are seconds from the recording's first frame."""

    id: int
    name: str
    first_s: float
    last_s: float
    nearest_s: float  # without metres, when it stood tallest in the picture
    distance_m: float = math.inf  # at that time
    height: float = 0.0  # likewise, as a share of the picture's
    time_to_collision_s: float = math.inf  # the least
    most_urgent_s: float = math.inf  # when that was

    @property
    def is_person(self) -> bool:
        return class_key(self.name) == "person"


class People:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self.encounters: dict[int, Encounter] = {}

    def watching(self, results: Iterable[Replayed]) -> Iterator[Replayed]:
        for replayed in results:
            self.add(replayed)
            yield replayed

    def add(self, replayed: Replayed) -> list[Track]:
        """The tracks that are nearer now than ever before."""
        result, time_s = replayed.result, self._replay.seconds_at(replayed.log_ns)
        return [track for track in result.tracks or () if track.sighted and self._meet(track, result, time_s)]

    def _meet(self, track: Track, result: Result, time_s: float) -> bool:
        assert result.fused is not None
        known = self.encounters.get(track.id) or Encounter(track.id, track.name, time_s, time_s, time_s)
        distance_m = track.distance if result.placed and track.distance is not None else math.inf
        height = (track.bottom - track.top) / result.fused.shape[0]
        is_nearer = track.id not in self.encounters or (distance_m, -height) < (known.distance_m, -known.height)
        if is_nearer:
            known = known._replace(nearest_s=time_s, distance_m=distance_m, height=height)
        if track.time_to_collision_s < known.time_to_collision_s:
            known = known._replace(time_to_collision_s=track.time_to_collision_s, most_urgent_s=time_s)
        self.encounters[track.id] = known._replace(last_s=time_s)
        return is_nearer

    @property
    def persons(self) -> list[Encounter]:
        return [x for x in self.encounters.values() if x.is_person]

    def rows(self) -> Iterator[tuple[str, str]]:
        """For the summary. A detector that does not look for people has not shown that there are none."""
        if not (perception := self._replay.stages.perception):
            return
        if "person" in map(class_key, perception.detector.classes):
            yield "people", f"{len(self.persons)} tracked"
        if others := Counter(x.name for x in self.encounters.values() if not x.is_person):
            yield "others", ", ".join(f"{count} {name}" for name, count in others.items())
        for x in sorted(self.persons, key=lambda x: x.distance_m)[:1]:
            if math.isfinite(x.distance_m):
                yield "closest", f"{x.distance_m:.1f} m: #{x.id} at {x.nearest_s:.1f} s"
        for x in sorted(self.persons, key=lambda x: x.time_to_collision_s)[:1]:
            if math.isfinite(x.time_to_collision_s):
                yield "urgent", f"{x.time_to_collision_s:.1f} s to collision: #{x.id} at {x.most_urgent_s:.1f} s"
