"""The tracks' bodies on the ground, as the vehicle and its camera move."""

import math

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel_using
from cascade_fusion_ros.rig.view import CameraView
from cascade_fusion_ros.tracking import bearings, body_height, box_height, kinematics, position_filter
from cascade_fusion_ros.tracking.box_filter import Drift
from cascade_fusion_ros.tracking.kinematics import Kinematics
from cascade_fusion_ros.tracking.mask import Mask
from cascade_fusion_ros.tracking.odometry import EgoMotion, Odometry

BODY = np.dtype([("motion", position_filter.MOTION), ("outline", box_height.OUTLINE)], align=True)
RANGE_STATE = BODY

_TILT_S = 1.0  # over which the road's tilt is averaged
_MOST_ZOOM = 2.0  # of a box, in one frame
_NEAREST_M, _FAR_M = 1.0, 1e4


class RangeEstimator:
    """Follows the vehicle and the road. Each frame begins with `predict`."""

    def __init__(self) -> None:
        self.tilt_rad = self.curvature = 0.0
        self._odometry, self._habits = Odometry(), box_height.BoxPriors()
        self._view: CameraView | None = None
        self._step: EgoMotion | None = None
        self._camera_step: Array | None = None  # the camera's last pose in its present frame, if that is known
        self._seconds = 0.0

    def predict(self, bodies: Array, view: CameraView | None, pose: Array | None, seconds: float) -> None:
        before, last_step, step = self._view, self._step, self._odometry.step(pose, seconds)
        self._view, self._step, self._camera_step, self._seconds = view, step, None, seconds
        motions = bodies["motion"]
        if view is None or before is None or _rests_on(view) != _rests_on(before):
            position_filter.start(motions, step)
            return
        if step and not last_step:
            position_filter.count_over_the_ground(motions, step)
        elif last_step and not step:
            position_filter.count_from_the_vehicle(motions, last_step)
        was = step.now_from_before @ before.pose if step else before.pose
        position_filter.predict(motions, seconds, step, view.pose[:2, 3] - was[:2, 3])
        if step or not np.array_equal(was, view.pose):
            self._camera_step = np.linalg.solve(view.pose, was)

    def drift(self, bodies: Array, centres: Array, shift: Array | None) -> Drift | None:
        """How the camera's motion has moved boxes. `shift` is that of the whole picture, which also shows pitching."""
        if self._view is None or self._camera_step is None:
            return None if shift is None else Drift(shift, np.ones(1))
        camera, motions = self._view.camera, bodies["motion"]
        # The last point lies far along the camera's axis, and moves as the whole picture should.
        pixels, ranges = np.concatenate([centres, [camera.centre]]), np.full(len(centres) + 1, _FAR_M)
        reach = np.hypot(*motions["mean"][:, position_filter.PLACE].T)
        np.maximum(body_height.ADULT_M * reach, _NEAREST_M, out=ranges[:-1], where=position_filter.is_placed(motions))
        before = camera.rays(pixels) * ranges[:, None]
        now = before @ self._camera_step[:3, :3].T + self._camera_step[:3, 3]
        moves = camera.project(now) - pixels
        ahead = np.maximum(before[:-1, 2:], 1e-3)
        zoom = ahead / np.maximum(now[:-1, 2:], ahead / _MOST_ZOOM)
        if shift is None:
            return Drift(moves[:-1], zoom, with_pitching=False)
        return Drift(moves[:-1] + shift - moves[-1], zoom)

    def start(self, bodies: Array, people: list[bool]) -> None:
        position_filter.start(bodies["motion"], self._step)
        bodies["outline"]["person"] = people

    def correct(
        self, bodies: Array, boxes: Array, clarities: Array, proven: Array, mask: Mask, points: Array | None = None
    ) -> None:
        """There is a box for each track. That of a track that was missed has a clarity of 0, and does not count."""
        if self._view is None or not (sighted := clarities > 0).any():
            return
        seen, habits = bearings.measure(boxes, self._view, mask), self._habits
        habits.learn(seen.compress(sighted & proven & bodies["outline"]["person"]), self._seconds)
        # A kernel is compiled anew for each layout in memory, so it is given copies.
        motions, outlines = bodies["motion"].copy(), bodies["outline"].copy()
        _correct(motions, outlines, seen, clarities, habits.usual_aspect, habits.lowest_row, self._seconds)
        bodies["motion"], bodies["outline"] = motions, outlines

    def locate(self, bodies: Array, unseen_s: Array, vehicle_width_m: float) -> dict[int, Kinematics]:
        """The places of those who have a range, by their index. They also show the road's tilt."""
        view, found, tilt_rad = self._view, {}, 0.0
        if view is not None and len(ranged := np.flatnonzero(_has_range(bodies, view))):
            motions, outlines = bodies["motion"].take(ranged), bodies["outline"].take(ranged)
            scales = body_height.estimate(outlines, motions, self._habits.usual_aspect, view.height_m)
            vehicle = kinematics.EgoVehicle(view, self._step, vehicle_width_m)
            found = dict(
                zip(ranged.tolist(), kinematics.of(motions, outlines, scales, unseen_s[ranged], vehicle), strict=True)
            )
            tilt_rad = scales.tilt_rad
        self.tilt_rad += (tilt_rad - self.tilt_rad) * (1 - math.exp(-self._seconds / _TILT_S))
        return found


@kernel_using(position_filter, box_height)
def _correct(
    motions: Array,
    outlines: Array,
    seen: Array,
    clarities: Array,
    usual_aspect: float,
    lowest_row: float,
    seconds: float,
) -> None:
    for i, clarity in enumerate(clarities):
        if clarity > 0:
            predicted, doubt = position_filter.expected(motions[i])
            height, variance, afresh = box_height.measure(
                outlines[i], seen[i], clarity, predicted, doubt, usual_aspect, lowest_row, seconds
            )
            position_filter.correct(motions[i], seen[i], height, variance, afresh)


def _rests_on(view: CameraView) -> tuple[bool, bool]:
    """Whether the metres rest on a pose, and on the ground. They start afresh when that changes."""
    return view.base_from_camera is not None, view.height_m is not None


def _has_range(bodies: Array, view: CameraView) -> Array:
    """Only people have a usual height. Other things need the ground, and nothing stands on the horizon."""
    outlines = bodies["outline"]
    standing = (outlines["depth"] > box_height.PITCHING * outlines["reach"]) & (view.height_m is not None)
    return position_filter.is_placed(bodies["motion"]) & (outlines["person"] | standing)
