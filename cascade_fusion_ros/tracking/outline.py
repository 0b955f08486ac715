"""How tall each one looks as a whole, though the box may hold only a part of them, or they may crouch.

A box that shrinks would otherwise mean someone who runs away. Each track remembers its box's shape, and where its feet
were. While the box is out of shape, its width and its sound end stand in for its height.
"""

import math
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.tracking.angles import Angles

OUTLINE = np.dtype(
    [
        ("person", bool),
        ("guessed", bool),  # they have never been seen whole
        ("entering", bool),  # they are still coming in at the picture's side, perhaps one leg first
        ("aspect", float),  # width over height
        ("aspect_s", float),  # for how long that has been seen
        ("taller_s", float),  # for how long the box has been too tall
        ("mended", float),  # the share of their height that the last box lacked
        ("size", float, 2),  # the last box's width and height, in their own heights
        # Averages over the last second or so, in their own heights.
        ("depth", float),  # from the camera down to the feet
        ("reach", float),  # the range at which that was seen
        ("weight", float),  # one over the variance of `depth`
    ],
    align=True,
)

# Standard deviations.
PITCHING = math.radians(0.5)  # of the vehicle, which averages out
_HEIGHT_JITTER, _WIDTH_JITTER, _DEPTH_ERROR = 0.03, 0.12, 0.03  # in shares
_UNCLEAR = 6.0  # a box with a low score is often a part of someone, or two people
_DOUBTED = 2.0  # times the jitter, for a box that may be cut and would push someone away
_OUT_OF_SHAPE = 2.0

_PITCHING_S, _MEMORY_S = 0.25, 1.2
_STRIDE_S, _STRIDE = 0.4, 0.25  # a walker's width swings by this share in this time
_WIDER = 0.05  # than its own average over a stride: such a box may have lost a part of its height
_WAS_CUT = 0.08  # a low box that lacked this much of its height stays in doubt
# A body has depth, so from near by it looks wider for its height. That takes this share of a widening, up to a limit.
_BULK, _BULK_MOST = 0.4, 1.12
_LEAST_DEPTH = 0.3  # a lower camera sees the feet too flatly for them to tell a range
_TALLER_S = 0.3  # a box that stays too tall for this long shows that the earlier ones held only a part

_USUAL_ASPECT, _USUAL_S = 0.38, 10.0  # detectors differ, so it is learnt from about this much time of seeing people
_SLIM = 0.9  # of that, for someone who was never seen whole: taking them for slim puts them nearer
_BONNET_ROW = 0.66  # no bonnet reaches higher up the picture
_NEAR_CUT = 0.3  # of its own height: a detector may end a box this far above the line that cuts the feet
_FORGETTING = 0.01  # of the picture's height in a second, so that one false box does not clear the bonnet for good
_NEARER_THAN_EDGE = 0.75  # the guess for a thing whose foot is cut off


class Heights(NamedTuple):
    """How tall they look, in metres for each metre of range."""

    value: Array
    variance: Array  # relative
    afresh: Array  # it does not follow from the last one, so the change is no motion


class Habits:
    """What the boxes of this camera and detector are like."""

    def __init__(self) -> None:
        self.usual_aspect = _USUAL_ASPECT
        self._lowest_row = _BONNET_ROW  # until feet have been seen below a row, a bonnet may begin there

    def learn(self, seen: Angles, people: Array, seconds: float) -> None:
        """From the sightings that `people` marks, which are surely people."""
        lowest = seen.foot_row.max(where=people, initial=self._lowest_row - _FORGETTING * seconds)
        self._lowest_row = min(max(lowest, _BONNET_ROW), 1)
        whole = people & ~(self.may_be_cut(seen) | seen.feet_cut | seen.head_cut | seen.side_cut)
        # Steps of one size lead to the median, which riders and hidden legs do not move.
        votes = np.sign(seen.width - self.usual_aspect * seen.height) @ whole
        self.usual_aspect *= math.exp(_STRIDE * math.tanh(votes) * seconds / _USUAL_S)

    def may_be_cut(self, seen: Angles) -> Array:
        """By a bonnet that nobody has masked."""
        return seen.foot_row > np.maximum(self._lowest_row - _NEAR_CUT * seen.rows, _BONNET_ROW)


