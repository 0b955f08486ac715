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
        ("aspect", float),  # width over height
        ("aspect_s", float),  # for how long that has been seen
        ("guessed", bool),  # they have never been seen whole
        ("taller_s", float),  # for how long the box has been too tall
        # Averages over the last second or so, in their own heights.
        ("depth", float),  # from the camera down to the feet
        ("reach", float),  # the range at which that was seen
        ("weight", float),  # one over the variance of `depth`
    ]
)

# Standard deviations.
PITCHING = math.radians(0.5)  # of the vehicle, which averages out
_HEIGHT_JITTER, _WIDTH_JITTER, _JITTER_PIXELS = 0.035, 0.12, 1.0  # the first two are shares
_DEPTH_ERROR = 0.04
_OUT_OF_SHAPE = 2.0

_PITCHING_S, _MEMORY_S = 0.25, 1.2
_STRIDE_S, _STRIDE = 0.4, 0.25  # a walker's width swings by this share in this time
_WIDER = 0.05
_LOW, _MENDED = 1, 1
_TALLER_S = 0.3  # a box that stays too tall for this long shows that the earlier ones held only a part

_USUAL_ASPECT, _USUAL_S = 0.38, 10.0  # detectors differ, so it is learnt from this much time of seeing people
_BONNET_ROW = 0.66  # no bonnet reaches higher up the picture
_NEAR_BONNET = 0.15  # of a box's height
_FORGETTING = 0.01  # of the picture's height in a second, so that one false box does not clear the bonnet for good
_NEARER_THAN_EDGE = 0.75  # the guess for a thing whose foot is cut off


class Looks(NamedTuple):
    """One frame's measurement. Lengths are metres for each metre of range."""

    height: Array
    variance: Array  # relative
    afresh: Array  # `height` is of another part of them than before, so the change is no motion


class Outlines:
    """Judges boxes, and learns what those of this camera and detector are like."""

    def __init__(self) -> None:
        self.usual_aspect = _USUAL_ASPECT
        self._lowest_row = _BONNET_ROW  # of anyone's feet; a bonnet may begin there

    def learn(self, seen: Angles, people: Array, seconds: float) -> None:
        """From the sightings that `people` marks, which are surely people."""
        self._lowest_row = seen.foot_row.max(where=people, initial=self._lowest_row - _FORGETTING * seconds)
        self._lowest_row = min(max(self._lowest_row, _BONNET_ROW), 1)
        whole = people & ~(self._may_be_on_bonnet(seen) | seen.feet_cut | seen.head_cut | seen.side_cut)
        # Steps of one size lead to the median, which riders and hidden legs do not move.
        votes = np.sign(seen.width - self.usual_aspect * seen.height) @ whole
        self.usual_aspect *= math.exp(_STRIDE * math.tanh(votes) * seconds / _USUAL_S)

    def _may_be_on_bonnet(self, seen: Angles) -> Array:
        return seen.foot_row > np.maximum(self._lowest_row - _NEAR_BONNET * seen.rows, _BONNET_ROW)

    def judge(
        self, outlines: Array, seen: Angles, sighted: Array, people: Array, expected: Looks, seconds: float
    ) -> Looks:
        """Measure the sighted tracks, and update their outlines. `expected.afresh` marks the new ones."""
        new, cut, low = expected.afresh, seen.feet_cut | seen.head_cut, self._may_be_on_bonnet(seen)
        afresh = sighted & (new | (outlines["taller_s"] > _TALLER_S) | (outlines["guessed"] & ~cut & ~low))
        if afresh.any():
            self._start(outlines, seen, afresh, people & cut)
        predicted = np.where(afresh, seen.height, expected.height)
        by_width = seen.width / np.maximum(outlines["aspect"], 1e-6)
        by_width = np.where(seen.side_cut, np.maximum(by_width, predicted), by_width)
        noise = (_JITTER_PIXELS * seen.pixel / seen.height) ** 2 + _HEIGHT_JITTER**2

        surprise = np.log(seen.height / predicted)
        odd = surprise**2 > _OUT_OF_SHAPE**2 * (noise + expected.variance)
        misshapen = odd & (np.abs(np.log(by_width / predicted)) < np.abs(surprise))
        settled = outlines["aspect_s"] > _STRIDE_S
        wider = by_width > seen.height * np.where(settled, 1 + _WIDER, 1 + _STRIDE)
        hidden = (cut & ((surprise < 0) | (by_width > seen.height))) | (low & wider)
        whole = ~(misshapen | hidden)

        # Of a box that is out of shape, the end that lies where it should is the sound one.
        depth, rise = outlines["depth"], seen.height - seen.drop
        feet_moved = np.abs(seen.drop - depth * predicted) > np.abs(rise - (1 - depth) * predicted)
        by_head = seen.feet_cut | (~seen.head_cut & feet_moved)
        end, share = np.where(by_head, rise, seen.drop), np.where(by_head, 1 - depth, depth)
        sound_end = ~(seen.feet_cut & seen.head_cut)
        end_weight = (sound_end & (outlines["weight"] > 0)) / (_DEPTH_ERROR**2 + (PITCHING / predicted) ** 2)
        weight = _WIDTH_JITTER**-2 + end_weight * share**2
        mended = (by_width * _WIDTH_JITTER**-2 + end_weight * share * end) / weight
        least = np.where(hidden, seen.height, np.minimum(seen.height, predicted))
        height = np.where(whole, seen.height, np.maximum(mended, least))

        taller = odd & (surprise > 0)
        outlines["taller_s"] = np.where(sighted, (outlines["taller_s"] + seconds) * taller, outlines["taller_s"])
        shapely = sighted & whole & ~(cut | seen.side_cut | (low & settled))
        outlines["aspect_s"] = np.minimum(outlines["aspect_s"] + seconds * shapely, _MEMORY_S)
        change = seen.width / seen.height - outlines["aspect"]
        outlines["aspect"] += shapely * change * seconds / (outlines["aspect_s"] + seconds + 1e-9)
        drop = np.where(seen.feet_cut, np.where(people, height - rise, seen.drop / _NEARER_THAN_EDGE), seen.drop)
        grounded = sighted & np.where(outlines["guessed"], sound_end, (whole & ~cut) | afresh)
        _average_depth(outlines, drop, height, grounded * np.where(afresh, 0.5, min(seconds / _PITCHING_S, 1)), noise)
        return Looks(
            height, np.where(whole, noise * np.where(low & (surprise < 0), _LOW, 1), noise + _MENDED / weight), afresh
        )

    def _start(self, outlines: Array, seen: Angles, chosen: Array, guessed: Array) -> None:
        aspect = seen.width / seen.height
        outlines[chosen] = np.zeros((), OUTLINE)
        outlines["aspect"][chosen] = np.where(guessed, np.minimum(aspect, self.usual_aspect), aspect)[chosen]
        outlines["guessed"][chosen] = guessed[chosen]


def _average_depth(outlines: Array, drop: Array, height: Array, looks: Array, noise: Array) -> None:
    """Frames that follow each other closely share one pitch, so each is only a part of a look."""
    weight = looks / ((PITCHING / height) ** 2 + noise)
    outlines["weight"] = outlines["weight"] * np.exp(looks * (-_PITCHING_S / _MEMORY_S)) + weight
    share = weight / (outlines["weight"] + 1e-30)
    outlines["depth"] += share * (drop / height - outlines["depth"])
    outlines["reach"] += share * (1 / height - outlines["reach"])
