"""Online check and correction of the thermal-to-visible registration, by cross-correlating the cameras' edges.

The state is a translation that corrects the calibration, and the correlation surfaces of the last few seconds, whose
mean shows any remaining shift. Lengths are in pixels of a visible image whose long side is 640.
"""

from collections import deque

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.edges import Peak, find_peak
from cascade_fusion_ros.rig.overlap import Edges, Overlap, match, transformed
from cascade_fusion_ros.rig.registration import Warp
from cascade_fusion_ros.rig.shift_confirmation import ShiftHypothesis

_MAX_CORRECTION_PX = 16.0
_TOLERANCE_PX = 8.0  # where the correction is switched off; it leaves room for parallax
_MIN_CORRECTION_PX, _SAME_SHIFT_PX, _STEP_PX = 3.0, 2.0, 1.0
_SAMPLE_PERIOD_S, _STEP_PERIOD_S = 0.25, 0.5
_MIN_SURFACES, _MAX_SURFACES = 4, 16
_SAMPLES_TO_RETURN, _SAMPLES_TO_CORRECT, _SAMPLES_TO_WARN = 4, 64, 240  # that agree on one shift
_STRONG_PEAK, _WEAK_PEAK = 6.5, 5.5  # z-scores
_CHANCE_CORRELATION = 0.06  # unrelated images seldom reach this
_GRACE_SAMPLES = 120  # without a match, before images that once matched are doubted: smoke and glare pass
_MIN_OVERLAP_OF_VISIBLE, _MIN_OVERLAP_OF_EITHER = 0.03, 0.25  # fractions of an image
_WINS_TO_DIAGNOSE, _WINNING_RATIO = 3, 1.3  # a candidate error wins a sample if undoing it raises the peak so much
_CALIBRATE = "run 'cascade-fusion calibrate'"


def _rotation(degrees: float, zoom: float = 1.0) -> Array:
    return cv2.getRotationMatrix2D((0, 0), degrees, zoom)[:, :2]


# Errors other than a shift, each with the matrix that would undo it.
_CANDIDATE_ERRORS = (
    ("is mirrored left to right", np.diag([-1.0, 1])),
    ("is upside down", np.diag([-1.0, -1])),
    ("is mirrored top to bottom", np.diag([1.0, -1])),
    *(("is turned by some degrees", _rotation(degrees)) for degrees in (3, -3, 7, -7)),
    *(("is at another scale", _rotation(0, zoom)) for zoom in (1.08, 0.92)),
)


