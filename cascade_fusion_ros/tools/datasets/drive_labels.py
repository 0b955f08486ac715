"""The ground truth of a drive, from MOT's or KITTI's tracking labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from cascade_fusion_ros.base.boxes import Box, class_key
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.tools.datasets.layouts import CAMERA_NAMES
from cascade_fusion_ros.tools.datasets.rows import TextRow, read_rows

# TrackEval drops the detections of distractors. Our own metrics also forgive those of cyclists and unscored people.
DISTRACTOR, CYCLIST, UNSCORED = "distractor", "cyclist", "unscored"

_MOT_CLASSES = (
    "person", "person on vehicle", "car", "bicycle", "motorbike", "non motorized vehicle", "static person",
    "distractor", "occluder", "occluder on the ground", "occluder full", "reflection", "crowd",
)  # fmt: skip
_MOT_DISTRACTORS = ("person on vehicle", "static person", "distractor", "reflection")
_MOT_FLAG_COLUMN, _MOT_CLASS_COLUMN = 6, 7
_KITTI_COLUMNS, _KITTI_MAX_OCCLUSION, _KITTI_MIN_HEIGHT_PX = 17, 2, 25


class TruePosition(NamedTuple):
    """Where someone truly stands, in metres."""

    frame: int
    id: int | None
    x: float  # ahead
    y: float  # to the left
    box: Box | None = None


class FrameLabels(NamedTuple):
    people: list[Box]
    ignored: list[Box]  # people who need not be found, named DISTRACTOR, CYCLIST or UNSCORED
    regions: list[Box]  # where people were left unlabelled
    others: list[Box]  # MOT's objects of other classes


class DriveLabels(NamedTuple):
    """Frames count from 0. One that `frames` lacks shows nobody."""

    frames: dict[int, FrameLabels]
    positions: Sequence[TruePosition] = ()
    is_kitti: bool = False
    classes: Sequence[tuple[str, int, bool]] = ()  # each class, its number of boxes, and whether it counts as people

    def at(self, frame: int) -> FrameLabels:
        return self.frames.get(frame) or _nobody()

    def only(self, frames: Sequence[int]) -> "DriveLabels":
        """The labels of these frames, which are numbered again from 0."""
        new = {old: index for index, old in enumerate(frames)}
        positions = [x._replace(frame=new[x.frame]) for x in self.positions if x.frame in new]
        return self._replace(frames={new[old]: x for old, x in self.frames.items() if old in new}, positions=positions)

    @property
    def min_height_px(self) -> float:
        """No box up to this height is a false positive."""
        return _KITTI_MIN_HEIGHT_PX if self.is_kitti else 0

    @property
    def has_ids(self) -> bool:
        ids = [box.id for frame in self.frames.values() for box in frame.people]
        return bool(ids) and None not in ids


def _nobody() -> FrameLabels:
    return FrameLabels([], [], [], [])


def frame_index(row: TextRow, column: int, first: int) -> int:
    if (number := row.integer(column)) < first:
        raise row.error(f"it is for frame {number}, but this format counts frames from {first}")
    return number - first


def _box(row: TextRow, corners: Sequence[float]) -> Box:
    """Both formats have the id second, and -1 for none."""
    left, top, right, bottom = corners
    if right < left or bottom < top:
        raise row.error("its box has a negative width or height")
    number = row.integer(1)
    return Box("person", left, top, right, bottom, id=number if number >= 0 else None)


def _add_person(frame: FrameLabels, box: Box, row: TextRow) -> None:
    if box.id is not None and any(other.id == box.id for other in frame.people):
        raise row.error(f"id {box.id} occurs twice in one frame; give each person their own, or -1 for none")
    frame.people.append(box)


def _mot_classes(rows: Sequence[TextRow]) -> list[tuple[str, str]]:
    """The number and the name of each row's class. Either is empty where the files do not give it."""
    cells = [dict(enumerate(row.cells)).get(_MOT_CLASS_COLUMN, "-1") for row in rows]
    cells = [re.sub(r"[.,]0*$", "", cell) for cell in cells]
    if any(re.match(r"-?\d+[.,]|-(?!1$)", cell) for cell in cells):  # MOT15 has a position in this column
        return [("", "person")] * len(rows)
    first, listed = 0 if "0" in cells else 1, rows[0].path.with_name("labels.txt")  # as CVAT exports it
    names: Sequence[str] = _MOT_CLASSES if first else ()
    if listed.is_file() and not listed.samefile(rows[0].path):
        names = [class_key(" ".join(row.cells)) for row in read_rows(listed)]
    known = {str(number): name for number, name in enumerate(names, first)}
    return [
        (x, known.get(x, "")) if x.isdecimal() else ("", "person" if x in ("-1", "") else class_key(x)) for x in cells
    ]


