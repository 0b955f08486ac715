"""Looking at a rig's pictures a few times a second, for what only shows over time."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.blockage import Blockage, BlockageFinder
from cascade_fusion_ros.cameras.change import Layers, change, layers
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, other_camera
from cascade_fusion_ros.cameras.soiling import Zones

_LOOK_S = 0.25
_LONGEST_STEP_S = 0.5  # so that a seek or a gap counts for little


class FrameContext(NamedTuple):
    """Of one frame."""

    time_s: float
    white: int = 255  # in the visible image
    pose: Array | None = None  # the vehicle's
    quarter_turns: int = 0  # of `np.rot90`, which put the images upright
    zones: Mapping[Camera, Zones] = {}


class Watch:
    def __init__(self) -> None:
        self._finders = {camera: BlockageFinder(camera) for camera in CAMERAS}
        self._before: dict[Camera, Layers] = {}
        self._looked_s = -math.inf
        self._place: Array | None = None
        self._turns = 0

    def blockage(self, camera: Camera) -> Blockage | None:
        upright = self._finders[camera].blockage
        return upright and upright._replace(regions=np.rot90(upright.regions, -self._turns))

    def add(self, images: Mapping[Camera, Array], circumstances: FrameContext) -> None:
        time_s, white, pose, self._turns, _ = circumstances
        elapsed_s = abs(time_s - self._looked_s)
        due = elapsed_s >= _LOOK_S
        # While anything is left out, every frame is looked at, so that nobody is hidden who comes into view there.
        wanted = [camera for camera in images if due or self._finders[camera].blockage]
        now = {camera: layers(images[camera], white, self._turns) for camera in wanted}
        changes = {camera: change(picture, self._before.get(camera)) for camera, picture in now.items()}
        if not due:
            for camera, seen in changes.items():
                self._finders[camera].revive(seen)
            return
        place = None if pose is None else pose[:3, 3].copy()
        speed_mps = None
        if place is not None and self._place is not None:
            speed_mps = float(np.linalg.norm(place - self._place)) / elapsed_s
        for camera, seen in changes.items():
            self._finders[camera].add(
                seen, changes.get(other_camera(camera)), speed_mps, min(elapsed_s, _LONGEST_STEP_S)
            )
        self._before, self._looked_s, self._place = self._before | now, time_s, place
