"""The people in each frame of a drive, from MOT's or KITTI's tracking labels."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.addresses import THERMAL_NAMES, VISIBLE_NAMES
from cascade_fusion_ros.tools.datasets.rows import TextRow, read_rows

RIDER = "cyclist"

_MOT_CLASSES = (
    "person", "person on vehicle", "car", "bicycle", "motorbike", "non motorized vehicle", "static person",
    "distractor", "occluder", "occluder on the ground", "occluder full", "reflection", "crowd",
)  # fmt: skip
_MOT_EXCUSED = ("person", "person on vehicle", "static person", "distractor", "reflection")
_KITTI_COLUMNS, _KITTI_MOST_OCCLUSION, _KITTI_LEAST_HEIGHT_PX = 17, 2, 25


class TruePosition(NamedTuple):
    """Where someone truly stands, in metres."""

    frame: int
    id: int | None
    x: float  # ahead
    y: float  # to the left
    box: Box | None = None


class FrameLabels(NamedTuple):
    people: list[Box]
    excused: list[Box]  # people who need not be found: sitting, cut off, or RIDER
    regions: list[Box]  # where people were left unlabelled


class DriveLabels(NamedTuple):
    """Frames count from 0. One that `frames` lacks shows nobody."""

    frames: dict[int, FrameLabels]
    places: Sequence[TruePosition] = ()
    least_height_px: float = 0  # no box up to this height is false

    def at(self, frame: int) -> FrameLabels:
        return self.frames.get(frame) or _nobody()

    def only(self, frames: Sequence[int]) -> "DriveLabels":
        """Those of these frames, which are counted again from 0."""
        new = {old: index for index, old in enumerate(frames)}
        places = [place._replace(frame=new[place.frame]) for place in self.places if place.frame in new]
        return self._replace(frames={new[old]: x for old, x in self.frames.items() if old in new}, places=places)

    @property
    def has_ids(self) -> bool:
        ids = [box.id for frame in self.frames.values() for box in frame.people]
        return bool(ids) and None not in ids


def _nobody() -> FrameLabels:
    return FrameLabels([], [], [])


def frame_index(row: TextRow, column: int, first: int) -> int:
    if (number := row.integer(column)) < first:
        raise row.error(f"it is for frame {number}, but this format counts frames from {first}")
    return number - first


def _box(row: TextRow, name: str, corners: Sequence[float]) -> Box:
    """Both formats have the id second, and -1 for none."""
    left, top, right, bottom = corners
    if right < left or bottom < top:
        raise row.error("its box has a negative width or height")
    number = row.integer(1)
    return Box(name, left, top, right, bottom, id=number if number >= 0 else None)


def _add_person(frame: FrameLabels, box: Box, row: TextRow) -> None:
    if box.id is not None and any(other.id == box.id for other in frame.people):
        raise row.error(f"id {box.id} stands twice in one frame; give each person their own, or -1 for none")
    frame.people.append(box)


def _mot_class(row: TextRow, names: Sequence[str]) -> str:
    # MOT15 has ten columns, of which the last three are a place.
    if len(row.cells) not in (8, 9) or (number := row.integer(7)) == -1:
        return "person"
    if not 1 <= number <= len(names):
        raise row.error(f"class {number} has no name; list the classes, from 1, in labels.txt beside it")
    return names[number - 1]


def _read_mot(rows: Sequence[TextRow]) -> DriveLabels:
    listed = rows[0].path.with_name("labels.txt")  # as CVAT exports it
    names: Sequence[str] = _MOT_CLASSES
    if listed.is_file() and not listed.samefile(rows[0].path):
        names = [class_key(" ".join(row.cells)) for row in read_rows(listed)]
    frames: dict[int, FrameLabels] = defaultdict(_nobody)
    for row in rows:
        frame, (left, top, width, height) = frames[frame_index(row, 0, 1)], row.numbers(2, 6)
        name, box = _mot_class(row, names), _box(row, "person", (left, top, left + width, top + height))
        if name == "person" and (len(row.cells) < 7 or row.number(6)):
            _add_person(frame, box, row)
        elif name in _MOT_EXCUSED:
            frame.excused.append(box)
        elif name == "crowd":
            frame.regions.append(box)
    return DriveLabels(dict(frames))


def _read_kitti(rows: Sequence[TextRow]) -> DriveLabels:
    """KITTI's 'Person' is someone who sits."""
    frames: dict[int, FrameLabels] = defaultdict(_nobody)
    places = []
    for row in rows:
        index, box = frame_index(row, 0, 0), _box(row, "person", row.numbers(6, 10))
        frame, kind, (truncation, occlusion) = frames[index], row.cells[2].lower(), row.numbers(3, 5)
        right, _, ahead = row.numbers(13, 16)
        if kind == "pedestrian" and ahead > 0:
            places.append(TruePosition(index, box.id, ahead, -right, box))
        if kind == "pedestrian" and truncation <= 0 and occlusion <= _KITTI_MOST_OCCLUSION:
            _add_person(frame, box, row)
        elif kind in ("pedestrian", "person", "person_sitting"):
            frame.excused.append(box)
        elif kind == RIDER:
            frame.excused.append(box._replace(name=RIDER))
        elif kind == "dontcare":
            frame.regions.append(box)
    return DriveLabels(dict(frames), places, _KITTI_LEAST_HEIGHT_PX)


def find_drive_labels(recording: Path) -> Path | None:
    """gt.txt or gt/gt.txt, in a drive's folder or beside a video that is named after its camera."""
    named = recording.is_file() and recording.stem.lower() in (*VISIBLE_NAMES, *THERMAL_NAMES)
    folder = recording.parent if named else recording
    found = (path for inside in ("", "[gG][tT]/") for path in folder.glob(f"{inside}[gG][tT].[tT][xX][tT]"))
    return next(found, None)


def read_drive_labels(path: Path) -> DriveLabels:
    if not (rows := read_rows(path)):
        return DriveLabels({})
    first = rows[0].cells
    if len(first) < 6 or not first[0][:1].isdigit():
        raise InputError(
            f"{path} starts with {' '.join(first)[:60]!r}, so it holds neither MOT's labels (frame, id, left, top, "
            "width, height) nor KITTI's tracking labels; these have no header"
        )
    return _read_kitti(rows) if len(first) >= _KITTI_COLUMNS else _read_mot(rows)
