"""How likely each track is to be real: log odds, which sightings raise and misses lower as time passes."""

import numpy as np

from cascade_fusion_ros.base.images import Array

# A threshold other than ours tells partly of another detector's scale, and partly of its user's taste. So scores are
# put on a common scale, on which the threshold lies halfway between itself and ours.
_THRESHOLD = 0.25  # ours: a sighting with this score speaks neither for nor against
_WEAK_SHARE = 0.4  # of the threshold: a box with this score continues a track, and never starts one
_FULL_LENGTH = 36 / 640  # anything can pass for a person in a few pixels, so a smaller box speaks less for one
_MISS = 0.1  # a miss counts as a sighting with this score
_LOOK_S = 0.1  # frames that are closer in time share their errors, and count as a part of one look
_LONGEST_S = 0.12  # a slow camera's frame is still one frame
_FIRST_MOST = 2.0  # one sighting is never quite enough for a probability of 0.9
_LEAST, _MOST = -1.0, 10.0  # so that neither doubt nor belief takes long to undo


def weak_score(threshold: float) -> float:
    """The least score that continues a track, where `threshold` starts one."""
    return _WEAK_SHARE * threshold


def clarity(scores: Array, threshold: float) -> Array:
    """Scores on the common scale."""
    return np.interp(scores, (0, min(max(threshold, 1e-3), 1 - 1e-3), 1), (0.01, (_THRESHOLD + threshold) / 2, 0.99))


def _logit(share: Array | float) -> Array:
    return np.log(share / (1 - share))


MISSED = float(_logit(_MISS) - _logit(_THRESHOLD))


def support(clarities: Array, lengths: Array) -> Array:
    """What one look at these sightings adds. `lengths` are their boxes', in the picture's."""
    gain = _logit(np.maximum(clarities, _MISS)) - _logit(_THRESHOLD)
    return np.where(gain > 0, gain * np.minimum(lengths / _FULL_LENGTH, 1), gain)


def first(supports: Array) -> Array:
    return np.clip(supports, _LEAST, _FIRST_MOST)


def after(evidence: Array, supports: Array, seconds: float) -> Array:
    return np.minimum(np.maximum(evidence + supports * (min(seconds, _LONGEST_S) / _LOOK_S), _LEAST), _MOST)


def probability(evidence: Array) -> Array:
    return 1 / (1 + np.exp(-evidence))
