"""Many Kalman filters at once, each of one value that changes at a nearly steady rate.

A state has the shape (tracks, 5, values). Its middle axis is indexed by the names below.
"""

import numpy as np

from cascade_fusion_ros.base.images import Array

VALUE, RATE, VARIANCE, COVARIANCE, RATE_VARIANCE = range(5)
_POWERS = np.array([[1.0], [1], [2], [2], [2]])


def start(value: Array, variance: Array, rate_variance: Array | float) -> Array:
    state = np.zeros((len(value), 5, value.shape[1]))
    state[:, VALUE], state[:, VARIANCE], state[:, RATE_VARIANCE] = value, variance, rate_variance
    return state


def scaled(state: Array, factor: Array) -> Array:
    """The same state in other units."""
    return state * factor**_POWERS


def predict(state: Array, seconds: float, wander: Array) -> Array:
    """`wander` is the variance that each rate gains in a second. One long step equals many short ones."""
    t = seconds
    step = np.array([[1, t, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 2 * t, t * t], [0, 0, 0, 1, t], [0, 0, 0, 0, 1]])
    return step @ state + np.array([[0], [0], [t**3 / 3], [t * t / 2], [t]]) * wander[:, None]


def correct(state: Array, measured: Array, noise: Array) -> Array:
    """`noise` is the variance of what was measured."""
    value, rate, variance, covariance, rate_variance = state.transpose(1, 0, 2).copy()
    total = variance + noise
    surprise, kept = (measured - value) / total, noise / total
    return np.array(
        [
            value + variance * surprise,
            rate + covariance * surprise,
            variance * kept,
            covariance * kept,
            rate_variance - covariance * covariance / total,
        ]
    ).transpose(1, 0, 2)
