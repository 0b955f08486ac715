"""Pairing across what real clocks do: jumps, offsets, and stamps that are zero or out of order."""

import math
from collections import deque
from collections.abc import Callable
from statistics import median

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.settings import SyncSettings
from cascade_fusion_ros.cameras.frames import SECOND, Camera, Frame, FrameSet, other_camera
from cascade_fusion_ros.cameras.matching import Matcher

_JUMP_NS = SECOND // 4  # a stamp that goes back further starts a new stretch; a nearer one is late
_STRAGGLE_NS = SECOND // 2  # how long after one camera's jump the other may still be before it
_SIMULATED_NS = 10**6 * SECOND  # only simulated clocks are this small, and they do start at zero
_STEADY_S, _SURE_NS = 0.04, 1.2 * SECOND  # a busy machine delivers in bursts, which look like an offset for a while


class _Stretch:
    """A run of time without a jump back."""

    def __init__(self, matcher: Matcher, number: int) -> None:
        self.matcher, self.number = matcher, number
        self.newest: dict[Camera, int] = {}

    def take(self, now_ns: float) -> list[FrameSet]:
        return [pair._replace(stretch=self.number) for pair in self.matcher.take(now_ns)]


class ClockOffset:
    """What must be added to thermal stamps for frames that arrive together to agree."""

    def __init__(self) -> None:
        self._samples: deque[int] = deque(maxlen=15)
        self._last: tuple[Frame, int] | None = None
        self._steady = math.inf, 0  # a value, and since when the estimate has stayed near it
        self.seconds: float | None = None
        self.sure = False

    def add(self, frame: Frame, time_ns: int) -> None:
        last, self._last = self._last, (frame, time_ns)
        if not last or last[0].camera == frame.camera:
            return
        # Playback may be slow or paused, so a long wait says nothing, unless the stamps are much further apart still.
        waited, apart = frame.arrival_ns - last[0].arrival_ns, time_ns - last[1]
        if waited <= SECOND // 20 or apart < 0 or apart > 10 * waited:
            self._samples.append(apart - waited if frame.camera == "visible" else waited - apart)
        if len(self._samples) >= 5:
            self.seconds = median(self._samples) / SECOND
            if abs(self.seconds - self._steady[0]) > _STEADY_S:
                self._steady = self.seconds, frame.arrival_ns
            self.sure = frame.arrival_ns - self._steady[1] >= _SURE_NS


class Pairer:
    def __init__(self, settings: SyncSettings, make_matcher: Callable[[SyncSettings], Matcher], jumps: int = 0) -> None:
        self._settings, self._make_matcher = settings, make_matcher
        self._current = _Stretch(make_matcher(settings), jumps)
        self._closing: _Stretch | None = None
        self._closes_ns = 0
        self._newest: dict[Camera, int] = {}
        self.offset = ClockOffset()
        self.jumps = self.stretch = jumps  # the latter is the last frame's

    def time_of(self, frame: Frame) -> int:
        """When the frame counts as taken. Raises if its stamp cannot be used."""
        previous = self._newest.get(frame.camera)
        if self._settings.policy == "arrival":
            return max(frame.arrival_ns, (previous or 0) + 1)
        time_ns = frame.stamp_ns + (round(self._settings.thermal_offset_s * SECOND) if frame.camera == "thermal" else 0)
        if previous is None:
            return time_ns
        if frame.stamp_ns == 0 and not _JUMP_NS < previous - time_ns < _SIMULATED_NS:
            raise FrameError(Cause.ZERO_STAMP, "its stamps are zero; fix the driver, or set sync.policy to arrival")
        if time_ns == previous:
            raise FrameError(Cause.REPEATED_STAMP, "it repeats a stamp; fix the driver, or set sync.policy to arrival")
        if 0 < previous - time_ns <= _JUMP_NS:
            raise FrameError(Cause.OUT_OF_ORDER, f"a frame came out of order, {(previous - time_ns) / 1e6:.0f} ms late")
        return time_ns

    def add(self, frame: Frame, time_ns: int) -> list[FrameSet]:
        camera, pairs = frame.camera, []
        jumped = time_ns < self._newest.get(camera, time_ns)
        if jumped and camera in self._current.newest:
            pairs = self._close()
            self._closing, self._closes_ns = self._current, frame.arrival_ns + _STRAGGLE_NS
            self.jumps += 1
            self._current = _Stretch(self._make_matcher(self._settings), self.jumps)
        stretch = self._current
        if self._closing and other_camera(camera) in stretch.newest:
            before, after = (
                abs(s.newest.get(other_camera(camera), math.inf) - time_ns) for s in (self._closing, stretch)
            )
            if not jumped and before < after:
                stretch = self._closing
            else:
                pairs = self._close()
        self._newest[camera] = stretch.newest[camera] = time_ns
        stretch.matcher.add(frame, time_ns)
        self.stretch = stretch.number
        self.offset.add(frame, time_ns)
        return pairs + self.take(frame.arrival_ns)

    def take(self, now_ns: float) -> list[FrameSet]:
        pairs = self._close() if now_ns >= self._closes_ns else []
        if self._closing:
            pairs = self._closing.take(now_ns)
        return pairs + self._current.take(now_ns)

    def _close(self) -> list[FrameSet]:
        closing, self._closing = self._closing, None
        return closing.take(math.inf) if closing else []

    @property
    def clocks_disagree(self) -> bool:
        """If so, equal stamps do not mean the same moment, and a pair would be part stale."""
        return abs(self.offset.seconds or 0) > self._settings.max_delay_s
