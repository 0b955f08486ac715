"""Decides whether each camera has failed, from what it sends and from what its images show.

Facts decide at once: no frames, undecodable frames, repeated bytes and a constant image. The checks that take time
are in `health_checks`. One camera's image is never evidence against the other. Time is read from the cameras' stamps,
so a paused or slowed bag is no fault, and a bag gets the same verdicts offline as live.
"""

import math
from collections.abc import Mapping, Sequence

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import SILENCE_S, SILENT_PERIODS
from cascade_fusion_ros.base.settings import FaultSettings
from cascade_fusion_ros.cameras.clock import SECOND, StreamClock
from cascade_fusion_ros.cameras.frames import CAMERAS, FROZEN, OK, SILENT, UNREADABLE, Camera, States, other_camera
from cascade_fusion_ros.cameras.freeze import RepeatDetector
from cascade_fusion_ros.cameras.health_checks import FrameContext as FrameContext
from cascade_fusion_ros.cameras.health_checks import ImageChecks, constant_state
from cascade_fusion_ros.cameras.soiling import Blockage
from cascade_fusion_ros.cameras.soiling_model import load_soiling_model

_FROZEN_PERIODS = 1.5  # one repeated frame is no failure
_FASTEST_PLAYBACK = 5  # times real time; frames that arrive faster are a backlog
_SLOWDOWN = 2.5  # a camera is slow if its period is this many times its own shortest, or the other camera's
_FALLEN_BELOW_HZ, _HOLDS_BACK_BELOW_HZ = 8, 5  # and if its rate is under these, for the two cases
_SETTLED_FRAMES = 16  # after which a camera's period is known well


class _Stream:
    """What is known about one camera. Times are in nanoseconds."""

    def __init__(self) -> None:
        self.clock, self.repeats, self.frames = StreamClock(), RepeatDetector(), 0
        self.period_ns = self.shortest_period_ns = math.inf
        self.time_ns = self.arrival_ns = 0  # of the latest frame
        self.silent_ns = 0.0  # for how long the other camera has run since then
        self.repeating_ns = 0.0  # for how long this one has run since its last new image
        self.healthy_ns = -math.inf  # the time of its last good image
        self.unreadable_since_ns: int | None = None
        self.image_state = OK  # of the latest frame that was decoded


