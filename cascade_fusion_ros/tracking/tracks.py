"""People and other objects, followed from frame to frame."""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.view import View
from cascade_fusion_ros.tracking import association, box_filter, evidence
from cascade_fusion_ros.tracking.association import Sightings
from cascade_fusion_ros.tracking.camera_motion import CameraMotion
from cascade_fusion_ros.tracking.mask import Mask
from cascade_fusion_ros.tracking.metres import BODY, Metres
from cascade_fusion_ros.tracking.track import Track as Track

EXPIRY_S = 1.0  # after its last sighting, no track is reported for longer
MAX_TRACKS = 500
_REMEMBERED_S = 1.0  # someone who was once confirmed gets their id back if they return within this time
_UNPROVEN_S = 0.2  # the same for the others
_BELIEVED = 0.9
_LARGEST_PX = 1e6

_TRACK = np.dtype(
    [
        ("id", np.int64),
        ("kind", np.int64),
        ("score", float),
        ("seen_s", float),
        ("evidence", float),
        ("proven", bool),  # it has been believed at some time
        ("sighting", np.int64),  # its index in this frame, or -1
        ("box", box_filter.BOX),
        ("body", BODY),
    ],
    align=True,
)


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
    tracks: list[Track]  # those that are confirmed


class TrackKeeper:
    """Follows one camera's detections. It never gives an id twice."""

    def __init__(self, settings: TrackingSettings) -> None:
        self._ids, self._settings, self._mask = count(1), settings, Mask(settings.mask)
        self.reset()

    def change(self, settings: TrackingSettings) -> None:
        """Go on with other settings, and keep the tracks. If they are refused, nothing changes."""
        if settings.mask != self._settings.mask:
            self._mask = Mask(settings.mask)
        self._settings = settings

    @property
    def least_score(self) -> float:
        return evidence.weak_score(self._settings.score_threshold)

    @property
    def tilt_rad(self) -> float:
        """How much further down the camera looks, against the road ahead, than its view says."""
        return self._metres.tilt_rad

    def reset(self) -> None:
        """Forget every track."""
        self._tracks = np.zeros(0, _TRACK)
        self._kinds: dict[str, int] = {}
        self._camera_motion, self._metres = CameraMotion(), Metres()
        self._time_s = -math.inf
        self._size: Size = (1, 1)

    def update(self, observation: Observation) -> Tracked:
        """A box without an area has no id, nor has one beyond the best MAX_TRACKS."""
        seconds = observation.time_s - self._time_s
        if not 0 <= seconds <= EXPIRY_S:
            self.reset()
            seconds = 0.0
        boxes, sources, sightings = self._read(observation)
        self._predict(observation, seconds)
        second_boxes = self._associate(sightings)
        self._correct(sightings, second_boxes, seconds)
        self._prune()
        self._spawn(sightings, second_boxes)
        self._place(sightings, seconds)
        return Tracked(self._detections(boxes, sources), self._confirmed(boxes, sources, seconds))

    def _read(self, observation: Observation) -> tuple[list[Box], Array, Sightings]:
        """The boxes outside the mask, the indices of those among them that can be tracked, and these as sightings."""
        boxes, threshold = list(observation.boxes), self._settings.score_threshold
        rows = np.array([box[1:6] for box in boxes], float).reshape(-1, 5)
        rows[~(np.abs(rows) < _LARGEST_PX).all(1)] = 0
        if (own := self._mask.holds(rows[:, :4] / (*observation.size, *observation.size))).any():
            boxes, rows = [box for box, dropped in zip(boxes, own.tolist(), strict=True) if not dropped], rows[~own]
        values, scores = rows[:, :4] @ box_filter.FROM_CORNERS, rows[:, 4]
        sources = np.flatnonzero((np.minimum(values[:, 2], values[:, 3]) > 1e-3) & (scores >= self.least_score))
        if len(sources) > MAX_TRACKS:
            sources = sources[np.argsort(-scores[sources], kind="stable")[:MAX_TRACKS]]
        kinds = np.array([self._kinds.setdefault(boxes[i].name, len(self._kinds)) for i in sources.tolist()], int)
        scores = scores[sources]
        clarities = evidence.clarity(scores, threshold)
        return boxes, sources, Sightings(values[sources], scores, clarities, kinds, scores < threshold)

    def _predict(self, observation: Observation, seconds: float) -> None:
        boxes, bodies, view, size = self._tracks["box"], self._tracks["body"], observation.view, observation.size
        if size != self._size:
            box_filter.resize(boxes, self._size, size)
        if view is not None and view.camera.size != size:
            view = view._replace(camera=view.camera.resized(size))
        self._time_s, self._size = observation.time_s, size
        shift = None if observation.image is None else self._camera_motion.shift(observation.image)
        self._metres.predict(bodies, view, observation.pose, seconds)
        box_filter.predict(boxes, seconds, self._metres.drift(bodies, boxes["value"][:, :2], shift), size)

    def _associate(self, sightings: Sightings) -> Array:
        """Give each track its sighting. Returns which sightings are only a second box on someone."""
        tracks = self._tracks
        probabilities = evidence.probability(tracks["evidence"])
        tracks["sighting"] = association.match(tracks["box"], tracks["kind"], probabilities, sightings, self._size)
        believed = np.zeros(len(sightings.scores), bool)
        believed[tracks["sighting"][(tracks["sighting"] >= 0) & (probabilities >= _BELIEVED)]] = True
        return association.second_boxes(sightings, believed)

    def _correct(self, sightings: Sightings, second_boxes: Array, seconds: float) -> None:
        tracks, sighted = self._tracks, self._tracks["sighting"] >= 0
        found, clarities = tracks["sighting"][sighted], np.zeros(len(tracks))
        clarities[sighted] = sightings.clarities[found]
        box_filter.correct(tracks["box"], self._values(sightings), clarities, self._size)
        clarities[sighted] *= ~second_boxes[found]
        tracks["evidence"] = evidence.after(tracks["evidence"], clarities, seconds)
        tracks["proven"] |= evidence.probability(tracks["evidence"]) >= _BELIEVED
        tracks["score"][sighted], tracks["seen_s"][sighted] = sightings.scores[found], self._time_s

    def _prune(self) -> None:
        unseen_s = self._time_s - self._tracks["seen_s"]
        alive = unseen_s <= np.where(self._tracks["proven"], _REMEMBERED_S, _UNPROVEN_S)
        if len(alive) > MAX_TRACKS:
            alive[np.lexsort((self._tracks["sighting"] < 0, unseen_s))[MAX_TRACKS:]] = False
        if not alive.all():
            self._tracks = self._tracks.compress(alive)

    def _spawn(self, sightings: Sightings, second_boxes: Array) -> None:
        unclaimed, claimed = ~sightings.weak, self._tracks["sighting"]
        unclaimed[claimed[claimed >= 0]] = False
        if not len(found := np.flatnonzero(unclaimed)):
            return
        new, names = np.zeros(len(found), _TRACK), list(self._kinds)
        new["id"], new["kind"], new["sighting"] = [next(self._ids) for _ in found], sightings.kinds[found], found
        new["score"], new["seen_s"] = sightings.scores[found], self._time_s
        new["evidence"] = evidence.first(np.where(second_boxes, 0.15, sightings.clarities)[found])
        box_filter.start(new["box"], sightings.values[found], self._size)
        self._metres.start(new["body"], [class_key(names[kind]) == "person" for kind in new["kind"].tolist()])
        self._tracks = np.concatenate([self._tracks, new], dtype=_TRACK)

    def _place(self, sightings: Sightings, seconds: float) -> None:
        tracks = self._tracks
        sighted = tracks["sighting"] >= 0
        self._metres.correct(tracks["body"], self._values(sightings), sighted, tracks["proven"], self._mask, seconds)

    def _values(self, sightings: Sightings) -> Array:
        """Each track's sighting, or else its predicted box."""
        values, found = self._tracks["box"]["value"].copy(), self._tracks["sighting"]
        values[found >= 0] = sightings.values[found[found >= 0]]
        return values

    def _detections(self, boxes: list[Box], sources: Array) -> list[Box]:
        sighted = self._tracks["sighting"] >= 0
        ids = dict(
            zip(sources[self._tracks["sighting"][sighted]].tolist(), self._tracks["id"][sighted].tolist(), strict=True)
        )
        threshold = self._settings.score_threshold
        return [Box(*box[:6], ids.get(index)) for index, box in enumerate(boxes) if box.score >= threshold]

    def _confirmed(self, boxes: list[Box], sources: Array, seconds: float) -> list[Track]:
        tracks, settings = self._tracks, self._settings
        probabilities, unseen_s = evidence.probability(tracks["evidence"]), self._time_s - tracks["seen_s"]
        useful = (tracks["sighting"] >= 0) | (
            tracks["proven"] & (unseen_s <= EXPIRY_S) & ~box_filter.is_vague(tracks["box"])
        )
        shown = useful & (probabilities >= settings.track_probability)
        tracks, probabilities, unseen_s = tracks.compress(shown), probabilities[shown], unseen_s[shown]
        metres = self._metres.describe(tracks["body"], unseen_s, settings.vehicle_width_m, seconds)
        predicted, names = (tracks["box"]["value"] @ box_filter.TO_CORNERS).tolist(), list(self._kinds)
        out = []
        rows = zip(
            tracks[["id", "kind", "score", "sighting"]].tolist(),
            predicted,
            unseen_s.tolist(),
            probabilities.tolist(),
            metres,
            strict=True,
        )
        for (number, kind, score, sighting), corners, unseen, probability, place in rows:
            if sighting >= 0 and not _SMOOTH:
                corners = boxes[sources[sighting]][1:5]
            out.append(
                Track(number, names[kind], score, *corners, sighting >= 0, unseen, probability=probability, **place)
            )
        return out


_SMOOTH = 1
