"""The first stage: what the cameras sent, decoded, checked and judged. It owns a frame's time, and go or stop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor
from cascade_fusion_ros.base.settings import FusionSettings
from cascade_fusion_ros.cameras.bit_depth import BitDepth
from cascade_fusion_ros.cameras.encodings import caveat, decode, find_layout
from cascade_fusion_ros.cameras.frames import CAMERAS, OK, SECOND, Camera, Frame, FrameSet, Header, States
from cascade_fusion_ros.cameras.health import Health
from cascade_fusion_ros.cameras.intake import Intake, MakeMatcher
from cascade_fusion_ros.cameras.matching import NearestMatcher
from cascade_fusion_ros.cameras.preprocessing import in_byte_order, validated
from cascade_fusion_ros.cameras.watch import FrameContext

_NOMINAL_PERIOD_S = 1 / 30


class ImageFormat(NamedTuple):
    size: Size
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Capture:
    header: Header
    time_s: float
    epoch: int = 0  # it rises where earlier frames say nothing of this one, as when time jumps back
    states: States = field(default_factory=dict)  # for each camera of the rig: "ok", or how it has failed
    images: Mapping[Camera, Array] = field(default_factory=dict)  # of the cameras to go on from; with none, we stop
    forms: Mapping[Camera, ImageFormat] = field(default_factory=dict)  # of each camera's latest image, used or not
    white: int = 255  # in the visible image
    blocked: Mapping[Camera, Array] = field(default_factory=dict)  # masks of what partly blocked cameras do not see
    notices: Mapping[str, str] = field(default_factory=dict)  # what was mended in the images, by a short name

    @property
    def failed(self) -> States:
        return {camera: state for camera, state in self.states.items() if state != OK}

    @property
    def failures(self) -> str:
        """The same in words."""
        return " and ".join(f"the {camera} image is {state}" for camera, state in self.failed.items())


class _Read(NamedTuple):
    image: Array
    swapped: bool = False  # its bytes, against the setting


def check_encodings(settings: FusionSettings) -> None:
    for camera in CAMERAS:
        try:
            find_layout(getattr(settings, camera).encoding or "mono8")
        except FrameError as error:
            raise InputError(f"bad setting: {camera}.encoding: {error}") from error


class CaptureStage:
    """Serves one rig, whose cameras are the keys of `names`.

    Frames go to `intake` as they arrive, and its sets to `receive`, which may be on another thread. Arrays go to
    `capture`. `pose` is the vehicle's, where odometry tells it, and `quarter_turns` put the images upright.
    """

    def __init__(
        self, settings: FusionSettings, names: Mapping[Camera, str], monitor: Monitor,
        make_matcher: MakeMatcher = NearestMatcher,
    ) -> None:  # fmt: skip
        check_encodings(settings)
        self.settings, self.names, self._monitor = settings, names, monitor
        self.health = Health(list(names), settings.faults)
        self.intake = Intake(settings, names, self.health, monitor, make_matcher)
        self._depth, self._epoch, self._time_s = BitDepth(), 0, 0.0
        self._forms: dict[Camera, ImageFormat] = {}
        self._white = 255
        self._frame_id: str | None = None

    def reset(self) -> None:
        """Forget the frames seen so far."""
        for part in (self.health, self.intake, self._depth):
            part.reset()
        self._epoch, self._time_s, self._forms = self._epoch + 1, 0.0, {}

    def change(self, settings: FusionSettings) -> None:
        """Go on with other settings, or raise and change nothing. No frame may be in `receive` meanwhile."""
        check_encodings(settings)
        self.intake.change(settings)
        self.health.change(settings.faults)
        self.settings = settings

    def capture(
        self, visible: Array | None, thermal: Array | None, time_s: float | None = None, pose: Array | None = None,
        header: Header | None = None, quarter_turns: int = 0,
    ) -> Capture:  # fmt: skip
        """A camera that sent nothing is None. Without a time, a picture that is given again is not frozen."""
        taken_s, read = self._time(time_s), self._read_arrays(visible, thermal)
        time_ns = round(taken_s * SECOND)
        if time_s is not None:
            for camera, (image, _) in read.items():
                self.health.add(camera, time_ns, time_ns, image)
        circumstances = FrameContext(taken_s, self._white, pose, quarter_turns)
        return self._watched(read, self.health.delivery(), circumstances, header or Header(time_ns))

    def still(self, visible: Array | None, thermal: Array | None, time_s: float | None = None) -> Capture:
        """For a caller that needs a picture: nothing is frozen, and with no sound camera the first is used as it is."""
        taken_s, read = self._time(time_s), self._read_arrays(visible, thermal)
        states = self._judge(read, dict.fromkeys(self.names, OK))
        used = [camera for camera in read if states[camera] == OK] or list(read)[:1]
        return self._captured(read, states, used, taken_s, Header(round(taken_s * SECOND)))

    def receive(self, frames: FrameSet, pose: Array | None = None, quarter_turns: int = 0) -> Capture | None:
        """None if a frame is lost. The monitor says why."""
        read = {frame.camera: found for frame in frames.frames if (found := self._decode(frame))}
        # One bad frame loses its pair, until its camera counts as failed.
        failed = [self.health.unreadable(x.camera, x.arrival_ns) for x in frames.frames if x.camera not in read]
        if not all(failed):
            return None
        # Thermal alone is still drawn on the visible camera's pixels.
        if frames.visible or self._frame_id is None or "visible" not in self.names:
            self._frame_id = frames.header.frame_id
        header = frames.header._replace(frame_id=self._frame_id)
        circumstances = FrameContext(frames.time_ns / SECOND, self._white, pose, quarter_turns)
        capture = self._watched(read, frames.delivery or self.health.delivery(), circumstances, header)
        for camera in read:
            if camera in capture.failed:
                self._monitor.skip(Cause.BLIND, camera)
        return capture

    def blocked_fraction(self, camera: Camera) -> float:
        """How much of a working camera's view is left out."""
        blockage = self.health.blockage(camera)
        return blockage.share if blockage and not blockage.failure else 0.0

    def _time(self, time_s: float | None) -> float:
        if time_s is None:
            return self._time_s + _NOMINAL_PERIOD_S
        if not (isinstance(time_s, Real) and math.isfinite(float(time_s) * SECOND)):
            raise InputError(f"time_s must be a finite number of seconds, not {time_s!r}")
        return float(time_s)

    def _read_arrays(self, *images: Array | None) -> dict[Camera, _Read]:
        given = zip(CAMERAS, images, strict=True)
        return {camera: self._read(camera, x) for camera, x in given if camera in self.names and x is not None}

    def _decode(self, frame: Frame) -> _Read | None:
        camera, topic = frame.camera, self.names[frame.camera]
        try:
            read = self._read(camera, decode(frame.payload, getattr(self.settings, camera).encoding))
        except FrameError as error:
            self._monitor.drop_frame(error, camera, topic)
            return None
        if message := caveat(frame.payload):
            self._monitor.warn(Fault(Cause.LOSSY, Level.WARN, f"{topic}: {message}", camera))
        return read

    def _read(self, camera: Camera, image: Array) -> _Read:
        image = validated(camera, image, self.settings.thermal)
        return _Read(*in_byte_order(image, self.settings.thermal)) if camera == "thermal" else _Read(image)

    def _judge(self, read: Mapping[Camera, _Read], delivery: States) -> States:
        return self.health.judge({x: read[x].image if x in read else None for x in self.names}, delivery)

    def _watched(
        self, read: Mapping[Camera, _Read], delivery: States, circumstances: FrameContext, header: Header
    ) -> Capture:
        """A frame of a stream: it is judged with those before it, and its blocked parts are left out."""
        sent = {camera: image for camera, (image, _) in read.items()}
        states = self.health.watch(sent, self._judge(read, delivery), circumstances)
        capture = self._captured(read, states, self.health.usable(states), circumstances.time_s, header)
        images, blocked, notices = dict(capture.images), {}, dict(capture.notices)
        for camera, image in capture.images.items():
            if blockage := self.health.blockage(camera):
                images[camera], blocked[camera] = blockage.left_out(image), blockage.mask(size_of(image))
                notices[f"{camera}_{Cause.BLOCKED}"] = f"{camera} is partly blocked: {blockage.share:.0%} is left out"
        return replace(capture, images=images, blocked=blocked, notices=notices) if blocked else capture

    def _captured(
        self, read: Mapping[Camera, _Read], states: States, used: list[Camera], time_s: float, header: Header
    ) -> Capture:
        if time_s < self._time_s:
            self._epoch += 1
        self._time_s = time_s
        self._forms = self._forms | {
            camera: ImageFormat(size_of(image), image.dtype) for camera, (image, _) in read.items()
        }
        notices = {}
        if any(swapped for _, swapped in read.values()):
            remedy = f"set thermal.swap_bytes to {str(not self.settings.thermal.swap_bytes).lower()}"
            message = f"thermal is in the wrong byte order, and is swapped wherever that shows; {remedy}"
            self._monitor.warn(Fault(Cause.BYTE_ORDER, Level.WARN, message))
            notices[Cause.BYTE_ORDER.value] = message
        images = {camera: read[camera].image for camera in used}
        if "visible" in images:
            self._white = self._depth.white(images["visible"])
        white = self._white if "visible" in images else 255
        return Capture(header, time_s, self._epoch, states, images, self._forms, white, notices=notices)
