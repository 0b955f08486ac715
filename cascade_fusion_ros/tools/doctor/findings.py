"""doctor's findings, as rows of a heading and a sentence."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import median
from xml.etree import ElementTree

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import FrameError
from cascade_fusion_ros.base.images import size_of
from cascade_fusion_ros.base.monitor import SILENCE_S, Fault, Level
from cascade_fusion_ros.cameras.encodings import decode
from cascade_fusion_ros.cameras.frames import SECOND, Camera, Frame, RawImage
from cascade_fusion_ros.nodes.environment import large_image_profile, large_message_advice, profile_variable
from cascade_fusion_ros.tools.doctor.excerpt import Excerpt
from cascade_fusion_ros.tools.doctor.trial import Trial

Row = tuple[str, str]

_SHARED_MEMORY = Path("/dev/shm")
_PROCESSES = 3  # two drivers and the nodes
_DISCOVERY = ("ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_LOCALHOST_ONLY", "ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER")


def _format_and_rate(frames: list[Frame], rate_hz: float) -> str:
    if not frames:
        return "no frames"
    payload = frames[-1].payload
    if isinstance(payload, RawImage):
        form = f"{payload.encoding} {payload.width}x{payload.height}"
    else:
        form = f"compressed ({payload.format})"
        with suppress(FrameError):  # the pipeline reports it
            form += " {}x{}".format(*size_of(decode(payload)))
    rate = f"{rate_hz:.1f} Hz" if rate_hz else "no rate"
    return f"{form}, {rate}, frame_id {frames[-1].frame_id!r}"


def _clock(camera: Camera, frames: list[Frame]) -> str:
    if not any(frame.stamp_ns for frame in frames):
        return f"{camera} stamps are zero"
    age_s = median((x.arrival_ns if x.clock_ns is None else x.clock_ns) - x.stamp_ns for x in frames) / SECOND
    return f"{camera} stamps are {abs(age_s):.3f} s {'old' if age_s >= 0 else 'in the future'} on arrival"


def cameras(excerpt: Excerpt, qos: Mapping[Camera, str]) -> Iterator[Row]:
    for camera, name in excerpt.names.items():
        yield (
            camera,
            f"{name}: {_format_and_rate(excerpt.of(camera), excerpt.rate_hz(camera))}, QoS {qos[camera] or 'unknown'}",
        )
    if len(excerpt.names) == 1:
        yield "cameras", f"{next(iter(excerpt.names))} only, so the rig has one camera"
    late = f", from when the second camera began, {excerpt.skipped_s:.1f} s after the first"
    yield "read", f"{excerpt.frames} frames in {excerpt.seconds:.1f} s{late if excerpt.skipped_s > SILENCE_S else ''}"
    if clocks := [_clock(camera, frames) for camera in excerpt.names if (frames := excerpt.of(camera))]:
        yield "clocks", "; ".join(clocks)


def lidar(excerpt: Excerpt, trial: Trial) -> Row:
    if not (excerpt.points_topic and excerpt.scans):
        return "lidar", "none, so ranges are estimated from people's heights"
    scan = excerpt.scans[-1].message
    text = f"{len(excerpt.scans)} scans of {scan.width * scan.height} points, frame_id {scan.header.frame_id!r}"
    return "lidar", f"{excerpt.points_topic}: {text}; {trial.frames_with_points} images have points"


def pipeline(trial: Trial, remedies: Collection[str]) -> Iterator[Row]:
    stages, rig = trial.replay.stages, trial.replay.stages.rig.latest
    if len(stages.cameras.names) > 1:
        yield from _pairing(trial, remedies)
    states = stages.cameras.health.states()
    yield "health", ", ".join(f"{x} {state if stages.monitor.count(x) else 'absent'}" for x, state in states.items())
    yield "rig", rig.description
    yield "metres", rig.range_status(trial.size)
    yield "device", f"{stages.parameters.fusion.model} on {stages.fusion.engine.description}"


def _pairing(trial: Trial, remedies: Collection[str]) -> Iterator[Row]:
    monitor, alignment = trial.replay.monitor, trial.replay.stages.fusion.alignment
    if "sync.hold_thermal" in remedies:
        yield "rate", "the thermal camera is slow; sync.hold_thermal below gives fused images at the visible rate"
    if trial.offset_s is not None:
        yield "offset", f"thermal's clock is {abs(trial.offset_s):.3f} s {'behind' if trial.offset_s >= 0 else 'ahead'}"
    if not (paired := monitor.count("paired")):
        yield from (("pairs", "0"), ("alignment", alignment.verdict or "not checked"))
        return
    yield "pairs", "{}, {:.1f} ms apart on average and {:.1f} ms at most".format(paired, *monitor.overall("skew"))
    moved = "; thermal is moved by ({:.1f}, {:.1f}) px".format(*alignment.correction_px)
    yield "alignment", alignment.verdict or f"no misalignment seen{moved if any(alignment.correction_px) else ''}"


def dds(environment: Mapping[str, str]) -> tuple[list[Row], list[Fault]]:
    """What the nodes would use if they were started from this shell."""

    def given(names: tuple[str, ...]) -> str:
        return ", ".join(f"{name}={environment[name]}" for name in names if environment.get(name))

    middleware = environment.get("RMW_IMPLEMENTATION") or "the default middleware"
    rows = [("DDS", f"{middleware}, domain {environment.get('ROS_DOMAIN_ID') or 0}")]
    rows.append(("discovery", given(_DISCOVERY) or "no limits are set"))
    if "fastrtps" not in (environment.get("RMW_IMPLEMENTATION") or "fastrtps"):
        return [*rows, ("transport", f"if large images are lost, {large_message_advice(middleware)}")], []
    variable = profile_variable(environment)
    ours = large_image_profile(environment).get(variable)
    own = given(tuple(name for name in environment if name.startswith(("FASTRTPS_", "FASTDDS_"))))
    text = f"ours; give the drivers {variable}={ours} too" if ours else own or "the default file in this folder"
    rows.append(("profile", text))
    faults, needed = [], 0
    if profile := ours or environment.get(variable):
        try:
            sizes = ElementTree.parse(profile).iterfind(".//{*}segment_size")
            needed = _PROCESSES * max((int(size.text or 0) for size in sizes), default=0)
        except (OSError, ValueError, ElementTree.ParseError) as error:
            faults.append(Fault(Cause.PROFILE, Level.WARN, f"the DDS profile {profile} cannot be read: {error}"))
    free = shutil.disk_usage(_SHARED_MEMORY).free if os.access(_SHARED_MEMORY, os.W_OK) else 0
    rows.append((str(_SHARED_MEMORY), f"{free >> 20} MB free"))
    if free < needed:
        message = f"two drivers and the nodes need {needed >> 20} MB of {_SHARED_MEMORY}; in Docker, use --ipc=host"
        faults.append(Fault(Cause.SHARED_MEMORY, Level.WARN, message))
    return rows, faults
