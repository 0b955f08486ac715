"""The second stage: tone mapping, alignment and the fusion networks, from a capture to the fused image."""

from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from cascade_fusion_ros.base.images import Array, Size, resize, size_of
from cascade_fusion_ros.base.settings import FusionSettings, ThermalSettings
from cascade_fusion_ros.cameras.capture import Capture, ImageFormat
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, Degradation, other_camera
from cascade_fusion_ros.cameras.preprocessing import visible_to_uint8
from cascade_fusion_ros.cameras.tone_mapping import ToneMapper, fixed_window
from cascade_fusion_ros.inference.cpu import CpuEngine
from cascade_fusion_ros.inference.devices import choose_device, cuda_fallback_reason
from cascade_fusion_ros.inference.engine import Engine, FusionImages, FusionInput, on_host
from cascade_fusion_ros.networks.model_file import load_model
from cascade_fusion_ros.rig.alignment import Alignment
from cascade_fusion_ros.rig.camera import same_shape
from cascade_fusion_ros.rig.registration import Warp
from cascade_fusion_ros.rig.rig import Rig
from cascade_fusion_ros.tracking.camera_motion import CameraMotion

_IDENTITY_WINDOW = np.asarray(fixed_window(ThermalSettings(), np.dtype(np.uint8)))  # of 8-bit thermal
_DEFAULT_SIZE = (640, 480)  # for warming up, where the rig does not tell
_CACHED_WARPS = 4
_MIN_MOTION_PX = 1.0  # less is within the noise of its measurement, and would make a still image shimmer


@dataclass(frozen=True)
class Fused:
    """The second stage's result. When no camera may be used, `fused` is None."""

    capture: Capture
    rig: Rig
    fused: Array | None = None  # BGR uint8 at the visible size
    images: FusionImages = field(default=FusionImages(None), repr=False)  # what a detector reads, on its device
    warp: Warp | None = field(default=None, repr=False)
    motion_px: tuple[float, float] = (0.0, 0.0)  # of a held frame: how far the view has moved since the last pair

    @property
    def has_output(self) -> bool:
        """Whether later stages have anything to do. During the grace period, tracks go on without an image."""
        return self.fused is not None or self.capture.degradation is Degradation.GRACE

    @property
    def visible(self) -> Array | None:
        """In 8 bits, if it was used."""
        images = self.capture.images
        return visible_to_uint8(images["visible"], self.capture.white) if "visible" in images else None

    @property
    def thermal(self) -> Array | None:
        """Tone-mapped and aligned, and black outside its view, if it was used."""
        if "thermal" not in self.capture.images:
            return None
        thermal, coverage = on_host(self.images.thermal), self.images.coverage
        return thermal if coverage is None else thermal * (coverage > 0)

    @property
    def enhanced(self) -> Array | None:
        """The brightened visible image, if the visible camera was used."""
        return on_host(self.images.enhanced) if "visible" in self.capture.images else None

    @property
    def blocked(self) -> Array | None:
        """A mask on the fused image's pixels, of what a partly blocked camera does not see."""
        if self.fused is None or not self.capture.blocked:
            return None
        mask = np.zeros(self.fused.shape[:2], np.uint8)
        for camera, own in self.capture.blocked.items():
            levels = 255 * (own > 0).astype(np.uint8)
            if camera == "thermal" and self.warp:
                levels = self.warp.warp_mask(resize(levels, self.warp.thermal_size))
            mask[resize(levels, size_of(mask)) > 127] = 255
        return mask


def bypass_fusion(capture: Capture, rig: Rig) -> Fused:
    """The second stage of a detector whose input is a finished image, which it takes for a visible camera's."""
    if "visible" not in capture.images:
        return Fused(capture, rig)
    image = visible_to_uint8(capture.images["visible"], capture.white)
    return Fused(capture, rig, image, FusionImages(image))


def _open_engine(settings: FusionSettings, device: str) -> Engine:
    model = load_model(settings.model)
    if device == "cpu":
        return CpuEngine(model, settings.threads)
    from cascade_fusion_ros.inference.cuda import TorchEngine

    return TorchEngine(model, device, compiled=settings.compile)


