"""What a replay read and made, and what went wrong, in a few lines."""

from collections import Counter
from collections.abc import Iterator

from cascade_fusion_ros.base.errors import printable
from cascade_fusion_ros.base.monitor import Level
from cascade_fusion_ros.tools.recordings.people import People
from cascade_fusion_ros.tools.recordings.replay import Replay

_MOST_SPELLS = 20  # of one fault


def summary(replay: Replay, people: People | None = None) -> str:
    rate, unit = replay.monitor.count("output") / replay.worked_s, "pairs" if len(replay.source.names) > 1 else "frames"
    speed = "speed", f"{rate:.0f} {unit}/s, {replay.elapsed_s / replay.worked_s:.1f} times real time"
    return "\n".join(f"{heading:9} {printable(text)}" for heading, text in (*overview(replay, people), speed))


def overview(replay: Replay, people: People | None) -> list[tuple[str, str]]:
    """Headings and texts, which are the same for each run."""
    return [*_inputs(replay), *_outputs(replay), *(people.rows() if people else ()), *_faults(replay)]


def _inputs(replay: Replay) -> Iterator[tuple[str, str]]:
    source, stages, rig = replay.source, replay.stages, replay.stages.rig.latest
    for camera, name in source.names.items():
        yield "read", f"{replay.monitor.count(camera)} {camera} frames from {name}"
    if len(source.names) == 1:
        yield "cameras", f"{next(iter(source.names))} only, which is taken for the whole rig"
    if source.stamped or stages.parameters.ground.calibration:
        yield "rig", rig.description
    if stages.perception:
        yield "tracks", rig.metres(stages.perception.following.size)
    if any(correction := stages.fusion.alignment.correction_px):
        yield "moved", "thermal by ({:.1f}, {:.1f}) px at the end, to keep it aligned".format(*correction)


def _outputs(replay: Replay) -> Iterator[tuple[str, str]]:
    monitor, cameras = replay.monitor, list(replay.source.names)
    if len(cameras) > 1:
        yield "paired", str(monitor.count("paired"))
        for camera in cameras:
            if alone := monitor.count(f"{camera} alone"):
                yield "alone", f"{alone} {camera} frames went out while the other camera had failed"
            if unpaired := replay.stages.cameras.intake.unpaired(camera):
                faster = monitor.count(camera) > 1.05 * min(map(monitor.count, cameras))
                why = "the faster camera: another frame was nearer" if faster else "no partner within sync.max_skew_s"
                yield "unpaired", f"{unpaired} {camera} frames ({why})"
        yield "skew", "mean {:.1f} ms, largest {:.1f} ms".format(*monitor.overall("skew"))
    for cause, count in monitor.drops().items():
        yield "dropped", f"{count} ({cause})"


def _faults(replay: Replay) -> Iterator[tuple[str, str]]:
    totals, told = Counter(spell.fault.name for spell in replay.spells), Counter[str]()
    for fault, start_s, end_s in replay.spells:
        heading = "error" if fault.level == Level.ERROR else "warning"
        told[fault.name] += 1
        if told[fault.name] <= _MOST_SPELLS:
            yield heading, f"from {start_s:.1f} s to {end_s:.1f} s: {fault.message}"
        elif told[fault.name] == _MOST_SPELLS + 1:
            yield heading, f"from {start_s:.1f} s on, {totals[fault.name] - _MOST_SPELLS} more times: {fault.message}"
