"""What is wrong right now. Diagnostics, a conversion's summary and doctor all say what this says."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.monitor import SILENCE_S, Fault, Level, Monitor
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.frames import FROZEN, OK, SILENT, UNREADABLE, Camera, Degradation
from cascade_fusion_ros.pipeline.cloud import WITHOUT_THERMAL
from cascade_fusion_ros.pipeline.fusion import FusionStage
from cascade_fusion_ros.pipeline.perception import PerceptionStage, TrackingStage
from cascade_fusion_ros.rig.lidar import LidarBuffer
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.rig.source import RigSource

_NOTABLE_OFFSET_S = 0.08  # between the cameras' clocks
_STAMP_TOLERANCE_S = 0.5  # how old stamps may be when they arrive, or how far in the future
# Stamps that are further off than this come from a recording, or count from another origin.
_OTHER_CLOCK_PAST_S, _OTHER_CLOCK_FUTURE_S = 3600.0, 86400.0
_MAX_LIVE_PERIOD_S = 0.5  # the source_timeout that we advise for Nav2
_MAX_ENCODER_DELAY_S = 5.0
_STUCK_S = 2.5  # of work on one frame
_MIN_DETECTION_HZ, _MAX_DETECTION_AGE_MS = 8.0, 250.0  # a slow thermal core has 8.7 Hz
_DEFAULT_TRANSPORT_ADVICE = "give its driver or ros2 bag play our fastdds.xml"
_FAILURES = {
    SILENT: (Cause.SILENT, "is silent: no usable frames; check its driver"),
    FROZEN: (
        Cause.FROZEN,
        "is frozen: it repeats its images; check its driver, or for a simulator set faults.detect_frozen to false",
    ),
    UNREADABLE: (Cause.UNREADABLE, "sends only frames that cannot be read"),
}


class MonitoredParts(NamedTuple):
    """The parts that one node or one conversion runs."""

    monitor: Monitor
    inputs: Sequence[str]  # the names under which the monitor counts their frames
    rig: RigSource
    cameras: CaptureStage | None = None
    fusion: FusionStage | None = None
    perception: PerceptionStage | None = None
    tracking: TrackingStage | None = None
    lidar: LidarBuffer | None = None
    live: bool = False  # the frames come from cameras, and not from a recording
    busy_s: float = 0.0  # for how long the present frame has been worked on
    silences: Sequence[Fault] = ()  # one for each input on which nothing comes
    best_effort: Collection[str] = ()  # the inputs whose raw images are published so
    transport_advice: str = _DEFAULT_TRANSPORT_ADVICE  # what helps those under the middleware in use


def active_faults(parts: MonitoredParts) -> list[Fault]:
    monitor, cameras = parts.monitor, parts.cameras
    # During the grace period, the thermal camera's own warning stands for its silence.
    bridged = cameras is not None and cameras.policy.in_grace(cameras.states(), cameras.intake.time_s)
    silences = [fault for fault in parts.silences if not (bridged and fault.subject == "thermal")]
    faults = [*dict.fromkeys(silences), *monitor.faults()]
    if len(silences) < len(parts.inputs):
        faults += _stream_faults(parts)
    problems = {stage.problem for stage in (parts.fusion, parts.perception) if stage}
    faults += [Fault(Cause.SLOW_PATH, Level.WARN, problem) for problem in problems if problem]
    if parts.busy_s > _STUCK_S:
        message = f"the model has worked on one frame for {parts.busy_s:.0f} s; use a faster model or device"
        faults.append(Fault(Cause.MODEL_SLOW, Level.ERROR, message))
    elif not (parts.busy_s or bridged) and _input_gives_no_output(parts):
        faults = no_output_reason(faults, cameras)
    if parts.live:
        names = {fault.name for fault in faults}
        faults += [fault for fault in _rate_faults(parts) if fault.name not in names]
    faults += parts.lidar.faults() if parts.lidar else []
    faults = [with_transport(fault, parts.best_effort, parts.transport_advice) for fault in faults]
    return [*faults, *_throughput_faults(parts)]


def with_transport(fault: Fault, best_effort: Collection[str], advice: str = _DEFAULT_TRANSPORT_ADVICE) -> Fault:
    """Frames that are missing from a best-effort publisher were more likely lost on the way than never sent."""
    missing = fault.cause == Cause.SLOW or (
        fault.cause in (Cause.SILENT, Cause.NO_FRAMES) and fault.level == Level.ERROR
    )
    if not missing or fault.subject not in best_effort:
        return fault
    hint = f"it is published best effort, which loses most large frames; {advice}"
    return fault._replace(message=f"{fault.message}; {hint}")


def _input_gives_no_output(parts: MonitoredParts) -> bool:
    """Whether every input has flowed for longer than its own silence would be, and nothing came out meanwhile."""
    monitor, output_age_s = parts.monitor, parts.monitor.age_s("output")
    waited_s = min((monitor.flowing_s(name) for name in parts.inputs), default=math.inf)
    if output_age_s is not None:
        waited_s = min(waited_s, output_age_s)
    return waited_s > SILENCE_S and all(monitor.is_silence(name, waited_s) for name in parts.inputs)


def no_output_reason(faults: Sequence[Fault], cameras: CaptureStage | None) -> list[Fault]:
    """When frames come in and nothing goes out, whatever is the matter is an error."""
    explained = any(fault.cause != Cause.SLOW_PATH for fault in faults)  # a slow path still gives output
    if explained or cameras is None or len(cameras.names) < 2:
        return [fault._replace(level=Level.ERROR) for fault in faults]
    sync, names = cameras.settings.sync, cameras.names
    message = (
        f"no pairs: stamps on {names['visible']} and {names['thermal']} are about "
        f"{1000 * abs(cameras.intake.clock_offset_s or 0):.0f} ms apart and never meet under sync.policy "
        f"{sync.policy}; raise sync.max_skew_s ({sync.max_skew_s}), or set sync.thermal_offset_s"
    )
    return [Fault(Cause.UNPAIRED, Level.ERROR, message), *faults]


def cannot_fuse(error: FrameError, cameras: CaptureStage, rig: Rig) -> Fault:
    message = f"cannot fuse {' with '.join(cameras.names.values())}: {error}"
    return Fault(
        error.cause, Level.ERROR, f"{message} ({rig.description})" if error.cause == Cause.SHAPE_MISMATCH else message
    )


def _stream_faults(parts: MonitoredParts) -> Iterator[Fault]:
    if cameras := parts.cameras:
        yield from camera_faults(cameras)
    yield from stamp_faults(parts.monitor)
    if parts.fusion and (verdict := parts.fusion.alignment.verdict):
        yield Fault(Cause.MISALIGNED, Level.WARN, f"the two views do not line up: {verdict}")
    if parts.tracking and (fault := parts.rig.latest.range_fault(parts.tracking.size)):
        yield fault
    if parts.fusion and (fault := parts.rig.latest.registration_fault):
        yield fault


def camera_faults(cameras: CaptureStage) -> list[Fault]:
    """A failed or slow camera disturbs the stamps too, so the clocks are judged only while all work."""
    faults = [fault for camera in cameras.names if (fault := _camera_fault(cameras, camera))]
    disturbed = any(fault.cause != Cause.BLOCKED for fault in faults)
    return faults if disturbed else [*faults, *_clock_offset_faults(cameras)]


def _camera_fault(cameras: CaptureStage, camera: Camera) -> Fault | None:
    name, states = f"the {camera} camera {cameras.names[camera]}", cameras.states()
    if (state := states[camera]) != OK:
        cause, what = _FAILURES.get(
            state, (Cause.BLIND, f"is blind: its image is {state}; check its lens and exposure")
        )
        degradation = cameras.policy.degradation(states, cameras.intake.time_s)
        if camera == "thermal" and degradation is Degradation.GRACE:
            what = f"has paused, as for a shutter or a dropout: it is {state}"
            return Fault(cause, Level.WARN, f"{name} {what}; {WITHOUT_THERMAL[degradation]}", camera)
        if not (usable := cameras.policy.usable(states, cameras.intake.time_s)):
            effect = "output is stopped (faults.policy)" if OK in states.values() else "output is stopped"
        elif degradation is Degradation.CONTINUE:
            effect = WITHOUT_THERMAL[degradation]
        else:
            effect = f"output goes on from {usable[0]} alone" + ", without tracks/points" * (camera == "thermal")
        return Fault(cause, Level.ERROR, f"{name} {what}; {effect}", camera)
    if fraction := cameras.blocked_fraction(camera):
        remedy = "clean its lens, or set faults.detect_blocked to false"
        message = f"{name} seems to be partly blocked: {fraction:.0%} of its view; {remedy}"
        return Fault(Cause.BLOCKED, Level.WARN, message, camera)
    if rate := cameras.health.slow(camera):
        message = f"{name} is slow: {rate:.1f} Hz, and the output waits for it; check its driver and link"
        return Fault(Cause.SLOW, Level.WARN, message, camera)
    return None


def _clock_offset_faults(cameras: CaptureStage) -> Iterator[Fault]:
    intake, names = cameras.intake, cameras.names
    offset_s = intake.clock_offset_s or 0
    if not (intake.pairer.offset.settled and (abs(offset_s) > _NOTABLE_OFFSET_S or intake.clocks_disagree)):
        return
    level = Level.ERROR if intake.clocks_disagree else Level.WARN
    trailing: Camera = "thermal" if offset_s > 0 else "visible"
    if trailing in intake.video_cameras and abs(offset_s) < _MAX_ENCODER_DELAY_S:
        message = (
            f"the video on {names[trailing]} arrives {abs(offset_s):.3f} s late, as when its encoder holds frames "
            "back; give the encoder tune:zerolatency, or raise sync.max_delay_s"
        )
    else:
        message = (
            f"clock offset: stamps on {names['thermal']} are {abs(offset_s):.3f} s "
            f"{'behind' if offset_s > 0 else 'ahead of'} those on {names['visible']}; set "
            f"sync.thermal_offset_s to {cameras.settings.sync.thermal_offset_s + offset_s:.3f}"
        )
        if intake.clocks_disagree:
            message += ", or raise sync.max_delay_s if that camera is only slow to deliver"
    yield Fault(Cause.CLOCK_OFFSET, level, message)


def stamp_faults(monitor: Monitor) -> Iterator[Fault]:
    """Judges the stamps against this computer's clock, from the monitor's "stamp_age" in seconds."""
    age_s = monitor.typical("stamp_age") or 0
    if _STAMP_TOLERANCE_S < age_s < _OTHER_CLOCK_PAST_S:
        message = f"frames are {age_s:.1f} s old when they arrive; check the drivers, the link and their clock"
        yield Fault(Cause.LATE, Level.WARN, message)
    elif _STAMP_TOLERANCE_S < -age_s < _OTHER_CLOCK_FUTURE_S:
        message = (
            f"stamps are {-age_s:.1f} s in the future, so a planner notices a silence that much later; "
            "put the drivers on this computer's clock (PTP's TAI is 37 s ahead of UTC)"
        )
        yield Fault(Cause.FUTURE_STAMPS, Level.WARN, message)


def _rate_faults(parts: MonitoredParts) -> Iterator[Fault]:
    """A recording may have been throttled on purpose, but a vehicle cannot drive on so few frames."""
    for name in parts.inputs:
        if (period_s := parts.monitor.period_s(name) or 0) > _MAX_LIVE_PERIOD_S:
            message = f"{name} frames come at {1 / period_s:.1f} Hz, too slowly to drive by; check the driver and link"
            yield Fault(Cause.SLOW, Level.WARN, message, name)


def _throughput_faults(parts: MonitoredParts) -> Iterator[Fault]:
    """Fusion is to keep up with the cameras. A detector skips frames by design."""
    monitor, remedy = parts.monitor, "use a faster model or device"
    skipped_hz, output_hz = monitor.rate_hz("busy"), monitor.rate_hz("output")
    if not output_hz:
        return
    if parts.fusion:
        if skipped_hz > output_hz / 2:
            yield Fault(Cause.DROPPING, Level.WARN, f"the model is slower than the camera and skips frames; {remedy}")
    elif (age_ms := monitor.typical("output") or 0) > _MAX_DETECTION_AGE_MS:
        yield Fault(Cause.DROPPING, Level.WARN, f"detections are too old: {age_ms:.0f} ms; {remedy}")
    elif skipped_hz > output_hz / 2 and output_hz < _MIN_DETECTION_HZ:
        yield Fault(Cause.DROPPING, Level.WARN, f"detections are too rare: {output_hz:.1f} Hz; {remedy}")
