"""The simple face of the pipeline: two images in, one out."""

import logging
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.settings import DEFAULT_MODEL, ThermalSettings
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
        self._pipeline = Pipeline(None, model, device, calibration, thermal=thermal, threads=threads)
        self._failed: object = None
        self.device, self.reset, self.warm_up = self._pipeline.device, self._pipeline.reset, self._pipeline.warm_up
        if live:
            self.warm_up()

    def fuse(self, visible_bgr: Array, thermal: Array, time_s: float | None = None) -> Array:
        """BGR uint8 at the visible size. Without `time_s`, frames count as 1/30 s apart."""
        if visible_bgr is None or thermal is None:
            raise InputError("fuse() got None for an image; cv2.imread returns that for a file that it cannot read")
        pipeline = self._pipeline
        result = pipeline.fuse(visible_bgr, thermal, time_s, sending=pipeline.health.sending(), always=True)
        if result.failed != self._failed:
            self._failed = result.failed
            for camera, state in result.failed.items():
                log.warning("the %s image is %s, so it adds nothing to the picture", camera, state)
        assert result.fused is not None
        return result.fused
