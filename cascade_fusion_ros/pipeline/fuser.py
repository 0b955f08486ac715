"""Fusion alone, for callers that always need an image: two images in, one out."""

import logging
from dataclasses import replace
from pathlib import Path

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import Monitor
from cascade_fusion_ros.base.settings import DEFAULT_MODEL, FaultSettings, FusionSettings, SyncSettings, ThermalSettings
from cascade_fusion_ros.cameras.capture import CaptureStage
from cascade_fusion_ros.cameras.frames import CAMERAS, FrameSet, States
from cascade_fusion_ros.pipeline.fusion import Fused, FusionStage
from cascade_fusion_ros.pipeline.pipeline import from_keywords
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.rig.source import RigSource

log = logging.getLogger(__name__)


class StillFuser:
    """The first two stages for still images. No camera counts as frozen or blocked, and no image is held."""

    def __init__(self, settings: FusionSettings, rig: Rig) -> None:
        settings = settings.model_copy(update={"faults": FaultSettings(detect_blocked=False), "sync": SyncSettings()})
        self.cameras = CaptureStage(settings, {camera: camera for camera in CAMERAS}, Monitor())
        self.fusion, self.rig = FusionStage(settings), rig

    def fuse(self, visible: Array | None, thermal: Array | None, time_s: float | None = None) -> Fused:
        """If neither image shows a scene, the first is used as it is. The time only paces the tone mapping."""
        frames = FrameSet.of_arrays(visible, thermal, time_s)
        capture = self.cameras.process(frames._replace(time_s=None))
        assert capture  # a set without a time is never late
        images = capture.images or dict(list(capture.received.items())[:1])
        time_s = capture.time_s if frames.time_s is None else frames.time_s
        return self.fusion.fuse(replace(capture, images=images, time_s=time_s), self.rig)


class Fuser:
    """Fuses one pair of camera streams, from one thread. It always gives an image, and logs what it leaves out.

    `model` is 'drive', 'paper' or a file. `device` is 'auto', 'cpu', 'cuda' or 'cuda:N'. `calibration` is a file from
    `cascade-fusion calibrate`. With `live`, it warms up at once, so that no frame waits for a compiler.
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
        loaded, path = (calibration, None) if isinstance(calibration, Calibration) else (None, calibration)
        parameters = from_keywords(
            {"model": model, "device": device, "calibration": path, "thermal": thermal, "threads": threads}
        )
        self._stills = StillFuser(parameters.fusion, RigSource(parameters, loaded).latest)
        self._failed: States = {}
        self.device = self._stills.fusion.device
        if live:
            self.warm_up()

    def fuse(self, visible_bgr: Array, thermal: Array, time_s: float | None = None) -> Array:
        """BGR uint8 at the visible size. Without `time_s`, frames count as 1/30 s apart."""
        if visible_bgr is None or thermal is None:
            raise InputError("fuse() got None for an image; cv2.imread returns that for a file that it cannot read")
        result = self._stills.fuse(visible_bgr, thermal, time_s)
        if result.capture.failed != self._failed:
            self._failed = result.capture.failed
            for camera, state in self._failed.items():
                log.warning("the %s image is %s, so it adds nothing to the fused image", camera, state)
        assert result.fused is not None
        return result.fused

    def reset(self) -> None:
        """Forget the frames seen so far."""
        self._stills.cameras.reset()

    def warm_up(self) -> None:
        """Compile now, so that no frame waits for it."""
        self._stills.fusion.warm_up(self._stills.rig)
