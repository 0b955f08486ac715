"""Telling a mount that has moved from the parallax of near things.

A mount moves every part of the picture, in every scene. A near thing moves only its own part, or fills the picture and
is then all that it shows.
"""

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.overlap import Edges, match, moved

_TILES = (6, 4)  # across and down, over the upper two thirds; the rest shows the road, which is never far
_VOTE, _ROW_VOTE = 0.25, 0.07  # of the most that any gains: what a part, and a whole row, must gain or lose to count
_SCENES = 4
_SAME_SCENE = 0.5  # the correlation of two thermal views at their best shift


class ShiftTrial:
    """Gathers the evidence on one shift. `last_agreed` is the thermal view when it last lay on the visible one."""

    def __init__(self, last_agreed: Edges | None) -> None:
        self.looks, self.shift = 0, np.zeros(2)
        self._last_agreed = last_agreed
        self._gains = np.zeros(_TILES[::-1])  # how much better each tile matches with the shift
        self._scene: Edges | None = None
        self._scenes, self._moved_within_a_scene = 0, False

    def add(self, visible: Edges, thermal: Edges, shift: Array, way: Array) -> None:
        """`shift` is the newest estimate. `way` is how far it would move the thermal thumbnail from where it is."""
        self.looks += 1
        self.shift = self.shift + (shift - self.shift) / min(self.looks, 16)
        seen, felt = (np.dstack([edges.field.real, edges.field.imag]) for edges in (visible, thermal))
        # Each is moved half the way in both cases, so that interpolation blurs them alike.
        gain = (moved(seen, -way / 2) - moved(seen, way / 2)) * moved(felt, way / 2)
        self._gains += cv2.resize(gain[: len(gain) * 2 // 3], _TILES, interpolation=cv2.INTER_AREA).sum(axis=2)
        if self._last_agreed and not self._moved_within_a_scene:
            self._moved_within_a_scene = _same_scene(self._last_agreed, thermal)
        if self._scenes < _SCENES and not (self._scene and _same_scene(self._scene, thermal)):
            self._scene, self._scenes = thermal, self._scenes + 1

    @property
    def _parts(self) -> Array:
        """The gains of tiles two high, which chance moves less."""
        return self._gains[::2] + self._gains[1::2]

    @property
    def contradicted(self) -> bool:
        """Whether some part of the picture is better as it is."""
        parts, rows = self._parts, self._gains.sum(axis=1)
        # The strip under a train or a bridge loses only a little. In one scene, so may any row by chance.
        row_loses = rows.min() < -_ROW_VOTE * rows.max() and not self._moved_within_a_scene
        return bool(row_loses or parts.min() < -_VOTE * parts.max())

    @property
    def across_the_picture(self) -> bool:
        """Whether the left, the middle and the right all gain."""
        gaining = self._parts > _VOTE * self._parts.max()
        return all(third.any() for third in np.hsplit(gaining, 3)) and not self.contradicted

    @property
    def not_one_near_thing(self) -> bool:
        """Whether several scenes show the shift, or the very scene that was in line before."""
        return self._scenes >= _SCENES or self._moved_within_a_scene


def _same_scene(one: Edges, other: Edges) -> bool:
    return bool(match(one, other).max() > _SAME_SCENE)
