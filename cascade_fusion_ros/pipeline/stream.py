"""The pipeline on two streams of messages, as the node and the commands run it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.settings import PipelineSettings, SyncSettings
from cascade_fusion_ros.cameras.encodings import caveat, decode, find_layout
from cascade_fusion_ros.cameras.frames import SECOND, Camera, Frame, FrameSet
from cascade_fusion_ros.cameras.matching import Matcher, NearestMatcher
from cascade_fusion_ros.cameras.preparing import checked
from cascade_fusion_ros.pipeline.intake import Intake
from cascade_fusion_ros.pipeline.monitor import Fault, Level, Monitor
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.rig.state import RigMessages, RigState


class Stamped(NamedTuple):
    """A result that has a picture, with the header for its messages."""

    result: Result
    fused: Array
    stamp_ns: int
    frame_id: str
    frames: FrameSet


class Stream:
    """`add` touches few pixels, and runs where frames arrive. `fuse` may run on another thread."""

    def __init__(
        self, pipeline: Pipeline, monitor: Monitor, names: Mapping[Camera, str],
        make_matcher: Callable[[SyncSettings], Matcher] = NearestMatcher,
    ) -> None:  # fmt: skip
        self.pipeline, self._monitor, self._names = pipeline, monitor, names
        self.intake = Intake(pipeline.settings, pipeline.health, monitor, names, make_matcher)
        self.rig_messages = RigMessages()
        self.change(pipeline.settings)
        self._epoch = 0
        self._frame_id: str | None = None

    def change(self, settings: PipelineSettings) -> None:
        """Go on with other settings. If they are refused, nothing changes. No frame may be in `fuse` meanwhile."""
        for camera in self._names:
            try:
                find_layout(getattr(settings, camera).encoding or "mono8")
            except FrameError as error:
                raise InputError(f"bad setting: {camera}.encoding: {error}") from error
        rig = RigState(settings, topics=self._names)
        self.intake.change(settings)
        self.pipeline.change(settings, self.rig_messages.serve(rig))

    def reset(self) -> None:
        """Forget the frames seen so far."""
        self.pipeline.reset()
        self.intake.reset()

    def add(self, frame: Frame) -> list[FrameSet]:
        self.rig_messages.add_frame_id(frame.camera, frame.frame_id)
        self.pipeline.rig.refresh()
        return self.intake.add(frame)

    def fuse(self, frames: FrameSet, *, enhanced: bool = False, borrow: bool = False) -> Stamped | None:
        """None if there is no picture. The monitor and `faults` say why."""
        pipeline = self.pipeline
        if frames.epoch != self._epoch:
            self._epoch = frames.epoch
            pipeline.restart()
        images = {frame.camera: self._decode(frame) for frame in frames.frames}
        # One bad frame loses its pair, until its camera counts as failed.
        bad = [frame for frame in frames.frames if images[frame.camera] is None]
        if sum(not pipeline.health.unreadable(frame.camera, frame.arrival_ns) for frame in bad):
            return None
        first, last = frames.frames[0], frames.frames[-1]
        time_s = (last.arrival_ns if pipeline.settings.sync.policy == "arrival" else last.stamp_ns) / SECOND
        try:
            result = pipeline.fuse(
                images.get("visible"), images.get("thermal"), time_s,
                sending=frames.sending, enhanced=enhanced, borrow=borrow,
            )  # fmt: skip
        except FrameError as error:
            message = f"cannot fuse {self._names['visible']} with {self._names['thermal']}: {error}"
            message += f" ({pipeline.rig.description})" * (error.cause == "shape_mismatch")
            self._monitor.drop(error.cause, message, Level.ERROR)
            return None
        for cause, message in result.notices.items():
            self._monitor.warn(cause, message)
        for camera in (camera for camera in result.failed if images.get(camera) is not None):
            self._monitor.drop(f"{camera}_blind")
        if result.fused is None:
            return None
        self._monitor.record(next((f"{x}_alone" for x in images if result.failed and x not in result.failed), "paired"))
        # Thermal alone is still drawn on the visible camera's pixels.
        if frames.visible or self._frame_id is None:
            self._frame_id = first.frame_id
        return Stamped(result, result.fused, first.stamp_ns, self._frame_id, frames)

    def _decode(self, frame: Frame) -> Array | None:
        settings, camera = self.pipeline.settings, frame.camera
        try:
            image = decode(frame.payload, getattr(settings, camera).encoding)
            checked(camera, image, settings.thermal)
        except FrameError as error:
            self._monitor.drop(f"{camera}_{error.cause}", f"dropped a frame of {self._names[camera]}: {error}")
            return None
        if message := caveat(frame.payload):
            self._monitor.warn(f"{camera}_lossy", f"{self._names[camera]}: {message}")
        return image

    def faults(self) -> list[Fault]:
        """What is wrong right now."""
        faults = self.intake.faults()
        if verdict := self.pipeline.alignment.verdict:
            faults.append(Fault("misaligned", Level.WARN, f"the two views do not line up: {verdict}"))
        return faults
