"""Keeping the two views on each other while running, and saying so when they cannot be."""

from collections import deque

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, size_of
from cascade_fusion_ros.rig.edges import Peak, find_peak
from cascade_fusion_ros.rig.overlap import Overlap
from cascade_fusion_ros.rig.registration import Warp

# Lengths are in pixels of a visible image whose long side is 640.
BOUND = 16.0
_TOLERANCE = 8.0  # without the correction; it leaves room for parallax
_START, _STOP, _STEP = 3.0, 0.4, 1.0
_LOOK_S, _STEP_S = 0.25, 0.5
_LOOKS_TO_JUDGE, _LOOKS_TO_MOVE, _LOOKS = 4, 8, 16
_CLEAR, _FAINT = 6.5, 5.5  # a peak's clarity
_CHANCE = 0.06  # a correlation that unrelated views seldom reach
_PATIENCE = 120  # looks without a match before views that once matched are doubted, since smoke and glare pass
_LEAST_SHARE, _SMALL_SHARE = 0.03, 0.25
_WINS, _MARGIN = 3, 1.3
_CALIBRATE = "run 'cascade-fusion calibrate'"


def _turn(degrees: float, zoom: float = 1.0) -> Array:
    return cv2.getRotationMatrix2D((0, 0), degrees, zoom)[:, :2]


# What else may be wrong, and the matrix that would undo it.
_SUSPECTS = (
    ("is mirrored left to right", np.diag([-1.0, 1])),
    ("is upside down", np.diag([-1.0, -1])),
    ("is mirrored top to bottom", np.diag([1.0, -1])),
    *(("is turned by some degrees", _turn(degrees)) for degrees in (3, -3, 7, -7)),
    *(("is at another scale", _turn(0, zoom)) for zoom in (1.08, 0.92)),
)


