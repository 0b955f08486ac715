"""Checking and pairing frames as they arrive. It touches few pixels, so it runs on the thread that receives them."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from statistics import median

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.base.settings import FusionSettings
from cascade_fusion_ros.cameras.clock import SECOND, Order, StreamClock
from cascade_fusion_ros.cameras.encodings import decode, pixel_rows
from cascade_fusion_ros.cameras.frames import CAMERAS, OK, Camera, Frame, FrameSet, RawImage
from cascade_fusion_ros.cameras.health import Health
from cascade_fusion_ros.cameras.matching import MakeMatcher, NoMatcher
from cascade_fusion_ros.cameras.pairing import Pairer, late_frame

_NOMINAL_PERIOD_S = 1 / 30  # between arrays that come without a time


class Intake:
    """Makes frame sets, in the order of their times. `names` are the topics of the rig's cameras."""

    def __init__(
        self, settings: FusionSettings, names: Mapping[Camera, str], health: Health, monitor: Monitor,
        make_matcher: MakeMatcher,
    ) -> None:  # fmt: skip
        self._settings, self._names, self._health, self._monitor = settings, names, health, monitor
        self._make_matcher = make_matcher if len(names) > 1 else NoMatcher
        self.pairer = Pairer(settings.sync, self._make_matcher)
        self._used_count = dict.fromkeys(CAMERAS, 0)
        self._last_used: dict[Camera, Frame] = {}
        self.reset()

    def reset(self) -> None:
        self.pairer = Pairer(self._settings.sync, self._make_matcher, self.epoch)
        self._released: tuple[int, int] | None = None  # the epoch and time of the last set that went out
        self._ages_s: deque[float] = deque(maxlen=9)
        self._synchronised_clock, self._synchronised_time_s = StreamClock(), 0.0

    def change(self, settings: FusionSettings) -> None:
        if settings.sync != self._settings.sync:  # frames that wait were timed under the old settings
            other_clock = (settings.sync.policy == "arrival") != (self._settings.sync.policy == "arrival")
            self.pairer = Pairer(settings.sync, self._make_matcher, self.epoch + other_clock)
        self._settings = settings

    def add(self, frame: Frame) -> list[FrameSet]:
        """Take one camera's frame, and return the sets that it completes."""
        camera = frame.camera
        self._monitor.record(camera)
        try:
            pixels, tick = self._scene_bytes(frame), self.pairer.tick(frame)
        except FrameError as error:
            # Some 9 Hz cores send each frame three times. That is a fault only if nothing else comes.
            if error.cause == Cause.REPEATED_STAMP and (self._monitor.age_s(f"{camera}_good") or 0) < 1:
                self._monitor.skip(error.cause, camera)
            else:
                self._monitor.drop_frame(error, camera, self._names[camera])
            return []
        self._monitor.record(f"{camera}_good")
        if tick.order is Order.NEW_EPOCH:
            self._health.restart(camera)
        self._health.add(camera, tick.time_ns, frame.arrival_ns, None if frame.from_video else pixels)
        if camera == "thermal" and self._settings.sync.policy != "arrival":
            frame = replace(frame, stamp_ns=tick.time_ns)
        pairs, states = self._release_pairs(self.pairer.add(frame, tick)), self._health.delivery()
        if self._health.usable(states) != [camera]:
            return pairs
        visible, thermal = (frame, None) if camera == "visible" else (None, frame)
        return self._release(FrameSet(visible, thermal, epoch=self.pairer.latest_epoch, states=states))

    def poll(self, now_ns: float) -> list[FrameSet]:
        """The pairs whose wait has run out. Infinity ends the stream."""
        return self._release_pairs(self.pairer.take(now_ns))

    def add_synchronised(self, frames: FrameSet, images: Mapping[Camera, Array]) -> FrameSet | None:
        """Take a set that needs no pairing, with its decoded images. It gets its time, or is None if late."""
        header, clock, time_s = frames.header, self._synchronised_clock, frames.time_s
        if frames.arrays is None:
            tick = clock.tick(header.stamp_ns, header.arrival_ns)
            time_s = tick.time_s
        else:
            time_s = self._synchronised_time_s + _NOMINAL_PERIOD_S if time_s is None else time_s
            tick = clock.tick(round(time_s * SECOND))
        if tick.order is Order.LATE:
            error = late_frame((clock.newest_ns or 0) - tick.time_ns)
            self._monitor.drop_frame(error, "input", " and ".join(self._names.values()))
            return None
        self._synchronised_time_s = time_s
        if tick.order is Order.NEW_EPOCH:
            for camera in self._names:
                self._health.restart(camera)
        # Stills, which come without a time, may be given again and again without counting as frozen.
        if frames.arrays is None or frames.time_s is not None:
            for camera, image in images.items():
                self._health.add(camera, tick.time_ns, tick.time_ns, image)
        return frames._replace(time_s=time_s, epoch=tick.epoch, states=self._health.delivery())

    def unpaired(self, camera: Camera) -> int:
        """How many usable frames have gone into no output."""
        return max(0, self._monitor.count(f"{camera}_good") - self._used_count[camera])

    @property
    def epoch(self) -> int:
        """How often time has jumped back."""
        return self.pairer.epoch

    @property
    def clock_offset_s(self) -> float | None:
        """What is still to be added to the thermal stamps, once that has been measured."""
        return self.pairer.offset.seconds

    @property
    def clocks_disagree(self) -> bool:
        return self.pairer.clocks_disagree

    @property
    def age_s(self) -> float:
        """How old frames are when they arrive."""
        return median(self._ages_s) if self._ages_s and self._settings.sync.policy != "arrival" else 0.0

    def _scene_bytes(self, frame: Frame) -> Array:
        """The bytes that show the scene. Telemetry rows go on counting while an image is frozen."""
        settings = getattr(self._settings, frame.camera)
        top, bottom = (settings.crop_top, settings.crop_bottom) if frame.camera == "thermal" else (0, 0)
        if isinstance(frame.payload, RawImage):
            return pixel_rows(frame.payload, settings.encoding)[top : frame.payload.height - bottom]
        return decode(frame.payload)[top : -bottom or None] if top or bottom else frame.payload.data

    def _release_pairs(self, pairs: list[FrameSet]) -> list[FrameSet]:
        released = []
        for pair in pairs:
            states, (visible, thermal) = self._health.delivery(), pair.frames
            if any(state != OK for state in states.values()):
                continue
            if self.clocks_disagree:
                self._monitor.skip(Cause.CLOCK_OFFSET)
            elif in_order := self._release(pair._replace(states=states)):
                self._monitor.record("skew", abs(self._time_ns(visible) - self._time_ns(thermal)) / 1e6)
                released += in_order
        return released

    def _time_ns(self, frame: Frame) -> int:
        return frame.arrival_ns if self._settings.sync.policy == "arrival" else frame.stamp_ns

    def _release(self, frames: FrameSet) -> list[FrameSet]:
        """Only a set that is newer than all before it goes out, since a camera that returns may bring a backlog."""
        first = frames.frames[0]
        time_ns = self._time_ns(first)
        if self._released and (frames.epoch, time_ns) <= self._released:
            return []
        self._released = frames.epoch, time_ns
        self._ages_s.append(((first.arrival_ns if first.clock_ns is None else first.clock_ns) - time_ns) / SECOND)
        for frame in frames.frames:
            if frame is not self._last_used.get(frame.camera):
                self._used_count[frame.camera] += 1
            self._last_used[frame.camera] = frame
        return [frames._replace(time_s=time_ns / SECOND)]
