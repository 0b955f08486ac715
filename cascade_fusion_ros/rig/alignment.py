"""Keeping the two views on each other while running, and saying so when they cannot be."""

from collections import deque

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.edges import Peak, find_peak
from cascade_fusion_ros.rig.overlap import Edges, Overlap, match, moved
from cascade_fusion_ros.rig.registration import Warp
from cascade_fusion_ros.rig.shift_confirmation import ShiftTrial

# Lengths are in pixels of a visible image whose long side is 640.
BOUND = 16.0
_TOLERANCE = 8.0  # without the correction; it leaves room for parallax
_NOTABLE, _SAME, _STEP = 3.0, 2.0, 1.0
_LOOK_S, _STEP_S = 0.25, 0.5
_LOOKS_TO_JUDGE, _LOOKS = 4, 16
_LOOKS_TO_RETURN, _LOOKS_TO_MOVE, _LOOKS_TO_WARN = 4, 64, 240  # of a trial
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
    """Compares the cameras' edges a few times a second and, with `correct`, takes out a shift that passes a trial.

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
        self._overlap: Overlap | None = None
        self._correction, self._target = np.zeros(2), np.zeros(2)
        self._trial: ShiftTrial | None = None
        self._last_agreed: Edges | None = None  # the thermal view when it last lay on the visible one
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
        overlap = self._overlap if self._overlap and self._overlap.serves(warp) else self._take(warp)
        if overlap.of_visible < _LEAST_SHARE or max(overlap.of_visible, overlap.of_thermal) < _SMALL_SHARE:
            share = f"{overlap.of_visible:.0%} of the visible image"
            self.verdict = f"they barely overlap, in {share}; aim both cameras alike and {_CALIBRATE}"
        elif overlap.usable:
            self._look(overlap, visible_bgr, aligned_thermal)
            self._step(overlap, time_s)

    def _take(self, warp: Warp) -> Overlap:
        """The correction is the mount's, so it outlives a change of resolution."""
        self._overlap, self._unit = Overlap(warp), max(warp.size) / 640
        self._surfaces.clear()
        self.verdict = self._trial = self._last_agreed = None
        self._set(self._overlap, self._correction if self._overlap.usable else np.zeros(2))
        return self._overlap

    def _set(self, overlap: Overlap, correction: Array) -> None:
        self._correction, pixels = correction, correction * self._unit
        shift = -overlap.steps @ pixels if pixels.any() else pixels
        self.correction_px, self.shift = (float(pixels[0]), float(pixels[1])), (float(shift[0]), float(shift[1]))

    def _step(self, overlap: Overlap, time_s: float) -> None:
        way = self._target - self._correction
        if way.any() and abs(time_s - self._stepped_s) >= _STEP_S:
            self._stepped_s = time_s
            self._set(overlap, self._target if _length(way) <= _STEP else self._correction + way * _STEP / _length(way))

    def _look(self, overlap: Overlap, visible: Array, thermal: Array) -> None:
        heat, pixel = overlap.thumbnail(thermal), overlap.pixel / self._unit
        seen, felt = overlap.edges(overlap.thumbnail(visible)), overlap.edges(heat)
        if seen is None or felt is None:
            return
        surface = match(seen, felt)
        now = find_peak(surface)
        if now.clarity >= _FAINT and _length(now.shift * pixel) < _SAME:
            self._last_agreed = felt
        undone = overlap.edges(moved(heat, np.zeros(2), _SUSPECTS[self._suspect][1]))
        self._question(now, None if undone is None else find_peak(match(seen, undone)))

        # Each is kept as it would be with no correction, so that the evidence stays true while the correction moves.
        self._surfaces.append(moved(surface, self._correction / pixel))
        if len(self._surfaces) < _LOOKS_TO_JUDGE:
            return
        peak = find_peak(np.mean(self._surfaces, axis=0))
        peak = peak._replace(shift=peak.shift * pixel)
        if peak.clarity >= _CLEAR:
            self._trial = self._trial_of(peak.shift)
            if self._trial:
                self._trial.add(seen, felt, peak.shift, (peak.shift - self._correction) / pixel)
        self.verdict = self._judge(peak)
        if self._correct and not self.verdict and self._trial and self._trial.across_the_picture:
            self._conclude(self._trial)

    def _trial_of(self, shift: Array) -> ShiftTrial | None:
        """The running trial for as long as the same error lasts."""
        error = _length(shift - self._target)
        if self._trial and error >= _SAME and _length(shift - self._trial.shift) < max(_SAME, error / 3):
            return self._trial
        return ShiftTrial(self._last_agreed) if error >= _NOTABLE else None

    def _conclude(self, trial: ShiftTrial) -> None:
        """The way back to the calibration takes less, since it is never worse than having no correction."""
        if _length(trial.shift) < _NOTABLE and trial.looks >= _LOOKS_TO_RETURN:
            self._target, self._trial = np.zeros(2), None
        elif _length(trial.shift) <= BOUND and trial.looks >= _LOOKS_TO_MOVE and trial.not_one_near_thing:
            self._target, self._trial = trial.shift, None

    def _question(self, plain: Peak, undone: Peak | None) -> None:
        """One suspect is tried on each look, for as long as undoing it clearly improves the match."""
        won = undone is not None and undone.clarity >= _FAINT and undone.height > _MARGIN * plain.height
        self._wins = min(self._wins + 1, _WINS + 1) if won else max(self._wins - 1, 0)
        if self._wins >= _WINS:
            self._culprit = _SUSPECTS[self._suspect][0]
        elif not self._wins:
            self._suspect, self._culprit = (self._suspect + 1) % len(_SUSPECTS), None

    def _judge(self, peak: Peak) -> str | None:
        if self._culprit:
            return f"the thermal image {self._culprit}; {_CALIBRATE}"
        near = _length(peak.shift) <= (BOUND if self._correct else _TOLERANCE)
        x, y = np.rint(-peak.shift * self._unit).astype(int)
        trial = self._trial
        unproven = trial and trial.looks >= _LOOKS_TO_WARN and trial.across_the_picture and not trial.not_one_near_thing
        if unproven and near and self._correct:
            return f"thermal is off by ({x}, {y}) px; unless something near fills the view, {_CALIBRATE}"
        if peak.clarity >= _CLEAR and not near and not (trial and trial.contradicted):
            past = f", more than the {BOUND * self._unit:.0f} px that are corrected" if self._correct else ""
            return f"thermal is off by ({x}, {y}) px{past}; check the mounts and {_CALIBRATE}"
        self._patience = _PATIENCE if peak.clarity >= _CLEAR else self._patience - 1
        if peak.clarity < _FAINT and peak.height < _CHANCE and self._patience <= 0:
            return f"their edges do not match, so thermal may be turned, mirrored or far off; {_CALIBRATE}"
        return None if near or peak.clarity >= _CLEAR else self.verdict


def _length(shift: Array) -> float:
    return float(np.hypot(*shift))
