"""Checking and pairing frames as they arrive. It touches few pixels, so it runs on the thread that receives them.

Besides pairs, it makes three kinds of frame set: one camera's frame while the other has failed, a held visible frame
between two pairs (`sync.hold_thermal`), and an empty set, for predicted tracks while the last camera is silent.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import SILENT_PERIODS, Monitor
from cascade_fusion_ros.base.settings import FusionSettings
from cascade_fusion_ros.cameras.clock import SECOND, Order, StreamClock
from cascade_fusion_ros.cameras.degradation import FailurePolicy
from cascade_fusion_ros.cameras.encodings import decode, pixel_rows
from cascade_fusion_ros.cameras.frames import CAMERAS, OK, SILENT, Camera, Frame, FrameSet, Header, RawImage, States
from cascade_fusion_ros.cameras.health import Health
from cascade_fusion_ros.cameras.matching import MakeMatcher, NoMatcher
from cascade_fusion_ros.cameras.pairing import Pairer, late_frame

_NOMINAL_PERIOD_S = 1 / 30  # between arrays that come without a time
_PREDICTION_PERIOD_NS = SECOND // 10  # of the empty sets in a recording, as the nodes' timer has it
_SLOWER = 1.2  # a thermal camera whose period is this much longer than the visible camera's has its frames held


class Intake:
    """Makes frame sets, in the order of their times. `names` are the topics of the rig's cameras."""

    def __init__(
        self, settings: FusionSettings, names: Mapping[Camera, str], health: Health, policy: FailurePolicy,
        monitor: Monitor, make_matcher: MakeMatcher,
    ) -> None:  # fmt: skip
        self._settings, self._names, self._health, self._monitor = settings, names, health, monitor
        self._policy = policy
        self.video_cameras: set[Camera] = set()  # whose frames were decoded from a video
        self._make_matcher = make_matcher if len(names) > 1 else NoMatcher
        self.pairer = Pairer(settings.sync, self._make_matcher)
        self._used_count = dict.fromkeys(CAMERAS, 0)
        self._last_used: dict[Camera, Frame] = {}
        self.reset()

    def reset(self) -> None:
        self.pairer = Pairer(self._settings.sync, self._make_matcher, self.epoch)
        self._released: tuple[int, int] | None = None  # the epoch and time of the last set that went out
        self._shown: tuple[int, int] | None = None  # the same, counting held frames too
        self._last_thermal: Frame | None = None
        self._silent = False  # the thermal camera has stopped, and no other camera's stamps show it
        self.time_s = 0.0  # of the newest frame, or of the newest empty set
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
        if frame.from_video:
            self.video_cameras.add(camera)
        if camera == "thermal":
            self._last_thermal, self._silent = frame, False
        self.time_s = tick.time_s
        pairs, states = self._release_pairs(self.pairer.add(frame, tick)), self._health.delivery()
        visible, thermal = (frame, None) if camera == "visible" else (None, frame)
        alone = FrameSet(visible, thermal, epoch=self.pairer.latest_epoch, states=states)
        usable = self._policy.usable(states, tick.time_s)
        if usable == [camera] or (not usable and self._policy.in_grace(states, tick.time_s)):
            return self._release(alone)
        return pairs + self._held(alone, tick.time_ns)

    def poll(self, now_ns: float, clock_ns: int | None = None) -> list[FrameSet]:
        """The sets that are due with the passing of time. Infinity ends the stream.

        `clock_ns` is the time by the clock that stamps follow, which stands still while a bag is paused.
        """
        sets, last = self._release_pairs(self.pairer.take(now_ns)), self._last_thermal
        if last is None or now_ns == math.inf:
            return sets
        waited_ns = round(now_ns) - last.arrival_ns
        if clock_ns is not None and last.clock_ns is not None:
            waited_ns = min(waited_ns, clock_ns - last.clock_ns)
        return sets + self._bridge(last, waited_ns)

    def bridge_gap(self, frame: Frame) -> list[FrameSet]:
        """For a recording, which has no timer: the empty sets that `poll` would have given before this frame."""
        last = self._last_thermal
        if last is None or frame.camera != "thermal" or self.thermal_period_s == math.inf:
            return []
        offset_ns = round(self._settings.sync.thermal_offset_s * SECOND)  # the last frame's stamp has it already
        gap_ns = frame.arrival_ns - last.arrival_ns
        if self._settings.sync.policy != "arrival":  # a recorder that stalls has lost no frame
            gap_ns = min(gap_ns, frame.stamp_ns + offset_ns - last.stamp_ns)
        gap_ns = min(gap_ns, round((self._settings.faults.grace_s + self.thermal_period_s) * SECOND))
        waits_ns = range(_PREDICTION_PERIOD_NS, gap_ns, _PREDICTION_PERIOD_NS)
        return [frames for waited_ns in waits_ns for frames in self._bridge(last, waited_ns)]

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

    def with_silence(self, states: States) -> States:
        """Health counts a camera's silence on the other camera's stamps. This adds that of the last camera."""
        return states | {"thermal": SILENT} if self._silent else states

    @property
    def thermal_period_s(self) -> float:
        """Infinite until it is known."""
        return min(self.pairer.clocks["thermal"].period_ns, self._synchronised_clock.period_ns) / SECOND

    def _bridge(self, last: Frame, waited_ns: int) -> list[FrameSet]:
        """An empty set for this long after the last thermal frame, if that is a silence within the grace period.

        While the visible camera sends, its frames do this work. If both stop at once, the link or the bag has stopped.
        """
        period_s = max(self.thermal_period_s, self._monitor.period_s("thermal_good") or 0)  # playback may be slow
        timeout_s = max(self._settings.faults.timeout_s, SILENT_PERIODS * period_s)
        if waited_ns <= timeout_s * SECOND or self._health.delivery().get("visible", SILENT) != SILENT:
            return []
        self._silent, self.time_s = True, (self._time_ns(last) + waited_ns) / SECOND
        states = self.with_silence(self._health.delivery())
        if not self._policy.in_grace(states, self.time_s):
            return []
        header = Header(last.stamp_ns + waited_ns, last.frame_id, last.arrival_ns + waited_ns)
        return [FrameSet(None, None, self.time_s, self.pairer.latest_epoch, states, stated_header=header)]

    def _held(self, frames: FrameSet, time_ns: int) -> list[FrameSet]:
        """A visible frame that no pair has shown yet, for as long as pairs keep coming."""
        if not (self._settings.sync.hold_thermal and frames.visible and self._released and self._shown):
            return []
        visible_ns, thermal_ns = (self.pairer.clocks[camera].period_ns for camera in CAMERAS)
        pairs_come = frames.epoch == self._released[0] and time_ns - self._released[1] <= SECOND + thermal_ns
        if thermal_ns <= _SLOWER * visible_ns or not pairs_come or (frames.epoch, time_ns) <= self._shown:
            return []
        self._shown = frames.epoch, time_ns
        self._used_count["visible"] += 1
        return [frames._replace(time_s=time_ns / SECOND, held=True)]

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
        already_shown = self._shown is not None and self._released <= self._shown
        if not already_shown:
            self._shown = self._released
        age_s = ((first.arrival_ns if first.clock_ns is None else first.clock_ns) - first.stamp_ns) / SECOND
        # Pairing by arrival is for drivers whose stamps mean nothing. Those in the future still mislead a planner.
        self._monitor.record("stamp_age", min(age_s, 0) if self._settings.sync.policy == "arrival" else age_s)
        for frame in frames.frames:
            counted = frame is self._last_used.get(frame.camera) or (already_shown and frame.camera == "visible")
            self._used_count[frame.camera] += not counted
            self._last_used[frame.camera] = frame
        return [frames._replace(time_s=time_ns / SECOND, already_shown=already_shown)]
