"""Telling which part of a camera's picture has stopped showing the scene.

A sound camera's picture changes where the other camera's does, or when the vehicle moves. A part that stays as it is
while the scene goes by is blocked, whether the camera is frozen, capped, muddy, out of focus or half covered.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.cameras.change import GRID, Change
from cascade_fusion_ros.cameras.frames import FROZEN, Camera

MOSTLY_BLOCKED = "mostly blocked, or far out of focus"
_PATIENCE_S = 2.0
_MISSED_S = 0.5
_STANDING_MPS, _DRIVING_MPS = 0.1, 3.0
# Shares of a picture's detail that are new at each look. An open highway renews half, and so can smoke or a crowd.
_STANDING, _MAYBE_DRIVING, _LIKELY_DRIVING, _SURELY_DRIVING = 0.27, 0.45, 0.6, 0.75
_FEW = 12  # regions; a clock or a logo takes fewer
_WIDE = 7  # columns of regions; a person takes fewer
_MOSTLY, _ALL_BUT_A_CLOCK = 2 / 3, 0.9
_GLIMMER, _BARE = 1.25, 1.5  # times the noise, over 3 x 3 regions: in several looks, and in one
_CONTRAST = 20  # the liveliest regions change this many times more than a blocked one; a bare road does not reach it
_DARK = 0.2  # of white
_MIDDLE_ROWS = np.s_[4:8]  # above and below them, sky, road and bonnet are often bare
_CENTRE = np.s_[3:9, 4:12]
_WITHOUT_CAPTIONS = np.s_[2:-2]
_WITHOUT_BONNET = np.s_[:9]
_PATCH, _COLUMN = np.ones((3, 3), np.uint8), np.ones((3, 1), np.uint8)


class Blockage(NamedTuple):
    regions: Array  # bool, on a coarse grid over the camera's picture
    failure: str | None = None  # the camera's state, if too little is left

    @property
    def share(self) -> float:
        return float(self.regions.mean())

    @property
    def fraction(self) -> float:
        return self.share

    def mask(self, size: Size) -> Array:
        """True on the blocked pixels."""
        return self._filled(np.zeros(size[::-1], bool), True)

    def left_out(self, image: Array) -> Array:
        """A copy of the same form. The blocked part is black or, in thermal, as warm as the rest mostly is."""
        if image.ndim == 3:
            return self._filled(image.copy(), 0)
        middles = [(edges[:-1] + edges[1:]) // 2 for edges in self._edges(image)]
        rest = np.sort(image[np.ix_(*middles)][~self.regions])
        return self._filled(image.copy(), rest[len(rest) // 2])

    def _edges(self, image: Array) -> list[Array]:
        """Of the regions' rows and columns, in its pixels."""
        return [np.linspace(0, image.shape[axis], self.regions.shape[axis] + 1).astype(int) for axis in (0, 1)]

    def _filled(self, image: Array, value: Any) -> Array:
        rows, columns = self._edges(image)
        for row, column in np.argwhere(self.regions):
            image[rows[row] : rows[row + 1], columns[column] : columns[column + 1]] = value
        return image


