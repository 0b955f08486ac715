"""The images that a survey stores of each track: its most urgent moment, a close-up, and frames before and after."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, compress, fit, resize, size_of
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.tools.recordings.people import metric_values
from cascade_fusion_ros.tools.survey.encounters import TrackEntry, urgency
from cascade_fusion_ros.tools.survey.track_table import rounded
from cascade_fusion_ros.tracking.track import Track

_CONTEXT_FRAMES = 2  # before a moment, and as many after it
_CONTEXT_STEP_S = 0.5  # between those frames
_STILL_SIDE, _CONTEXT_SIDE = 1280, 640  # the longest side, in pixels
_CROP_SIDE = 160  # of the square close-up, in pixels
_CROP_MARGIN = 1.6  # the close-up's side, over the box's longer side
_HIGHLIGHT_BGR = (255, 255, 0)


class _Frame:
    """A result that is kept in memory, and drawn only if it turns out to be needed."""

    def __init__(self, result: Result, time_s: float) -> None:
        assert result.fused is not None
        self.fused, self.time_s = result.fused.copy(), time_s  # the pipeline reuses its buffer
        self._result = replace(result, fused=self.fused)

    @cached_property
    def drawn(self) -> Array:
        return self._result.drawn()


class _Context(NamedTuple):
    """One of the frames that are sampled at regular times, and shared by all tracks."""

    number: int
    frame: _Frame


@dataclass
class _Moment:
    """A track's most urgent frame so far."""

    urgency: tuple[float, float, float]
    track: Track
    frame: _Frame
    before: list[_Context]
    after: list[_Context] = field(default_factory=list)


class TrackImages:
    """Holds a track's frames only while it lasts. `entries` has each track's file names for the summary."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recent: deque[_Context] = deque(maxlen=_CONTEXT_FRAMES + 1)
        self._moments: dict[int, _Moment] = {}
        self._close_ups: dict[int, Array] = {}
        self._best_views: dict[int, tuple[bool, float]] = {}
        self._written: dict[int, tuple[float, float, float]] = {}  # the urgency of each track's stored moment
        self.entries: dict[int, TrackEntry] = {}

    def add(self, result: Result, time_s: float) -> None:
        if result.fused is None:
            return
        frame = None
        if not self._recent or time_s - self._recent[-1].frame.time_s >= 0.99 * _CONTEXT_STEP_S:
            frame = _Frame(result, time_s)
            self._recent.append(_Context(self._recent[-1].number + 1 if self._recent else 0, frame))
            for moment in self._moments.values():
                if len(moment.after) < _CONTEXT_FRAMES and time_s - moment.frame.time_s >= _CONTEXT_STEP_S / 2:
                    moment.after.append(self._recent[-1])
        for track in (track for track in result.tracks or () if track.sighted):
            if (quality := _view_quality(track, result.fused)) > self._best_views.get(track.id, (False, -1)):
                self._best_views[track.id], self._close_ups[track.id] = quality, _close_up(result.fused, track)
            distance_m, time_to_collision_s = metric_values(track, result)
            key = urgency(time_to_collision_s, distance_m, track.bottom - track.top)
            if track.id not in self._moments or key < self._moments[track.id].urgency:
                frame = frame or _Frame(result, time_s)
                before = [x for x in self._recent if time_s - x.frame.time_s >= _CONTEXT_STEP_S / 2]
                self._moments[track.id] = _Moment(key, track, frame, before[-_CONTEXT_FRAMES:])
        for track_id in self._moments.keys() - {track.id for track in result.tracks or ()}:
            if len(self._moments[track_id].after) == _CONTEXT_FRAMES:
                self._write(self._moments.pop(track_id))

    def finish(self) -> None:
        for moment in self._moments.values():
            self._write(moment)

    def keep_context_of(self, track_ids: Collection[int]) -> None:
        """Delete the frames before and after, except those of these tracks."""
        for track_id in self.entries.keys() - track_ids:
            self.entries[track_id]["frames"].clear()
        needed = {frame["file"] for entry in self.entries.values() for frame in entry["frames"]}
        for path in self._folder.glob("frame_*.jpg"):
            if path.name not in needed:
                path.unlink()

    def _write(self, moment: _Moment) -> None:
        track = moment.track
        still, crop, frames = f"track_{track.id}.jpg", f"track_{track.id}_crop.jpg", []
        if track.id in self._close_ups:
            self._save(crop, self._close_ups.pop(track.id), _CROP_SIDE)
        # A track may go unreported for a while, and then return.
        if track.id in self._written and self._written[track.id] <= moment.urgency:
            return
        self._written[track.id] = moment.urgency
        self._save(still, _highlighted(moment.frame, track), _STILL_SIDE)
        for number, frame in moment.before + moment.after:
            if not (self._folder / (name := f"frame_{number}.jpg")).exists():
                self._save(name, frame.drawn, _CONTEXT_SIDE)
            frames.append({"time_s": rounded(frame.time_s), "file": name})
        time_s = rounded(moment.frame.time_s)
        self.entries[track.id] = {"still": still, "crop": crop, "frames": frames, "moment": {"time_s": time_s}}

    def _save(self, name: str, image: Array, max_side: int) -> None:
        size = size_of(image)
        (self._folder / name).write_bytes(compress(resize(image, fit(size, min(max(size), max_side))), ".jpg"))


def _highlighted(frame: _Frame, track: Track) -> Array:
    """The operator's view, with one track's box in another colour."""
    left, top, right, bottom = map(round, track.box[1:5])
    thickness = max(1, round(max(frame.drawn.shape) / 300))
    return cv2.rectangle(frame.drawn.copy(), (left, top), (right, bottom), _HIGHLIGHT_BGR, thickness)


def _close_up(image: Array, track: Track) -> Array:
    """The track's surroundings, enlarged, with nothing drawn over it but a thin box."""
    _, _, width, height = track.box.xywh
    scale, middle = _CROP_SIDE / (_CROP_MARGIN * max(width, height, 1)), _CROP_SIDE / 2
    shift_x, shift_y = middle - scale * (track.left + width / 2), middle - scale * (track.top + height / 2)
    crop = cv2.warpAffine(image, np.array([[scale, 0, shift_x], [0, scale, shift_y]]), (_CROP_SIDE, _CROP_SIDE))
    corners = [(round(middle + sign * scale * width), round(middle + sign * scale * height)) for sign in (-0.5, 0.5)]
    return cv2.rectangle(crop, corners[0], corners[1], _HIGHLIGHT_BGR, 1)


def _view_quality(track: Track, image: Array) -> tuple[bool, float]:
    """A sort key for close-ups. The most urgent moment is often a poor one, with the person half out of the image."""
    margin = (track.right - track.left) / 4
    return margin < track.left and track.right < image.shape[1] - margin, track.score * (track.bottom - track.top)
