"""Tracks on the ground: their positions and velocities in metres, with covariances."""

from collections.abc import Iterator

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.view import View
from cascade_fusion_ros.tracking import kalman, ranging, stature
from cascade_fusion_ros.tracking.ground import Sight
from cascade_fusion_ros.tracking.kalman import RATE, RATE_VARIANCE, VALUE, VARIANCE

PLACE = np.dtype(
    [
        # Of x and y from the camera. It holds only the errors that differ from frame to frame.
        ("state", float, (5, 2)),
        ("bias", float),  # the relative variance of the whole state's scale, which no filtering lessens
        ("z", float),
        ("size", float, 2),
        ("sums", float, stature.SUMS),
        ("stature", float, 2),  # the last estimate, which serves for `fresh_s` more
        ("fresh_s", float),
        ("shortness", float),  # that the state rests on, or 0 if it rests on none
        ("aspect", float),
        ("known", bool),
    ],
    align=True,
)

# Standard deviations.
_FIRST_SPEED = 10.0  # m/s
_SPEED_WANDER, _TURN_WANDER = 2.0, 0.12  # in a second: m/s of either party, and rad/s of the vehicle
_CENTRE = 0.12  # of a box's width, between its middle and the body's
_GROUND_M = 0.1
_OUTLIER = 2.5  # a range that misses by more counts for less: the box has lost its legs, or holds two people

_ASPECT_S = 0.5  # over which a person's shape is averaged
_STATURE_S = 0.15  # between estimates, which are costly and change slowly


def predict(places: Array, seconds: float) -> None:
    state = places["state"]
    places["state"] = kalman.predict(state, seconds, _SPEED_WANDER**2 + (_TURN_WANDER * state[:, VALUE, ::-1]) ** 2)


def correct(places: Array, seen: Array, sight: Sight, people: Array, seconds: float, view: View) -> None:
    """`seen` are the indices of the places in `sight`, and `seconds` is the time since the last frame."""
    whole, camera_m = people & ~(sight.feet_cut | sight.head_cut), view.height_m
    if camera_m is None:
        places["stature"] = stature.UNKNOWN
    else:
        places["sums"][seen] = stature.learn(places["sums"][seen], sight, whole, seconds, camera_m)
        places["fresh_s"] -= seconds
        if places["fresh_s"].min() <= 0:
            places["stature"].T[:], places["fresh_s"] = stature.estimate(places["sums"]), _STATURE_S
    shortness, doubt = places["stature"].T.take(seen, 1)
    aspect = places["aspect"][seen]
    share = np.where(aspect > 0, min(1.0, seconds / _ASPECT_S), 1) * (whole & ~sight.side_cut)
    places["aspect"][seen] = aspect = aspect + share * (sight.width / sight.height - aspect)
    rows = ranging.by_height(sight, shortness, doubt, aspect)
    if not whole.all():
        rows = np.where(whole, rows, ranging.by_what_shows(sight, rows, people, aspect, camera_m))

    # Learning that someone is a child moves them nearer, and that must not look like speed.
    before, metres = places["shortness"][seen], 1 / rows[0]
    state = kalman.scaled(places["state"][seen], np.where(whole & (before > 0), before / shortness, 1)[:, None, None])
    places["state"][seen] = _filtered(state, places["known"][seen], sight, metres[:, None], rows[1])
    places["known"][seen], places["bias"][seen], places["shortness"][seen] = metres > 0, rows[2], shortness * whole
    places["z"][seen] = 0 if camera_m else view.pose[2, 3] - sight.drop * metres
    places["size"][seen] = (metres * [sight.width, sight.height + sight.pixel]).T


def _filtered(state: Array, known: Array, sight: Sight, metres: Array, jitter: Array) -> Array:
    across = (_CENTRE * sight.width * (1 + 3 * sight.side_cut)) ** 2 + sight.pixel**2
    along, measured = sight.heading**2, metres * sight.heading
    noise = metres**2 * (jitter[:, None] * along + across[:, None] * along[:, ::-1])
    misses = (measured - state[:, VALUE]) ** 2 / (state[:, VARIANCE] + noise)
    state = kalman.correct(state, measured, noise * np.maximum(1, misses / _OUTLIER**2))
    if known.all():
        return state
    return np.where(known[:, None, None], state, kalman.start(measured, noise, _FIRST_SPEED**2))


def describe(places: Array, view: View) -> Iterator[tuple[Array, ...]]:
    """For each, the position, the velocity, their covariances and the size, or nothing where they are not known."""
    state, vectors, covariances = places["state"], np.zeros((len(places), 2, 3)), np.zeros((len(places), 2, 9))
    vectors[..., :2] = state[:, VALUE : RATE + 1]
    covariances[..., 0:5:4] = state[:, VARIANCE : RATE_VARIANCE + 1 : 2]
    covariances[..., 8] = _GROUND_M**2
    scale = places["bias"][:, None, None, None] * vectors[..., None] * vectors[..., None, :]
    covariances = covariances.reshape(-1, 2, 3, 3) + scale
    vectors[:, 0, :2] += view.pose[:2, 3]
    vectors[:, 0, 2] = places["z"]
    rows = zip(vectors[:, 0], vectors[:, 1], covariances[:, 0], covariances[:, 1], places["size"].copy(), strict=True)
    return (row if known else () for row, known in zip(rows, places["known"].tolist(), strict=True))
