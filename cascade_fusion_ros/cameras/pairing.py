"""Pairing two cameras' frames across jumps in time, and measuring the offset between their clocks.

Each camera has a `StreamClock`, and each epoch has a matcher of its own. The cameras do not jump at the same instant,
so the previous epoch's matcher stays open for a short while, for the last frames of the camera that jumps second.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import median

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.settings import SyncSettings
from cascade_fusion_ros.cameras.clock import SECOND, Order, StreamClock, Tick
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, Frame, FrameSet, other_camera
from cascade_fusion_ros.cameras.matching import MakeMatcher, Matcher

_EPOCH_OVERLAP_NS = SECOND // 2  # how long after one camera's jump the other may still be in the previous epoch
_TOGETHER_NS = SECOND // 20  # frames that arrive within this time are taken to be of the same moment
_OFFSET_WINDOW, _MIN_OFFSET_SAMPLES = 15, 5
# A busy machine delivers in bursts, which look like an offset for a while. A real one stays within 40 ms for 1.2 s.
_OFFSET_TOLERANCE_S, _OFFSET_SETTLING_NS = 0.04, 1.2 * SECOND


class ClockOffset:
    """The running median of what must be added to thermal stamps, for frames that arrive together to agree."""

    def __init__(self) -> None:
        self.seconds: float | None = None
        self.settled = False
        self._samples_ns: deque[int] = deque(maxlen=_OFFSET_WINDOW)
        self._previous: tuple[Frame, int] | None = None
        self._steady_s, self._steady_since_ns = math.inf, 0

    def add(self, frame: Frame, time_ns: int) -> None:
        previous, self._previous = self._previous, (frame, time_ns)
        if not previous or previous[0].camera == frame.camera:
            return
        # Playback may be slow or paused, so a long wait says nothing, unless the stamps are much further apart still.
        waited_ns, apart_ns = frame.arrival_ns - previous[0].arrival_ns, time_ns - previous[1]
        if waited_ns <= _TOGETHER_NS or apart_ns < 0 or apart_ns > 10 * waited_ns:
            self._samples_ns.append(apart_ns - waited_ns if frame.camera == "visible" else waited_ns - apart_ns)
        if len(self._samples_ns) >= _MIN_OFFSET_SAMPLES:
            self.seconds = median(self._samples_ns) / SECOND
            if abs(self.seconds - self._steady_s) > _OFFSET_TOLERANCE_S:
                self._steady_s, self._steady_since_ns = self.seconds, frame.arrival_ns
            self.settled = frame.arrival_ns - self._steady_since_ns >= _OFFSET_SETTLING_NS


@dataclass
class _Epoch:
    number: int
    matcher: Matcher
    newest_ns: dict[Camera, int] = field(default_factory=dict)

    def take(self, now_ns: float) -> list[FrameSet]:
        return [pair._replace(epoch=self.number) for pair in self.matcher.take(now_ns)]

    def distance_ns(self, camera: Camera, time_ns: int) -> float:
        """How far a time lies from this camera's newest frame."""
        return abs(self.newest_ns.get(camera, math.inf) - time_ns)


class Pairer:
    def __init__(self, settings: SyncSettings, make_matcher: MakeMatcher, epoch: int = 0) -> None:
        self.clocks = {camera: StreamClock() for camera in CAMERAS}
        self.offset = ClockOffset()
        self.latest_epoch = epoch  # of the frame that was added last
        self._settings, self._make_matcher = settings, make_matcher
        self._current = _Epoch(epoch, make_matcher(settings))
        self._previous: _Epoch | None = None
        self._previous_ends_ns = 0

    @property
    def epoch(self) -> int:
        return self._current.number

    def tick(self, frame: Frame) -> Tick:
        """Give a frame to its camera's clock. Raises if its stamp cannot be used."""
        clock = self.clocks[frame.camera]
        newest_ns = clock.newest_ns or 0
        if self._settings.policy == "arrival":
            return clock.tick(max(frame.arrival_ns, newest_ns + 1))
        offset_ns = round(self._settings.thermal_offset_s * SECOND) if frame.camera == "thermal" else 0
        tick = clock.tick(frame.stamp_ns + offset_ns)
        if tick.order in (Order.IN_ORDER, Order.NEW_EPOCH):
            return tick
        remedy = "fix the driver, or set sync.policy to arrival"
        if frame.stamp_ns == 0:
            raise FrameError(Cause.ZERO_STAMP, f"its stamps are zero; {remedy}")
        if tick.order is Order.REPEATED:
            raise FrameError(Cause.REPEATED_STAMP, f"it repeats a stamp; {remedy}")
        raise late_frame(newest_ns - tick.time_ns)

    def add(self, frame: Frame, tick: Tick) -> list[FrameSet]:
        """The pairs that this frame settles."""
        camera, partner, time_ns = frame.camera, other_camera(frame.camera), tick.time_ns
        jumped, pairs = tick.order is Order.NEW_EPOCH, []
        if jumped and camera in self._current.newest_ns:  # otherwise the partner has already started the epoch
            pairs = self._end_previous()
            self._previous, self._previous_ends_ns = self._current, frame.arrival_ns + _EPOCH_OVERLAP_NS
            self._current = _Epoch(self.epoch + 1, self._make_matcher(self._settings))
        epoch = self._current
        if self._previous and partner in epoch.newest_ns:
            if not jumped and self._previous.distance_ns(partner, time_ns) < epoch.distance_ns(partner, time_ns):
                epoch = self._previous
            else:
                pairs = self._end_previous()
        epoch.newest_ns[camera], self.latest_epoch = time_ns, epoch.number
        epoch.matcher.add(frame, time_ns)
        self.offset.add(frame, time_ns)
        return pairs + self.take(frame.arrival_ns)

    def take(self, now_ns: float) -> list[FrameSet]:
        """The pairs that are settled by now."""
        pairs = self._end_previous() if now_ns >= self._previous_ends_ns else []
        if self._previous:
            pairs = self._previous.take(now_ns)
        return pairs + self._current.take(now_ns)

    def _end_previous(self) -> list[FrameSet]:
        previous, self._previous = self._previous, None
        return previous.take(math.inf) if previous else []

    @property
    def clocks_disagree(self) -> bool:
        """If so, equal stamps do not mean the same moment, and half of each pair would be stale."""
        return abs(self.offset.seconds or 0) > self._settings.max_delay_s


def late_frame(late_ns: int) -> FrameError:
    return FrameError(Cause.OUT_OF_ORDER, f"a frame came out of order, {late_ns / 1e6:.0f} ms late")
