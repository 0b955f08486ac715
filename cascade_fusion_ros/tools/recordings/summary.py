"""The summary of a replay: what was read, what came out, and what went wrong."""

from collections import Counter
from collections.abc import Iterator

from cascade_fusion_ros.base.errors import printable
from cascade_fusion_ros.base.monitor import Level
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.tools.recordings.people import People
from cascade_fusion_ros.tools.recordings.replay import Replay

_MAX_INTERVALS = 20  # listed for one fault
_FASTER_RATIO = 1.05  # a camera with this many more frames than the other is the faster one

Row = tuple[str, str]  # a heading and its text


def summary(replay: Replay, people: People | None = None) -> str:
    rate_hz, unit = replay.result_count / replay.wall_time_s, "pairs" if len(replay.source.names) > 1 else "frames"
    speed = "speed", f"{rate_hz:.1f} {unit}/s, {replay.elapsed_s / replay.wall_time_s:.1f} times real time"
    return "\n".join(f"{heading:9} {printable(text)}" for heading, text in (*overview(replay, people), speed))


def overview(replay: Replay, people: People | None) -> list[Row]:
    """The rows that are the same in every run: all but the speed."""
    return [*_inputs(replay), *_outputs(replay), *(people.rows() if people else ()), *_faults(replay)]


def _inputs(replay: Replay) -> Iterator[Row]:
    source, stages = replay.source, replay.stages
    rig = replay.ranging_rig or stages.rig.latest  # if ranges were lost on the way, a fault says when and why
    for camera, name in source.names.items():
        yield "read", f"{replay.monitor.count(camera)} {camera} frames from {name}"
    if len(source.names) == 1:
        yield "cameras", f"{next(iter(source.names))} only, which is taken for the whole rig"
    if delay := replay.encoder_delay:
        late = f"the video on {source.names[delay.camera]} was recorded {delay.delay_ns / SECOND:.2f} s late"
        yield "delay", f"{late}, and is paired by its stamps; on the vehicle, its encoder needs tune:zerolatency"
    if source.stamped or stages.parameters.ground.calibration:
        yield "rig", rig.description
    if source.unused_info_topics and not stages.parameters.ground.calibration:
        others = f"those on {', '.join(source.unused_info_topics)} match neither its namespace nor its frame_id"
        yield "rig", f"a camera has no CameraInfo, and {others}; give --calibration"
    if stages.perception:
        yield "tracks", rig.range_status(stages.perception.tracking.size)
    if any(correction := stages.fusion.alignment.correction_px):
        yield "moved", "thermal by ({:.1f}, {:.1f}) px at the end, to keep it aligned".format(*correction)


def _outputs(replay: Replay) -> Iterator[Row]:
    monitor, cameras = replay.monitor, list(replay.source.names)
    if len(cameras) > 1:
        yield "paired", str(monitor.count("paired"))
        if held := monitor.count("held"):
            yield "held", f"{held} more visible frames were fused with the latest thermal frame"
        for camera in cameras:
            if alone := monitor.count(f"{camera} alone"):
                yield "alone", f"{alone} {camera} frames went out while the other camera had failed"
            if unpaired := replay.stages.cameras.intake.unpaired(camera):
                faster = 0 < _FASTER_RATIO * min(map(monitor.count, cameras)) < monitor.count(camera)
                why = "the faster camera: another frame was nearer" if faster else "no partner within sync.max_skew_s"
                yield "unpaired", f"{unpaired} {camera} frames ({why})"
        yield "skew", "mean {:.1f} ms, largest {:.1f} ms".format(*monitor.overall("skew"))
    for cause, count in monitor.drops().items():
        yield "dropped", f"{count} ({cause})"
    for reason, count in replay.clouds.items():
        if reason:
            yield "cloud", f"tracks/points was withheld in {count} of {replay.clouds.total()} frames: {reason}"


def _faults(replay: Replay) -> Iterator[Row]:
    totals, listed = Counter(interval.fault.name for interval in replay.fault_intervals), Counter[str]()
    for fault, start_s, end_s in replay.fault_intervals:
        heading = "error" if fault.level == Level.ERROR else "warning"
        listed[fault.name] += 1
        if listed[fault.name] <= _MAX_INTERVALS:
            yield heading, f"from {start_s:.1f} s to {end_s:.1f} s: {fault.message}"
        elif listed[fault.name] == _MAX_INTERVALS + 1:
            yield heading, f"from {start_s:.1f} s on, {totals[fault.name] - _MAX_INTERVALS} more times: {fault.message}"
