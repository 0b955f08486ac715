"""Running the pipeline over an excerpt, and again with the settings that its faults ask for."""

from contextlib import suppress
from typing import Any

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.images import Size, size_of
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.pipeline.faults import no_output_reason
from cascade_fusion_ros.tools.doctor.excerpt import Excerpt
from cascade_fusion_ros.tools.doctor.telemetry import telemetry_rows
from cascade_fusion_ros.tools.recordings.replay import Replay

_MIN_PAIRED = 0.2  # of the slower camera's frames; the first ones pair before a fault of the stamps shows
_SLOW_THERMAL_HZ, _FASTER = 12.0, 1.5  # holding pays for a core below this rate, beside a camera this much faster
_MAX_TRIALS = 4  # a remedy can uncover the next fault: the stamps, then the byte order


class Trial:
    """`faults` is what went wrong with these parameters, and `remedies` the changes that should fix it."""

    def __init__(self, excerpt: Excerpt, parameters: Parameters) -> None:
        self.replay = replay = Replay(excerpt, parameters.model_copy(update={"detector": None}))
        self._settings, whole = parameters.fusion, 0
        self.size: Size | None = None  # of the fused image
        self.frames_with_points = 0
        lidar = replay.stages.lidar
        with suppress(InputError):  # nothing came out, and the faults say why
            for result, _ in replay.results():
                assert result.fused is not None
                points = lidar.points_at(replay.stages.rig, result.capture.header.stamp_ns)
                self.frames_with_points += points is not None
                self.size = size_of(result.fused)
                whole += not result.capture.failed
        self.faults = replay.worst_faults() | {fault.name: fault for fault in lidar.faults()}
        self.faults |= {fault.name: fault for fault in replay.stages.faults(live=True) if fault.cause == Cause.SLOW}
        if fault := replay.stages.rig.latest.range_fault(self.size):
            self.faults[fault.name] = fault._replace(level=Level.WARN)
        self.remedies: dict[str, Any] = {}
        fewest_frames = min(len(excerpt.of(camera)) for camera in excerpt.names)
        self._starved = whole <= _MIN_PAIRED * fewest_frames
        self._remedy_telemetry(excerpt)
        self._remedy_faults()
        self._remedy_slow_thermal(excerpt)
        if self._starved and fewest_frames and not any(fault.level == Level.ERROR for fault in self.faults.values()):
            errors = no_output_reason(list(self.faults.values()), replay.stages.cameras)
            self.faults = {fault.name: fault for fault in errors}

    @property
    def offset_s(self) -> float | None:
        """How far thermal's stamps are behind the visible camera's, if that was measured."""
        residual, sync = self.replay.stages.cameras.intake.clock_offset_s, self._settings.sync
        return None if residual is None or sync.policy == "arrival" else sync.thermal_offset_s + residual

    def _remedy_telemetry(self, excerpt: Excerpt) -> None:
        thermal, frames = self._settings.thermal, excerpt.of("thermal")
        if not frames or thermal.crop_top or thermal.crop_bottom:
            return
        with suppress(FrameError):  # the pipeline has reported it
            top, bottom = telemetry_rows(decode(frames[-1].payload, thermal.encoding))
            if rows := top or bottom:
                end = "top" if top else "bottom"
                self.remedies[f"thermal.crop_{end}"] = rows
                message = f"{excerpt.names['thermal']} seems to have telemetry at the {end}; set thermal.crop_{end}"
                self.faults[Cause.TELEMETRY] = Fault(Cause.TELEMETRY, Level.WARN, f"{message} to {rows}")

    def _remedy_slow_thermal(self, excerpt: Excerpt) -> None:
        visible_hz, thermal_hz = excerpt.rate_hz("visible"), excerpt.rate_hz("thermal")
        is_slow = 0 < thermal_hz < _SLOW_THERMAL_HZ and visible_hz > _FASTER * thermal_hz
        if is_slow and not self._settings.sync.hold_thermal:
            self.remedies["sync.hold_thermal"] = True

    def _remedy_faults(self) -> None:
        monitor, intake = self.replay.monitor, self.replay.stages.cameras.intake
        unstamped = any(
            fault.cause in (Cause.ZERO_STAMP, Cause.REPEATED_STAMP)
            and monitor.count(f"{fault.subject}_good") < monitor.count(fault.subject) / 2
            for fault in self.faults.values()
        )
        # A video encoder's delay looks like a clock offset, but correcting the stamps would misalign the pairs.
        trailing = "thermal" if (intake.clock_offset_s or 0) > 0 else "visible"
        offset_seen = Cause.CLOCK_OFFSET in self.faults or (self._starved and intake.clocks_disagree)
        if unstamped:
            self.remedies["sync.policy"] = "arrival"
        elif self.offset_s is not None and offset_seen and trailing not in intake.video_cameras:
            self.remedies["sync.thermal_offset_s"] = round(self.offset_s, 3)
        if Cause.BYTE_ORDER in self.faults:
            self.remedies["thermal.swap_bytes"] = not self._settings.thermal.swap_bytes


def trials(excerpt: Excerpt, parameters: Parameters) -> tuple[list[Trial], dict[str, Any]]:
    """The first has the given parameters, and the last has all the remedies, which are returned too."""
    # message_filters' policies exist only in the node, and the nearest stamp stands in for them.
    if (sync := parameters.fusion.sync).policy in ("approximate", "exact"):
        skew_s = 0 if sync.policy == "exact" else sync.max_skew_s
        parameters = parameters.changed({"sync.policy": "nearest", "sync.max_skew_s": skew_s})
    done, remedies = [Trial(excerpt, parameters)], dict[str, Any]()
    while len(done) < _MAX_TRIALS and (new := {k: v for k, v in done[-1].remedies.items() if k not in remedies}):
        remedies |= new
        done.append(Trial(excerpt, parameters.changed(remedies)))
    return done, remedies
