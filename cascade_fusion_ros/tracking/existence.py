"""The probability that a track is a real object, kept as log odds, which detections raise and misses lower."""

import numpy as np

from cascade_fusion_ros.base.images import Array

# A threshold other than ours tells partly of another detector's scale, and partly of its user's taste. So scores are
# put on a common scale, on which the threshold lies halfway between itself and ours.
_THRESHOLD = 0.25  # ours: a detection with this score speaks neither for nor against
_LOW_FRACTION = 0.4  # of the threshold: a box with this score continues a track, and never starts one
_FULL_LENGTH = 36 / 640  # anything can pass for a person in a few pixels, so a smaller box speaks less for one
_MISS = 0.1  # a miss counts as a detection with this score
_LOOK_S = 0.1  # frames that are closer in time share their errors, and count as a part of one look
_LONGEST_S = 0.12  # a slow camera's frame is still one frame
_FIRST_MOST = 2.0  # one detection is never quite enough for a probability of 0.9
_LEAST, _MOST = -1.0, 10.0  # so that neither doubt nor belief takes long to undo


def low_threshold(threshold: float) -> float:
    """The least score that continues a track, where `threshold` starts one."""
    return _LOW_FRACTION * threshold


def normalised_confidence(scores: Array, threshold: float) -> Array:
    """Scores on the common scale."""
    return np.interp(scores, (0, min(max(threshold, 1e-3), 1 - 1e-3), 1), (0.01, (_THRESHOLD + threshold) / 2, 0.99))


def _logit(fraction: Array | float) -> Array:
    return np.log(fraction / (1 - fraction))


MISSED = float(_logit(_MISS) - _logit(_THRESHOLD))


def log_likelihood_ratio(confidences: Array, lengths: Array) -> Array:
    """What one look at these detections adds. `lengths` are their boxes', in the image's."""
    gain = _logit(np.maximum(confidences, _MISS)) - _logit(_THRESHOLD)
    return np.where(gain > 0, gain * np.minimum(lengths / _FULL_LENGTH, 1), gain)


def initial(ratios: Array) -> Array:
    return np.clip(ratios, _LEAST, _FIRST_MOST)


def update(log_odds: Array, ratios: Array, seconds: float) -> Array:
    return np.minimum(np.maximum(log_odds + ratios * (min(seconds, _LONGEST_S) / _LOOK_S), _LEAST), _MOST)


def probability(log_odds: Array) -> Array:
    return 1 / (1 + np.exp(-log_odds))
