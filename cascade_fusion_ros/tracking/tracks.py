"""People and other objects, followed from frame to frame."""

import heapq
import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.view import View
from cascade_fusion_ros.tracking import association, ground, kalman, positions
from cascade_fusion_ros.tracking.camera_motion import CameraMotion
from cascade_fusion_ros.tracking.track import Track as Track

EXPIRY_S = 1.0  # after its last sighting
MAX_TRACKS = 500
# Until it has this many strong sightings of its own, a track is not predicted and ends sooner. Otherwise each false
# detection would stand in the vehicle's way for a second.
_SURE_SIGHTINGS, _UNSURE_S = 3, 0.2

_ROW = np.dtype(
    [
        ("id", np.int64),
        ("kind", np.int64),
        ("score", float),
        ("seen_s", float),
        ("sightings", np.int64),
        ("state", float, (5, 4)),
    ]
)


def weak_score(threshold: float) -> float:
    """The least score that continues a track, where `threshold` starts one."""
    return 0.4 * threshold


class Observation(NamedTuple):
    """What one frame tells."""

    boxes: Sequence[Box]  # down to the keeper's `least_score`
    time_s: float
    size: Size
    view: View | None = None
    pose: Array | None = None  # 4x4: the view's base frame in a fixed frame
    image: Array | None = None  # shows how the whole picture moves


class Tracked(NamedTuple):
    detections: list[Box]  # those that reach the threshold, with their ids
    tracks: list[Track]


def _has_area(box: Box) -> bool:
    return 0 < box.right - box.left < math.inf and 0 < box.bottom - box.top < math.inf


