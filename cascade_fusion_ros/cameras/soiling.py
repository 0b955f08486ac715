"""Decides from the soiling model's outputs whether a lens is blocked, and whether that is a warning or a failure.

The algorithm is a moving average with hysteresis. Its state is each cell's probabilities over the last second, and the
latest verdict. The result is an estimate, so it never changes pixels.
"""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.cameras.soiling_model import GRID_SIZE

MOSTLY_BLOCKED = "mostly blocked, or far out of focus"
PATH_BLOCKED = "blocked where the vehicle drives"

_WINDOW_S = 0.95  # a cover must last this long
# A cell's mean probability over the window. The first starts a blockage; the second gives its extent, and keeps it.
_SURELY_BLOCKED, _BLOCKED = 0.92, 0.7
_WARNING_FRACTION = 0.07  # of the view
_FAILURE_FRACTION = 0.6  # of the view, or of the path
_MASKED_FRACTION = 0.25  # of a cell

# Without the camera's pose, the path is taken to be the middle of the image and the part just below it.
_DEFAULT_PATH = np.zeros(GRID_SIZE[::-1], np.float32)
_DEFAULT_PATH[3:6, 4:8] = 1


class Zones(NamedTuple):
    """The parts of a camera's image that matter more or less than the rest, as float32 grids of any size over it."""

    ego_vehicle: Array | None = None  # 1 on what `mask` marks
    path: Array | None = None  # the weight of each cell in the space that the vehicle is about to drive through

    def view_cells(self, quarter_turns: int) -> Array:
        """True for each cell of the upright image that shows the scene and not the vehicle."""
        if self.ego_vehicle is None:
            return np.ones(GRID_SIZE[::-1], bool)
        # A cell that the mask only touches is left out too, since the outline of a bonnet is often out of focus.
        return resize(np.rot90(self.ego_vehicle, quarter_turns).copy(), GRID_SIZE) < _MASKED_FRACTION

    def path_cells(self, quarter_turns: int) -> Array:
        return _DEFAULT_PATH if self.path is None else resize(np.rot90(self.path, quarter_turns).copy(), GRID_SIZE)


class Blockage(NamedTuple):
    cells: Array  # bool, on a coarse grid over the camera's image
    fraction: float  # of the view outside the mask
    failure: str | None = None  # the camera's state; None is only a warning

    def mask(self, size: Size) -> Array:
        """True on the blocked pixels of an image of this size."""
        return cv2.resize(self.cells.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST).view(bool)


class SoilingFilter:
    """Serves one camera. `blockage` is None while its lens seems clean."""

    def __init__(self) -> None:
        self.blockage: Blockage | None = None
        self._window: deque[tuple[float, Array]] = deque()

    @property
    def window_start_s(self) -> float:
        """The time of the oldest image that the verdict rests on."""
        return self._window[0][0]

    def update(self, probabilities: Array, time_s: float, zones: Zones, quarter_turns: int) -> None:
        """The probabilities are those of the upright image. The zones and the blockage lie on the camera's own."""
        self._window.append((time_s, probabilities))
        while len(self._window) > 2 and time_s - self._window[1][0] >= _WINDOW_S:
            self._window.popleft()
        if time_s - self.window_start_s < _WINDOW_S:
            return
        view = zones.view_cells(quarter_turns)
        mean = view * np.mean([cells for _, cells in self._window], axis=0)
        if np.mean(mean > (_BLOCKED if self.blockage else _SURELY_BLOCKED)) < _WARNING_FRACTION:
            self.blockage = None
            return
        blocked, path = mean > _BLOCKED, view * zones.path_cells(quarter_turns)
        fraction, failure = float(blocked.sum() / view.sum()), None
        if fraction > _FAILURE_FRACTION:
            failure = MOSTLY_BLOCKED
        elif path[blocked].sum() > _FAILURE_FRACTION * path.sum():
            failure = PATH_BLOCKED
        self.blockage = Blockage(np.rot90(blocked, -quarter_turns), fraction, failure)
