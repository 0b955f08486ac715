"""Telling a camera mount that has moved from the parallax of near objects.

A mount that has moved shifts every part of the image, in every scene. A near object shifts only its own part, or it
fills the image and is then the only scene that shows the shift.
"""

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.overlap import Edges, match, transformed

_TILES = (6, 4)  # across and down, over the upper two thirds; the rest shows the road, which is never far
# What a region, or a whole row of tiles, must gain or lose to count, as a fraction of the largest gain.
_REGION_VOTE, _ROW_VOTE = 0.25, 0.07
_REQUIRED_SCENES = 4
_SAME_SCENE_CORRELATION = 0.5  # of two thermal images at their best shift
_AVERAGED_SAMPLES = 16


class ShiftHypothesis:
    """Gathers the evidence for one shift. `last_aligned` is the thermal image when it last matched the visible one."""

    def __init__(self, last_aligned: Edges | None) -> None:
        self.samples, self.shift = 0, np.zeros(2)
        self._last_aligned = last_aligned
        self._gains = np.zeros(_TILES[::-1])  # how much better each tile matches with the shift
        self._scene: Edges | None = None
        self._scenes, self._moved_within_a_scene = 0, False

    def add(self, visible: Edges, thermal: Edges, shift: Array, residual: Array) -> None:
        """`shift` is the newest estimate. `residual` is its part that is not yet corrected, in thumbnail pixels."""
        self.samples += 1
        self.shift = self.shift + (shift - self.shift) / min(self.samples, _AVERAGED_SAMPLES)
        visible_field, thermal_field = (np.dstack([edges.field.real, edges.field.imag]) for edges in (visible, thermal))
        # Each field moves half the way, with and without the shift, so that interpolation blurs both cases alike.
        difference = transformed(visible_field, -residual / 2) - transformed(visible_field, residual / 2)
        gain = difference * transformed(thermal_field, residual / 2)
        self._gains += cv2.resize(gain[: len(gain) * 2 // 3], _TILES, interpolation=cv2.INTER_AREA).sum(axis=2)
        if self._last_aligned and not self._moved_within_a_scene:
            self._moved_within_a_scene = _same_scene(self._last_aligned, thermal)
        if self._scenes < _REQUIRED_SCENES and not (self._scene and _same_scene(self._scene, thermal)):
            self._scene, self._scenes = thermal, self._scenes + 1

    @property
    def _regions(self) -> Array:
        """The gains of regions that are two tiles high, which are less noisy than single tiles."""
        return self._gains[::2] + self._gains[1::2]

    @property
    def contradicted(self) -> bool:
        """Whether some part of the image matches better without the shift."""
        regions, rows = self._regions, self._gains.sum(axis=1)
        # The strip under a train or a bridge loses only a little. Within one scene, so may any row by chance.
        row_loses = rows.min() < -_ROW_VOTE * rows.max() and not self._moved_within_a_scene
        return bool(row_loses or regions.min() < -_REGION_VOTE * regions.max())

    @property
    def spans_the_image(self) -> bool:
        """Whether the left, the middle and the right all gain."""
        gaining = self._regions > _REGION_VOTE * self._regions.max()
        return all(third.any() for third in np.hsplit(gaining, 3)) and not self.contradicted

    @property
    def rules_out_parallax(self) -> bool:
        """Whether several scenes show the shift, or the very scene that was aligned before."""
        return self._scenes >= _REQUIRED_SCENES or self._moved_within_a_scene


def _same_scene(one: Edges, other: Edges) -> bool:
    return bool(match(one, other).max() > _SAME_SCENE_CORRELATION)
