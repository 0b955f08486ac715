"""The review file, in which the survey's page saves the tracks that the user marked "not a person".

The file holds all that `extract --review` needs beside the bags, so it stays valid when the survey is made again or
deleted. docs/review.md describes the format. page.js writes it from `unmarked_bag`, and `read_review` reads it.
"""

import json
import logging
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError, one_line
from cascade_fusion_ros.base.parameters import NODES
from cascade_fusion_ros.cameras.frames import Camera
from cascade_fusion_ros.tools.manifest import fingerprint
from cascade_fusion_ros.tools.survey.bag_discovery import find_bags
from cascade_fusion_ros.tools.survey.results import Summary
from cascade_fusion_ros.tools.survey.track_table import TRACKS, read_frames

log = logging.getLogger(__name__)

FORMAT, FORMAT_VERSION = "cascade-fusion review", 1
_SAMPLE_INTERVAL_S = 0.45  # the least time between the frames that a review holds,
_DENSE_INTERVAL_S, _DENSE_SAMPLES = 0.05, 10  # except for a track's first few
_MAX_BYTES = 256 << 20
_MACHINE_PARAMETERS = ("device", "threads", "compile")  # these do not change the results


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Mark(_Model):
    track: int
    verdict: Literal["not a person"]


class ReviewedFrame(_Model):
    time_s: float  # from the bag's first frame
    stamp_ns: int  # stored as text, because JavaScript's numbers are too short for it
    boxes: list[tuple[int, float, float, float, float, float]]  # track id, left, top, right, bottom and score


class ReviewedBag(_Model):
    name: str
    path: Path
    topics: dict[Camera, str] = Field(min_length=1)
    parameters: dict[str, Any]  # those of the survey that are not at their defaults
    marks: list[Mark]
    frames: list[ReviewedFrame]  # those that show a marked track

    def boxes_in(self, frame: ReviewedFrame) -> tuple[list[Box], list[Box]]:
        """The boxes of the marked tracks, and those of the other people's."""
        marked = {mark.track for mark in self.marks}
        boxes = [Box("person", *row[1:], id=row[0]) for row in frame.boxes]
        return [box for box in boxes if box.id in marked], [box for box in boxes if box.id not in marked]


class _Review(_Model):
    bags: list[ReviewedBag]


def read_review(path: Path) -> list[ReviewedBag]:
    """The bags that have marks."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than {_MAX_BYTES >> 20} MiB, so it is not a review file")
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError('it was not written by the button "Save marks" of a survey\'s page')
        if (version := content.get("format_version")) != FORMAT_VERSION:
            raise ValueError(f"it has format version {version}, and this release reads version {FORMAT_VERSION}")
        bags = [bag for bag in _Review.model_validate(content).bags if bag.marks and bag.frames]
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read the review {path}: {one_line(error)[:300]}") from error
    if not bags:
        raise InputError(f"the review {path} has no marks")
    return bags


def locate_bags(bags: Sequence[ReviewedBag], location: Path | None) -> list[ReviewedBag]:
    """The bags where the survey found them or, given a bag or a folder, those of them that are found there."""
    if location is None:
        for bag in bags:
            if not bag.path.exists():
                raise InputError(f"{bag.path} does not exist; name the folder that now holds the marked bags")
        return list(bags)
    candidates, located = find_bags([location]), []
    for bag in bags:
        paths = [path for path in candidates.values() if path.name == bag.path.name]
        if len(paths) > 1:
            paths = [path for name, path in candidates.items() if name == bag.name or path == bag.path]
        elif not paths and len(bags) == len(candidates) == 1:  # it was renamed; its stamps are checked later
            paths = list(candidates.values())
        if len(paths) == 1:
            located.append(bag.model_copy(update={"path": paths[0]}))
        else:
            log.warning("%s was not found in %s, so its marks are left out", bag.name, location)
    if not located:
        raise InputError(f"none of the marked bags is in {location}")
    return located


def unmarked_bag(folder: Path, summary: Summary) -> Summary:
    """A bag's entry with no marks and every frame. The page adds the marks, and keeps the frames that show them."""
    return {
        "name": folder.name,
        "path": summary["bag"],
        "tracks_fingerprint": fingerprint(folder / TRACKS),  # track ids have a meaning only within one table
        "topics": summary["topics"],
        "parameters": changed_parameters(summary),
        "frames": _sampled_frames(folder, summary),
    }


def changed_parameters(settings: Summary) -> dict[str, Any]:
    """The parameters of a survey that this release has, and that differ from its defaults."""
    return {
        name: value
        for node, values in settings["parameters"].items()
        for name, value in values.items()
        if name in NODES[node] and name not in _MACHINE_PARAMETERS and value != NODES[node][name].default
    }


def _sampled_frames(folder: Path, summary: Summary) -> list[Summary]:
    """The people's boxes at regular times, and more often at a track's start, since most false ones are brief."""
    people, samples = {track["id"] for track in summary["people"]}, Counter[int]()
    frames, last_s = [], -math.inf
    for frame in filter(None, ([x for x in frame if x.id in people] for frame in read_frames(folder))):
        fewest, time_s = min(samples[x.id] for x in frame), frame[0].time_s
        if not fewest or time_s - last_s >= (_DENSE_INTERVAL_S if fewest < _DENSE_SAMPLES else _SAMPLE_INTERVAL_S):
            boxes = [[x.id, *(round(side, 1) for side in x.box[1:5]), round(x.box.score, 2)] for x in frame]
            frames.append({"time_s": time_s, "stamp_ns": str(frame[0].stamp_ns), "boxes": boxes})
            samples.update(x.id for x in frame)
            last_s = time_s
    return frames
