"""One pair of a data set, in memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, overload

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.images import Array, Size, read_image, size_of
from cascade_fusion_ros.base.settings import ThermalSettings
from cascade_fusion_ros.cameras.preprocessing import in_eight_bits
from cascade_fusion_ros.rig.registration import Calibration, Warp
from cascade_fusion_ros.tools.datasets.annotations import Annotation, Annotations
from cascade_fusion_ros.tools.datasets.folders import PairFiles, SampleFiles
from cascade_fusion_ros.tools.datasets.narrow_view import without_coverage


class Pair(NamedTuple):
    visible: Array  # BGR uint8
    thermal: Array  # uint8, on the visible image's pixels
    boxes: list[Box] | None  # None is "not labelled", and an empty list is "nobody"
    own_thermal: Array  # uint8, on its own pixels
    ignored: Sequence[Box] = ()  # crowds and doubtful objects; one named "" holds for every class


class Single(NamedTuple):
    """As `Pair`, from a set with one camera. The other camera's images are None."""

    visible: Array | None
    thermal: Array | None
    boxes: list[Box] | None
    own_thermal: Array | None
    ignored: Sequence[Box] = ()


Sample = Pair | Single


@overload
def load_pair(files: PairFiles, calibration: Calibration | None = None) -> Pair: ...
@overload
def load_pair(files: SampleFiles, calibration: Calibration | None = None) -> Sample: ...
def load_pair(files: SampleFiles, calibration: Calibration | None = None) -> Sample:
    return _load_both(files, calibration) if isinstance(files, PairFiles) else _load_single(files)


def _load_single(files: SampleFiles) -> Single:
    path = files.visible or files.thermal
    assert path is not None
    try:
        image = in_eight_bits("visible" if files.visible else "thermal", read_image(path), ThermalSettings())
    except FrameError as error:
        raise InputError(f"cannot use {path}: {error}") from error
    boxes, ignored = _parted(_marks(files, size_of(image)))
    return Single(image, None, boxes, None, ignored) if files.visible else Single(None, image, boxes, image, ignored)


def _load_both(files: PairFiles, calibration: Calibration | None) -> Pair:
    try:
        visible = in_eight_bits("visible", read_image(files.visible), ThermalSettings())
        thermal = in_eight_bits("thermal", read_image(files.thermal), ThermalSettings())
        warp = Warp(calibration, size_of(thermal), size_of(visible))
        aligned = without_coverage(warp(thermal), warp.coverage)
    except FrameError as error:
        raise InputError(f"cannot use {files.visible} with {files.thermal}: {error}") from error
    on_thermal = files.label and files.label.file.address.camera == "thermal"
    marks = _marks(files, size_of(thermal if on_thermal else visible))
    if on_thermal and marks:
        scaled = Annotations(marks, size_of(thermal)).on_image(size_of(visible))
        marks = list(_warped(marks, warp)) if calibration else scaled
    boxes, ignored = _parted(marks)
    return Pair(visible, aligned, boxes, thermal, ignored)


def _marks(files: SampleFiles, size: Size) -> list[Annotation] | None:
    return files.label.read().on_image(size) if files.label else None


def _parted(marks: list[Annotation] | None) -> tuple[list[Box] | None, list[Box]]:
    if marks is None:
        return None, []
    return [box for box, ignored in marks if not ignored], [box for box, ignored in marks if ignored]


def _warped(marks: Sequence[Annotation], warp: Warp) -> Iterator[Annotation]:
    """Boxes on the thermal image, moved to the visible one. Those outside its view are dropped."""
    x, y = np.moveaxis(warp.where() + 0.5, 2, 0)
    for box, ignored in marks:
        inside = (box.left <= x) & (x < box.right) & (box.top <= y) & (y < box.bottom)
        columns, rows = (np.flatnonzero(inside.any(axis)).tolist() for axis in (0, 1))
        if rows:
            yield Annotation(Box(box.name, columns[0], rows[0], columns[-1] + 1, rows[-1] + 1), ignored)