class Health:
    """`add` and `restart` may be called on one thread while the other methods are called on another."""

    def __init__(self, cameras: Sequence[Camera], settings: FaultSettings) -> None:
        self._cameras, self._settings = cameras, settings
        self._model = load_soiling_model(settings.soiling_model) if settings.detect_blocked else None
        self.reset()

    def change(self, settings: FaultSettings) -> None:
        """Go on with other settings, or raise and change nothing."""
        model = load_soiling_model(settings.soiling_model) if settings.detect_blocked else None
        checks_differ = model is not self._model or settings.detect_frozen != self._settings.detect_frozen
        self._settings, self._model = settings, model
        if checks_differ:
            self._checks = {camera: self._new_checks(camera) for camera in CAMERAS}

    def reset(self) -> None:
        self._streams = {camera: _Stream() for camera in CAMERAS}
        self._checks = {camera: self._new_checks(camera) for camera in CAMERAS}
        self._watched_ns = -math.inf

    def restart(self, camera: Camera) -> None:
        """The camera's clock has started a new epoch, as when a bag loops and shows its images again."""
        stream = self._streams[camera]
        stream.clock, stream.repeats, stream.healthy_ns = StreamClock(), RepeatDetector(), -math.inf
        self._checks[camera] = self._new_checks(camera)

    def add(self, camera: Camera, time_ns: int, arrival_ns: int, pixels: Array | None) -> None:
        """Take note of every frame that arrives, whether or not it is fused. Without `pixels`, it counts as new."""
        own, other = self._streams[camera], self._streams[other_camera(camera)]
        # At most one period counts, so that a seek or a gap in both streams counts for little.
        step_ns = min(max(time_ns - own.time_ns, 0), own.period_ns) if own.period_ns < math.inf else 0
        waited_ns = min(step_ns, _FASTEST_PLAYBACK * max(arrival_ns - own.arrival_ns, 0))
        # A slow camera's first step began before the other camera's last frame, so it counts only in part.
        other.silent_ns += waited_ns if other.silent_ns else min(waited_ns, self._timeout_ns / 2)
        own.repeating_ns = 0 if pixels is None or own.repeats.is_new(pixels) else own.repeating_ns + step_ns
        own.clock.tick(time_ns)
        own.time_ns, own.arrival_ns, own.silent_ns, own.period_ns = time_ns, arrival_ns, 0, own.clock.period_ns
        own.frames += 1
        if own.frames >= _SETTLED_FRAMES:
            own.shortest_period_ns = min(own.shortest_period_ns, own.period_ns)

    def delivery(self) -> States:
        """Each camera's state, as far as it can be told without decoding."""
        states = dict.fromkeys(self._cameras, OK)
        for camera in self._cameras:
            stream = self._streams[camera]
            silent_ns = SILENCE_S * SECOND if stream.period_ns == math.inf else SILENT_PERIODS * stream.period_ns
            frozen_ns = _FROZEN_PERIODS * stream.period_ns
            if stream.silent_ns > max(silent_ns, self._timeout_ns):
                states[camera] = SILENT
            elif self._settings.detect_frozen and stream.repeating_ns > max(frozen_ns, self._timeout_ns - frozen_ns):
                # A black image repeats itself too, and that is the better description.
                states[camera] = FROZEN if stream.image_state == OK else stream.image_state
        return states

    def unreadable(self, camera: Camera, arrival_ns: int) -> bool:
        """Take note of a frame that cannot be decoded, and return whether the camera has failed by sending no other."""
        stream = self._streams[camera]
        if stream.unreadable_since_ns is None:
            stream.unreadable_since_ns = arrival_ns
        if arrival_ns - stream.unreadable_since_ns >= self._timeout_ns / 2:
            stream.image_state = UNREADABLE
        return stream.image_state == UNREADABLE

    def judge(self, images: Mapping[Camera, Array | None], delivery: States) -> States:
        """The states from `delivery`, with the facts that one frame set's decoded images add."""
        states = dict(delivery)
        for camera, image in images.items():
            stream = self._streams[camera]
            if delivery[camera] == OK and image is None:
                states[camera] = UNREADABLE if stream.image_state == UNREADABLE else SILENT
            elif delivery[camera] == OK and image is not None:
                stream.unreadable_since_ns = None
                states[camera] = stream.image_state = constant_state(image) or OK
        return states

    def watch(self, images: Mapping[Camera, Array], judged: States, context: FrameContext) -> States:
        """The states from `judge`, with the failures that show only over time."""
        states, self._watched_ns = dict(judged), context.time_s * SECOND
        for camera in [camera for camera in images if judged[camera] == OK]:
            stream, checks = self._streams[camera], self._checks[camera]
            # Stills come without a time, and so without a period. They may be given again and again.
            checks.update(images[camera], context, can_freeze=self._settings.detect_frozen and stream.frames > 0)
            if checks.failure:
                states[camera] = checks.failure
                stream.healthy_ns = min(stream.healthy_ns, checks.failed_since_s * SECOND)
            elif not (stream.repeating_ns and self._settings.detect_frozen):
                stream.healthy_ns = self._watched_ns
        return states

    def states(self) -> States:
        """Each camera's state right now."""
        states = self.delivery()
        for camera in [camera for camera, state in states.items() if state == OK]:
            image_state = self._streams[camera].image_state
            states[camera] = image_state if image_state != OK else self._checks[camera].failure or OK
        return states

    def outage_s(self, camera: Camera) -> float:
        """The time since a camera's last good image. It is infinite if there has been none."""
        stream = self._streams[camera]
        return abs(max(stream.time_ns + stream.silent_ns, self._watched_ns) - stream.healthy_ns) / SECOND

    def blockage(self, camera: Camera) -> Blockage | None:
        """What seems to be hidden on a camera's lens."""
        return self._checks[camera].blockage

    def slow(self, camera: Camera) -> float | None:
        """The rate in Hz of a camera that has become slow, or that holds a much faster one back."""
        own, other = self._streams[camera], self._streams[other_camera(camera)]
        fallen = own.period_ns > max(SECOND / _FALLEN_BELOW_HZ, _SLOWDOWN * own.shortest_period_ns)
        holds_back = own.period_ns > max(SECOND / _HOLDS_BACK_BELOW_HZ, _SLOWDOWN * other.period_ns)
        return SECOND / own.period_ns if own.period_ns < math.inf and (fallen or holds_back) else None

    @property
    def _timeout_ns(self) -> float:
        return self._settings.timeout_s * SECOND

    def _new_checks(self, camera: Camera) -> ImageChecks:
        return ImageChecks(camera, self._model, alone=len(self._cameras) == 1)
