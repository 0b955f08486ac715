"""How tall each tracked person is.

The foot point alone swings with every pitch of the vehicle, and a usual height alone puts a child too far away. So the
foot point, averaged over a while, is weighed against what is known of people's heights. The sums are in shortness,
which is one over the stature, because the foot point's errors are Gaussian in that.
"""

import math

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tracking.ground import Sight

# Standard deviations of the angle down to the feet. Pitching averages out. The horizon's error (the load, a badly
# measured pitch, a hill ahead) does not, but is the same for everyone in the picture. The road's unevenness is not.
PITCHING, HORIZON, _UNEVEN = (math.radians(degrees) for degrees in (0.5, 0.4, 0.1))
_KERB_M = 0.06
_PITCHING_S, _MEMORY_S = 0.25, 1.2
_TILTS = np.linspace(-2.5, 2.5, 9)  # the horizon's errors that are tried, in its standard deviations

# Adults, children, and people who sit, crouch or lie.
_SHARE = np.array([0.82, 0.17, 0.01])[:, None, None]
_SHORTNESS = 1 / np.array([1.71, 1.25, 0.8])[:, None, None]
_SPREAD = (_SHORTNESS * np.array([0.05, 0.16, 0.4])[:, None, None]) ** 2
_TALLEST_M = 2.1
_ONES = np.ones(len(_SHARE) * len(_TILTS))

# Without the ground, everyone is taken for an adult, with a relative variance that leaves room for a child.
UNKNOWN = float(_SHORTNESS[0, 0, 0]), 0.16**2
SUMS = 4  # for each track: the weight, the shortness, its change with the horizon, and the errors that last


def unevenness(sight: Sight, camera_m: float) -> Array:
    """The variance of `drop` that comes from the ground under the feet."""
    return _UNEVEN**2 + (_KERB_M / camera_m * sight.drop) ** 2


def learn(sums: Array, sight: Sight, whole: Array, seconds: float, camera_m: float) -> Array:
    """The sums with this frame, in which only `whole` people count. `seconds` is the time since the last."""
    # Frames that follow each other closely share one pitch, and count for less.
    share = np.where(sums[:, 0] > 0, min(seconds / _PITCHING_S, 1), 0.5) * whole
    passing, scale = PITCHING**2 + sight.jitter, camera_m * sight.height
    terms = np.array([scale * scale, scale * sight.drop, scale * HORIZON, unevenness(sight, camera_m)])
    return sums * np.exp(share * (-_PITCHING_S / _MEMORY_S))[:, None] + (terms * (share / passing)).T


def estimate(sums: Array) -> tuple[Array, Array]:
    """Everyone's shortness and its relative variance. Adults in the picture show where the horizon is, for all."""
    weight, seen, tilt, lasting = sums.T + np.array([[1e-9], [0], [0], [0]])
    noise = (1 + lasting) / weight
    # The axes are the kind of person, the horizon's error, and the track.
    total, miss = noise + _SPREAD, (seen - _TILTS[:, None] * tilt) / weight - _SHORTNESS
    odds = _SHARE / np.sqrt(total) * np.exp(np.maximum(miss * miss * (-0.5 / total), -100))
    # Someone on a stair or a false detection must not settle the horizon, so no one's say is unbounded.
    alone = odds.sum(0)
    alone += 0.05 * alone.max(0)
    horizon = np.log(alone).sum(1) - _TILTS**2 / 2
    odds *= np.exp(horizon - horizon.max())[:, None] / alone
    gain = _SPREAD / total
    means = np.maximum(_SHORTNESS + gain * miss, 1 / _TALLEST_M)
    moments = np.array([odds, odds * means, odds * (means * means + gain * noise)]).reshape(3, -1, len(sums))
    mass, first, second = _ONES @ moments
    return first / mass, second * mass / (first * first) - 1