class BlockageFinder:
    """Serves one camera. `blockage` is None while all of its picture shows the scene, or nothing can be told."""

    def __init__(self, camera: Camera) -> None:
        self._needs_light = camera == "visible"
        self._forget()

    def _forget(self) -> None:
        self.blockage: Blockage | None = None
        self._still_s = np.zeros(GRID[::-1])  # for how long the scene has gone by since each region last changed
        self._missed_s = np.zeros(GRID[::-1])  # for how much of that it was due to change
        self._stir = np.ones(GRID[::-1])  # the change over the last few looks, in units of the noise
        self._detail = np.zeros(GRID[::-1])  # as it was when the scene last went by
        self._liveliest = 0.0

    def add(self, seen: Change, partner: Change | None, speed_mps: float | None, elapsed_s: float) -> None:
        """Take one look into account, with the other camera's at the same time."""
        witness = partner if partner and _has_detail(partner) else None
        # The count runs down again at a halt, so that bursts of smoke or traffic do not add up.
        halted = np.where(self._still_s < _PATIENCE_S, -elapsed_s / 2, 0)
        step_s = np.where(self._should_change(seen, witness, speed_mps), elapsed_s, halted)
        self._still_s = np.maximum(self._still_s + step_s, 0)
        # Ice or mist may clear too slowly to show as a change.
        appeared = seen.detailed & (seen.detail > 2 * (self._detail + seen.noise))
        self._revive(appeared, appeared)
        self._detail = np.where((step_s > 0) | (self._still_s == 0), seen.detail, self._detail)
        self._missed_s += elapsed_s * (witness.changed if witness else ~self._sky())
        self._stir += (np.minimum(seen.amount / seen.noise, 3) - self._stir) / 4
        self._liveliest += (float(np.sort(seen.amount, axis=None)[-3]) - self._liveliest) / 4
        self.revive(seen)
        self.blockage = self._failure(seen) or self._partial(seen)

    def revive(self, seen: Change) -> None:
        """Between two looks: give back at once what has changed."""
        self._revive(seen.changed, seen.strongly_changed)

    def _revive(self, changed: Array, strongly_changed: Array) -> None:
        """A cover stays where it is. So a strong change well inside it, not in a caption, shows that there is none."""
        self._still_s[changed] = 0
        self._missed_s = np.minimum(self._missed_s, self._still_s)
        if self.blockage is None:
            return
        inside = cv2.erode(self.blockage.regions.view(np.uint8), _PATCH).view(bool)
        if (inside & strongly_changed)[1:-1].any():
            self._forget()
        else:
            self.blockage = self.blockage._replace(regions=self.blockage.regions & ~changed)

    def _should_change(self, seen: Change, witness: Change | None, speed_mps: float | None) -> Array | bool:
        """A sharp region that stands still may be a standing vehicle's, so it takes more evidence than a bare one."""
        if speed_mps is not None and not _STANDING_MPS < speed_mps < _DRIVING_MPS:
            return speed_mps >= _DRIVING_MPS
        if not self._needs_light and _is_bare(seen):
            return True  # Darkness and smoke do not blank a thermal picture.
        if witness is None:
            return ~seen.detailed & (_renewal(seen) > _LIKELY_DRIVING)
        theirs = _renewal(witness)
        if theirs > _SURELY_DRIVING:
            return True
        return ~seen.detailed & (theirs > _MAYBE_DRIVING and (not _has_detail(seen) or _renewal(seen) > _MAYBE_DRIVING))

    def _sky(self) -> Array:
        """The still regions that have only still ones above them, and a changing one below."""
        still = self._still_s >= _PATIENCE_S / 2
        return np.logical_and.accumulate(still) & ~still.all(axis=0)

    def _failure(self, seen: Change) -> Blockage | None:
        still = self._still_s >= _PATIENCE_S
        if still.mean() >= _ALL_BUT_A_CLOCK and np.count_nonzero(still & seen.detailed) >= 2 * _FEW:
            return Blockage(still, FROZEN)
        if still.mean() < _MOSTLY or not still[_CENTRE].all():
            return None
        # In loud noise, a scene shows only over several looks and regions.
        glimmers = cv2.blur(self._stir[_CENTRE], (3, 3)).max() > _GLIMMER * max(1, np.median(self._stir))
        if glimmers and not (self.blockage and self.blockage.failure):
            return None
        return Blockage(still, MOSTLY_BLOCKED)

    def _partial(self, seen: Change) -> Blockage | None:
        still = self._still_s >= _PATIENCE_S
        if np.count_nonzero(still) < _FEW or still.all():
            return None
        if self._needs_light:
            usual = np.median(seen.brightness[~still])
            night = np.maximum(seen.brightness, usual) < _DARK
            haze = self._sky() & (seen.brightness > usual)
            still &= ~night & ~haze
        patches = cv2.morphologyEx(still.view(np.uint8), cv2.MORPH_OPEN, _PATCH)
        dead = _CONTRAST * seen.noise * np.maximum(self._stir, 1) < self._liveliest
        missed = (self._missed_s >= _MISSED_S) & dead
        if self.blockage:
            missed |= self.blockage.regions
        blocked = np.zeros_like(patches)
        blocked[_MIDDLE_ROWS] = (patches & missed)[_MIDDLE_ROWS]
        if np.count_nonzero(blocked) < _FEW:
            return None
        # Whatever is still above and below a blocked region is taken to be blocked too.
        for _ in range(len(blocked)):
            blocked = cv2.dilate(blocked, _COLUMN) & patches
        return Blockage(blocked.view(bool))


def _has_detail(seen: Change) -> bool:
    return bool(np.count_nonzero(seen.detailed) >= _FEW)


def _renewal(seen: Change) -> float:
    """The share of a picture's detail that is new, in its typical region. It is 0 if only things in it move."""
    detailed, changed = seen.detailed[_WITHOUT_BONNET], seen.changed
    if np.count_nonzero(changed) < _FEW or np.count_nonzero(changed.any(axis=0)) < _WIDE or not detailed.any():
        return 0.0
    shares = np.sort(seen.amount[_WITHOUT_BONNET][detailed] / seen.detail[_WITHOUT_BONNET][detailed])
    return float(shares[len(shares) // 2]) if shares[len(shares) // 4] > _STANDING else 0.0


def _is_bare(seen: Change) -> bool:
    """Whether a picture has nothing but noise where a scene would be."""
    faint = cv2.blur((seen.detail / seen.noise)[_WITHOUT_CAPTIONS], (3, 3))
    return not seen.detailed[_WITHOUT_CAPTIONS].any() and faint.max() < _BARE
