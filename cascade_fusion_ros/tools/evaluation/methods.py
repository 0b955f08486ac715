"""The rows of a comparison: ways to make one image of a pair. And faults to put them under."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, read_image, size_of, to_grey
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.base.settings import FusionSettings, ThermalSettings
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.frames import CAMERAS
from cascade_fusion_ros.cameras.preprocessing import in_eight_bits
from cascade_fusion_ros.inference.detector import Detector
from cascade_fusion_ros.inference.engine import FusionImages
from cascade_fusion_ros.pipeline.fusion import FusionStage
from cascade_fusion_ros.pipeline.perception import crop_hint
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.tools.datasets.folders import SampleFiles
from cascade_fusion_ros.tools.datasets.pairs import Pair, Sample
from cascade_fusion_ros.tools.datasets.tree import images_below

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
    pictures: FusionImages | None = None  # all that the pipeline hands to its detector


Method = Callable[[SampleFiles, Sample], MethodImage]


class ComparisonRow(NamedTuple):
    method: Method
    detector: Detector | None = None
    picture_of: str | None = None  # an earlier row with the same method, whose picture need not be made again
    rig: Rig = Rig()  # the vehicle's, which tells where the horizon is

    def detect(self, picture: MethodImage, min_score: float) -> list[Box]:
        assert self.detector is not None
        pictures = picture.pictures or FusionImages(in_eight_bits("visible", picture.image, ThermalSettings()))
        aim = crop_hint(self.rig.view(size_of(picture.image)), self.detector.settings.horizon, 0.0)
        return self.detector.find(pictures, min_score, aim)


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
    cameras = CaptureStage(settings, {camera: camera for camera in CAMERAS}, Monitor())
    fusion, rig = FusionStage(settings, enhanced=True), Rig(calibration)

    def method(_: SampleFiles, sample: Sample) -> MethodImage:
        cameras.reset()
        result = fusion.fuse(cameras.still(sample.visible, sample.own_thermal), rig)
        assert result.fused is not None
        return MethodImage(result.fused, source=result.enhanced if enhanced_source else None, pictures=result.pictures)

    return method


def folder_method(folder: Path) -> Method:
    paths: dict[str, Path] = {}
    for path, _ in images_below(folder):
        if (other := paths.setdefault(path.relative_to(folder).with_suffix("").as_posix().lower(), path)) != path:
            raise InputError(f"{other} and {path} have the same stem; remove one")

    def method(files: SampleFiles, sample: Sample) -> MethodImage:
        if not (path := paths.get(files.name.lower())):
            raise InputError(f"{folder} has no image for {files.visible or files.thermal}, named {files.name}")
        image = in_eight_bits("visible", read_image(path), ThermalSettings())
        size = next(size_of(own) for own in (sample.visible, sample.thermal) if own is not None)
        if size_of(image) != size:
            raise InputError(f"{path} is {size_of(image)}, but {files.visible or files.thermal} is {size}")
        return MethodImage(image)

    return method


def spoil(pair: Pair, fault: str) -> Pair:
    """The pair with one of FAULTS."""
    camera, state = fault.split("-")

    def spoilt(image: Array) -> Array:
        if state == "shifted":
            return np.pad(image, ((0, 0), (_SHIFT_PX, 0)), mode="edge")[:, :-_SHIFT_PX]
        if state == "noise":
            return np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
        return np.full_like(image, 255 if state == "saturated" else 0)

    if camera == "visible":
        return pair._replace(visible=spoilt(pair.visible))
    return pair._replace(thermal=spoilt(pair.thermal), own_thermal=spoilt(pair.own_thermal))