def _read_mot(rows: Sequence[TextRow], people: Collection[str]) -> DriveLabels:
    frames, counts = defaultdict[int, FrameLabels](_nobody), Counter[tuple[str, bool]]()
    wanted = set(map(class_key, people or ["person"]))
    for row, (number, name) in zip(rows, _mot_classes(rows), strict=True):
        frame, (left, top, width, height) = frames[frame_index(row, 0, 1)], row.numbers(2, 6)
        box, is_person = _box(row, (left, top, left + width, top + height)), bool(wanted & {number, name})
        scored = is_person and (len(row.cells) <= _MOT_FLAG_COLUMN or row.number(_MOT_FLAG_COLUMN) != 0)
        counts[f"{number} {name}".strip() + (" with flag 0" if is_person and not scored else ""), scored] += 1
        if scored:
            _add_person(frame, box, row)
        elif is_person or name in _MOT_DISTRACTORS:
            frame.ignored.append(box._replace(name=UNSCORED if is_person else DISTRACTOR))
        else:
            (frame.regions if name == "crowd" else frame.others).append(box)
    return DriveLabels(dict(frames), classes=[(name, count, scored) for (name, scored), count in counts.items()])


def _read_kitti(rows: Sequence[TextRow], people: Collection[str]) -> DriveLabels:
    """KITTI's class 'Person' is someone who sits."""
    frames, counts, positions = defaultdict[int, FrameLabels](_nobody), Counter[str](), []
    wanted = {name.strip().lower() for name in people or ["pedestrian"]}
    for row in rows:
        index, box = frame_index(row, 0, 0), _box(row, row.numbers(6, 10))
        frame, name, (truncation, occlusion) = frames[index], row.cells[2].lower(), row.numbers(3, 5)
        right, _, ahead = row.numbers(13, 16)
        counts[name] += 1
        if name in wanted and ahead > 0:
            positions.append(TruePosition(index, box.id, ahead, -right, box))
        if name in wanted and truncation <= 0 and occlusion <= _KITTI_MAX_OCCLUSION:
            _add_person(frame, box, row)
        elif name in (*wanted, "pedestrian", "person", "person_sitting"):
            frame.ignored.append(box._replace(name=DISTRACTOR))
        elif name == CYCLIST:
            frame.ignored.append(box._replace(name=CYCLIST))
        elif name == "dontcare":
            frame.regions.append(box)
    return DriveLabels(dict(frames), positions, True, [(name, count, name in wanted) for name, count in counts.items()])


def find_drive_labels(recording: Path) -> Path | None:
    """gt.txt or gt/gt.txt, in a drive's folder or beside a video that is named after its camera."""
    folder = recording.parent if recording.is_file() and recording.stem.lower() in CAMERA_NAMES else recording
    found = (path for inside in ("", "[gG][tT]/") for path in folder.glob(f"{inside}[gG][tT].[tT][xX][tT]"))
    return next(found, None)


def read_drive_labels(path: Path, people: Collection[str] = ()) -> DriveLabels:
    """`people` are the names or numbers of the classes that count as people. The default is the format's pedestrian."""
    if not (rows := read_rows(path)):
        return DriveLabels({})
    first = rows[0].cells
    if len(first) < 6 or not first[0][:1].isdigit():
        raise InputError(
            f"{path} starts with {' '.join(first)[:60]!r}, so it holds neither MOT's labels (frame, id, left, top, "
            "width, height) nor KITTI's tracking labels; these have no header"
        )
    return _read_kitti(rows, people) if len(first) >= _KITTI_COLUMNS else _read_mot(rows, people)
