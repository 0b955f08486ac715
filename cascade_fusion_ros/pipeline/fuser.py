"""The simple face of the pipeline: two images in, one out."""

import logging
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.settings import DEFAULT_MODEL, ThermalSettings
from cascade_fusion_ros.cameras.frames import States
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.rig.registration import Calibration

log = logging.getLogger(__name__)


class Fuser:
    """Fuses one pair of camera streams, from one thread. It always gives a picture, and logs what it leaves out.

    `model` is 'drive', 'paper' or a file. `device` is 'auto', 'cpu', 'cuda' or 'cuda:N'. `calibration` is a file from
    `cascade-fusion calibrate`. With `live`, it gets ready at once, so that no frame waits for a compiler.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        device: str = "auto",
        calibration: str | Path | Calibration | None = None,
        *,
        thermal: ThermalSettings | None = None,
        threads: int = 0,
        live: bool = False,
    ) -> None:
        self._stages = stages = Pipeline(None, model, device, calibration, thermal=thermal, threads=threads)
        self._failed: States = {}
        self.device, self.reset, self.warm_up = stages.fusion.device, stages.reset, stages.warm_up
        if live:
            self.warm_up()

    def fuse(self, visible_bgr: Array, thermal: Array, time_s: float | None = None) -> Array:
        """BGR uint8 at the visible size. Without `time_s`, frames count as 1/30 s apart."""
        if visible_bgr is None or thermal is None:
            raise InputError("fuse() got None for an image; cv2.imread returns that for a file that it cannot read")
        capture = self._stages.cameras.still(visible_bgr, thermal, time_s)
        if capture.failed != self._failed:
            self._failed = capture.failed
            for camera, state in capture.failed.items():
                log.warning("the %s image is %s, so it adds nothing to the picture", camera, state)
        fused = self._stages.fusion.fuse(capture, self._stages.rig.latest).fused
        assert fused is not None
        return fused
