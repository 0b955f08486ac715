"""The first stage: it decodes a frame set, has its cameras judged, and says which images the output goes on from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor
from cascade_fusion_ros.base.settings import FusionSettings
from cascade_fusion_ros.cameras.bit_depth import BitDepth
from cascade_fusion_ros.cameras.degradation import FailurePolicy
from cascade_fusion_ros.cameras.encodings import caveat, decode, find_layout, raw_encoding
from cascade_fusion_ros.cameras.frames import (
    CAMERAS,
    FROZEN,
    OK,
    SHUTTER,
    Camera,
    Degradation,
    Frame,
    FrameSet,
    Header,
    States,
)
from cascade_fusion_ros.cameras.health import FrameContext, Health
from cascade_fusion_ros.cameras.intake import Intake
from cascade_fusion_ros.cameras.matching import MakeMatcher, NearestMatcher
from cascade_fusion_ros.cameras.preprocessing import in_byte_order, validated
from cascade_fusion_ros.cameras.soiling import Zones
from cascade_fusion_ros.cameras.stuck_pixels import StuckPixels

_MAX_HOLD_S = 0.3  # a thermal image that is older than this is left out of a held frame


class ImageFormat(NamedTuple):
    size: Size
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Capture:
    """One frame set, decoded and judged."""

    header: Header
    time_s: float
    epoch: int = 0  # it rises where earlier frames say nothing of this one, as when time jumps back
    states: States = field(default_factory=dict)  # for each camera of the rig: "ok", or how it has failed
    images: Mapping[Camera, Array] = field(default_factory=dict)  # of the cameras that the output goes on from
    formats: Mapping[Camera, ImageFormat] = field(default_factory=dict)  # of each camera's latest image, used or not
    white: int = 255  # the white level of the visible image
    blocked: Mapping[Camera, Array] = field(default_factory=dict)  # masks of what partly blocked cameras do not see
    notices: Mapping[str, str] = field(default_factory=dict)  # what was corrected in the images, by a short name
    degradation: Degradation = Degradation.NONE
    held: bool = False  # these two are the frame set's
    already_shown: bool = False
    late: bool = False  # a caller's arrays that are older than the latest ones: they must not update the tracks
    received: Mapping[Camera, Array] = field(default_factory=dict, repr=False)  # the images of failed cameras too

    @property
    def failed(self) -> States:
        return {camera: state for camera, state in self.states.items() if state != OK}

    @property
    def failures(self) -> str:
        """The failed cameras, in words."""
        return " and ".join(f"the {camera} image is {state}" for camera, state in self.failed.items())


def check_encodings(settings: FusionSettings) -> None:
    for camera in CAMERAS:
        try:
            find_layout(raw_encoding(getattr(settings, camera).encoding) or "mono8")
        except FrameError as error:
            raise InputError(f"bad setting: {camera}.encoding: {error}") from error


class CaptureStage:
    """Serves one rig, whose cameras are the keys of `names`.

    Frames that need pairing go to `intake` as they arrive. Its sets go to `process`, which may run on another thread.
    """

    def __init__(
        self, settings: FusionSettings, names: Mapping[Camera, str], monitor: Monitor,
        make_matcher: MakeMatcher = NearestMatcher,
    ) -> None:  # fmt: skip
        check_encodings(settings)
        self.settings, self.names, self._monitor = settings, names, monitor
        self.health = Health(list(names), settings.faults)
        self.policy = FailurePolicy(settings.faults, self.health)
        self.intake = Intake(settings, names, self.health, self.policy, monitor, make_matcher)
        self._bit_depth, self._white = BitDepth(), 255
        self._epoch = self._intake_epoch = 0
        self._formats: dict[Camera, ImageFormat] = {}
        self._frame_id: str | None = None
        self._stuck_pixels = StuckPixels()
        self._to_hold: Capture | None = None  # the latest capture, with sync.hold_thermal

    def reset(self) -> None:
        """Forget the frames seen so far."""
        self._epoch, self._intake_epoch = self._epoch + 1, 0
        self._formats, self._to_hold = {}, None
        for part in (self.health, self.policy, self.intake, self._bit_depth, self._stuck_pixels):
            part.reset()

    def change(self, settings: FusionSettings) -> None:
        """Go on with other settings, or raise and change nothing. No frame may be in `process` meanwhile."""
        check_encodings(settings)
        self.health.change(settings.faults)
        self.intake.change(settings)
        self.settings, self.policy.settings, self._to_hold = settings, settings.faults, None

    def process(
        self,
        frames: FrameSet,
        pose: Array | None = None,
        quarter_turns: int = 0,
        zones: Mapping[Camera, Zones] | None = None,
    ) -> Capture | None:
        """Returns None if the set is dropped, and the monitor then says why. Arrays that cannot be used raise.

        `pose` is the ego vehicle's, from odometry, and `quarter_turns` put the images upright. `zones` say where
        the vehicle's own body and its path lie in each image.
        """
        if (received := self._read(frames)) is None:
            return None
        notices = self._correct(received)
        timed = frames if frames.states is not None else self.intake.add_synchronised(frames, received)
        if timed is None:
            return None if frames.arrays is None else self._late(frames, received, notices)
        assert timed.time_s is not None
        assert timed.states is not None
        if timed.epoch != self._intake_epoch:
            self._epoch, self._intake_epoch, self._to_hold = self._epoch + 1, timed.epoch, None
            self.policy.reset()
        if (held := self._held(timed, received)) or timed.held:
            return held
        context = FrameContext(timed.time_s, self._white, pose, quarter_turns, zones or {})
        capture = self._judged(timed, received, context, notices)
        if self.settings.sync.hold_thermal:  # the caller may use its buffer again
            self._to_hold = replace(capture, images={camera: x.copy() for camera, x in capture.images.items()})
        return capture

    def states(self) -> States:
        """Each camera's state right now."""
        return self.intake.with_silence(self.health.states())

    def blocked_fraction(self, camera: Camera) -> float:
        """How much of a working camera's view is blocked."""
        blockage = self.health.blockage(camera)
        return blockage.fraction if blockage and not blockage.failure else 0.0

    def _judged(
        self, frames: FrameSet, received: Mapping[Camera, Array], context: FrameContext, notices: dict[str, str]
    ) -> Capture:
        assert frames.states is not None
        time_s = context.time_s
        states = self.health.judge({camera: received.get(camera) for camera in self.names}, frames.states)
        states = self.health.watch(received, states, context)
        if states.get("thermal") == OK:
            self.policy.thermal_worked(time_s, self.intake.thermal_period_s)
        for camera in received:
            if states[camera] != OK:
                self._monitor.skip(Cause.BLIND, camera)
        images, blocked = {camera: received[camera] for camera in self.policy.usable(states, time_s)}, {}
        degradation = self.policy.degradation(states, time_s)
        if degradation is Degradation.GRACE and states["thermal"] == FROZEN:
            states = states | {"thermal": SHUTTER}
        if "visible" in images:
            self._white = self._bit_depth.white(images["visible"])
        for camera, image in images.items():
            if blockage := self.health.blockage(camera):
                blocked[camera] = blockage.mask(size_of(image))
                notices[f"{camera}_{Cause.BLOCKED}"] = f"{blockage.fraction:.0%} of the {camera} view seems blocked"
        self._formats = self._formats | {camera: ImageFormat(size_of(x), x.dtype) for camera, x in received.items()}
        return Capture(
            header=self._header(frames),
            time_s=time_s,
            epoch=self._epoch,
            states=states,
            images=images,
            formats=self._formats,
            white=self._white if "visible" in images else 255,
            blocked=blocked,
            notices=notices,
            degradation=degradation,
            already_shown=frames.already_shown,
            received=received,
        )

    def _late(self, frames: FrameSet, received: Mapping[Camera, Array], notices: dict[str, str]) -> Capture:
        """A late message is dropped, but a caller who hands us arrays waits for a result of those very images."""
        delivered = dict.fromkeys(self.names, OK)
        states = self.health.judge({camera: received.get(camera) for camera in self.names}, delivered)
        images = {camera: image for camera, image in received.items() if states[camera] == OK}
        notices[Cause.OUT_OF_ORDER.value] = "this frame is older than the latest one, so it has not updated the tracks"
        time_s, white = frames.time_s or 0.0, self._bit_depth.white(images["visible"]) if "visible" in images else 255
        return Capture(frames.header, time_s, self._epoch, states, images, self._formats, white, {}, notices, late=True)

    def _held(self, frames: FrameSet, received: Mapping[Camera, Array]) -> Capture | None:
        """For a visible image that brings no new thermal one: the latest capture, with this visible image in it."""
        latest, time_s = self._to_hold, frames.time_s or 0.0
        if latest is None or "visible" not in received:
            return None
        images = dict(latest.images)
        if time_s - latest.time_s > _MAX_HOLD_S:
            images.pop("thermal", None)
        if not frames.held:  # a caller's arrays, or a core that repeats each frame
            if "thermal" not in images or any(state != OK for state in (frames.states or {}).values()):
                return None
            if "thermal" in received and not np.array_equal(received["thermal"], images["thermal"]):
                return None
        if "visible" in images:
            images["visible"] = received["visible"]
        return replace(
            latest, header=self._header(frames), time_s=time_s, images=images, received=received,
            held=True, already_shown=frames.already_shown,
        )  # fmt: skip

    def _read(self, frames: FrameSet) -> dict[Camera, Array] | None:
        """The set's images. One bad frame loses the whole set, until its camera counts as failed."""
        if frames.arrays is not None:
            given = {camera: image for camera, image in frames.arrays.items() if camera in self.names}
            return {camera: validated(camera, image, self.settings.thermal) for camera, image in given.items()}
        images, lost = {}, False
        for frame in frames.frames:
            try:
                images[frame.camera] = self._decode(frame)
            except FrameError as error:
                self._monitor.drop_frame(error, frame.camera, self.names[frame.camera])
                lost |= not self.health.unreadable(frame.camera, frame.arrival_ns)
        return None if lost else images

    def _decode(self, frame: Frame) -> Array:
        camera = frame.camera
        image = validated(camera, decode(frame.payload, getattr(self.settings, camera).encoding), self.settings.thermal)
        if message := caveat(frame.payload):
            self._monitor.warn(Fault(Cause.LOSSY, Level.WARN, f"{self.names[camera]}: {message}", camera))
        return image

    def _correct(self, images: dict[Camera, Array]) -> dict[str, str]:
        """Correct the thermal image among these, and return a notice for each correction."""
        notices, settings = {}, self.settings.thermal
        if "thermal" in images:
            images["thermal"], swapped = in_byte_order(images["thermal"], settings)
            if swapped:
                remedy = f"set thermal.swap_bytes to {str(not settings.swap_bytes).lower()}"
                message = f"thermal is in the wrong byte order, and is swapped wherever that shows; {remedy}"
                self._monitor.warn(Fault(Cause.BYTE_ORDER, Level.WARN, message))
                notices[Cause.BYTE_ORDER.value] = message
            images["thermal"], replaced = self._stuck_pixels.corrected(images["thermal"])
            if replaced:
                notices["stuck_pixels"] = f"{replaced} stuck thermal pixels are replaced by their neighbours' median"
        return notices

    def _header(self, frames: FrameSet) -> Header:
        """A thermal image alone is still drawn on the visible camera's pixels, so it keeps that camera's frame."""
        if frames.visible or self._frame_id is None or "visible" not in self.names:
            self._frame_id = frames.header.frame_id
        return frames.header._replace(frame_id=self._frame_id)
