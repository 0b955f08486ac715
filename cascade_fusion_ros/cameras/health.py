"""The one owner of the verdict that a camera has failed: by what it sends, and by what it shows.

Time is read off the cameras' stamps. So a paused or slowed bag is no fault, and a bag gives the same verdicts offline
as live.
"""

import math
import zlib
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import SILENCE_S
from cascade_fusion_ros.base.settings import FaultSettings
from cascade_fusion_ros.cameras.blindness import blindness
from cascade_fusion_ros.cameras.blockage import Blockage
from cascade_fusion_ros.cameras.frames import (
    CAMERAS,
    FROZEN,
    OK,
    SECOND,
    SILENT,
    UNREADABLE,
    Camera,
    States,
    other_camera,
)
from cascade_fusion_ros.cameras.watch import FrameContext as FrameContext
from cascade_fusion_ros.cameras.watch import Watch

_PERIODS = 2.2  # one lost frame is not a failure, and an 8.7 Hz core is still missed within 0.3 s
_FASTEST_PLAYBACK = 5
_BUFFERS = 32  # a hung driver may go round this many
_SAMPLED_BYTES = 16384


class Period:
    def __init__(self) -> None:
        self._times: deque[int] = deque(maxlen=16)
        self.ns = self.least_ns = math.inf

    def add(self, time_ns: int) -> None:
        self._times.append(time_ns)
        if gaps := [b - a for a, b in pairwise(self._times) if b > a]:
            self.ns = median(gaps)
            if len(self._times) == self._times.maxlen:
                self.least_ns = min(self.least_ns, self.ns)


