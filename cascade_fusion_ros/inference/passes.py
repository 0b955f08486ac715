"""Where the detector looks, and how closely. One plan serves the CPU, the CUDA graph and the export.

Small people need more pixels than the whole picture can be given, but they stand along the horizon, or are best seen
through a narrow thermal lens. So the first look takes in everything, and later ones a window each, more closely.
All is in the pixels of the upright picture.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import MAX_SIDE, Array, Size
from cascade_fusion_ros.inference.letterbox import Letterbox, canvas_for


class _Mode(NamedTuple):
    """All are relative to the plain look."""

    whole_zoom: float
    band_zooms: tuple[float, float]  # the least that is worth it, and the most that helps
    work: float  # of both together


_MODES = {
    "lean": _Mode(0.5, (1.0, 1.1), 0.61),
    "auto": _Mode(0.5, (1.2, 1.5), 1.0),
    "always": _Mode(1.0, (1.2, 1.75), 2.0),
}
_SECOND_LOOK_ZOOM = 1.5  # of `always`, where there is no horizon
_SKY_SHARE = 0.45  # of the band, which lies above the horizon
_HORIZONS = -0.1, 1.1  # beyond these, the camera looks too steeply up or down for a band
_LENS_LEAST_ZOOM = 1.5  # for less than this over the plain look, the thermal view is not worth a look of its own
_LENS_MOST_SCALE = 1.4  # of the picture's own pixels
_LENS_MARGIN = 1.06  # so that someone at the edge of the thermal view is not cut
_CUT_SHARE = 0.14  # of its height: a box that ends this near to its window's edge may be only a part of someone
_NOWHERE = 2 * MAX_SIDE  # infinity, for engines in float16

# In the plain look's pixels.
_LEAST_BAND_PX = 128
_HANDOVER_PX, _SECOND_LOOK_HANDOVER_PX = (64, 112), (56, 80)
_SLACK_PX = 4  # by which a coarse box may differ from the close one, so that neither look leaves it to the other


class CropHint(NamedTuple):
    """What the rig knows of where people are in a picture."""

    quarter_turns: int = 0  # of `np.rot90`, after which they stand upright
    horizon: float | None = None  # its row in the upright picture, as a share of the height; it may lie outside


class Window(NamedTuple):
    centre: tuple[float, float]
    size: Size


class InferencePass(NamedTuple):
    """More pixels help small people and harm large ones, so each look answers for its own heights."""

    letterbox: Letterbox  # of its window
    alone_below: float = 0  # in its window, smaller objects are left to it by the coarser looks
    blind_from: float = _NOWHERE


class PassPlan(NamedTuple):
    """Only `places` changes as the horizon moves, so a graph takes it as an input."""

    quarter_turns: int
    pixel: float  # the plain look's
    looks: tuple[InferencePass, ...]  # from coarse to close
    places: Array  # for each window: its left and top, and then the four edges at which it cuts the picture

    @property
    def shapes(self) -> tuple[Any, ...]:
        return self.quarter_turns, self.pixel, self.looks

    def answers(self, index: int, boxes: Any, places: Any) -> Any:
        """Which of its boxes a look answers for. They are rows of centre and size, in arrays or tensors."""
        heights = boxes[:, 3]
        own = (heights < self.looks[index].blind_from) & _inside(boxes, places[index], 0)
        for closer in range(index + 1, len(self.looks)):
            small = heights < self.looks[closer].alone_below
            own = own & ~(small & _inside(boxes, places[closer], _SLACK_PX * self.pixel))
        return own


def _inside(boxes: Any, place: Any, slack: float) -> Any:
    centres, reach = boxes[:, :2], boxes[:, 2:4] / 2 + _CUT_SHARE * boxes[:, 3:4] + slack
    clear = (centres - reach > place[2:4]) & (centres + reach < place[4:6])
    return clear[:, 0] & clear[:, 1]


@dataclass(frozen=True)
class PassPlanner:
    picture: Size  # upright
    side: int  # the plain look's long one
    stride: int
    distant: str
    quarter_turns: int = 0
    lens: Window | None = None  # the thermal view, if it leaves a part of the picture out
    fixed_canvas: Size | None = None  # of a network that takes no other size

    @property
    def _pixel(self) -> float:
        return max(self.picture) / self.side

    def plan(self, horizon: float | None) -> PassPlan:
        centre = self.picture[0] / 2, self.picture[1] / 2
        if self.fixed_canvas:
            views = [(InferencePass(Letterbox(self.picture, self.fixed_canvas, max(self.fixed_canvas))), centre)]
        elif horizon is not None and _HORIZONS[0] <= horizon <= _HORIZONS[1] and (band := self._band()):
            row = horizon * self.picture[1] + (0.5 - _SKY_SHARE) * band.letterbox.image[1]
            views = [(InferencePass(self._whole(_MODES[self.distant].whole_zoom)), centre), (band, (centre[0], row))]
        else:
            views = [(InferencePass(self._whole(1)), centre)]
            if self.distant == "always":
                views.append((self._close(self._whole(_SECOND_LOOK_ZOOM), _SECOND_LOOK_HANDOVER_PX), centre))
        if self.lens and (lens := self._through_lens(self.lens.size)):
            views.append((lens, self.lens.centre))
        views.sort(key=lambda view: view[0].letterbox.zoom)
        places = np.array([self._place(look.letterbox.image, middle) for look, middle in views], np.float32)
        return PassPlan(self.quarter_turns, self._pixel, tuple(look for look, _ in views), places)

    def _scaled(self, window: Size, side: int) -> Letterbox:
        return Letterbox(window, canvas_for(window, side, self.stride), side)

    def _whole(self, zoom: float) -> Letterbox:
        return self._scaled(self.picture, round(zoom * self.side))

    def _close(self, letterbox: Letterbox, handover_px: tuple[int, int]) -> InferencePass:
        return InferencePass(letterbox, *(height * self._pixel for height in handover_px))

    def _band(self) -> InferencePass | None:
        """As close and then as high as the work allows. None if too little is left for it, as in a panorama."""
        if not (mode := _MODES.get(self.distant)):
            return None
        plain, stride = self._whole(1), self.stride
        area = mode.work * math.prod(plain.canvas) - math.prod(self._whole(mode.whole_zoom).canvas)
        least, most = (max(1, round(zoom * plain.inner[0] / stride)) * stride for zoom in mode.band_zooms)
        for width in range(most, least - 1, -stride):
            height, zoom = int(area / width // stride) * stride, width / plain.inner[0]
            if height >= _LEAST_BAND_PX * zoom:
                window = self.picture[0], min(max(1, height * self.picture[0] // width), self.picture[1])
                return self._close(self._scaled(window, max(window) * width // window[0]), _HANDOVER_PX)
        return None

    def _through_lens(self, window: Size) -> InferencePass | None:
        if self.fixed_canvas or not (mode := _MODES.get(self.distant)):
            return None
        side = min(self.side * math.sqrt(min(mode.work, 1)), _LENS_MOST_SCALE * max(window))
        letterbox = self._scaled(window, max(1, round(side / self.stride)) * self.stride)
        return self._close(letterbox, _HANDOVER_PX) if letterbox.zoom * self._pixel >= _LENS_LEAST_ZOOM else None

    def _place(self, window: Size, centre: tuple[float, float]) -> list[float]:
        """The window is moved into the picture. The picture's own edges cut nothing that another look would see."""
        corner, starts, ends = [], [], []
        for middle, extent, whole in zip(centre, window, self.picture, strict=True):
            start = min(max(round(middle - extent / 2), 0), whole - extent)
            corner.append(start)
            starts.append(start if start > 0 else -_NOWHERE)
            ends.append(start + extent if start + extent < whole else _NOWHERE)
        return [*corner, *starts, *ends]


