"""Checking and pairing frames as they arrive. It touches few pixels, so it runs on the thread that receives them."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import median

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.base.settings import FusionSettings, SyncSettings
from cascade_fusion_ros.cameras.encodings import decode, pixel_rows
from cascade_fusion_ros.cameras.frames import CAMERAS, OK, SECOND, Camera, Frame, FrameSet, RawImage
from cascade_fusion_ros.cameras.health import Health
from cascade_fusion_ros.cameras.matching import Matcher, NoMatcher
from cascade_fusion_ros.cameras.pairing import Pairer

MakeMatcher = Callable[[SyncSettings], Matcher]


class Intake:
    def __init__(
        self, settings: FusionSettings, names: Mapping[Camera, str], health: Health, monitor: Monitor,
        make_matcher: MakeMatcher,
    ) -> None:  # fmt: skip
        self._settings, self._names, self._health, self._monitor = settings, names, health, monitor
        self._make_matcher = make_matcher if len(names) > 1 else NoMatcher
        self.pairer = Pairer(settings.sync, self._make_matcher)
        self._used = dict.fromkeys(CAMERAS, 0)
        self._last_used: dict[Camera, Frame] = {}
        self._newest: tuple[int, int] | None = None  # the stretch and time of the last set that went out
        self._ages_s: deque[float] = deque(maxlen=9)

    def reset(self) -> None:
        self.pairer, self._newest = Pairer(self._settings.sync, self._make_matcher, self.pairer.jumps), None
        self._ages_s.clear()

    def change(self, settings: FusionSettings) -> None:
        if settings.sync != self._settings.sync:  # frames that wait were timed under the old settings
            self.pairer = Pairer(settings.sync, self._make_matcher, self.pairer.jumps)
            if settings.sync.policy != self._settings.sync.policy:
                self._newest = None
        self._settings = settings

    def add(self, frame: Frame) -> list[FrameSet]:
        camera = frame.camera
        self._monitor.record(camera)
        try:
            pixels, time_ns = self._pixels(frame), self.pairer.time_of(frame)
        except FrameError as error:
            # Some 9 Hz cores send each frame three times. That is a fault only if nothing else comes.
            if error.cause == Cause.REPEATED_STAMP and (self._monitor.age_s(f"{camera}_good") or 0) < 1:
                self._monitor.skip(error.cause, camera)
            else:
                self._monitor.drop_frame(error, camera, self._names[camera])
            return []
        self._monitor.record(f"{camera}_good")
        self._health.add(camera, time_ns, frame.arrival_ns, None if frame.from_video else pixels)
        if camera == "thermal" and self._settings.sync.policy != "arrival":
            frame = replace(frame, stamp_ns=time_ns)
        pairs, delivery = self._passed(self.pairer.add(frame, time_ns)), self._health.delivery()
        if self._health.usable(delivery) != [camera]:
            return pairs
        visible, thermal = (frame, None) if camera == "visible" else (None, frame)
        return self._release(FrameSet(visible, thermal, stretch=self.pairer.stretch, delivery=delivery))

    def poll(self, now_ns: float) -> list[FrameSet]:
        """The pairs whose wait has run out. Infinity ends the stream."""
        return self._passed(self.pairer.take(now_ns))

    def unpaired(self, camera: Camera) -> int:
        """How many sound frames have gone into no output."""
        return max(0, self._monitor.count(f"{camera}_good") - self._used[camera])

    @property
    def age_s(self) -> float:
        """How old frames are when they arrive."""
        return median(self._ages_s) if self._ages_s and self._settings.sync.policy != "arrival" else 0.0

    def _pixels(self, frame: Frame) -> Array:
        """The bytes that show the scene. Telemetry rows go on counting while a picture is frozen."""
        settings = getattr(self._settings, frame.camera)
        top, bottom = (settings.crop_top, settings.crop_bottom) if frame.camera == "thermal" else (0, 0)
        if isinstance(frame.payload, RawImage):
            return pixel_rows(frame.payload, settings.encoding)[top : frame.payload.height - bottom]
        return decode(frame.payload)[top : -bottom or None] if top or bottom else frame.payload.data

    def _passed(self, pairs: list[FrameSet]) -> list[FrameSet]:
        passed = []
        for pair in pairs:
            delivery, (visible, thermal) = self._health.delivery(), pair.frames
            if any(state != OK for state in delivery.values()):
                continue
            if self.pairer.clocks_disagree:
                self._monitor.skip(Cause.CLOCK_OFFSET)
            elif released := self._release(pair._replace(delivery=delivery)):
                self._monitor.record("skew", abs(self._time_of(visible) - self._time_of(thermal)) / 1e6)
                passed += released
        return passed

    def _time_of(self, frame: Frame) -> int:
        return frame.arrival_ns if self._settings.sync.policy == "arrival" else frame.stamp_ns

    def _release(self, frames: FrameSet) -> list[FrameSet]:
        """Only what is newer than all before it goes out. A camera that returns may bring a backlog."""
        first = frames.frames[0]
        time_ns = self._time_of(first)
        if self._newest and (frames.stretch, time_ns) <= self._newest:
            return []
        self._newest = frames.stretch, time_ns
        self._ages_s.append(((first.arrival_ns if first.clock_ns is None else first.clock_ns) - time_ns) / SECOND)
        for frame in frames.frames:
            if frame is not self._last_used.get(frame.camera):
                self._used[frame.camera] += 1
            self._last_used[frame.camera] = frame
        return [frames._replace(time_ns=time_ns)]
