"""The interface between the pipeline and the code that runs a network on a device."""

from typing import Any, NamedTuple, Protocol

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.registration import Warp


class FusionInput(NamedTuple):
    """One image pair, with the parameters that the CPU has worked out for it."""

    visible: Array  # BGR of 8 or 16 bits
    thermal: Array  # as the camera sent it, but cropped
    white: int  # the value of white in the visible image
    window: Array  # the tone curve of the thermal image
    warp: Warp  # from the thermal image's pixels to the visible image's
    shift: tuple[float, float] = (0.0, 0.0)  # the online correction of the warp


class FusionImages(NamedTuple):
    """The results of fusion: uint8 images of the visible image's size, as arrays or as tensors on the device."""

    fused: Any
    enhanced: Any = None  # the brightened visible image
    thermal: Any = None  # tone-mapped and aligned
    coverage: Array | None = None  # float32 on the host: 1 inside the thermal field of view, and 0 outside


class DetectorInput(NamedTuple):
    """What a detector reads. A two-stream network reads the enhanced and the thermal image, any other the fused."""

    image: Any
    thermal: Any = None
    coverage: Array | None = None


class Runner(Protocol):
    @property
    def description(self) -> str:
        """The device and the runtime."""

    @property
    def problem(self) -> str | None:
        """Why a slower path runs than the one that was asked for."""


class Engine(Runner, Protocol):
    def run(self, job: FusionInput) -> tuple[Array, FusionImages]:
        """The fused image on the host, and all images on the device. Later frames overwrite none of them."""


def on_host(image: Any) -> Any:
    return image.cpu().numpy() if hasattr(image, "cpu") else image
