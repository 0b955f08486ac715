"""Which inference passes the detector runs on an image. The same plan serves the CPU, the CUDA graph and the export.

Distant people need more pixels than the network can afford for the whole image. But they stand along the horizon, or
are best seen through a narrow thermal lens. So a full-frame pass covers the whole image, and further passes each cover
one crop at a higher zoom: the horizon crop, and the thermal camera's field of view. Each pass reports only the boxes
that it is best placed to see, so that nobody is reported twice.

Coordinates are pixels of the upright image. The reference pass is one full-frame pass at the input size, and zooms
and costs are relative to it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import MAX_SIDE, Array, Size
from cascade_fusion_ros.inference.letterbox import Letterbox, canvas_for


class _Budget(NamedTuple):
    """What one value of the `distant` setting spends when the horizon is known."""

    full_frame_zoom: float
    crop_zooms: tuple[float, float]  # the least that is worth a pass, and the most that helps
    cost: float  # the network's input pixels in both passes together


_BUDGETS = {
    "lean": _Budget(0.5, (1.0, 1.1), 0.61),
    "auto": _Budget(0.5, (1.2, 1.5), 1.0),
    "always": _Budget(1.0, (1.2, 1.75), 2.0),
}
_ENLARGEMENT = 2  # to enlarge a small image by more finds no more people, and more false ones
_INPUT_SIZE_RANGE, _INPUT_SIZE_STEP = (320, 640), 32  # of the input size that is chosen from the image's, in pixels
_ENLARGED_ZOOM = 1.5  # of the second full-frame pass that `always` runs when there is no horizon
_SKY_FRACTION = 0.45  # of the horizon crop lies above the horizon
_HORIZON_RANGE = -0.1, 1.1  # fractions of the height; beyond them, the camera looks too steeply up or down for a crop
_THERMAL_MIN_ZOOM = 1.5  # at a lower zoom, the thermal field of view is not worth a pass of its own
_THERMAL_MAX_SCALE = 1.4  # the network's pixels for each of the image's, in that pass
_THERMAL_MARGIN = 1.06  # that crop is enlarged by this factor, so that someone at its edge is not cut
_EDGE_FRACTION = 0.14  # of its height: a box this near to the crop's edge may be only a part of a person
_FAR_PX = 2 * MAX_SIDE  # stands for infinity, which an engine in float16 may mishandle

# In the pixels of the reference pass.
_MIN_CROP_HEIGHT_PX = 128
_CROP_HEIGHT_LIMITS_PX, _ENLARGED_HEIGHT_LIMITS_PX = (64, 112), (56, 80)  # `exclusive_below` and `max_height`
_OVERLAP_PX = 4  # two passes' boxes on one person may differ by this, and must not each leave them to the other


class CropHint(NamedTuple):
    """What the rig knows about where people appear in an image."""

    quarter_turns: int = 0  # of `np.rot90`, after which they stand upright
    horizon: float | None = None  # its row in the upright image, as a fraction of the height; it may lie outside


class Crop(NamedTuple):
    centre: tuple[float, float]
    size: Size


class InferencePass(NamedTuple):
    """One run of the network. Zoom helps with small people and harms large ones, so it has a range of box heights."""

    letterbox: Letterbox  # from its crop to the network's input
    exclusive_below: float = 0  # within its crop, passes with less zoom leave lower boxes to this one
    max_height: float = _FAR_PX  # it leaves higher boxes to them


class PassPlan(NamedTuple):
    """Only `bounds` changes as the horizon moves, so a CUDA graph takes it as an input."""

    quarter_turns: int
    reference_pixel: float  # the side of one pixel of the reference pass
    passes: tuple[InferencePass, ...]  # by rising zoom
    bounds: Array  # for each crop: its left and top, and then the left, top, right and bottom where it cuts the image

    @property
    def shapes(self) -> tuple[Any, ...]:
        """Plans for which this is equal can share a CUDA graph."""
        return self.quarter_turns, self.reference_pixel, self.passes

    def owns(self, index: int, boxes: Any, bounds: Any) -> Any:
        """Which of its boxes a pass reports. They are rows of centre and size, in an array or a tensor."""
        heights = boxes[:, 3]
        owned = (heights < self.passes[index].max_height) & _inside(boxes, bounds[index], 0)
        for closer in range(index + 1, len(self.passes)):
            small = heights < self.passes[closer].exclusive_below
            owned = owned & ~(small & _inside(boxes, bounds[closer], _OVERLAP_PX * self.reference_pixel))
        return owned


def _inside(boxes: Any, bounds: Any, margin: float) -> Any:
    centres, extents = boxes[:, :2], boxes[:, 2:4] / 2 + _EDGE_FRACTION * boxes[:, 3:4] + margin
    inside = (centres - extents > bounds[2:4]) & (centres + extents < bounds[4:6])
    return inside[:, 0] & inside[:, 1]


@dataclass(frozen=True)
class PassPlanner:
    size: Size  # of the upright image
    input_size: int  # the setting
    stride: int  # of the network, which must divide each side of its input
    distant: str  # the setting
    quarter_turns: int = 0
    thermal_view: Crop | None = None  # if it covers only a part of the image
    fixed_canvas: Size | None = None  # the input size of a network that takes no other

    @cached_property
    def reference_side(self) -> int:
        """The longer side of the reference pass: `input_size`, or else one that suits the camera."""
        enlarged = _ENLARGEMENT * max(self.size) // _INPUT_SIZE_STEP * _INPUT_SIZE_STEP
        return self.input_size or min(max(enlarged, _INPUT_SIZE_RANGE[0]), _INPUT_SIZE_RANGE[1])

    @property
    def _reference_pixel(self) -> float:
        return max(self.size) / self.reference_side

    def plan(self, horizon: float | None) -> PassPlan:
        centre = self.size[0] / 2, self.size[1] / 2
        if self.fixed_canvas:
            chosen = [(InferencePass(Letterbox(self.size, self.fixed_canvas, max(self.fixed_canvas))), centre)]
        elif horizon is not None and _HORIZON_RANGE[0] <= horizon <= _HORIZON_RANGE[1] and (crop := self._horizon_pass):
            row = horizon * self.size[1] + (0.5 - _SKY_FRACTION) * crop.letterbox.image[1]
            full_frame = InferencePass(self._full_frame(_BUDGETS[self.distant].full_frame_zoom))
            chosen = [(full_frame, centre), (crop, (centre[0], row))]
        else:
            chosen = [(InferencePass(self._full_frame(1)), centre)]
            if self.distant == "always":
                chosen.append((self._zoomed(self._full_frame(_ENLARGED_ZOOM), _ENLARGED_HEIGHT_LIMITS_PX), centre))
        if self.thermal_view and (crop := self._thermal(self.thermal_view.size)):
            chosen.append((crop, self.thermal_view.centre))
        chosen.sort(key=lambda entry: entry[0].letterbox.zoom)
        bounds = np.array([self._bounds(each.letterbox.image, middle) for each, middle in chosen], np.float32)
        return PassPlan(self.quarter_turns, self._reference_pixel, tuple(each for each, _ in chosen), bounds)

    def _letterbox(self, crop_size: Size, long_side: int) -> Letterbox:
        return Letterbox(crop_size, canvas_for(crop_size, long_side, self.stride), long_side)

    def _full_frame(self, zoom: float) -> Letterbox:
        return self._letterbox(self.size, round(zoom * self.reference_side))

    def _zoomed(self, letterbox: Letterbox, height_limits_px: tuple[int, int]) -> InferencePass:
        return InferencePass(letterbox, *(height * self._reference_pixel for height in height_limits_px))

    @cached_property
    def _horizon_pass(self) -> InferencePass | None:
        """The horizon crop, with the most zoom that the budget allows. None if it allows none, as in a panorama."""
        if not (budget := _BUDGETS.get(self.distant)):
            return None
        reference, stride = self._full_frame(1), self.stride
        area = budget.cost * math.prod(reference.canvas) - math.prod(self._full_frame(budget.full_frame_zoom).canvas)
        narrowest, widest = (max(1, round(zoom * reference.inner[0] / stride)) * stride for zoom in budget.crop_zooms)
        for width in range(widest, narrowest - 1, -stride):
            height, zoom = int(area / width // stride) * stride, width / reference.inner[0]
            if height >= _MIN_CROP_HEIGHT_PX * zoom:
                size = self.size[0], min(max(1, height * self.size[0] // width), self.size[1])
                return self._zoomed(self._letterbox(size, max(size) * width // size[0]), _CROP_HEIGHT_LIMITS_PX)
        return None

    def _thermal(self, size: Size) -> InferencePass | None:
        """The pass over the thermal camera's field of view, if that is narrow enough to gain from one."""
        if self.fixed_canvas or not (budget := _BUDGETS.get(self.distant)):
            return None
        long_side = min(self.reference_side * math.sqrt(min(budget.cost, 1)), _THERMAL_MAX_SCALE * max(size))
        letterbox = self._letterbox(size, max(1, round(long_side / self.stride)) * self.stride)
        if letterbox.zoom * self._reference_pixel < _THERMAL_MIN_ZOOM:
            return None
        return self._zoomed(letterbox, _CROP_HEIGHT_LIMITS_PX)

    def _bounds(self, size: Size, centre: tuple[float, float]) -> list[float]:
        """Move a crop into the image. Where it ends at the image's own edge, it cuts nothing that another pass sees."""
        corner, starts, ends = [], [], []
        for middle, extent, image_extent in zip(centre, size, self.size, strict=True):
            start = min(max(round(middle - extent / 2), 0), image_extent - extent)
            corner.append(start)
            starts.append(start if start > 0 else -_FAR_PX)
            ends.append(start + extent if start + extent < image_extent else _FAR_PX)
        return [*corner, *starts, *ends]


