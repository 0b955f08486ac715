"""Running the pipeline over an excerpt, and again with the settings that its faults ask for."""

from contextlib import suppress
from typing import Any

from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.settings import PipelineSettings, build, flatten
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import CAMERAS
from cascade_fusion_ros.doctor.excerpt import Excerpt
from cascade_fusion_ros.doctor.telemetry import telemetry_rows
from cascade_fusion_ros.pipeline.monitor import Fault, Level
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.recordings.conversion import Conversion

_LEAST_PAIRED = 0.2  # of the slower camera's frames; the first ones pair before a fault of the stamps shows
_MOST_TRIALS = 4  # a remedy can uncover the next fault: the stamps, then the byte order


class Trial:
    """`faults` is what went wrong with these settings, and `remedies` the parameters that should mend it."""

    def __init__(self, excerpt: Excerpt, settings: PipelineSettings) -> None:
        self.settings, self.pipeline = settings, Pipeline.from_settings(settings)
        self.conversion = Conversion(excerpt, self.pipeline)
        with suppress(InputError):  # nothing was paired, and the faults say why
            self.conversion.run(lambda _: None)
        self.faults = {cause: fault for cause, (_, fault) in self.conversion.faults.items()}
        self.remedies: dict[str, Any] = {}
        self._starved = self.paired <= _LEAST_PAIRED * min(len(excerpt.of(camera)) for camera in CAMERAS)
        self._mend_telemetry(excerpt)
        self._mend_faults()
        if self._starved and not any(fault.level == Level.ERROR for fault in self.faults.values()):
            # As in the node: when frames come in and next to nothing goes out, whatever is the matter is an error.
            self.faults = {cause: fault._replace(level=Level.ERROR) for cause, fault in self.faults.items()}
            if not self.faults and all(map(excerpt.of, CAMERAS)):
                self.faults["unpaired"] = self.conversion.stream.intake.unpaired_fault()

    @property
    def paired(self) -> int:
        return self.conversion.monitor.count("paired")

    @property
    def offset_s(self) -> float | None:
        """How far thermal's stamps are behind the visible camera's, if that was measured."""
        left, sync = self.conversion.stream.intake.pairer.offset.seconds, self.settings.sync
        return None if left is None or sync.policy == "arrival" else sync.thermal_offset_s + left

    def _mend_telemetry(self, excerpt: Excerpt) -> None:
        thermal, frames = self.settings.thermal, excerpt.of("thermal")
        if not frames or thermal.crop_top or thermal.crop_bottom:
            return
        with suppress(FrameError):  # the pipeline has reported it
            top, bottom = telemetry_rows(decode(frames[-1].payload, thermal.encoding))
            if rows := top or bottom:
                end = "top" if top else "bottom"
                self.remedies[f"thermal.crop_{end}"] = rows
                message = f"{excerpt.names['thermal']} seems to have telemetry at the {end}; set thermal.crop_{end}"
                self.faults["telemetry"] = Fault("telemetry", Level.WARN, f"{message} to {rows}")

    def _mend_faults(self) -> None:
        monitor, disagree = self.conversion.monitor, self.conversion.stream.intake.pairer.clocks_disagree
        unstamped = any(
            f"{camera}_{cause}" in self.faults and monitor.count(f"{camera}_good") < monitor.count(camera) / 2
            for camera in CAMERAS
            for cause in ("zero_stamp", "repeated_stamp")
        )
        if unstamped:
            self.remedies["sync.policy"] = "arrival"
        elif self.offset_s is not None and ("clock_offset" in self.faults or (self._starved and disagree)):
            self.remedies["sync.thermal_offset_s"] = round(self.offset_s, 3)
        if "byte_order" in self.faults:
            self.remedies["thermal.swap_bytes"] = not self.settings.thermal.swap_bytes


def changed(settings: PipelineSettings, values: dict[str, Any]) -> PipelineSettings:
    return build(type(settings), flatten(settings.model_dump()) | values)


def trials(excerpt: Excerpt, settings: PipelineSettings) -> tuple[list[Trial], dict[str, Any]]:
    """The first has the given settings, and the last has all the remedies, which are returned too."""
    # message_filters' policies exist only in the node, and the nearest stamp stands in for them.
    if settings.sync.policy in ("approximate", "exact"):
        skew_s = settings.sync.max_skew_s * (settings.sync.policy != "exact")
        settings = changed(settings, {"sync.policy": "nearest", "sync.max_skew_s": skew_s})
    done, remedies = [Trial(excerpt, settings)], dict[str, Any]()
    while len(done) < _MOST_TRIALS and (new := {k: v for k, v in done[-1].remedies.items() if k not in remedies}):
        remedies |= new
        done.append(Trial(excerpt, changed(settings, remedies)))
    return done, remedies
