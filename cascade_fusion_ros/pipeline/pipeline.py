"""The algorithm: two images in, and the picture and the people out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array, Size, size_of
from cascade_fusion_ros.base.settings import DEFAULT_MODEL, DetectorSettings, PipelineSettings, ThermalSettings, split
from cascade_fusion_ros.cameras.depth import BitDepth
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Camera, States, other
from cascade_fusion_ros.cameras.health import Health
from cascade_fusion_ros.cameras.preparing import checked, in_byte_order, in_range
from cascade_fusion_ros.cameras.tonemap import ToneMapper, fixed_window
from cascade_fusion_ros.inference.cpu import CpuEngine
from cascade_fusion_ros.inference.devices import choose_device
from cascade_fusion_ros.inference.engine import Engine, FusionInput, Pictures, on_host
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.pipeline.perception import Perception
from cascade_fusion_ros.pipeline.result import Result
from cascade_fusion_ros.rig.alignment import Alignment
from cascade_fusion_ros.rig.registration import Calibration, same_shape
from cascade_fusion_ros.rig.state import RigState

_NOMINAL_PERIOD_S = 1 / 30
_AS_IT_IS = np.asarray(fixed_window(ThermalSettings(), np.dtype(np.uint8)))  # the window of 8-bit thermal


class Pipeline:
    """Serves one pair of cameras, from one thread.

    `weights` is a YOLOv5 file, or 'yolov5n' for the downloaded one; without it, the pipeline only fuses. Any other
    parameter of the two nodes can be given by its name, such as `threads=1` or `thermal={"black_hot": True}`.
    """

    def __init__(
        self,
        weights: str | Path | None = None,
        model: str | Path = DEFAULT_MODEL,
        device: str = "auto",
        calibration: str | Path | Calibration | None = None,
        classes: Sequence[str] | None = None,
        score_threshold: float | None = None,
        **parameters: Any,
    ) -> None:
        named = {"weights": weights, "model": model, "device": device, "classes": classes}
        path = None if isinstance(calibration, Calibration) else calibration
        self.settings, detection = split(named | {"score_threshold": score_threshold, "calibration": path} | parameters)
        self.rig = RigState(self.settings, calibration if isinstance(calibration, Calibration) else None)
        self.device = choose_device(self.settings.device)
        self.engine = self._open_engine()
        self.perception = Perception(detection) if weights is not None else None
        self.health = Health(self.settings.faults.timeout_s)
        self._tone_map = ToneMapper(self.settings.thermal)
        self._depth, self._epoch, self._time_s = BitDepth(), 0, 0.0
        self.alignment = Alignment(self.settings.rig.correct_shift)
        self.reset()

    @classmethod
    def from_settings(cls, settings: PipelineSettings, detection: DetectorSettings | None = None) -> "Pipeline":
        pipeline = cls(**{name: getattr(settings, name) for name in PipelineSettings.model_fields})
        pipeline.perception = Perception(detection) if detection else None
        return pipeline

    def process(self, visible: Array | None, thermal: Array | None, time_s: float | None = None) -> Result:
        """BGR of 8 or 16 bits, and thermal of any number type. A camera that sent nothing is None.

        Without `time_s`, frames count as 1/30 s apart, and a picture that is given again does not count as frozen.
        """
        result = self.fuse(visible, thermal, time_s)
        self.detect(result)
        self.check_alignment(result)
        return result

    def fuse(
        self, visible: Array | None, thermal: Array | None, time_s: float | None = None, *,
        sending: States | None = None, enhanced: bool = False, borrow: bool = False, always: bool = False,
    ) -> Result:  # fmt: skip
        """The first step of `process`. A node runs the others later, so that they never hold the picture back.

        `sending` is the verdict of an intake that has shown `health` every frame. A picture that is borrowed is valid
        until the next call. With `always`, there is a picture even if no camera is sound.
        """
        self._time_s = self._time_s + _NOMINAL_PERIOD_S if time_s is None else time_s
        images, notices = self._read(visible, thermal)

        # Leave out a camera that has failed.
        if sending is None and time_s is not None:
            for camera, image in images.items():
                if image is not None:
                    self.health.add(camera, round(time_s * SECOND), round(time_s * SECOND), image)
        states = self.health.judge(images, sending or self.health.sending())
        result = Result(states, self._time_s, notices=notices, epoch=self._epoch, base=self.rig.base)
        if len(result.failed) > (self.settings.faults.policy == "continue") and not always:
            return result
        left_out = list(result.failed)[-1:]  # with no sound camera, the visible image is shown as it is
        visible, thermal = self._with_black(images, left_out)

        # Decide on the host how the pair is to be read.
        result.white = self._depth.white(visible)
        window = _AS_IT_IS if "thermal" in left_out else self._tone_map.window(thermal, self._time_s)
        result.warp, result.view = self.rig.warp(size_of(thermal), size_of(visible)), self.rig.view(size_of(visible))
        job = FusionInput(visible, thermal, result.white, window, result.warp, self.alignment.shift)

        # Tone mapping, warp, cascade and blend are one stage on the device.
        result.fused, result.pictures = self.engine.run(job)
        result.visible = None if "visible" in result.failed else visible
        return result

    def detect(self, result: Result) -> None:
        """Fill in the detections and tracks."""
        if self.perception:
            self.perception.add_to(result)

    def check_alignment(self, result: Result) -> None:
        """A few times a second, see whether the views still line up, and correct the frames to come."""
        if result.warp and result.visible is not None and not result.failed and self.alignment.due(result.time_s):
            visible = in_range(result.visible, result.white)
            self.alignment.add(visible, on_host(result.pictures.thermal), result.warp, result.time_s)

    def reset(self) -> None:
        """Forget the frames seen so far."""
        for part in (self.health, self.alignment, self._depth):
            part.reset()
        self._forms: dict[Camera, tuple[Size, np.dtype[Any]]] = {}
        self.restart()

    def restart(self) -> None:
        """Go on with the same cameras after a jump in time."""
        self._tone_map.reset()
        self._time_s, self._epoch = 0.0, self._epoch + 1

    def change(self, settings: PipelineSettings, rig: RigState) -> None:
        """Go on with other settings for the cameras. The model and its device stay."""
        if settings.thermal != self.settings.thermal:
            self._tone_map = ToneMapper(settings.thermal)
        if settings.rig != self.settings.rig or rig.calibration != self.rig.calibration:
            self.alignment = Alignment(settings.rig.correct_shift)
        self.settings, self.rig, self.health.timeout_ns = settings, rig, settings.faults.timeout_s * SECOND

    def warm_up(self) -> Pictures:
        """Compile and capture now, so that no frame waits for it. This also shows that the models run at all."""
        visible, thermal = (getattr(self.rig.calibration, f"{camera}_size", (640, 480)) for camera in CAMERAS)
        for kind in (np.uint16, np.uint8) if self.device == "cpu" else (np.uint8,):  # a CPU has kernels for each
            bgr, counts = (np.resize(np.arange(251, dtype=kind), x) for x in ((*visible[::-1], 3), thermal[::-1]))
            window = ToneMapper(ThermalSettings()).window(counts, 0)
            job = FusionInput(bgr, counts, 255, window, self.rig.warp(thermal, visible), (1.0, 1.0))
            pictures = self.engine.run(job)[1]
        if self.perception:
            self.perception.detector.find(pictures)
        return pictures

    def _read(self, visible: Array | None, thermal: Array | None) -> tuple[dict[Camera, Array | None], dict[str, str]]:
        settings, notices = self.settings.thermal, {}
        if visible is not None:
            visible = checked("visible", visible, settings)
        if thermal is not None:
            thermal, swapped = in_byte_order(checked("thermal", thermal, settings), settings)
            if swapped:
                remedy = f"set thermal.swap_bytes to {str(not settings.swap_bytes).lower()}"
                notices["byte_order"] = (
                    f"thermal is in the wrong byte order, and is swapped wherever that shows; {remedy}"
                )
        return {"visible": visible, "thermal": thermal}, notices

    def _open_engine(self) -> Engine:
        model = load_model(self.settings.model)
        if self.device == "cpu":
            return CpuEngine(model, self.settings.threads, enhanced=True)
        from cascade_fusion_ros.inference.cuda import TorchEngine

        return TorchEngine(model, self.device, compiled=self.settings.compile)

    def _with_black(self, images: Mapping[Camera, Array | None], left_out: Sequence[Camera]) -> list[Array]:
        """The networks know a failed camera as a black one.

        It keeps the form that it had, so that consumers' pixels keep their meaning and a device keeps its graph.
        """
        pair = {camera: image for camera, image in images.items() if image is not None}
        self._forms |= {camera: (size_of(image), image.dtype) for camera, image in pair.items()}
        for camera in left_out:
            if camera not in pair:
                fitting = getattr(self.rig.calibration, f"{camera}_size", None) or size_of(pair[other(camera)])
                size, dtype = self._forms.get(camera, (fitting, np.dtype(np.uint8)))
                self._forms[camera] = size if same_shape(size, fitting) else fitting, dtype
            (width, height), dtype = self._forms[camera]
            pair[camera] = np.zeros((height, width, 3) if camera == "visible" else (height, width), dtype)
        return [pair[camera] for camera in CAMERAS]
