"""What is wrong right now. Diagnostics, a conversion's summary and doctor all say what this says."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.monitor import SILENCE_S, Fault, Level, Monitor
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.frames import FROZEN, OK, SILENT, UNREADABLE, Camera
from cascade_fusion_ros.pipeline.fusion import FusionStage
from cascade_fusion_ros.pipeline.perception import PerceptionStage, TrackingStage
from cascade_fusion_ros.rig.lidar import LidarBuffer
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.rig.source import RigSource

_NOTABLE_OFFSET_S = 0.08
_LATE_S, _OTHER_CLOCK_S = 0.5, 3600.0  # stamps that are older still come from a recording, or from another clock
_STUCK_S = 2.5
_LEAST_DETECTION_HZ, _OLDEST_DETECTION_MS = 8.0, 250.0  # a slow thermal core has 8.7 Hz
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
    following: TrackingStage | None = None
    lidar: LidarBuffer | None = None
    live: bool = False  # the frames come from cameras, and not from a recording
    busy_s: float = 0.0  # for how long the present frame has been worked on
    silences: Sequence[Fault] = ()  # one for each input on which nothing comes
    best_effort: Collection[str] = ()  # the inputs whose raw images are published so


def active_faults(parts: MonitoredParts) -> list[Fault]:
    monitor, cameras = parts.monitor, parts.cameras
    faults = [*dict.fromkeys(parts.silences), *monitor.faults()]
    if len(parts.silences) < len(parts.inputs):
        faults += _stream_faults(parts)
    problems = {stage.problem for stage in (parts.fusion, parts.perception) if stage}
    faults += [Fault(Cause.SLOW_PATH, Level.WARN, problem) for problem in problems if problem]
    coming_in = all(monitor.flowing_s(name) > SILENCE_S for name in parts.inputs)
    output_age_s = monitor.age_s("output")
    if parts.busy_s > _STUCK_S:
        message = f"the model has worked on one frame for {parts.busy_s:.0f} s; use a faster model or device"
        faults.append(Fault(Cause.MODEL_SLOW, Level.ERROR, message))
    elif coming_in and not parts.busy_s and (output_age_s is None or output_age_s > SILENCE_S):
        faults = no_output_reason(faults, cameras)
    faults += parts.lidar.faults() if parts.lidar else []
    return [with_transport(fault, parts.best_effort) for fault in faults] + list(_throughput_faults(parts))


def with_transport(fault: Fault, best_effort: Collection[str]) -> Fault:
    """Frames that are missing from a best-effort publisher were more likely lost on the way than never sent."""
    missing = fault.cause == Cause.SLOW or (
        fault.cause in (Cause.SILENT, Cause.NO_FRAMES) and fault.level == Level.ERROR
    )
    if not missing or fault.subject not in best_effort:
        return fault
    hint = "it is published best effort, which loses most frames unless the driver or ros2 bag play has our fastdds.xml"
    return fault._replace(message=f"{fault.message}; {hint}")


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
    if parts.fusion and (verdict := parts.fusion.alignment.verdict):
        yield Fault(Cause.MISALIGNED, Level.WARN, f"the two views do not line up: {verdict}")
    if (tracking := parts.tracking or parts.following) and (fault := parts.rig.latest.range_fault(tracking.size)):
        yield fault
    if parts.fusion and (fault := parts.rig.latest.registration_fault):
        yield fault


def camera_faults(cameras: CaptureStage) -> list[Fault]:
    """A failed or slow camera disturbs the stamps too, so the clocks are judged only while all work."""
    faults = [fault for camera in cameras.names if (fault := _camera_fault(cameras, camera))]
    disturbed = any(fault.cause != Cause.BLOCKED for fault in faults)
    return faults if disturbed else [*faults, *_clock_faults(cameras)]


def _camera_fault(cameras: CaptureStage, camera: Camera) -> Fault | None:
    health, name = cameras.health, f"the {camera} camera {cameras.names[camera]}"
    states = health.states()
    if (state := states[camera]) != OK:
        cause, what = _FAILURES.get(
            state, (Cause.BLIND, f"is blind: its image is {state}; check its lens and exposure")
        )
        if usable := health.usable(states):
            then = f"output goes on from {usable[0]} alone"
            if camera == "thermal":
                then += ", without tracks/points"
        else:
            then = "output is stopped (faults.policy)" if OK in states.values() else "output is stopped"
        return Fault(cause, Level.ERROR, f"{name} {what}; {then}", camera)
    if fraction := cameras.blocked_fraction(camera):
        message = f"{name} is partly blocked: {fraction:.0%} of its view is left out; clean its lens"
        return Fault(Cause.BLOCKED, Level.WARN, message, camera)
    if rate := health.slow(camera):
        message = f"{name} is slow: {rate:.1f} Hz, and the output waits for it; check its driver and link"
        return Fault(Cause.SLOW, Level.WARN, message, camera)
    return None


def _clock_faults(cameras: CaptureStage) -> Iterator[Fault]:
    pairer, names = cameras.intake.pairer, cameras.names
    offset = pairer.offset.seconds or 0
    if pairer.offset.settled and (abs(offset) > _NOTABLE_OFFSET_S or pairer.clocks_disagree):
        message = (
            f"clock offset: stamps on {names['thermal']} are {abs(offset):.3f} s "
            f"{'behind' if offset > 0 else 'ahead of'} those on {names['visible']}; set "
            f"sync.thermal_offset_s to {cameras.settings.sync.thermal_offset_s + offset:.3f}"
        )
        if pairer.clocks_disagree:
            message += ", or raise sync.max_delay_s if that camera is only slow to deliver"
        yield Fault(Cause.CLOCK_OFFSET, Level.ERROR if pairer.clocks_disagree else Level.WARN, message)
    elif _LATE_S < (age_s := cameras.intake.age_s) < _OTHER_CLOCK_S:
        message = f"frames are {age_s:.1f} s old when they arrive; check the drivers, the link and their clock"
        yield Fault(Cause.LATE, Level.WARN, message)


def _throughput_faults(parts: MonitoredParts) -> Iterator[Fault]:
    """Fusion is to keep up with the cameras. A detector skips frames by design."""
    monitor, remedy = parts.monitor, "use a faster model or device"
    skipped_hz, output_hz = monitor.rate_hz("busy"), monitor.rate_hz("output")
    if not output_hz:
        return
    if parts.fusion:
        if skipped_hz > output_hz / 2:
            yield Fault(Cause.DROPPING, Level.WARN, f"the model is slower than the camera and skips frames; {remedy}")
    elif (age_ms := monitor.typical("output") or 0) > _OLDEST_DETECTION_MS:
        yield Fault(Cause.DROPPING, Level.WARN, f"detections are too old: {age_ms:.0f} ms; {remedy}")
    elif skipped_hz > output_hz / 2 and output_hz < _LEAST_DETECTION_HZ:
        yield Fault(Cause.DROPPING, Level.WARN, f"detections are too rare: {output_hz:.1f} Hz; {remedy}")