class Alignment:
    """Compares the cameras' edges a few times a second and, with `correct`, takes out a lasting shift.

    `shift` is for `Warp`, in thermal pixels. `correction_px` is how far that moves the thermal picture, in visible
    pixels. `verdict` says what is wrong and how to mend it, and is None while the views agree or cannot tell.
    """

    def __init__(self, correct: bool) -> None:
        self._correct = correct
        self.reset()

    def reset(self) -> None:
        self.shift: tuple[float, float] = 0.0, 0.0
        self.correction_px: tuple[float, float] = 0.0, 0.0
        self.verdict: str | None = None
        self._warp: Warp | None = None
        self._correction, self._moving = np.zeros(2), False
        self._looked_s = self._stepped_s = -np.inf
        self._surfaces: deque[Array] = deque(maxlen=_LOOKS)
        self._suspect = self._wins = self._patience = 0
        self._culprit: str | None = None

    def due(self, time_s: float) -> bool:
        return abs(time_s - self._looked_s) >= _LOOK_S

    def add(self, visible_bgr: Array, aligned_thermal: Array, warp: Warp, time_s: float) -> None:
        """`aligned_thermal` is `warp(thermal, self.shift)`."""
        if not self.due(time_s):
            return
        self._looked_s = time_s
        if warp is not self._warp:
            self._take(warp)
        overlap = self._overlap
        if overlap.of_visible < _LEAST_SHARE or max(overlap.of_visible, overlap.of_thermal) < _SMALL_SHARE:
            share = f"{overlap.of_visible:.0%} of the visible image"
            self.verdict = f"they barely overlap, in {share}; aim both cameras alike and {_CALIBRATE}"
        elif overlap.usable and self._look(visible_bgr, aligned_thermal) and len(self._surfaces) >= _LOOKS_TO_JUDGE:
            peak = self._peak(slice(None))
            self.verdict = self._judge(peak)
            if self._correct and not self.verdict and abs(time_s - self._stepped_s) >= _STEP_S:
                self._stepped_s = time_s
                self._follow(peak)

    def _take(self, warp: Warp) -> None:
        """The correction is the mount's, so it outlives a change of resolution."""
        self._warp, self._overlap, self._unit = warp, Overlap(warp), max(warp.size) / 640
        self._surfaces.clear()
        self.verdict = None
        self._set(self._correction if self._overlap.usable else np.zeros(2))

    def _set(self, correction: Array) -> None:
        self._correction, moved = correction, correction * self._unit
        shift = -self._overlap.steps @ moved if moved.any() else moved
        self.correction_px, self.shift = (float(moved[0]), float(moved[1])), (float(shift[0]), float(shift[1]))

    def _look(self, visible: Array, thermal: Array) -> bool:
        """False if either image has too few edges to tell anything."""
        overlap = self._overlap
        heat = overlap.thumbnail(thermal)
        seen, felt = overlap.edges(overlap.thumbnail(visible)), overlap.edges(heat)
        if seen is None or felt is None:
            return False
        surface = overlap.match(seen, felt)
        # Each is kept as it would be with no correction, so that the evidence stays true while the correction moves.
        self._surfaces.append(_moved(surface, np.eye(2), self._correction * self._unit / overlap.pixel))
        undone = overlap.edges(_moved(heat, _SUSPECTS[self._suspect][1], np.zeros(2)))
        self._question(find_peak(surface), None if undone is None else find_peak(overlap.match(seen, undone)))
        return True

    def _question(self, plain: Peak, undone: Peak | None) -> None:
        """One suspect is tried on each look, for as long as undoing it clearly improves the match."""
        won = undone is not None and undone.clarity >= _FAINT and undone.height > _MARGIN * plain.height
        self._wins = min(self._wins + 1, _WINS + 1) if won else max(self._wins - 1, 0)
        if self._wins >= _WINS:
            self._culprit = _SUSPECTS[self._suspect][0]
        elif not self._wins:
            self._suspect, self._culprit = (self._suspect + 1) % len(_SUSPECTS), None

    def _peak(self, looks: slice) -> Peak:
        peak = find_peak(np.mean(list(self._surfaces)[looks], axis=0))
        return peak._replace(shift=peak.shift * self._overlap.pixel / self._unit)

    def _judge(self, peak: Peak) -> str | None:
        if self._culprit:
            return f"the thermal image {self._culprit}; {_CALIBRATE}"
        near = np.hypot(*peak.shift) <= (BOUND if self._correct else _TOLERANCE)
        if peak.clarity >= _CLEAR and not near:
            x, y = np.rint(-peak.shift * self._unit).astype(int)
            past = f", more than the {BOUND * self._unit:.0f} px that are corrected" if self._correct else ""
            return f"thermal is off by ({x}, {y}) px{past}; check the mounts and {_CALIBRATE}"
        self._patience = _PATIENCE if peak.clarity >= _CLEAR else self._patience - 1
        if peak.clarity < _FAINT and peak.height < _CHANCE and self._patience <= 0:
            return f"their edges do not match, so thermal may be turned, mirrored or far off; {_CALIBRATE}"
        return None if near else self.verdict

    def _follow(self, peak: Peak) -> None:
        """It starts only for an error that the older and the newer evidence both show, and stops when that is gone."""
        error, count = peak.shift - self._correction, len(self._surfaces)
        distance = float(np.hypot(*error))
        if peak.clarity < _CLEAR or count < _LOOKS_TO_MOVE or np.hypot(*peak.shift) > BOUND:
            return
        if distance >= _START and not self._moving:
            halves = self._peak(slice(count // 2)), self._peak(slice(count // 2, None))
            self._moving = all(
                half.clarity >= _FAINT and np.hypot(*(half.shift - peak.shift)) < distance / 3 for half in halves
            )
        self._moving &= distance > _STOP
        if self._moving:
            self._set(self._correction + error * min(1, _STEP / distance))


def _moved(image: Array, matrix: Array, shift: Array) -> Array:
    """Transformed about its centre, then shifted."""
    centre = np.subtract(size_of(image), 1) / 2
    affine = np.column_stack([matrix, centre - matrix @ centre + shift])
    return cv2.warpAffine(image, affine, size_of(image), borderMode=cv2.BORDER_REPLICATE)