class FusionStage:
    """Serves one rig, from one thread."""

    def __init__(self, settings: FusionSettings) -> None:
        self._settings, self.device = settings, choose_device(settings.device)
        self.engine = _open_engine(settings, self.device)
        self.alignment = Alignment(settings.rig.correct_shift)
        self._tone_mapper, self._epoch = ToneMapper(settings.thermal), 0
        self._motion_from_pair = CameraMotion()  # it holds the last pair's visible image, with sync.hold_thermal
        self._warp = lru_cache(_CACHED_WARPS)(Warp)

    @property
    def problem(self) -> str | None:
        """Why a slower path runs than the one that was asked for."""
        return self.engine.problem or cuda_fallback_reason(self._settings.device)

    def fuse(self, capture: Capture, rig: Rig) -> Fused:
        if not capture.images:
            return Fused(capture, rig)
        if capture.epoch != self._epoch:
            self._epoch = capture.epoch
            self._tone_mapper.reset()
        visible, thermal = (_image_or_black(camera, capture, rig) for camera in CAMERAS)
        window = self._tone_mapper.window(thermal, capture.time_s) if "thermal" in capture.images else _IDENTITY_WINDOW
        warp = self._warp(rig.calibration, size_of(thermal), size_of(visible))
        shift, motion_px = self.alignment.shift, (0.0, 0.0)
        if capture.held and len(capture.images) == len(CAMERAS):
            motion_px = self._motion_since_pair(visible, capture.white)
            # What the thermal image showed at the view's centre is now to be drawn this much further on.
            centre = np.divide(warp.size, 2)
            now, then = warp.to_thermal(np.array([centre - motion_px, centre]))
            shift = shift[0] + float(now[0] - then[0]), shift[1] + float(now[1] - then[1])
        elif self._settings.sync.hold_thermal and not capture.held:
            self._motion_from_pair = CameraMotion()
            self._motion_from_pair.shift(visible_to_uint8(visible, capture.white))
        # Tone mapping, warp, cascade and blend are one step on the device.
        fused, images = self.engine.run(FusionInput(visible, thermal, capture.white, window, warp, shift))
        return Fused(capture, rig, fused, images, warp, motion_px)

    def _motion_since_pair(self, visible: Array, white: int) -> tuple[float, float]:
        shift = copy(self._motion_from_pair).shift(visible_to_uint8(visible, white))
        if shift is None or np.hypot(*shift) < _MIN_MOTION_PX:
            return 0.0, 0.0
        return float(shift[0]), float(shift[1])

    def check_alignment(self, fused: Fused) -> None:
        """A few times a second, see whether the views still line up, and correct the frames to come.

        It is a step of its own, so that no image waits for it.
        """
        capture = fused.capture
        is_pair = len(capture.images) == len(CAMERAS) and not capture.held
        if is_pair and not capture.blocked and self.alignment.due(capture.time_s):
            visible = fused.visible
            assert fused.warp
            assert visible is not None
            self.alignment.add(visible, on_host(fused.images.thermal), fused.warp, capture.time_s)

    def change(self, settings: FusionSettings) -> None:
        """Go on with other settings for the cameras. The model and its device stay."""
        if settings.thermal != self._settings.thermal:
            self._tone_mapper = ToneMapper(settings.thermal)
        if settings.rig != self._settings.rig:
            self.alignment = Alignment(settings.rig.correct_shift)
        self._settings = settings

    def warm_up(self, rig: Rig) -> FusionImages:
        """Compile now, so that no frame waits for it. This also shows that the model runs at all."""
        visible, thermal = expected_sizes(rig)
        warp = self._warp(rig.calibration, thermal, visible)
        for kind in (np.uint16, np.uint8):
            bgr, counts = (np.resize(np.arange(251, dtype=kind), x) for x in ((*visible[::-1], 3), thermal[::-1]))
            window = ToneMapper(ThermalSettings()).window(counts, 0)
            _, images = self.engine.run(FusionInput(bgr, counts, 255, window, warp, (1.0, 1.0)))
        return images


def expected_sizes(rig: Rig) -> tuple[Size, Size]:
    """Of the visible and the thermal image, before any has come."""
    if rig.calibration:
        return rig.calibration.visible_size, rig.calibration.thermal_size
    size = rig.camera.size if rig.camera else _DEFAULT_SIZE
    return size, size


def _image_or_black(camera: Camera, capture: Capture, rig: Rig) -> Array:
    """The networks know a failed or absent camera as a black one.

    It keeps the format that it had, so that consumers' pixels keep their meaning and a device keeps its graph.
    """
    if camera in capture.images:
        return capture.images[camera]
    fitting: Size = size_of(capture.images[other_camera(camera)])
    if rig.calibration:
        fitting = getattr(rig.calibration, f"{camera}_size")
    size, dtype = capture.formats.get(camera, ImageFormat(fitting, np.dtype(np.uint8)))
    width, height = size if same_shape(size, fitting) else fitting
    return np.zeros((height, width, 3) if camera == "visible" else (height, width), dtype)
