"""The rows of a comparison: methods that make one image from a pair, and simulated camera faults."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, read_image, size_of, to_grey
from cascade_fusion_ros.base.settings import FusionSettings, ThermalSettings
from cascade_fusion_ros.cameras.preprocessing import to_uint8
from cascade_fusion_ros.inference.detector import Detector
from cascade_fusion_ros.inference.engine import FusionImages
from cascade_fusion_ros.pipeline.fuser import StillFuser
from cascade_fusion_ros.pipeline.perception import crop_hint
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.tools.datasets.folders import SampleFiles
from cascade_fusion_ros.tools.datasets.layouts import images_below
from cascade_fusion_ros.tools.datasets.pairs import Pair, Sample

CAMERA_ROWS = ("visible", "thermal")
FAULTS = (
    *(f"{camera}-{state}" for camera in CAMERA_ROWS for state in ("black", "saturated", "noise")),
    "thermal-shifted",
)
_SHIFT_PX = 4


class MethodImage(NamedTuple):
    image: Array  # what the stock detector sees
    grey: Array | None = None  # what the metrics see, if not the image made grey
    source: Array | None = None  # the visible source for the metrics, if not the raw image
    detector_input: FusionImages | None = None  # all that the pipeline hands to its detector


Method = Callable[[SampleFiles, Sample], MethodImage]


class ComparisonRow(NamedTuple):
    method: Method
    detector: Detector | None = None
    image_of: str | None = None  # an earlier row with the same method, whose image need not be made again
    rig: Rig = Rig()  # the vehicle's, which tells where the horizon is

    def detect(self, image: MethodImage, min_score: float) -> list[Box]:
        assert self.detector is not None
        images = image.detector_input or FusionImages(to_uint8("visible", image.image, ThermalSettings()))
        hint = crop_hint(self.rig.view(size_of(image.image)), self.detector.settings.horizon, 0.0)
        return self.detector.find(images, min_score, hint)


def _pixelwise(combine: Callable[[Array, Array], Array]) -> Method:
    def method(_: SampleFiles, pair: Sample) -> MethodImage:
        assert isinstance(pair, Pair)
        grey = combine(to_grey(pair.visible), pair.thermal)
        ycrcb = cv2.cvtColor(pair.visible, cv2.COLOR_BGR2YCrCb)
        ycrcb[..., 0] = grey
        return MethodImage(cv2.cvtColor(ycrcb, cv2.COLOR_YCrCb2BGR), grey)

    return method


def _camera(name: str) -> Method:
    return lambda _, sample: MethodImage(getattr(sample, name))


BASELINES: dict[str, Method] = {
    **{name: _camera(name) for name in CAMERA_ROWS},
    "max": _pixelwise(np.maximum),
    "mean": _pixelwise(lambda a, b: ((a.astype(np.uint16) + b) // 2).astype(np.uint8)),
}


def model_method(settings: FusionSettings, calibration: Calibration | None, *, enhanced_source: bool) -> Method:
    fuser = StillFuser(settings, Rig(calibration))

    def method(_: SampleFiles, sample: Sample) -> MethodImage:
        fuser.cameras.reset()
        result = fuser.fuse(sample.visible, sample.own_thermal)
        assert result.fused is not None
        return MethodImage(
            result.fused, source=result.enhanced if enhanced_source else None, detector_input=result.images
        )

    return method


def folder_method(folder: Path) -> Method:
    paths: dict[str, Path] = {}
    for file in images_below(folder):
        if (other := paths.setdefault(file.with_suffix("").as_posix().lower(), path := folder / file)) != path:
            raise InputError(f"{other} and {path} have the same stem; remove one")

    def method(files: SampleFiles, sample: Sample) -> MethodImage:
        if not (path := paths.get(files.name.lower())):
            raise InputError(f"{folder} has no image for {files.visible or files.thermal}, named {files.name}")
        image = to_uint8("visible", read_image(path), ThermalSettings())
        size = next(size_of(own) for own in (sample.visible, sample.thermal) if own is not None)
        if size_of(image) != size:
            raise InputError(f"{path} is {size_of(image)}, but {files.visible or files.thermal} is {size}")
        return MethodImage(image)

    return method


def apply_fault(pair: Pair, fault: str) -> Pair:
    """The pair with one of FAULTS."""
    camera, state = fault.split("-")

    def faulty(image: Array) -> Array:
        if state == "shifted":
            return np.pad(image, ((0, 0), (_SHIFT_PX, 0)), mode="edge")[:, :-_SHIFT_PX]
        if state == "noise":
            return np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
        return np.full_like(image, 255 if state == "saturated" else 0)

    if camera == "visible":
        return pair._replace(visible=faulty(pair.visible))
    return pair._replace(thermal=faulty(pair.thermal), own_thermal=faulty(pair.own_thermal))
