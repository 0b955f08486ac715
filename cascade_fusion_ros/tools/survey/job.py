"""Surveying one bag. `survey_bag` is the function that every worker runs, on this machine or in a cluster."""

import csv
import errno
import gc
import json
import math
import os
from collections import deque
from contextlib import closing, redirect_stderr, suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from cascade_fusion_ros.base.errors import FusionError, InputError, one_line
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.memory import keep_freed_memory
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.cameras.frames import SECOND, FrameSet
from cascade_fusion_ros.tools.outputs import OutputFolder
from cascade_fusion_ros.tools.recordings.bag_source import BagSource
from cascade_fusion_ros.tools.recordings.people import People, TrackSummary
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.summary import overview
from cascade_fusion_ros.tools.survey.provenance import settings_of, state_of
from cascade_fusion_ros.tools.survey.results import SUMMARY, Summary, add_encounters
from cascade_fusion_ros.tools.survey.track_images import TrackImages
from cascade_fusion_ros.tools.survey.track_table import COLUMNS, TRACKS, rounded, rows_of

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SPEED_WINDOW_S = 0.5  # the vehicle's speed is its mean over this time


class DiskFullError(FusionError):
    """No bag is to blame for this, and no other bag would fare better, so it ends the survey."""


class Job(NamedTuple):
    bag: Path
    output: OutputFolder
    parameters: Parameters
    settings: Summary  # from `settings_of`
    resources: dict[str, Any]  # parameters that depend on the worker, and are not stored: threads, and maybe device
    progress: Path  # a file for the fraction of the bag that is done


def survey_bag(job: Job) -> str | None:
    """Write the bag's results, or return why there are none."""
    gc.collect()  # the previous bag's networks are in a reference cycle, and would pile up
    keep_freed_memory()
    cv2.setNumThreads(1)  # its idle threads would spin on the other jobs' cores
    try:
        with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):  # the survey has one progress bar
            _survey(job)
    except (FusionError, OSError) as error:
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            raise DiskFullError(
                f"the disk is full: {one_line(error)}. Make room for {job.output.path.parent} and in the temporary "
                "folder, and run the same command again; the bags that are done are kept"
            ) from error
        return one_line(error)
    return None


def _survey(job: Job) -> None:
    topics, rate_hz, state = job.settings["given_topics"], job.settings["rate_hz"], state_of(job.bag)
    if settings_of(job.parameters, topics, rate_hz) != job.settings:
        raise InputError("its worker has another release, or other weights or files, than the survey began with")
    parameters = job.parameters.changed(job.resources | {"sync.hold_thermal": False})  # held frames find nobody
    source = BagSource(job.bag, topics["visible"], topics["thermal"], parameters.fusion.cameras, topics["points"])
    with closing(source), job.output.draft() as folder:
        folder.mkdir()
        replay = Replay(source, parameters)
        people, images = _track_people(replay, folder, job)
        summary = {**job.settings, "bag": str(job.bag), "bag_files": state, **_findings(replay, people, images)}
        add_encounters(summary, folder)
        images.keep_context_of([encounter[0] for encounter in summary["encounters"]])
        (folder / SUMMARY).write_text(json.dumps(summary, indent=1) + "\n", "utf-8")


def _track_people(replay: Replay, folder: Path, job: Job) -> tuple[People, TrackImages]:
    people, images, speedometer, reported = People(replay), TrackImages(folder), _Speedometer(), 0.0
    with (folder / TRACKS).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(COLUMNS)
        for replayed in replay.results(wanted=_RateLimit(job.settings["rate_hz"])):
            result, time_s = replayed.result, replay.seconds_at(replayed.log_ns)
            speed_m_s = speedometer.update(result.rig.pose, result.capture.time_s)
            table.writerows(rows_of(result, time_s, speed_m_s))
            people.add(replayed)
            images.add(result, time_s)
            done = round(sum(map(replay.monitor.count, replay.source.names)) / (replay.source.frames or math.inf), 2)
            if done > reported:
                reported = done
                with suppress(OSError):  # the survey that asked for it has ended
                    job.progress.write_text(str(done))
    if not replay.result_count:  # the replay cannot tell, because it was asked to skip frames
        raise InputError(f"no pair was fused: {replay.no_output_error()}")
    images.finish()
    return people, images


class _RateLimit:
    """Accepts the first frame in each period of the given rate, or every frame if there is no rate."""

    def __init__(self, rate_hz: float | None) -> None:
        self._rate_hz = rate_hz
        self._last_period: int | None = None

    def __call__(self, frames: FrameSet) -> bool:
        if self._rate_hz is None:
            return True
        previous, self._last_period = self._last_period, math.floor(frames.header.arrival_ns / SECOND * self._rate_hz)
        return previous != self._last_period


class _Speedometer:
    """The vehicle's speed over the ground, from its poses in the odometry frame."""

    def __init__(self) -> None:
        self._positions: deque[tuple[float, Array]] = deque()

    def update(self, pose: Array | None, time_s: float) -> float | None:
        if pose is None or (self._positions and time_s <= self._positions[-1][0]):
            self._positions.clear()
        if pose is None:
            return None
        self._positions.append((time_s, pose[:2, 3].copy()))
        while len(self._positions) > 2 and time_s - self._positions[1][0] >= _SPEED_WINDOW_S:
            self._positions.popleft()
        start_s, start = self._positions[0]
        return math.dist(start, pose[:2, 3]) / (time_s - start_s) if time_s > start_s else None


def _findings(replay: Replay, people: People, images: TrackImages) -> Summary:
    def entry(track: TrackSummary) -> Summary:
        figures = {name: rounded(value) for name, value in track._asdict().items() if name not in ("id", "name")}
        return {"id": track.id, "class": track.name, **figures, **images.entries[track.id]}

    faults = [
        {"name": x.name, "level": x.level.name, "start_s": rounded(start), "end_s": rounded(end), "message": x.message}
        for x, start, end in replay.fault_intervals
    ]
    return {
        "damage": replay.source.damage,
        "topics": replay.source.names,
        "points_topic": replay.source.points_topic,
        "start_time_s": rounded((replay.first_ns or 0) / SECOND),
        "seconds": rounded(replay.elapsed_s),
        "frames": replay.result_count,
        "overview": overview(replay, people),
        "closest_approach_m": rounded(min((x.distance_m for x in people.persons), default=None)),
        "least_time_to_collision_s": rounded(min((x.time_to_collision_s for x in people.persons), default=None)),
        "people": [entry(x) for x in people.persons],
        "others": [entry(x) for x in people.tracks.values() if not x.is_person],
        "faults": faults,
    }