def lens_window(coverage: Array | None, quarter_turns: int, earlier: Window | None = None) -> Window | None:
    """Where the thermal view lies. It keeps an earlier size that nearly fits, since another would need a new graph."""
    if coverage is None or not coverage.any():
        return None
    covered = np.ascontiguousarray(np.rot90(coverage > 0, quarter_turns), np.uint8)
    left, top, width, height = cv2.boundingRect(covered)
    size = min(round(_LENS_MARGIN * width), covered.shape[1]), min(round(_LENS_MARGIN * height), covered.shape[0])
    if earlier and np.allclose(earlier.size, size, rtol=0.1) and np.less_equal(earlier.size, covered.shape[::-1]).all():
        size = earlier.size
    return Window((left + width / 2, top + height / 2), size)


def upright_size(size: Size, quarter_turns: int) -> Size:
    return size[::-1] if quarter_turns % 2 else size


def unrotate_boxes(boxes: Sequence[Box], upright: Size, quarter_turns: int) -> list[Box]:
    """Boxes of the upright picture, in the camera's own pixels."""
    width, height = upright
    for _ in range(quarter_turns):
        boxes = [x._replace(left=height - x.bottom, top=x.left, right=height - x.top, bottom=x.right) for x in boxes]
        width, height = height, width
    return list(boxes)
