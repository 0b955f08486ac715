"""The synthetic drive as a recording, with a camera that fails and returns."""

import math
from collections.abc import Iterator

import numpy as np

from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Frame
from cascade_fusion_ros.recordings.source import Source
from cascade_fusion_ros.recordings.synthetic import FPS, FRAMES, drive_view, night_drive
from cascade_fusion_ros.rig.registration import Calibration

_FAILURE = 0.34, 0.44  # as shares of the length; in the whole drive, that lies between the glare and the fog


class DemoDrive(Source):
    """The visible camera fails by going black. That shows in its first frame, so no output is lost."""

    period_ns = SECOND // FPS

    def __init__(self, seconds: float | None = None) -> None:
        self._pairs = math.ceil(seconds * FPS) if seconds else FRAMES
        self.names, self.frames = {camera: camera for camera in CAMERAS}, 2 * self._pairs

    def calibration(self) -> Calibration:
        """Both cameras look through one lens."""
        view = drive_view()
        assert view.base_from_camera is not None
        poses = {"thermal_from_visible": np.eye(4).tolist(), "base_from_visible": view.base_from_camera.tolist()}
        return Calibration.build({"visible": view.camera, "thermal": view.camera} | poses)

    def items(self) -> Iterator[Frame]:
        for index, (visible, thermal) in enumerate(night_drive(self._pairs)):
            if _FAILURE[0] <= index / self._pairs < _FAILURE[1]:
                visible[:] = 0
            time_ns = index * self.period_ns
            for camera, image in zip(CAMERAS, (visible, thermal), strict=True):
                yield Frame(camera, encode(image), time_ns, time_ns, camera)
