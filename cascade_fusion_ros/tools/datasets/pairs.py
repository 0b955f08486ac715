"""Loading a sample of a data set: its images, aligned, and its boxes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, overload

import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import FrameError, InputError
from cascade_fusion_ros.base.images import Array, Size, read_image, size_of
from cascade_fusion_ros.base.settings import ThermalSettings
from cascade_fusion_ros.cameras.preprocessing import to_uint8
from cascade_fusion_ros.networks.constants import MIN_SPREAD
from cascade_fusion_ros.rig.registration import Calibration, Warp
from cascade_fusion_ros.tools.datasets.folders import PairFiles, SampleFiles
from cascade_fusion_ros.tools.datasets.labels import Annotation, Annotations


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
        image = to_uint8("visible" if files.visible else "thermal", read_image(path), ThermalSettings())
    except FrameError as error:
        raise InputError(f"cannot use {path}: {error}") from error
    boxes, ignored = _boxes_and_ignored(_read_objects(files, size_of(image)))
    return Single(image, None, boxes, None, ignored) if files.visible else Single(None, image, boxes, image, ignored)


def _load_both(files: PairFiles, calibration: Calibration | None) -> Pair:
    try:
        visible = to_uint8("visible", read_image(files.visible), ThermalSettings())
        thermal = to_uint8("thermal", read_image(files.thermal), ThermalSettings())
        warp = Warp(calibration, size_of(thermal), size_of(visible))
        aligned = without_coverage(warp(thermal), warp.coverage)
    except FrameError as error:
        raise InputError(f"cannot use {files.visible} with {files.thermal}: {error}") from error
    on_thermal = files.label and files.label.location.camera == "thermal"
    objects = _read_objects(files, size_of(thermal if on_thermal else visible))
    if on_thermal and objects:
        scaled = Annotations(objects, size_of(thermal)).on_image(size_of(visible))
        objects = list(_warped(objects, warp)) if calibration else scaled
    boxes, ignored = _boxes_and_ignored(objects)
    return Pair(visible, aligned, boxes, thermal, ignored)


def _read_objects(files: SampleFiles, size: Size) -> list[Annotation] | None:
    return files.label.read().on_image(size) if files.label else None


def _boxes_and_ignored(objects: list[Annotation] | None) -> tuple[list[Box] | None, list[Box]]:
    if objects is None:
        return None, []
    return [box for box, ignored in objects if not ignored], [box for box, ignored in objects if ignored]


def _warped(objects: Sequence[Annotation], warp: Warp) -> Iterator[Annotation]:
    """Boxes on the thermal image, moved to the visible one. Those outside its view are dropped."""
    x, y = np.moveaxis(warp.pixel_map() + 0.5, 2, 0)
    for box, ignored in objects:
        inside = (box.left <= x) & (x < box.right) & (box.top <= y) & (y < box.bottom)
        columns, rows = (np.flatnonzero(inside.any(axis)).tolist() for axis in (0, 1))
        if rows:
            yield Annotation(Box(box.name, columns[0], rows[0], columns[-1] + 1, rows[-1] + 1), ignored)


def without_coverage(thermal: Array, coverage: Array | None) -> Array:
    """A plain uint8 image that gives the networks the same input as a thermal image with a coverage mask.

    The normalised thermal image is 0 at the mean level, so that is the level outside the thermal view; black would be
    a cold wall. It is also divided by the root of the image's spread, which the flat part lowers, so the contrast is
    lowered to match.
    """
    if coverage is None or not coverage.any():
        return thermal
    contrast = thermal / np.float32(255) - thermal.mean(dtype=np.float32) / 255
    covered = coverage * contrast
    whole, part = float(np.abs(contrast).mean()) + MIN_SPREAD, float(np.abs(covered).mean())
    gain = (part + math.sqrt(part**2 + 4 * whole * MIN_SPREAD)) / (2 * whole)  # gain² whole = gain part + MIN_SPREAD
    return (thermal.mean() + 255 * gain * covered).round().clip(0, 255).astype(np.uint8)