class Alignment:
    """Compares the cameras' edges a few times a second and, with `correct`, removes a shift that is confirmed.

    `shift` is for `Warp`, in thermal pixels. `correction_px` is how far that moves the thermal image, in visible
    pixels. `verdict` says what is wrong and how to mend it. It is None while the images agree or show too little.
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
        self._hypothesis: ShiftHypothesis | None = None
        self._last_aligned: Edges | None = None  # the thermal image when it last matched the visible one
        self._sampled_s = self._stepped_s = -np.inf
        self._surfaces: deque[Array] = deque(maxlen=_MAX_SURFACES)
        self._candidate = self._wins = self._grace = 0
        self._diagnosis: str | None = None

    def due(self, time_s: float) -> bool:
        return abs(time_s - self._sampled_s) >= _SAMPLE_PERIOD_S

    def add(self, visible_bgr: Array, aligned_thermal: Array, warp: Warp, time_s: float) -> None:
        """`aligned_thermal` is `warp(thermal, self.shift)`."""
        if not self.due(time_s):
            return
        self._sampled_s = time_s
        overlap = self._overlap if self._overlap and self._overlap.holds_for(warp) else self._adopt(warp)
        larger_fraction = max(overlap.of_visible, overlap.of_thermal)
        if overlap.of_visible < _MIN_OVERLAP_OF_VISIBLE or larger_fraction < _MIN_OVERLAP_OF_EITHER:
            extent = f"{overlap.of_visible:.0%} of the visible image"
            self.verdict = f"they barely overlap, in {extent}; aim both cameras alike and {_CALIBRATE}"
        elif overlap.usable:
            self._sample(overlap, visible_bgr, aligned_thermal)
            self._step_towards_target(overlap, time_s)

    def _adopt(self, warp: Warp) -> Overlap:
        """Start again with a new warp. The correction belongs to the mount, so it outlives a change of resolution."""
        self._overlap, self._scale = Overlap(warp), max(warp.size) / 640
        self._surfaces.clear()
        self.verdict = self._hypothesis = self._last_aligned = None
        self._set_correction(self._overlap, self._correction if self._overlap.usable else np.zeros(2))
        return self._overlap

    def _set_correction(self, overlap: Overlap, correction: Array) -> None:
        self._correction, pixels = correction, correction * self._scale
        shift = -overlap.jacobian @ pixels if pixels.any() else pixels
        self.correction_px, self.shift = (float(pixels[0]), float(pixels[1])), (float(shift[0]), float(shift[1]))

    def _step_towards_target(self, overlap: Overlap, time_s: float) -> None:
        remaining = self._target - self._correction
        if remaining.any() and abs(time_s - self._stepped_s) >= _STEP_PERIOD_S:
            self._stepped_s, length = time_s, _length(remaining)
            correction = self._target if length <= _STEP_PX else self._correction + remaining * _STEP_PX / length
            self._set_correction(overlap, correction)

    def _sample(self, overlap: Overlap, visible_bgr: Array, aligned_thermal: Array) -> None:
        thumbnail, pixel_size = overlap.thumbnail(aligned_thermal), overlap.pixel_size / self._scale
        visible, thermal = overlap.edges(overlap.thumbnail(visible_bgr)), overlap.edges(thumbnail)
        if visible is None or thermal is None:
            return
        surface = match(visible, thermal)
        latest = find_peak(surface)
        if latest.z_score >= _WEAK_PEAK and _length(latest.shift * pixel_size) < _SAME_SHIFT_PX:
            self._last_aligned = thermal
        undone = overlap.edges(transformed(thumbnail, np.zeros(2), _CANDIDATE_ERRORS[self._candidate][1]))
        self._test_candidate(latest, None if undone is None else find_peak(match(visible, undone)))

        # Each surface is stored as it would be with no correction, so that it stays valid while the correction moves.
        self._surfaces.append(transformed(surface, self._correction / pixel_size))
        if len(self._surfaces) < _MIN_SURFACES:
            return
        peak = find_peak(np.mean(self._surfaces, axis=0))
        peak = peak._replace(shift=peak.shift * pixel_size)
        if peak.z_score >= _STRONG_PEAK:
            self._hypothesis = self._hypothesis_for(peak.shift)
            if self._hypothesis:
                self._hypothesis.add(visible, thermal, peak.shift, (peak.shift - self._correction) / pixel_size)
        self.verdict = self._judge(peak)
        if self._correct and not self.verdict and self._hypothesis and self._hypothesis.spans_the_image:
            self._accept_if_confirmed(self._hypothesis)

    def _hypothesis_for(self, shift: Array) -> ShiftHypothesis | None:
        """The current hypothesis for as long as the same error lasts, and otherwise a new one or none."""
        error, current = _length(shift - self._target), self._hypothesis
        if current and error >= _SAME_SHIFT_PX and _length(shift - current.shift) < max(_SAME_SHIFT_PX, error / 3):
            return current
        return ShiftHypothesis(self._last_aligned) if error >= _MIN_CORRECTION_PX else None

    def _accept_if_confirmed(self, hypothesis: ShiftHypothesis) -> None:
        """Returning to the calibration needs less evidence, since that is never worse than having no correction."""
        length, samples = _length(hypothesis.shift), hypothesis.samples
        if length < _MIN_CORRECTION_PX and samples >= _SAMPLES_TO_RETURN:
            self._target, self._hypothesis = np.zeros(2), None
        elif length <= _MAX_CORRECTION_PX and samples >= _SAMPLES_TO_CORRECT and hypothesis.rules_out_parallax:
            self._target, self._hypothesis = hypothesis.shift, None

    def _test_candidate(self, unchanged: Peak, undone: Peak | None) -> None:
        """Each sample tests one candidate error. It stays the candidate while undoing it improves the match."""
        won = undone is not None and undone.z_score >= _WEAK_PEAK and undone.height > _WINNING_RATIO * unchanged.height
        self._wins = min(self._wins + 1, _WINS_TO_DIAGNOSE + 1) if won else max(self._wins - 1, 0)
        if self._wins >= _WINS_TO_DIAGNOSE:
            self._diagnosis = _CANDIDATE_ERRORS[self._candidate][0]
        elif not self._wins:
            self._candidate, self._diagnosis = (self._candidate + 1) % len(_CANDIDATE_ERRORS), None

    def _judge(self, peak: Peak) -> str | None:
        """The next `verdict`, from the peak of the mean correlation surface."""
        if self._diagnosis:
            return f"the thermal image {self._diagnosis}; {_CALIBRATE}"
        small = _length(peak.shift) <= (_MAX_CORRECTION_PX if self._correct else _TOLERANCE_PX)
        strong, hypothesis = peak.z_score >= _STRONG_PEAK, self._hypothesis
        x, y = np.rint(-peak.shift * self._scale).astype(int)
        lasting = hypothesis and hypothesis.samples >= _SAMPLES_TO_WARN and hypothesis.spans_the_image
        if hypothesis and lasting and not hypothesis.rules_out_parallax and small and self._correct:
            return f"thermal is off by ({x}, {y}) px; unless something near fills the view, {_CALIBRATE}"
        if strong and not small and not (hypothesis and hypothesis.contradicted):
            limit = f", more than the {_MAX_CORRECTION_PX * self._scale:.0f} px that are corrected"
            return f"thermal is off by ({x}, {y}) px{limit if self._correct else ''}; check the mounts and {_CALIBRATE}"
        self._grace = _GRACE_SAMPLES if strong else self._grace - 1
        if peak.z_score < _WEAK_PEAK and peak.height < _CHANCE_CORRELATION and self._grace <= 0:
            return f"their edges do not match, so thermal may be turned, mirrored or far off; {_CALIBRATE}"
        return None if small or strong else self.verdict


def _length(shift: Array) -> float:
    return float(np.hypot(*shift))