def measure(
    outlines: Array, seen: Angles, clarities: Array, expected: Heights, habits: Habits, seconds: float
) -> Heights:
    """Judge the boxes, and update the outlines. A track that was missed has a clarity of 0."""
    sighted = clarities > 0
    low = habits.may_be_cut(seen) | ((outlines["mended"] > _WAS_CUT) & (seen.foot_row > _BONNET_ROW))
    seen = seen._replace(feet_cut=seen.feet_cut | _feet_are_below_the_picture(outlines, seen, expected))
    cut = seen.feet_cut | seen.head_cut
    revealed = outlines["entering"] | (outlines["taller_s"] > _TALLER_S) | (outlines["guessed"] & ~(cut | low))
    afresh = sighted & (expected.afresh | revealed)
    if afresh.any():
        _start(outlines, seen, afresh, habits.usual_aspect)
    predicted = np.where(afresh, seen.height, expected.value)
    by_width = np.maximum(seen.width / np.maximum(outlines["aspect"], 1e-6), seen.side_cut * predicted)
    noise = ((seen.pixel / seen.height) ** 2 + _HEIGHT_JITTER**2) * (1 + _UNCLEAR * (1 - clarities) ** 2)

    surprise = np.log(seen.height / predicted)
    odd, shorter = surprise**2 > _OUT_OF_SHAPE**2 * (noise + expected.variance), surprise < 0
    misshapen = odd & (np.abs(np.log(by_width / predicted)) < np.abs(surprise))
    settled = outlines["aspect_s"] > _STRIDE_S
    wider = by_width > seen.height * np.where(settled, 1 + _WIDER, 1 + _STRIDE)
    hidden = (cut & (shorter | (by_width > seen.height))) | (low & wider)
    whole = ~(misshapen | hidden)
    height, variance = seen.height, noise * np.where(low & shorter, _DOUBTED**2, 1)
    if (sighted & ~whole).any():
        mended, mended_variance = _mend(outlines, seen, by_width, predicted)
        least = np.where(hidden, _least_height(outlines, seen), np.minimum(seen.height, predicted))
        height = np.where(whole, height, np.maximum(mended, least))
        variance = np.where(whole, variance, noise + mended_variance)

    np.copyto(outlines["taller_s"], (outlines["taller_s"] + seconds) * (odd & ~shorter), where=sighted)
    np.copyto(outlines["mended"], np.abs(1 - seen.height / height), where=sighted)
    np.copyto(outlines["size"].T, [seen.width / height, np.maximum(seen.height / height, hidden)], where=sighted)
    _average_aspect(outlines, seen, seconds * (sighted & whole & ~(cut | seen.side_cut | (low & settled))))
    grounded = np.where(outlines["guessed"], ~(seen.feet_cut & seen.head_cut), (whole & ~cut) | afresh)
    looks = (sighted & grounded) * np.where(afresh, 0.5, min(seconds / _PITCHING_S, 1))
    _average_depth(outlines, seen, height, looks, noise)
    return Heights(height, variance, afresh)


def _feet_are_below_the_picture(outlines: Array, seen: Angles, expected: Heights) -> Array:
    """Of a box that ends near the lower edge: the track expects so, or is too new to tell."""
    lower = (outlines["depth"] * expected.value - seen.drop) / seen.height
    below = expected.afresh | (seen.foot_row + lower * seen.rows > 1)
    return below & outlines["person"] & (seen.foot_row + _NEAR_CUT * seen.rows > 1)


def _start(outlines: Array, seen: Angles, chosen: Array, usual_aspect: float) -> None:
    aspect, guessed = seen.width / seen.height, outlines["person"] & (seen.feet_cut | seen.head_cut)
    aspect = np.maximum(aspect, usual_aspect * (seen.side_cut & outlines["person"]))
    np.copyto(outlines["aspect"], np.where(guessed, np.minimum(aspect, _SLIM * usual_aspect), aspect), where=chosen)
    np.copyto(outlines["guessed"], guessed, where=chosen)
    np.copyto(outlines["entering"], seen.side_cut, where=chosen)
    for name in ("aspect_s", "taller_s", "weight"):
        outlines[name][chosen] = 0


def _least_height(outlines: Array, seen: Angles) -> Array:
    """They are as tall as the part that shows, and feet that are cut off are nearer than the ground at the cut."""
    telling = seen.feet_cut & (outlines["weight"] > 0) & (outlines["depth"] > _LEAST_DEPTH)
    return np.maximum(seen.height, telling * seen.drop / np.maximum(outlines["depth"], _LEAST_DEPTH))


def _mend(outlines: Array, seen: Angles, by_width: Array, predicted: Array) -> tuple[Array, Array]:
    """The height that the width and the sound end tell, and its relative variance."""
    by_width = by_width / np.clip((by_width / seen.height) ** _BULK, 1, np.where(outlines["guessed"], 1, _BULK_MOST))
    depth, rise = outlines["depth"], seen.height - seen.drop
    feet_moved = np.abs(seen.drop - depth * predicted) > np.abs(rise - (1 - depth) * predicted)
    by_head = seen.feet_cut | (feet_moved & ~seen.head_cut)
    end, share = np.where(by_head, rise, seen.drop), np.where(by_head, 1 - depth, depth)
    has_end = ~(seen.feet_cut & seen.head_cut) & (outlines["weight"] > 0)
    end_weight = has_end / (_DEPTH_ERROR**2 + (PITCHING / predicted) ** 2)
    weight = _WIDTH_JITTER**-2 + end_weight * share**2
    return (by_width * _WIDTH_JITTER**-2 + end_weight * share * end) / weight, 1 / weight


def _average_aspect(outlines: Array, seen: Angles, seconds: Array) -> None:
    outlines["aspect_s"] = np.minimum(outlines["aspect_s"] + seconds, _MEMORY_S)
    share = seconds / (outlines["aspect_s"] + seconds + 1e-9)
    outlines["aspect"] += share * (seen.width / seen.height - outlines["aspect"])


def _average_depth(outlines: Array, seen: Angles, height: Array, looks: Array, noise: Array) -> None:
    """Frames that follow each other closely share one pitch, so each is only a part of a look."""
    below_edge = np.where(outlines["person"], seen.drop + height - seen.height, seen.drop / _NEARER_THAN_EDGE)
    drop, weight = np.where(seen.feet_cut, below_edge, seen.drop), looks / ((PITCHING / height) ** 2 + noise)
    outlines["weight"] = outlines["weight"] * np.exp(looks * (-_PITCHING_S / _MEMORY_S)) + weight
    share = weight / (outlines["weight"] + 1e-30)
    outlines["depth"] += share * (drop / height - outlines["depth"])
    outlines["reach"] += share * (1 / height - outlines["reach"])
