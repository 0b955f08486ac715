"""How tall each one looks as a whole, though the box may hold only a part of them, or they may crouch.

A box that shrinks would otherwise mean someone who runs away. Each track remembers its box's shape, and where its feet
were. While the box is out of shape, its width and its sound end stand in for its height.
"""

import math
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.jit import kernel

Record = Any  # one row of a structured array

OUTLINE = np.dtype(
    [
        ("person", bool),
        ("guessed", bool),  # they have never been seen whole
        ("entering", bool),  # they are still coming in at the picture's side, perhaps one leg first
        ("aspect", float),  # width over height
        ("aspect_s", float),  # for how long that has been seen
        ("taller_s", float),  # for how long the box has been too tall
        ("mended", float),  # the share of their height that the last box lacked
        ("box_width", float),  # of the last sighting, in their own heights
        ("box_height", float),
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
# A box that is wider than a tight one also holds the body's depth, which shows more from near by. So this share of its
# widening is not believed, up to its own slack.
_TIGHT_ASPECT, _SLACK_SHARE, _MOST_SLACK = 0.34, 0.4, 1.15
_HEAD_IN_PLACE = 0.1  # of their height: a head that has moved less shows that it is the feet that are missing
_LEAST_DEPTH = 0.3  # a lower camera sees the feet too flatly for them to tell a range
_TALLER_S = 0.3  # a box that stays too tall for this long shows that the earlier ones held only a part

_USUAL_ASPECT, _USUAL_S = 0.38, 10.0  # detectors differ, so it is learnt from about this much time of seeing people
_SLIM = 0.9  # of that, for someone who was never seen whole: taking them for slim puts them nearer
_BONNET_ROW = 0.66  # no bonnet reaches higher up the picture
_NEAR_CUT = 0.3  # of its own height: a detector may end a box this far above the line that cuts the feet
_FORGETTING = 0.01  # of the picture's height in a second, so that one false box does not clear the bonnet for good
_NEARER_THAN_EDGE = 0.75  # the guess for a thing whose foot is cut off


class BoxPriors:
    """What the boxes of this camera and detector are like."""

    def __init__(self) -> None:
        self.usual_aspect = _USUAL_ASPECT
        self.lowest_row = _BONNET_ROW  # until feet have been seen below a row, a bonnet may begin there

    def learn(self, people: Array, seconds: float) -> None:
        """From the ANGLES of sightings that are surely people."""
        self.lowest_row, votes = _survey(people, self.lowest_row - _FORGETTING * seconds, self.usual_aspect)
        # Steps of one size lead to the median, which riders and hidden legs do not move.
        self.usual_aspect *= math.exp(_STRIDE * math.tanh(votes) * seconds / _USUAL_S)


@kernel
def _survey(people: Array, lowest_row: float, usual_aspect: float) -> tuple[float, int]:
    """The lowest row of any feet, and how many more whole people are wider than usual than are not."""
    votes = 0
    for seen in people:
        lowest_row = max(lowest_row, seen["foot_row"])
        if not (_is_low(seen, lowest_row) or seen["feet_cut"] or seen["head_cut"] or seen["side_cut"]):
            votes += 1 if seen["width"] > usual_aspect * seen["height"] else -1
    return min(max(lowest_row, _BONNET_ROW), 1.0), votes


@kernel
def _is_low(seen: Record, lowest_row: float) -> bool:
    """Whether a bonnet that nobody has masked may cut the box."""
    return bool(seen["foot_row"] > max(lowest_row - _NEAR_CUT * seen["rows"], _BONNET_ROW))


@kernel
def measure(
    outline: Record,
    seen: Record,
    clarity: float,
    predicted: float,
    predicted_variance: float,
    usual_aspect: float,
    lowest_row: float,
    seconds: float,
) -> tuple[float, float, bool]:
    """Judge one box against the height that was `predicted`, which is 0 for a new track, and update the outline.

    Returns how tall they look, the relative variance of that, and whether it starts afresh, so that its change from
    the last one is no motion.
    """
    seen["feet_cut"] = seen["feet_cut"] or _feet_are_below_the_picture(outline, seen, predicted)
    cut = seen["feet_cut"] or seen["head_cut"]
    low = _is_low(seen, 0.0 if outline["mended"] > _WAS_CUT else lowest_row)
    revealed = outline["entering"] or outline["taller_s"] > _TALLER_S or (outline["guessed"] and not (cut or low))
    afresh = predicted == 0 or revealed
    if afresh:
        _start(outline, seen, usual_aspect)
        predicted = seen["height"]
    by_width = max(seen["width"] / outline["aspect"], predicted if seen["side_cut"] else 0.0)
    noise = ((seen["pixel"] / seen["height"]) ** 2 + _HEIGHT_JITTER**2) * (1 + _UNCLEAR * (1 - clarity) ** 2)

    surprise = math.log(seen["height"] / predicted)
    odd, shorter = surprise**2 > _OUT_OF_SHAPE**2 * (noise + predicted_variance), surprise < 0
    settled = outline["aspect_s"] > _STRIDE_S
    wider = by_width > seen["height"] * (1 + (_WIDER if settled else _STRIDE))
    hidden = (cut and (shorter or by_width > seen["height"])) or (low and wider)
    misshapen = odd and abs(math.log(by_width / predicted)) < abs(surprise)
    whole = not (hidden or misshapen)
    if whole:
        height, variance = seen["height"], noise * (_DOUBTED**2 if low and shorter else 1.0)
    else:
        height, variance = _mend(outline, seen, by_width, predicted)
        least = _least_height(outline, seen) if hidden else min(seen["height"], predicted)
        height, variance = max(height, least), variance + noise

    outline["taller_s"] = outline["taller_s"] + seconds if odd and not shorter else 0.0
    outline["mended"] = abs(1 - seen["height"] / height)
    outline["box_width"], outline["box_height"] = seen["width"] / height, 1.0 if hidden else seen["height"] / height
    if whole and not (cut or seen["side_cut"] or (low and settled)):
        _average_aspect(outline, seen, seconds)
    shows_the_ground = not (seen["feet_cut"] and seen["head_cut"]) if outline["guessed"] else whole and not cut
    if shows_the_ground or (afresh and not outline["guessed"]):
        _average_depth(outline, seen, height, 0.5 if afresh else min(seconds / _PITCHING_S, 1.0), noise)
    return height, variance, afresh


@kernel
def _feet_are_below_the_picture(outline: Record, seen: Record, predicted: float) -> bool:
    """Of a person's box that ends near the lower edge: the track expects so, or is too new to tell."""
    if not outline["person"] or seen["foot_row"] + _NEAR_CUT * seen["rows"] <= 1:
        return False
    lower = (outline["depth"] * predicted - seen["drop"]) / seen["height"]
    return bool(predicted == 0 or seen["foot_row"] + lower * seen["rows"] > 1)


@kernel
def _start(outline: Record, seen: Record, usual_aspect: float) -> None:
    aspect = seen["width"] / seen["height"]
    outline["entering"] = seen["side_cut"]
    outline["guessed"] = outline["person"] and (seen["feet_cut"] or seen["head_cut"])
    if outline["person"] and seen["side_cut"]:
        aspect = max(aspect, usual_aspect)
    outline["aspect"] = min(aspect, _SLIM * usual_aspect) if outline["guessed"] else aspect
    outline["aspect_s"] = outline["taller_s"] = outline["weight"] = 0.0


@kernel
def _least_height(outline: Record, seen: Record) -> float:
    """They are as tall as the part that shows, and feet that are cut off are nearer than the ground at the cut."""
    if seen["feet_cut"] and outline["weight"] > 0 and outline["depth"] > _LEAST_DEPTH:
        return float(max(seen["height"], seen["drop"] / outline["depth"]))
    return float(seen["height"])


@kernel
def _mend(outline: Record, seen: Record, by_width: float, predicted: float) -> tuple[float, float]:
    """The height that the width and the sound end tell, and its relative variance."""
    if not outline["guessed"] and by_width > seen["height"]:
        slack = min(max(outline["aspect"] / _TIGHT_ASPECT, 1.0), _MOST_SLACK)
        by_width /= min((by_width / seen["height"]) ** _SLACK_SHARE, slack)
    if outline["weight"] == 0 or (seen["feet_cut"] and seen["head_cut"]):
        return by_width, _WIDTH_JITTER**2
    depth, rise = outline["depth"], seen["height"] - seen["drop"]
    feet_moved, head_moved = abs(seen["drop"] / predicted - depth), abs(rise / predicted - (1 - depth))
    by_head = seen["feet_cut"] or (not seen["head_cut"] and head_moved < max(feet_moved, _HEAD_IN_PLACE))
    end, share = (rise, 1 - depth) if by_head else (seen["drop"], depth)
    end_weight = 1 / (_DEPTH_ERROR**2 + (PITCHING / predicted) ** 2)
    weight = _WIDTH_JITTER**-2 + end_weight * share**2
    return (by_width * _WIDTH_JITTER**-2 + end_weight * share * end) / weight, 1 / weight


@kernel
def _average_aspect(outline: Record, seen: Record, seconds: float) -> None:
    outline["aspect_s"] = min(outline["aspect_s"] + seconds, _MEMORY_S)
    share = seconds / (outline["aspect_s"] + seconds + 1e-9)
    outline["aspect"] += share * (seen["width"] / seen["height"] - outline["aspect"])


@kernel
def _average_depth(outline: Record, seen: Record, height: float, looks: float, noise: float) -> None:
    """Frames that follow each other closely share one pitch, so each is only a part of a look."""
    drop, weight = seen["drop"], looks / ((PITCHING / height) ** 2 + noise)
    if seen["feet_cut"]:
        drop = drop + height - seen["height"] if outline["person"] else drop / _NEARER_THAN_EDGE
    outline["weight"] = outline["weight"] * math.exp(-looks * _PITCHING_S / _MEMORY_S) + weight
    share = weight / (outline["weight"] + 1e-30)
    outline["depth"] += share * (drop / height - outline["depth"])
    outline["reach"] += share * (1 / height - outline["reach"])
