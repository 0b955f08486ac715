"""Track confirmation: the probability that a track is a real object, from the scores of its detections.

Each frame adds a log likelihood ratio to the track's log odds: positive for a confident detection, negative for a weak
one or a miss. A detector repeats its mistakes, so frames are not independent evidence, and the log odds also decay
towards zero with a time constant. A steady score therefore levels off instead of adding up to certainty: it confirms a
track only if it is above 0.33 to 0.40, depending on the size of the box.

The state is the log odds and their peak so far. The peak gives hysteresis: a track that was once confirmed stays so
through weak detections, until the log odds have fallen far below the level that confirmed it.
"""

import numpy as np

from cascade_fusion_ros.base.images import Array

EXISTENCE_STATE = np.dtype([("log_odds", float), ("peak", float)])

_DEFAULT_THRESHOLD = 0.25  # the `score_threshold` for which the confidences below are stated
_LOW_THRESHOLD_FRACTION = 0.4  # of `score_threshold`: down to this score, a detection can update a track

# A detection with the neutral confidence is evidence neither for nor against. It is interpolated between two sizes of
# box, because a real person gets a low score in a few pixels, and a high one in many.
_RELATIVE_SIZES = 0.04, 0.075  # the box's longer side over the image's
_NEUTRAL_CONFIDENCES = 0.29, 0.35
# To miss someone near costs more than a false alarm, so they get the benefit of the doubt.
_APPARENT_SIZES = 0.15, 0.25  # the box's longer side over the focal length: an adult at 11 m, and at 7 m
_NEAR_NEUTRAL_CONFIDENCE = 0.31
_MISS_RATIO = -1.0  # of a distant miss, and the least for any weak detection; for someone near it rises to 0

# How many independent observations a frame is worth, by the seconds since the previous one.
_FRAME_PERIODS_S, _FRAME_WEIGHTS = (0.0, 0.1, 0.5), (0.0, 1.0, 2.0)
_DECAY = 0.1  # for each independent observation, which is a time constant of 1 s at 10 Hz and above
_HYSTERESIS = 7.0  # the probability falls only once the log odds are this far below their peak
_MAX_INITIAL_LOG_ODDS = 2.0  # one detection is not quite enough for a probability of 0.9,
_SLOW_PERIOD_S = 0.25  # unless the next frame is further away than this


def low_threshold(threshold: float) -> float:
    """The lowest score that updates a track, where `threshold` is the lowest that starts one."""
    return _LOW_THRESHOLD_FRACTION * threshold


def normalised_confidence(scores: Array, threshold: float) -> Array:
    """Any detector's scores on one scale.

    A threshold other than the default reflects partly the detector's scale, and partly its user's taste. So a score at
    the threshold becomes the confidence halfway between that threshold and the default one.
    """
    knot = min(max(threshold, 1e-3), 1 - 1e-3)
    return np.interp(scores, (0, knot, 1), (0.01, (_DEFAULT_THRESHOLD + threshold) / 2, 0.99))


def _logit(probability: Array) -> Array:
    return np.log(probability / (1 - probability))


def log_likelihood_ratios(confidences: Array, relative_sizes: Array, apparent_sizes: Array, duplicate: Array) -> Array:
    """The evidence of one frame for each track. A miss has a confidence of 0. A duplicate counts as a distant miss."""
    nearness = np.interp(apparent_sizes, _APPARENT_SIZES, (0, 1))
    neutral = np.interp(relative_sizes, _RELATIVE_SIZES, _NEUTRAL_CONFIDENCES)
    neutral += nearness * (_NEAR_NEUTRAL_CONFIDENCE - neutral)
    ratios = np.maximum(_logit(np.maximum(confidences, 0.01)) - _logit(neutral), (1 - nearness) * _MISS_RATIO)
    return np.where(duplicate, _MISS_RATIO, ratios)


def initialise(states: Array, ratios: Array, elapsed_s: float) -> None:
    """Start from the first detection, which is always worth one observation or more."""
    log_odds = ratios * max(np.interp(elapsed_s, _FRAME_PERIODS_S, _FRAME_WEIGHTS), 1)
    if elapsed_s <= _SLOW_PERIOD_S:
        log_odds = np.minimum(log_odds, _MAX_INITIAL_LOG_ODDS)
    states["log_odds"] = states["peak"] = log_odds


def update(states: Array, ratios: Array, elapsed_s: float, *, may_fall: bool) -> None:
    """Decay the log odds, and add one frame's evidence. They may not fall while the detector is impaired."""
    weight = np.interp(elapsed_s, _FRAME_PERIODS_S, _FRAME_WEIGHTS)
    log_odds = states["log_odds"] * np.exp(-_DECAY * weight) + weight * ratios
    states["log_odds"] = log_odds if may_fall else np.maximum(log_odds, states["log_odds"])
    states["peak"] = np.maximum(states["peak"], log_odds)


def probability(states: Array) -> Array:
    return 1 / (1 + np.exp(-np.minimum(states["peak"], states["log_odds"] + _HYSTERESIS)))
