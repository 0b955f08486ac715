"""Tracking by detection: the life cycle of the tracks of one camera.

Each frame takes these steps:

1. Predict each track's box with its Kalman filter (`box_filter`), compensated for the camera's motion.
2. Associate the detections with the tracks (`association`).
3. Update each track's box, and the log odds that it is real (`existence`).
4. Delete the tracks that have expired, and start one for each unassigned detection that reaches the score threshold.
5. Update each track's position in metres (`range_estimator`), and report the tracks that are confirmed.

The state is one structured array with a row for each track. Boxes are in pixels, and times are in seconds.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.boxes import Box, is_person_class
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.rig.camera import CameraModel
from cascade_fusion_ros.rig.view import CameraView, camera_pose
from cascade_fusion_ros.tracking import association, box_filter, existence
from cascade_fusion_ros.tracking.association import Measurements
from cascade_fusion_ros.tracking.box_filter import ImageGeometry
from cascade_fusion_ros.tracking.camera_motion import CameraMotion
from cascade_fusion_ros.tracking.mask import Mask
from cascade_fusion_ros.tracking.range_estimator import RANGE_STATE, RangeEstimator
from cascade_fusion_ros.tracking.track import Track

MAX_TRACKS = 500
EXPIRY_S = 1.0  # a track that has been confirmed is deleted after missing its detection for this long
_TENTATIVE_EXPIRY_S = 0.3  # the same for a track that never was
_PREDICTION_S = 0.45  # for this long, a confirmed track that is missed is reported at its predicted position
_MIN_MISSED_FRAMES = 2  # each of these three times lasts for at least this many frames, however slow the camera
_MAX_GAP_S = 3.0  # all tracks end after a longer gap between two frames
_MAX_GAP_PERIODS, _SLOWEST_PERIOD_S = 3.2, 2.0  # but a slow camera, down to this period, may lose two frames in a row
_CONFIRMED = 0.9  # a probability; `track_probability` only chooses what is reported, so that it changes no id
_MIN_SIDE_PX, _MAX_COORDINATE_PX = 1e-3, 1e6  # of a box that can be tracked

_TRACK_STATE = np.dtype(
    [
        ("id", np.int64),
        ("class_id", np.int64),
        ("score", float),  # of its latest detection
        ("detected_s", float),  # the time of its latest detection
        ("missed_s", float),  # for how long since then a working detector has missed it
        ("missed_frames", np.int64),  # the same in frames
        ("existence", existence.EXISTENCE_STATE),
        ("was_confirmed", bool),
        ("reported", bool),  # it is in the latest result
        ("measurement", np.int64),  # the index of its detection in this frame, or -1
        ("box", box_filter.BOX_STATE),
        ("ego_rate", float, 4),  # what the ego vehicle's travel adds to the box's rate
        ("range", RANGE_STATE),
    ],
    align=True,
)


class Observation(NamedTuple):
    """The input for one frame."""

    boxes: Sequence[Box]  # down to the track manager's `min_score`
    time_s: float
    size: Size
    view: CameraView | None = None
    pose: Array | None = None  # 4x4: the view's base frame in a fixed frame
    image: Array | None = None  # for camera motion compensation
    points: Array | None = None  # N x 3 lidar points in the view's base frame
    impaired: bool = False  # the detector lacks its main camera, so a miss is no evidence and ends no track


class Tracked(NamedTuple):
    """The output for one frame."""

    detections: list[Box]  # those that reach the score threshold, with their tracks' ids
    tracks: list[Track]  # those that are confirmed


class TrackManager:
    """Tracks one camera's detections, on one thread. It never uses an id twice."""

    def __init__(self, settings: TrackingSettings) -> None:
        self._ids, self._settings, self.mask = count(1), settings, Mask(settings.mask)
        self.reset()

    def change(self, settings: TrackingSettings) -> None:
        """Go on with other settings, and keep the tracks. If they are refused, nothing changes."""
        if settings.mask != self._settings.mask:
            self.mask = Mask(settings.mask)
        self._settings = settings

    @property
    def min_score(self) -> float:
        """The lowest score of a detection that is of use."""
        return existence.low_threshold(self._settings.score_threshold)

    @property
    def tilt_rad(self) -> float:
        """How much further down the camera looks, relative to the road ahead, than its view says."""
        return self._ranging.tilt_rad

    @property
    def curvature(self) -> float:
        """Of the vehicle's path, in 1/m and positive to the left."""
        return self._ranging.curvature

    def reset(self) -> None:
        """Forget every track."""
        self._tracks = np.zeros(0, _TRACK_STATE)
        self._class_ids: dict[str, int] = {}
        self._camera_motion, self._ranging = CameraMotion(), RangeEstimator()
        self._time_s, self._period_s = -math.inf, 0.0
        self._image, self._focal_px = ImageGeometry((1, 1)), 1.0

    def update(self, observation: Observation) -> Tracked:
        """Process one frame. A box without an area gets no id, nor does one beyond the best MAX_TRACKS.

        The caller's clock drops late frames, and calls `reset` at a new epoch. A frame may still be a little older than
        the time up to which the tracks were predicted during a dropout, and then counts as being of that time.
        """
        step_s = float(observation.time_s) - self._time_s
        elapsed_s = step_s if 0 < step_s < math.inf else 0.0
        if not abs(step_s) <= max(_MAX_GAP_S, _MAX_GAP_PERIODS * min(self._period_s, _SLOWEST_PERIOD_S)):
            self.reset()
        self._time_s, self._period_s = max(self._time_s, float(observation.time_s)), elapsed_s
        boxes, measurements = self._measurements(observation)
        self._predict(observation, elapsed_s)
        duplicate = self._associate(measurements)
        self._correct(measurements, duplicate, elapsed_s, observation.impaired)
        self._delete_expired()
        self._start_tracks(measurements, duplicate, elapsed_s)
        tracks, (values, confidences) = self._tracks, self._measured_boxes(measurements)
        tracks["was_confirmed"] |= existence.probability(tracks["existence"]) >= _CONFIRMED
        self._ranging.correct(
            tracks["range"], values, confidences, tracks["was_confirmed"], self.mask, observation.points
        )
        return Tracked(self._with_ids(boxes, measurements), self._report(observation.impaired))

    def corner_rates(self) -> Array:
        """For each track of the latest result, how fast its left, top, right and bottom move, in pixels per second."""
        reported = self._tracks["reported"]
        return (self._tracks["box"]["rate"][reported] + self._tracks["ego_rate"][reported]) @ box_filter.TO_CORNERS

    def _measurements(self, observation: Observation) -> tuple[list[Box], Measurements]:
        """The boxes outside the mask, and those among them that can be tracked."""
        boxes, threshold = list(observation.boxes), self._settings.score_threshold
        rows = np.array([(box.left, box.top, box.right, box.bottom, box.score) for box in boxes], float).reshape(-1, 5)
        rows[~(np.abs(rows) < _MAX_COORDINATE_PX).all(1)] = 0
        if (masked := self.mask.covers(rows[:, :4] / (*observation.size, *observation.size))).any():
            boxes, rows = list(compress(boxes, ~masked)), rows[~masked]
        values, scores = rows[:, :4] @ box_filter.FROM_CORNERS, rows[:, 4]
        indices = np.flatnonzero((values[:, 2:].min(1) > _MIN_SIDE_PX) & (scores >= self.min_score))
        if len(indices) > MAX_TRACKS:
            indices = indices[np.argsort(-scores[indices], kind="stable")[:MAX_TRACKS]]
        known = self._class_ids
        class_ids = np.array([known.setdefault(boxes[index].name, len(known)) for index in indices.tolist()], int)
        values, scores = values[indices], scores[indices]
        confidences = existence.normalised_confidence(scores, threshold)
        return boxes, Measurements(indices, values, scores, confidences, class_ids, scores < threshold)

    def _predict(self, observation: Observation, elapsed_s: float) -> None:
        boxes, ranges, view, size = self._tracks["box"], self._tracks["range"], observation.view, observation.size
        if size != self._image.size:
            box_filter.rescale(boxes, self._image.size, size)
        if view is not None and view.camera.size != size:
            view = view._replace(camera=view.camera.resized(size))
        self._image = ImageGeometry(size, view.quarter_turns if view else 0)
        self._focal_px = max(view.camera.focal if view else size)  # without intrinsics, assume a 53 degree lens
        shift = None if observation.image is None else self._camera_motion.shift(observation.image)
        self._ranging.predict(ranges, view, observation.pose, elapsed_s)
        if not len(boxes):
            return
        drift, ego_rate = self._ranging.drift(ranges, boxes["value"][:, :2], shift), self._tracks["ego_rate"]
        ego_rate[:] = 0
        if drift and elapsed_s:
            ego_rate[:, :2] = (drift.shift - (0 if shift is None else shift)) / elapsed_s
            ego_rate[:, 2:] = (drift.zoom - 1) * boxes["value"][:, 2:] / elapsed_s
        box_filter.predict(boxes, elapsed_s, drift, self._image)

    def _associate(self, measurements: Measurements) -> Array:
        """Assign each track its measurement. Returns which measurements are only a second box on someone."""
        tracks = self._tracks
        probabilities = existence.probability(tracks["existence"])
        assigned = association.match(tracks["box"], tracks["class_id"], probabilities, measurements, self._image)
        tracks["measurement"], confirmed = assigned, np.zeros(len(measurements.scores), bool)
        confirmed[assigned[(assigned >= 0) & (probabilities >= _CONFIRMED)]] = True
        return association.find_duplicates(
            measurements.values, measurements.confidences, measurements.class_ids, confirmed, self._image.down
        )

    def _correct(self, measurements: Measurements, duplicate: Array, elapsed_s: float, impaired: bool) -> None:
        tracks, assigned = self._tracks, self._tracks["measurement"]
        detected, (values, confidences) = assigned >= 0, self._measured_boxes(measurements)
        box_filter.correct(tracks["box"], values, confidences, self._image)
        ratios = self._likelihood_ratios(values, confidences, _by_track(duplicate, assigned))
        existence.update(tracks["existence"], ratios, elapsed_s, may_fall=not impaired)
        np.copyto(tracks["score"], _by_track(measurements.scores, assigned), where=detected)
        if not impaired:
            tracks["missed_s"] += elapsed_s
            tracks["missed_frames"] += 1
        for name, value in (("detected_s", self._time_s), ("missed_s", 0), ("missed_frames", 0)):
            tracks[name][detected] = value

    def _delete_expired(self) -> None:
        tracks = self._tracks
        alive = _within(tracks, np.where(tracks["was_confirmed"], EXPIRY_S, _TENTATIVE_EXPIRY_S))
        if len(alive) > MAX_TRACKS:
            alive[np.lexsort((tracks["measurement"] < 0, -tracks["detected_s"]))[MAX_TRACKS:]] = False
        if not alive.all():
            self._tracks = tracks.compress(alive)

    def _start_tracks(self, measurements: Measurements, duplicate: Array, elapsed_s: float) -> None:
        unassigned, assigned = ~measurements.below_threshold, self._tracks["measurement"]
        unassigned[assigned[assigned >= 0]] = False
        if not len(indices := np.flatnonzero(unassigned)):
            return
        new, names, values = np.zeros(len(indices), _TRACK_STATE), list(self._class_ids), measurements.values[indices]
        new["id"], new["measurement"], new["detected_s"] = [next(self._ids) for _ in indices], indices, self._time_s
        new["class_id"], new["score"] = measurements.class_ids[indices], measurements.scores[indices]
        confidences = measurements.confidences[indices]
        ratios = self._likelihood_ratios(values, confidences, duplicate[indices])
        existence.initialise(new["existence"], ratios, elapsed_s)
        box_filter.initialise(new["box"], values, self._image)
        self._ranging.start(new["range"], [is_person_class(names[index]) for index in new["class_id"].tolist()])
        self._tracks = np.concatenate([self._tracks, new], dtype=_TRACK_STATE)

    def _likelihood_ratios(self, values: Array, confidences: Array, duplicate: Array) -> Array:
        sides = values[:, 2:].max(1)
        return existence.log_likelihood_ratios(
            confidences, sides / max(self._image.size), sides / self._focal_px, duplicate
        )

    def _measured_boxes(self, measurements: Measurements) -> tuple[Array, Array]:
        """Each track's detected box and its confidence, or else its predicted box and 0."""
        values, assigned = self._tracks["box"]["value"].copy(), self._tracks["measurement"]
        values[assigned >= 0] = measurements.values[assigned[assigned >= 0]]
        return values, _by_track(measurements.confidences, assigned)

    def _with_ids(self, boxes: list[Box], measurements: Measurements) -> list[Box]:
        assigned, threshold = self._tracks["measurement"], self._settings.score_threshold
        indices, track_ids = measurements.indices[assigned[assigned >= 0]], self._tracks["id"][assigned >= 0]
        ids = dict(zip(indices.tolist(), track_ids.tolist(), strict=True))
        return [Box(*box[:-1], id=ids.get(index)) for index, box in enumerate(boxes) if box.score >= threshold]

    def _report(self, impaired: bool) -> list[Track]:
        """The confirmed tracks that were detected in this frame, or only a moment ago."""
        states, settings = self._tracks, self._settings
        detected, held = states["measurement"] >= 0, states["reported"] & impaired
        predicted = states["was_confirmed"] & _within(states, _PREDICTION_S)
        probable = existence.probability(states["existence"]) >= settings.track_probability
        indices = np.flatnonzero(held | (probable & (detected | predicted)))
        tracks = self._as_tracks(states.take(indices))
        # Someone who has left the image is no longer reported, unless they are in the vehicle's path.
        has_left = ~(detected | held) & box_filter.is_leaving(states["box"], self._image)
        kept = ~has_left[indices] | np.array([track.time_to_collision_s < math.inf for track in tracks], bool)
        states["reported"] = False
        states["reported"][indices[kept]] = True
        return list(compress(tracks, kept))

    def _as_tracks(self, states: Array) -> list[Track]:
        names, unseen_s = list(self._class_ids), self._time_s - states["detected_s"]
        kinematics = self._ranging.locate(states["range"], unseen_s, self._settings.vehicle_width_m)
        rows = zip(
            states["id"].tolist(),
            [names[class_id] for class_id in states["class_id"].tolist()],
            states["score"].tolist(),
            *(states["box"]["value"] @ box_filter.TO_CORNERS).T.tolist(),
            (states["measurement"] >= 0).tolist(),
            unseen_s.tolist(),
            strict=True,
        )
        probabilities = existence.probability(states["existence"]).tolist()
        return [
            Track(*row, **{"probability": probabilities[i], **(kinematics[i]._asdict() if i in kinematics else {})})
            for i, row in enumerate(rows)
        ]


@cache
def warm_up() -> None:
    """Track one made-up person, so that the first real one does not wait for Numba to compile the kernels."""
    manager, image = TrackManager(TrackingSettings()), np.resize(np.arange(251, dtype=np.uint8), (120, 160, 3))
    view = CameraView(CameraModel(size=(160, 120), focal=(160, 160), centre=(80, 60)), camera_pose(1.5))
    points = np.ones((4, 3), np.float32)
    for time_s in (0, 0.1, 0.2):
        manager.update(Observation([Box("person", 10, 55, 20, 90)], time_s, (160, 120), view, np.eye(4), image, points))


def _within(states: Array, limit_s: Array | float) -> Array:
    """Which tracks have been missed for no longer than the limit, or in too few frames to tell."""
    return (states["missed_s"] <= limit_s) | (states["missed_frames"] <= _MIN_MISSED_FRAMES)


def _by_track(values: Array, assigned: Array) -> Array:
    """For each track the value of its measurement, or 0 if it has none."""
    return np.concatenate([values, [0]])[assigned]
