"""People and other objects, followed from frame to frame."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.view import CameraView, camera_pose
from cascade_fusion_ros.tracking import association, box_filter, existence
from cascade_fusion_ros.tracking.association import Measurements
from cascade_fusion_ros.tracking.box_filter import ImageGeometry
from cascade_fusion_ros.tracking.camera_motion import CameraMotion
from cascade_fusion_ros.tracking.kinematics import Kinematics
from cascade_fusion_ros.tracking.mask import Mask
from cascade_fusion_ros.tracking.range_estimator import BODY, RangeEstimator
from cascade_fusion_ros.tracking.track import Track as Track

EXPIRY_S = 1.0  # after its last sighting
MAX_TRACKS = 500
_UNPROVEN_S = 0.3  # a track that has never been believed expires sooner
_BELIEVED = 0.9  # `track_probability` only chooses what is reported, so that it changes no id
_SMALLEST_PX, _LARGEST_PX = 1e-3, 1e6
_NOWHERE = Kinematics()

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
    view: CameraView | None = None
    pose: Array | None = None  # 4x4: the view's base frame in a fixed frame
    image: Array | None = None  # shows how the whole picture moves


class Tracked(NamedTuple):
    detections: list[Box]  # those that reach the threshold, with their ids
    tracks: list[Track]  # those that are confirmed


class TrackManager:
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
    def min_score(self) -> float:
        return existence.weak_score(self._settings.score_threshold)

    @property
    def tilt_rad(self) -> float:
        """How much further down the camera looks, against the road ahead, than its view says."""
        return self._metres.tilt_rad

    def reset(self) -> None:
        """Forget every track."""
        self._tracks = np.zeros(0, _TRACK)
        self._kinds: dict[str, int] = {}
        self._camera_motion, self._metres = CameraMotion(), RangeEstimator()
        self._time_s = -math.inf
        self._picture = ImageGeometry((1, 1))

    def update(self, observation: Observation) -> Tracked:
        """A box without an area has no id, nor has one beyond the best MAX_TRACKS."""
        seconds = float(observation.time_s) - self._time_s
        if not 0 <= seconds <= EXPIRY_S:
            self.reset()
            seconds = 0.0
        boxes, sightings = self._read(observation)
        self._predict(observation, seconds)
        support = self._associate(sightings)
        self._correct(sightings, support, seconds)
        self._prune()
        self._spawn(sightings, support)
        tracks = self._tracks
        self._metres.correct(tracks["body"], *self._sighted(sightings), tracks["proven"], self._mask)
        return Tracked(self._detections(boxes, sightings), self._confirmed())

    def _read(self, observation: Observation) -> tuple[list[Box], Measurements]:
        """The boxes outside the mask, and those among them that can be tracked."""
        boxes, threshold = list(observation.boxes), self._settings.score_threshold
        rows = np.array([(box.left, box.top, box.right, box.bottom, box.score) for box in boxes], float).reshape(-1, 5)
        rows[~(np.abs(rows) < _LARGEST_PX).all(1)] = 0
        if (own := self._mask.holds(rows[:, :4] / (*observation.size, *observation.size))).any():
            boxes, rows = list(compress(boxes, ~own)), rows[~own]
        values, scores = rows[:, :4] @ box_filter.FROM_CORNERS, rows[:, 4]
        indices = np.flatnonzero((values[:, 2:].min(1) > _SMALLEST_PX) & (scores >= self.min_score))
        if len(indices) > MAX_TRACKS:
            indices = indices[np.argsort(-scores[indices], kind="stable")[:MAX_TRACKS]]
        kinds = np.array([self._kinds.setdefault(boxes[i].name, len(self._kinds)) for i in indices.tolist()], int)
        values, scores = values[indices], scores[indices]
        return boxes, Measurements(
            indices, values, scores, existence.clarity(scores, threshold), kinds, scores < threshold
        )

    def _predict(self, observation: Observation, seconds: float) -> None:
        boxes, bodies, view, size = self._tracks["box"], self._tracks["body"], observation.view, observation.size
        if size != self._picture.size:
            box_filter.resize(boxes, self._picture.size, size)
        if view is not None and view.camera.size != size:
            view = view._replace(camera=view.camera.resized(size))
        self._time_s = float(observation.time_s)
        self._picture = ImageGeometry(size, on_its_side=view is not None and view.quarter_turns % 2 == 1)
        shift = None if observation.image is None else self._camera_motion.shift(observation.image)
        self._metres.predict(bodies, view, observation.pose, seconds)
        if len(boxes):
            box_filter.predict(boxes, seconds, self._metres.drift(bodies, boxes["value"][:, :2], shift), self._picture)

    def _associate(self, sightings: Measurements) -> Array:
        """Give each track its sighting. Returns each sighting's support for a track: a second box counts as a miss."""
        tracks = self._tracks
        probabilities = existence.probability(tracks["evidence"])
        found = association.match(tracks["box"], tracks["kind"], probabilities, sightings, self._picture)
        tracks["sighting"], believed = found, np.zeros(len(sightings.scores), bool)
        believed[found[(found >= 0) & (probabilities >= _BELIEVED)]] = True
        lengths = sightings.values[:, 2:].max(1) / max(self._picture.size)
        second = association.second_boxes(sightings.values, sightings.clarities, sightings.kinds, believed)
        return existence.support(np.where(second, 0, sightings.clarities), lengths)

    def _correct(self, sightings: Measurements, support: Array, seconds: float) -> None:
        tracks, found = self._tracks, self._tracks["sighting"]
        box_filter.correct(tracks["box"], *self._sighted(sightings), self._picture)
        tracks["evidence"] = existence.after(
            tracks["evidence"], _of_each_track(support, found, existence.MISSED), seconds
        )
        tracks["proven"] |= existence.probability(tracks["evidence"]) >= _BELIEVED
        np.copyto(tracks["score"], _of_each_track(sightings.scores, found), where=found >= 0)
        tracks["seen_s"][found >= 0] = self._time_s

    def _prune(self) -> None:
        unseen_s = self._time_s - self._tracks["seen_s"]
        alive = unseen_s <= np.where(self._tracks["proven"], EXPIRY_S, _UNPROVEN_S)
        if len(alive) > MAX_TRACKS:
            alive[np.lexsort((self._tracks["sighting"] < 0, unseen_s))[MAX_TRACKS:]] = False
        if not alive.all():
            self._tracks = self._tracks.compress(alive)

    def _spawn(self, sightings: Measurements, support: Array) -> None:
        unclaimed, claimed = ~sightings.weak, self._tracks["sighting"]
        unclaimed[claimed[claimed >= 0]] = False
        if not len(found := np.flatnonzero(unclaimed)):
            return
        new, names = np.zeros(len(found), _TRACK), list(self._kinds)
        new["id"], new["kind"], new["sighting"] = [next(self._ids) for _ in found], sightings.kinds[found], found
        new["score"], new["seen_s"] = sightings.scores[found], self._time_s
        new["evidence"] = existence.first(support[found])
        box_filter.start(new["box"], sightings.values[found], self._picture)
        self._metres.start(new["body"], [class_key(names[kind]) == "person" for kind in new["kind"].tolist()])
        self._tracks = np.concatenate([self._tracks, new], dtype=_TRACK)

    def _sighted(self, sightings: Measurements) -> tuple[Array, Array]:
        """Each track's sighting and its clarity, or else its predicted box and 0."""
        values, found = self._tracks["box"]["value"].copy(), self._tracks["sighting"]
        values[found >= 0] = sightings.values[found[found >= 0]]
        return values, _of_each_track(sightings.clarities, found)

    def _detections(self, boxes: list[Box], sightings: Measurements) -> list[Box]:
        found, threshold = self._tracks["sighting"], self._settings.score_threshold
        indices, numbers = sightings.indices[found[found >= 0]], self._tracks["id"][found >= 0]
        ids = dict(zip(indices.tolist(), numbers.tolist(), strict=True))
        return [Box(*box[:-1], id=ids.get(index)) for index, box in enumerate(boxes) if box.score >= threshold]

    def _confirmed(self) -> list[Track]:
        tracks, settings, names = self._tracks, self._settings, list(self._kinds)
        vague = box_filter.is_vague(tracks["box"], self._time_s - tracks["seen_s"])
        useful = (tracks["sighting"] >= 0) | (tracks["proven"] & ~vague)
        tracks = tracks.compress(useful & (existence.probability(tracks["evidence"]) >= settings.track_probability))
        unseen_s = self._time_s - tracks["seen_s"]
        places = self._metres.locate(tracks["body"], unseen_s, settings.vehicle_width_m)
        rows = zip(
            tracks["id"].tolist(),
            [names[kind] for kind in tracks["kind"].tolist()],
            tracks["score"].tolist(),
            *(tracks["box"]["value"] @ box_filter.TO_CORNERS).T.tolist(),
            (tracks["sighting"] >= 0).tolist(),
            unseen_s.tolist(),
            strict=True,
        )
        probabilities = existence.probability(tracks["evidence"]).tolist()
        confirmed = [Track._make((*row, *places.get(i, _NOWHERE), probabilities[i])) for i, row in enumerate(rows)]
        # Whoever has left the picture is gone, unless they are in the vehicle's way.
        left = ((tracks["sighting"] < 0) & box_filter.is_leaving(tracks["box"], self._picture)).tolist()
        return [x for x, gone in zip(confirmed, left, strict=True) if not gone or x.time_to_collision_s < math.inf]


@cache
def warm_up() -> None:
    """Show a keeper of no further use one person, so that the first real one waits for no kernel."""
    manager, image = TrackManager(TrackingSettings()), np.resize(np.arange(251, dtype=np.uint8), (120, 160, 3))
    view = CameraView(CameraModel(size=(160, 120), focal=(160, 160), centre=(80, 60)), camera_pose(1.5))
    for time_s in (0, 0.1, 0.2):
        manager.update(Observation([Box("person", 10, 55, 20, 90)], time_s, (160, 120), view, np.eye(4), image))


def _of_each_track(values: Array, found: Array, otherwise: float = 0.0) -> Array:
    """The value of each track's sighting, if it has one."""
    return np.concatenate([values, [otherwise]])[found]