class TrackKeeper:
    """Follows one camera's detections. It never gives an id twice."""

    def __init__(self, settings: TrackingSettings) -> None:
        self._ids, self._settings = count(1), settings
        self.reset()

    def change(self, settings: TrackingSettings) -> None:
        """Go on with other settings, and keep the tracks."""
        self._settings = settings

    @property
    def least_score(self) -> float:
        return weak_score(self._settings.score_threshold)

    @property
    def tilt_rad(self) -> float:
        """How much further down the camera looks, against the road ahead, than its view says."""
        return 0.0

    def reset(self) -> None:
        """Forget every track."""
        self._rows, self._places = np.zeros(0, _ROW), np.zeros(0, positions.PLACE)
        self._kinds: dict[str, int] = {}
        self._motion = CameraMotion()
        self._time_s = -math.inf
        self._size: Size = (1, 1)
        self._footing: tuple[bool, bool] | None = None  # metres start afresh when what they rest on changes

    def update(self, observation: Observation) -> Tracked:
        """A box without an area has no id, nor has one beyond the best MAX_TRACKS."""
        boxes, time_s, size, view, _, image = observation
        threshold = self._settings.score_threshold
        seconds = self._advance(time_s, size, image, view)
        chosen = [index for index, box in enumerate(boxes) if _has_area(box)]
        if len(chosen) > MAX_TRACKS:
            chosen = heapq.nlargest(MAX_TRACKS, chosen, key=lambda index: boxes[index].score)
        values = np.array([value for index in chosen for value in boxes[index][1:6]], float).reshape(-1, 5)
        kinds = np.array([self._kinds.setdefault(boxes[index].name, len(self._kinds)) for index in chosen], int)
        tracks, found = self._assign(values, kinds, threshold)
        rows, values = self._rows, values.take(found, 0)
        corners, scores = values[:, :4], values[:, 4]
        rows["score"][tracks], rows["seen_s"][tracks] = scores, time_s
        if view is not None and len(tracks):
            people = np.array([class_key(name) == "person" for name in self._kinds])[rows["kind"][tracks]]
            positions.correct(self._places, tracks, ground.sight(view, corners, self._size), people, seconds, view)

        ids = {chosen[i]: number for i, number in zip(found.tolist(), rows["id"][tracks].tolist(), strict=True)}
        strong = [Box._make((*box[:6], ids.get(i))) for i, box in enumerate(boxes) if box.score >= threshold]
        return Tracked(strong, self._tracks(tracks, corners, view))

    def _advance(self, time_s: float, size: Size, image: Array | None, view: View | None) -> float:
        """Bring the tracks to this frame, and return the time since the last."""
        seconds = time_s - self._time_s
        if not 0 <= seconds <= EXPIRY_S:
            self.reset()
            seconds = 0.0
        seen_s, sure = self._rows["seen_s"], self._rows["sightings"] >= _SURE_SIGHTINGS
        alive = (time_s - seen_s <= EXPIRY_S) & (sure | (self._time_s - seen_s < _UNSURE_S))
        if len(alive) > MAX_TRACKS:
            alive[np.argsort(-seen_s, kind="stable")[MAX_TRACKS:]] = False
        if not alive.all():
            self._rows, self._places = self._rows.compress(alive), self._places.compress(alive)
        if size != self._size:
            self._rows["state"] = kalman.scaled(self._rows["state"], np.tile(np.divide(size, self._size), 2))
        footing = None if view is None else (view.base_from_camera is None, view.height_m is None)
        if footing != self._footing:
            self._places = np.zeros_like(self._places)
        self._time_s, self._size, self._footing = time_s, size, footing
        shift = None if image is None else self._motion.shift(image)
        self._rows["state"] = association.predict(self._rows["state"], seconds, shift, size)
        positions.predict(self._places, seconds)
        return seconds

    def _assign(self, values: Array, kinds: Array, threshold: float) -> tuple[Array, Array]:
        """Continue and start tracks with these corners and scores. Returns the indices of each track and its box."""
        boxes, weak, state = values[:, :4] @ association.FROM_CORNERS, values[:, 4] < threshold, self._rows["state"]
        sure, allowed = self._rows["sightings"] >= _SURE_SIGHTINGS, self._rows["kind"][:, None] == kinds
        tracks, found = association.match(state, boxes, weak, allowed, self._size)
        if (proving := ~sure[tracks]).any():
            alone = ~proving
            alone[proving] = association.stand_alone(found[proving], boxes, values[:, 4])
            self._rows["sightings"][tracks] += proving & alone & ~weak[found]
            kept = alone | ~weak[found]
            tracks, found = tracks[kept], found[kept]
        state[tracks] = association.correct(state[tracks], boxes.take(found, 0), values[found, 4:], self._size)
        unclaimed = ~weak
        unclaimed[found] = False
        if not unclaimed.any():
            return tracks, found
        new = np.flatnonzero(unclaimed)
        rows = np.zeros(len(new), _ROW)
        rows["id"], rows["kind"], rows["sightings"] = [next(self._ids) for _ in new], kinds[new], 1
        rows["state"] = association.start(boxes[new], self._size)
        self._rows = np.concatenate([self._rows, rows])
        self._places = np.concatenate([self._places, np.zeros(len(new), positions.PLACE)])
        return np.concatenate([tracks, np.arange(len(state), len(self._rows))]), np.concatenate([found, new])

    def _tracks(self, seen: Array, seen_corners: Array, view: View | None) -> list[Track]:
        rows, names = self._rows, list(self._kinds)
        corners, sighted = rows["state"][:, kalman.VALUE] @ association.TO_CORNERS, np.zeros(len(rows), bool)
        corners[seen], sighted[seen] = seen_corners, True
        columns = (
            rows["id"].tolist(),
            [names[kind] for kind in rows["kind"].tolist()],
            rows["score"].tolist(),
            *corners.T.tolist(),
            sighted.tolist(),
            (self._time_s - rows["seen_s"]).tolist(),
        )
        metres = [()] * len(rows) if view is None else positions.describe(self._places, view)
        shown = (sighted | (rows["sightings"] >= _SURE_SIGHTINGS)).tolist()
        fields = zip(zip(*columns, strict=True), metres, shown, strict=True)
        return [Track(*pixels, *place) for pixels, place, show in fields if show]
