"""The checks on what one camera's images show: a constant image, a closed shutter, a blocked lens and a freeze."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.frames import FROZEN, Camera
from cascade_fusion_ros.cameras.freeze import MotionCheck, without_captions
from cascade_fusion_ros.cameras.soiling import MOSTLY_BLOCKED, Blockage, SoilingFilter, Zones
from cascade_fusion_ros.cameras.soiling_model import SoilingModel, thumbnail

FLAT = "flat, as if the lens were covered"

_SMALLEST_SIDE_PX = 48  # a smaller image is not judged
_CHECK_PERIOD_S = 0.32
_SHUTTER_CONTRAST = 1 / 3  # of the previous frame's
_WHOLE_VIEW = 0.9  # the fraction of the view, or its mean probability, from which nothing at all counts as seen
_NIGHT_BRIGHTNESS = 0.15  # of white, which four fifths of a visible image stay under at night


class FrameContext(NamedTuple):
    """What the checks need to know about one frame set."""

    time_s: float
    white: int = 255  # the white level of the visible image
    pose: Array | None = None  # the ego vehicle's, from odometry
    quarter_turns: int = 0  # of `np.rot90`, which put the images upright
    zones: Mapping[Camera, Zones] = {}


def _sample(image: Array) -> Array:
    """A sparse grid of pixels, which is cheap enough to read from every frame."""
    return without_captions(image)[:: 1 + image.shape[0] // 24, :: 1 + image.shape[1] // 24]


def constant_state(image: Array) -> str | None:
    """If every pixel is the same, the words that complete "the image is ...". Otherwise None."""
    if min(image.shape[:2]) < _SMALLEST_SIDE_PX:
        return None
    for pixels in (_sample(image), without_captions(image)):
        if image.dtype.kind == "f":
            pixels = pixels[np.isfinite(pixels)].reshape(-1, 1)
        if pixels.size and (pixels != pixels[0, 0]).any():
            return None
    if not pixels.size:
        return "only NaN or infinity"
    if not pixels[0, 0].any():
        return "black"
    return "saturated" if image.dtype.kind == "u" and pixels[0, 0].min() == np.iinfo(image.dtype).max else FLAT


class ImageChecks:
    """Runs the checks that take time, on one camera's stream, about three times a second.

    Without a model, the lens is not checked. `alone` says that the rig has no other camera.
    """

    def __init__(self, camera: Camera, model: SoilingModel | None, *, alone: bool) -> None:
        self._camera, self._model, self._alone = camera, model, alone
        self._soiling, self._motion = SoilingFilter(), MotionCheck()
        self._checked_s = -math.inf
        self._scene_contrast, self._shutter_closed = 0.0, False
        self.blockage: Blockage | None = None
        self.failure: str | None = None
        self.failed_since_s = math.inf  # when the evidence for the failure began

    def update(self, image: Array, context: FrameContext, *, can_freeze: bool) -> None:
        if min(image.shape[:2]) < _SMALLEST_SIDE_PX:
            return
        if self._is_shutter_closed(image, context):
            self.failure, self.failed_since_s = FLAT, context.time_s
            return
        if abs(context.time_s - self._checked_s) >= _CHECK_PERIOD_S and (self._model or can_freeze):
            self._checked_s, grey = context.time_s, thumbnail(image, context.quarter_turns)
            zones, pose = context.zones.get(self._camera, Zones()), context.pose if can_freeze else None
            self._motion.update(grey, zones.view_cells(context.quarter_turns), pose, context.time_s)
            self._check_lens(grey, image.shape[1], zones, context)
        if self.blockage and self.blockage.failure:
            self.failure, self.failed_since_s = self.blockage.failure, self._soiling.window_start_s
        else:
            self.failure, self.failed_since_s = FROZEN if self._motion.frozen else None, self._motion.changed_s

    def _is_shutter_closed(self, image: Array, context: FrameContext) -> bool:
        """Whether a thermal image has lost its contrast from one frame to the next, and shows no scene at all.

        A shutter cannot wait for the moving average: its blank frames would end every track.
        """
        if self._camera != "thermal" or self._model is None:
            return False
        contrast = float(cv2.meanStdDev(_sample(image).astype(np.float64))[1][0, 0])
        closed = contrast < _SHUTTER_CONTRAST * self._scene_contrast
        if closed and (not self._shutter_closed or abs(context.time_s - self._checked_s) >= _CHECK_PERIOD_S):
            self._checked_s = context.time_s
            probabilities = self._model(thumbnail(image, context.quarter_turns), None, image.shape[1])
            closed = bool(probabilities.mean() > _WHOLE_VIEW)
        if not closed:
            self._scene_contrast = contrast
        self._shutter_closed = closed
        return closed

    def _check_lens(self, grey: Array, width: int, zones: Zones, context: FrameContext) -> None:
        if self._model is None:
            return
        white = context.white if self._camera == "visible" else None
        self._soiling.update(self._model(grey, white, width), context.time_s, zones, context.quarter_turns)
        blockage = self._soiling.blockage
        if blockage and white and np.quantile(grey, 0.8) < _NIGHT_BRIGHTNESS * white:
            # Darkness looks like a cover. It is a failure only if the rig is then left with nothing to see by.
            blind = self._alone and blockage.fraction > _WHOLE_VIEW
            mostly = blockage.failure == MOSTLY_BLOCKED
            blockage = blockage._replace(failure="black" if blind else None) if mostly else None
        self.blockage = blockage
