"""One bag's folder in a survey: reading its summary.json in any format, and what is derived from its tracks.csv."""

import json
from pathlib import Path
from typing import Any

from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.tools.survey.encounters import find_encounters
from cascade_fusion_ros.tools.survey.track_table import FORMAT_VERSION, read_frames

SUMMARY = "summary.json"
TIMELINE_CELLS = 120  # fixed, so that a long bag makes the page no larger

Summary = dict[str, Any]  # the content of summary.json


def timeline_cell(time_s: float, duration_s: float) -> int:
    return min(max(int(TIMELINE_CELLS * time_s / (duration_s or 1)), 0), TIMELINE_CELLS - 1)


def add_encounters(summary: Summary, folder: Path) -> None:
    """Complete a summary from the table of tracks. Each track's `moment` needs only its `time_s` beforehand."""
    tracks = {track["id"]: track for track in summary["people"] + summary["others"]}
    people, timeline = {track["id"] for track in summary["people"]}, [0] * TIMELINE_CELLS
    frame_period_s = summary["seconds"] / summary["frames"]
    for frame in read_frames(folder):
        time_s, count = frame[0].time_s, sum(x.id in people for x in frame)
        first, last = (timeline_cell(x, summary["seconds"]) for x in (time_s, time_s + frame_period_s))
        for cell in range(first, last + 1):
            timeline[cell] = max(timeline[cell], count)
        for x in frame:
            if (moment := tracks[x.id]["moment"])["time_s"] == time_s:
                moment["distance_m"], moment["time_to_collision_s"] = x.distance_m, x.time_to_collision_s
                moment["vehicle_speed_m_s"], moment["height_px"] = x.vehicle_speed_m_s, round(x.box.bottom - x.box.top)
    summary["people_timeline"] = timeline
    summary["encounters"] = find_encounters(list(tracks.values()), read_frames(folder))


def read_summary(folder: Path) -> Summary:
    """The summary with all that the current format has. The stored files are not changed."""
    try:
        summary: Summary = json.loads((folder / SUMMARY).read_bytes())
        if (version := summary["format_version"]) == 1:
            _upgrade_format_1(summary, folder)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"the results in {folder} are damaged: {one_line(error)}") from error
    if version not in (1, FORMAT_VERSION):
        raise InputError(f"the results in {folder} have format {version}; a later release is needed to read them")
    return summary


def _upgrade_format_1(summary: Summary, folder: Path) -> None:
    """Release 0.3.0 stored one image of each track, at its nearest, and no log time but only the cameras' stamps."""
    first = next(read_frames(folder), None)
    summary["start_time_s"] = first[0].stamp_ns / SECOND - first[0].time_s if first else None
    for track in summary["people"] + summary["others"]:
        track |= {"moment": {"time_s": track["nearest_s"]}, "crop": track["still"], "frames": []}
    add_encounters(summary, folder)
