"""The work on one bag: the one function that every worker runs, on this machine or in a cluster."""

import csv
import gc
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, redirect_stderr, suppress
from pathlib import Path
from typing import NamedTuple

import cv2

from cascade_fusion_ros.base.errors import FusionError, InputError, one_line
from cascade_fusion_ros.base.images import Array, compress, fit, resize, size_of
from cascade_fusion_ros.base.memory import keep_freed_memory
from cascade_fusion_ros.base.parameters import Parameters
from cascade_fusion_ros.pipeline.drawing import operator_view
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tools.outputs import OutputFolder
from cascade_fusion_ros.tools.recordings.bag_source import BagSource
from cascade_fusion_ros.tools.recordings.people import Encounter, People
from cascade_fusion_ros.tools.recordings.replay import Replay
from cascade_fusion_ros.tools.recordings.summary import overview
from cascade_fusion_ros.tools.survey.provenance import FORMAT_VERSION, SUMMARY, TRACKS, Summary, settings_of, state_of
from cascade_fusion_ros.tracking.track import Track

_COLUMNS = (
    *("time_s", "stamp_ns", "id", "class", "sighted", "score", "left", "top", "right", "bottom"),
    *("x_m", "y_m", "z_m", "vx_m_s", "vy_m_s", "distance_m", "range_sigma_m", "time_to_collision_s", "format_version"),
)
_STILL_SIDE = 1280
_FORMULA_STARTS = ("=", "+", "-", "@")


class Job(NamedTuple):
    bag: Path
    output: OutputFolder
    parameters: Parameters
    settings: Summary
    progress: Path  # a file for the share of the bag that is done


def survey_bag(job: Job) -> str | None:
    """Why it gave no results, if it gave none."""
    gc.collect()  # the last bag's networks hang in a cycle, and would pile up
    keep_freed_memory()
    cv2.setNumThreads(1)  # its idle threads would spin on the other jobs' cores
    try:
        with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):  # the survey has one progress bar
            _survey(job)
    except (FusionError, OSError) as error:
        return one_line(error)
    return None


def _survey(job: Job) -> None:
    topics, state = job.settings["given_topics"], state_of(job.bag)
    if settings_of(job.parameters, topics) != job.settings:
        raise InputError("its worker has another release, or other weights or files, than the survey began with")
    source = BagSource(job.bag, topics["visible"], topics["thermal"], job.parameters.fusion.cameras)
    with closing(source), job.output.draft() as folder:
        folder.mkdir()
        replay = Replay(source, job.parameters)
        people = _follow(replay, folder, job.progress)
        summary = {**job.settings, "bag": str(job.bag), "bag_files": state, **_findings(replay, people)}
        (folder / SUMMARY).write_text(json.dumps(summary, indent=1) + "\n", "utf-8")


def _follow(replay: Replay, folder: Path, progress: Path) -> People:
    people, stills, told = People(replay), _Stills(folder), 0.0
    with (folder / TRACKS).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(_COLUMNS)
        for replayed in replay.results():
            table.writerows(_rows(replayed.result, replay.seconds_at(replayed.log_ns)))
            stills.add(replayed.result, people.add(replayed))
            share = round(sum(map(replay.monitor.count, replay.source.names)) / (replay.source.frames or math.inf), 2)
            if share > told:
                told = share
                with suppress(OSError):  # the survey that asked for it has ended
                    progress.write_text(str(share))
    stills.write_all_but(())
    return people


class _Stills:
    """Each track's nearest picture, which is held only for as long as the track lasts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[int, tuple[Array, Track, dict[str, str]]] = {}

    def add(self, result: Result, nearer: Sequence[Track]) -> None:
        if nearer and result.fused is not None:
            picture, failed = result.fused.copy(), {str(x): state for x, state in result.capture.failed.items()}
            self._held |= {track.id: (picture, track, failed) for track in nearer}
        self.write_all_but([track.id for track in result.tracks or ()])

    def write_all_but(self, lasting: Sequence[int]) -> None:
        for number in self._held.keys() - lasting:
            picture, track, failed = self._held.pop(number)
            drawn = operator_view(picture, None, [track], None, failed)
            size = fit(size_of(drawn), min(max(size_of(drawn)), _STILL_SIDE))
            (self._folder / _still_name(number)).write_bytes(compress(resize(drawn, size), ".jpg"))


def _still_name(number: int) -> str:
    return f"track_{number}.jpg"


def _number(value: float | None) -> float | None:
    return round(float(value), 3) if value is not None and math.isfinite(value) else None


def _rows(result: Result, time_s: float) -> Iterator[list[object]]:
    for track in result.tracks or ():
        # A class's name comes from the weights, and a spreadsheet must not run it.
        name = f"'{track.name}" if track.name.lstrip().startswith(_FORMULA_STARTS) else track.name
        metres: list[float | None] = [None] * 7
        if result.placed and track.position is not None and track.velocity is not None:
            metres = [*track.position, *track.velocity[:2], track.distance, track.range_sigma_m]
        numbers = map(_number, [track.score, *track.box[1:5], *metres, track.time_to_collision_s])
        stamp_ns = result.capture.header.stamp_ns
        yield [_number(time_s), stamp_ns, track.id, name, int(track.sighted), *numbers, FORMAT_VERSION]


def _described(encounter: Encounter) -> Summary:
    figures = {name: _number(value) for name, value in encounter._asdict().items() if name not in ("id", "name")}
    return {"id": encounter.id, "class": encounter.name, **figures, "still": _still_name(encounter.id)}


def _findings(replay: Replay, people: People) -> Summary:
    faults = [
        {"name": x.name, "level": x.level.name, "start_s": _number(start), "end_s": _number(end), "message": x.message}
        for x, start, end in replay.spells
    ]
    return {
        "damage": replay.source.damage,
        "topics": replay.source.names,
        "seconds": _number(replay.elapsed_s),
        "frames": replay.monitor.count("output"),
        "overview": overview(replay, people),
        "closest_approach_m": _number(min((x.distance_m for x in people.persons), default=None)),
        "least_time_to_collision_s": _number(min((x.time_to_collision_s for x in people.persons), default=None)),
        "people": [_described(x) for x in people.persons],
        "others": [_described(x) for x in people.encounters.values() if not x.is_person],
        "faults": faults,
    }