def thermal_crop(coverage: Array | None, quarter_turns: int, earlier: Crop | None = None) -> Crop | None:
    """The thermal field of view. It keeps an earlier size that nearly fits, since a new size needs a new CUDA graph."""
    if coverage is None or not coverage.any():
        return None
    covered = np.ascontiguousarray(np.rot90(coverage > 0, quarter_turns), np.uint8)
    left, top, width, height = cv2.boundingRect(covered)
    image_height, image_width = covered.shape
    size = min(round(_THERMAL_MARGIN * width), image_width), min(round(_THERMAL_MARGIN * height), image_height)
    if earlier and np.allclose(earlier.size, size, rtol=0.1) and np.less_equal(earlier.size, covered.shape[::-1]).all():
        size = earlier.size
    return Crop((left + width / 2, top + height / 2), size)


def upright_size(size: Size, quarter_turns: int) -> Size:
    return size[::-1] if quarter_turns % 2 else size


def unrotate_boxes(boxes: Sequence[Box], upright: Size, quarter_turns: int) -> list[Box]:
    """Convert boxes in the upright image, whose size is `upright`, to the camera's own pixels."""
    width, height = upright
    for _ in range(quarter_turns):
        boxes = [x._replace(left=height - x.bottom, top=x.left, right=height - x.top, bottom=x.right) for x in boxes]
        width, height = height, width
    return list(boxes)