class _Pictures:
    """The last few pictures' checksums. Noise changes every row, so most frames are read only in part."""

    def __init__(self) -> None:
        self._seen: deque[list[int | None]] = deque(maxlen=_BUFFERS)

    def is_new(self, pixels: Array) -> bool:
        margin = len(pixels) // 8  # where a counter, a clock or telemetry may run on in a frozen picture
        pixels = pixels[margin : len(pixels) - margin]
        part = zlib.crc32(np.ascontiguousarray(pixels[:: 1 + pixels.nbytes // _SAMPLED_BYTES]).data)
        alike = [entry for entry in self._seen if entry[0] == part]
        whole = zlib.crc32(np.ascontiguousarray(pixels).data) if alike else None
        for entry in alike:
            if entry[1] in (None, whole):
                entry[1] = whole
                return False
        self._seen.append([part, whole])
        return True


class _Record:
    def __init__(self) -> None:
        self.period, self.pictures = Period(), _Pictures()
        self.time_ns = self.arrival_ns = 0
        self.silent_ns = 0.0  # how far the other camera ran since this one's last frame
        self.frozen_ns = 0.0  # how far this one ran since its last new picture
        self.unreadable_since_ns: int | None = None
        self.shows = OK
        self.healthy_ns = -math.inf


class Health:
    """`add` may be called on one thread while `judge`, `watch` and `unreadable` are called on another."""

    def __init__(self, cameras: Sequence[Camera], settings: FaultSettings) -> None:
        self._cameras = cameras
        self.change(settings)
        self.reset()

    def change(self, settings: FaultSettings) -> None:
        self._settings, self._timeout_ns = settings, settings.timeout_s * SECOND

    def reset(self) -> None:
        self._records = {camera: _Record() for camera in CAMERAS}
        self._watch = Watch()

    def add(self, camera: Camera, time_ns: int, arrival_ns: int, pixels: Array | None) -> None:
        """Take note of every frame that comes, whether or not it is fused. Without `pixels`, it is taken to be new."""
        own, partner = self._records[camera], self._records[other_camera(camera)]
        if time_ns < own.time_ns:  # a loop shows its pictures again
            own.pictures = _Pictures()
        # At most one usual period, so that a seek or a gap in both streams counts for little.
        step = min(max(time_ns - own.time_ns, 0), own.period.ns) if own.period.ns < math.inf else 0
        # A backlog comes in a burst, and a slow camera's step began before the partner's last frame.
        waited = min(step, _FASTEST_PLAYBACK * max(arrival_ns - own.arrival_ns, 0))
        partner.silent_ns += waited if partner.silent_ns else min(waited, self._timeout_ns / 2)
        own.silent_ns = 0
        own.frozen_ns = 0 if pixels is None or own.pictures.is_new(pixels) else own.frozen_ns + step
        own.period.add(time_ns)
        own.time_ns, own.arrival_ns = time_ns, arrival_ns

    def restart(self, camera: Camera) -> None:
        """The camera's clock has started a new epoch."""
        self._records[camera].pictures = _Pictures()

    def outage_s(self, camera: Camera) -> float:
        """For how long a failed camera has given no good image."""
        record = self._records[camera]
        if self.states()[camera] == OK:
            return 0.0
        return (record.time_ns + record.silent_ns - record.healthy_ns) / SECOND

    def delivery(self) -> States:
        """Each camera's state, as far as it can be told without decoding."""
        states = dict.fromkeys(self._cameras, OK)
        for camera in self._cameras:
            record = self._records[camera]
            period = record.period.ns
            if record.silent_ns > max(
                SILENCE_S * SECOND if period == math.inf else _PERIODS * period, self._timeout_ns
            ):
                states[camera] = SILENT
            elif self._settings.detect_frozen and record.frozen_ns > max(1.5 * period, self._timeout_ns - 1.5 * period):
                states[camera] = FROZEN if record.shows == OK else record.shows  # black repeats itself too
        return states

    def usable(self, states: States) -> list[Camera]:
        """The cameras that the output goes on from. With none, it stops."""
        sound = [camera for camera, state in states.items() if state == OK]
        return sound if len(sound) == len(states) or self._settings.policy == "continue" else []

    def unreadable(self, camera: Camera, arrival_ns: int) -> bool:
        """Take note of a frame that cannot be decoded. A camera that sends nothing else has failed."""
        record = self._records[camera]
        if record.unreadable_since_ns is None:
            record.unreadable_since_ns = arrival_ns
        if arrival_ns - record.unreadable_since_ns >= self._timeout_ns / 2:
            record.shows = UNREADABLE
        return record.shows == UNREADABLE

    def judge(self, images: Mapping[Camera, Array | None], delivery: States) -> States:
        """The verdict that travels with one frame."""
        states = dict(delivery)
        for camera, image in images.items():
            record = self._records[camera]
            if delivery[camera] == OK and image is None:
                states[camera] = UNREADABLE if record.shows == UNREADABLE else SILENT
            elif delivery[camera] == OK and image is not None:
                record.unreadable_since_ns = None
                states[camera] = record.shows = blindness(image) or OK
        return states

    def watch(self, images: Mapping[Camera, Array], judged: States, circumstances: FrameContext) -> States:
        """The verdict of `judge`, with what shows only over time."""
        self._watch.add(images, circumstances)
        states = self._with_blockages(judged)
        for camera in images:
            if states[camera] == OK and not self._records[camera].frozen_ns:
                self._records[camera].healthy_ns = circumstances.time_s * SECOND
        return states

    def blockage(self, camera: Camera) -> Blockage | None:
        blockage = self._watch.blockage(camera)
        # Frames that came without a time may be given again and again.
        can_freeze = self._settings.detect_frozen and self._records[camera].period.ns < math.inf
        return None if blockage and blockage.failure == FROZEN and not can_freeze else blockage

    def _with_blockages(self, states: States) -> States:
        blockages = {camera: self.blockage(camera) for camera, state in states.items() if state == OK}
        return states | {camera: x.failure for camera, x in blockages.items() if x and x.failure}

    def states(self) -> States:
        """The verdict right now."""
        shown = {camera: self._records[camera].shows if x == OK else x for camera, x in self.delivery().items()}
        return self._with_blockages(shown)

    def slow(self, camera: Camera) -> float | None:
        """The rate in Hz of a camera that has become slow, or that holds a much faster one back."""
        own, partner = self._records[camera].period, self._records[other_camera(camera)].period
        fallen = own.ns > max(SECOND / 8, 2.5 * own.least_ns)
        return SECOND / own.ns if own.ns < math.inf and (fallen or own.ns > max(SECOND / 5, 2.5 * partner.ns)) else None
