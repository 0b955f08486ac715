"""How far away a box is, in one frame."""

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tracking.ground import Sight
from cascade_fusion_ros.tracking.stature import HORIZON, PITCHING, unevenness

_ASPECT, _WIDEST_WALKER = 0.36, 0.5  # a walker's width over their height
_NEARER_THAN_EDGE = 0.75  # the guess for something whose foot point is below the image
# Standard deviations.
_LOOSE_SHARE, _LOOSE_PIXELS = 0.03, 2.0  # a detector's lasting error in a box's height
_WIDTH_JITTER, _GUESS = 0.2, 0.3


def by_height(sight: Sight, shortness: Array, doubt: Array, aspect: Array) -> Array:
    """Of whole people, from their stature and its relative variance. Pitching leaves this alone.

    The rows are one over the range, its relative variance from frame to frame, and its relative variance that lasts.
    """
    loose = _LOOSE_SHARE**2 + (_LOOSE_PIXELS * sight.pixel / sight.height) ** 2
    # A box that stays wide holds someone who sits or rides, or only the part of them that shows above a car.
    partial = np.minimum(np.maximum(aspect / _WIDEST_WALKER - 1, 0), _GUESS) ** 2
    return np.array([sight.height * shortness, 2 * sight.jitter / sight.height**2, doubt + loose + partial])


def by_what_shows(sight: Sight, tall: Array, people: Array, aspect: Array, camera_m: float | None) -> Array:
    """The same rows for other objects, and for people whom the image cuts off. They are NaN where nothing tells.

    `tall` is the result of `by_height`, and `aspect` is each one's width over their height, or 0 if it was never seen.
    """
    # They are at least as tall as the part that shows, and their width tells the rest.
    hidden = np.maximum(1, sight.width / np.where(aspect > 0, aspect, _ASPECT) / sight.height)
    nearness, lasting = np.where(people, tall[0] * hidden, np.nan), tall[2] + _GUESS**2 / np.where(aspect > 0, 4, 1)
    rows = np.array([nearness, tall[1] + _WIDTH_JITTER**2, lasting])
    if camera_m is None:
        return rows
    drop = np.where(sight.drop > PITCHING, sight.drop, np.nan)  # nothing stands on the horizon
    passing, lasting = PITCHING**2 + sight.jitter, HORIZON**2 + unevenness(sight, camera_m)
    by_foot = np.array([drop / camera_m, passing / drop**2, lasting / drop**2])
    # Feet below the image are nearer than the ground at its edge.
    rows[0] = np.fmax(rows[0], by_foot[0] / np.where(people, 1, _NEARER_THAN_EDGE))
    return np.where(~sight.feet_cut & (drop > 0), by_foot, rows)
