"""Checking and pairing frames as they arrive, and saying what is wrong with the two streams."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import median

from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.settings import PipelineSettings, SyncSettings
from cascade_fusion_ros.cameras.encodings import decode, pixel_rows
from cascade_fusion_ros.cameras.frames import (
    CAMERAS,
    FROZEN,
    OK,
    SECOND,
    SILENT,
    UNREADABLE,
    Camera,
    Frame,
    FrameSet,
    RawImage,
    other,
)
from cascade_fusion_ros.cameras.health import Health
from cascade_fusion_ros.cameras.matching import Matcher, NearestMatcher
from cascade_fusion_ros.cameras.pairing import Pairer
from cascade_fusion_ros.pipeline.monitor import Fault, Level, Monitor

_NOTABLE_OFFSET_S = 0.08
_LATE_S, _OTHER_CLOCK_S = 0.5, 3600.0  # stamps that are older still come from a recording, or from another clock
_FAILURES = {
    SILENT: "is silent: no usable frames; check its driver",
    FROZEN: "is frozen: it repeats its pictures; check its driver",
    UNREADABLE: "sends only frames that cannot be read",
}


class Intake:
    def __init__(
        self,
        settings: PipelineSettings,
        health: Health,
        monitor: Monitor,
        names: Mapping[Camera, str],
        make_matcher: Callable[[SyncSettings], Matcher] = NearestMatcher,
    ) -> None:
        self._settings, self._monitor, self._names = settings, monitor, names
        self.pairer, self._make_matcher = Pairer(settings.sync, make_matcher), make_matcher
        self._health = health
        self._used = dict.fromkeys(CAMERAS, 0)
        self._last_used: dict[Camera, Frame] = {}
        self._newest: tuple[int, int] | None = None  # the epoch and time of the last output
        self._ages_s: deque[float] = deque(maxlen=9)

    def reset(self) -> None:
        self.pairer, self._newest = Pairer(self._settings.sync, self._make_matcher, self.pairer.jumps), None
        self._ages_s.clear()

    def change(self, settings: PipelineSettings) -> None:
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
            harmless = error.cause == "repeated_stamp" and (self._monitor.age_s(f"{camera}_good") or 0) < 1
            message = "" if harmless else f"dropped a frame of {self._names[camera]}: {error}"
            self._monitor.drop(f"{camera}_{error.cause}", message)
            return []
        self._monitor.record(f"{camera}_good")
        self._health.add(camera, time_ns, frame.arrival_ns, pixels)
        if camera == "thermal" and self._settings.sync.policy != "arrival":
            frame = replace(frame, stamp_ns=time_ns)
        pairs, sending = self._passed(self.pairer.add(frame, time_ns)), self._health.sending()
        if sending[camera] != OK or sending[other(camera)] == OK or self._settings.faults.policy == "stop":
            return pairs
        visible, thermal = (frame, None) if camera == "visible" else (None, frame)
        alone = FrameSet(visible, thermal, self.pairer.epoch, sending)
        return [alone] if self._release(alone) else []

    def poll(self, now_ns: float) -> list[FrameSet]:
        """The pairs whose wait has run out. Infinity ends the stream."""
        return self._passed(self.pairer.take(now_ns))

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
            sending, (visible, thermal) = self._health.sending(), pair.frames
            if any(state != OK for state in sending.values()):
                continue
            if self.pairer.clocks_disagree:
                self._monitor.drop("clock_offset")
            elif self._release(pair):
                self._monitor.record("skew", abs(self._time_of(visible) - self._time_of(thermal)) / 1e6)
                passed.append(pair._replace(sending=sending))
        return passed

    def _time_of(self, frame: Frame) -> int:
        return frame.arrival_ns if self._settings.sync.policy == "arrival" else frame.stamp_ns

    def _release(self, frames: FrameSet) -> bool:
        """Only what is newer than all before it goes out. A camera that returns may bring a backlog."""
        first = frames.frames[0]
        place = frames.epoch, self._time_of(first)
        if self._newest and place <= self._newest:
            return False
        self._newest = place
        self._ages_s.append(((first.arrival_ns if first.clock_ns is None else first.clock_ns) - place[1]) / SECOND)
        for frame in frames.frames:
            self._used[frame.camera] += frame is not self._last_used.get(frame.camera)
            self._last_used[frame.camera] = frame
        return True

    def unpaired(self, camera: Camera) -> int:
        """How many sound frames have gone into no output."""
        return max(0, self._monitor.count(f"{camera}_good") - self._used[camera])

    def faults(self) -> list[Fault]:
        """What is wrong with the two streams right now."""
        states, faults = self._health.states(), []
        for camera, state in states.items():
            name = f"the {camera} camera {self._names[camera]}"
            if state != OK:
                then = f"output goes on from {other(camera)} alone"
                if states[other(camera)] != OK or self._settings.faults.policy == "stop":
                    then = "output is stopped" + " (faults.policy)" * (states[other(camera)] == OK)
                what = _FAILURES.get(state, f"is blind: its image is {state}; check its lens and exposure")
                cause = f"{camera}_{state if state in _FAILURES else 'blind'}"
                faults.append(Fault(cause, Level.ERROR, f"{name} {what}; {then}"))
            elif rate := self._health.slow(camera):
                message = f"{name} is slow: {rate:.1f} Hz, and the output waits for it; check its driver and link"
                faults.append(Fault(f"{camera}_slow", Level.WARN, message))
        return faults or self._clock_faults()

    def _clock_faults(self) -> list[Fault]:
        offset, disagree = self.pairer.offset.seconds or 0, self.pairer.clocks_disagree
        if self.pairer.offset.sure and (abs(offset) > _NOTABLE_OFFSET_S or disagree):
            message = (
                f"clock offset: stamps on {self._names['thermal']} are {abs(offset):.3f} s "
                f"{'behind' if offset > 0 else 'ahead of'} those on {self._names['visible']}; set "
                f"sync.thermal_offset_s to {self._settings.sync.thermal_offset_s + offset:.3f}"
            ) + ", or raise sync.max_delay_s if that camera is only slow to deliver" * disagree
            return [Fault("clock_offset", Level.ERROR if disagree else Level.WARN, message)]
        age_s = median(self._ages_s) if self._ages_s and self._settings.sync.policy != "arrival" else 0
        if _LATE_S < age_s < _OTHER_CLOCK_S:
            message = f"frames are {age_s:.1f} s old when they arrive; check the drivers, the link and their clock"
            return [Fault("late", Level.WARN, message)]
        return []

    def unpaired_fault(self) -> Fault:
        """The explanation that is left when both cameras work and nothing is paired."""
        sync = self._settings.sync
        message = (
            f"no pairs: stamps on {self._names['visible']} and {self._names['thermal']} are about "
            f"{1000 * abs(self.pairer.offset.seconds or 0):.0f} ms apart and never meet under sync.policy "
            f"{sync.policy}; raise sync.max_skew_s ({sync.max_skew_s}), or set sync.thermal_offset_s"
        )
        return Fault("unpaired", Level.ERROR, message)
