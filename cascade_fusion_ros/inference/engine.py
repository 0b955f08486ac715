"""What the pipeline asks of a device, and what it gets back."""

from typing import Any, NamedTuple, Protocol

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.registration import Warp

NOT_FINITE = "the model returned NaN or infinity; check its weights"


class FusionInput(NamedTuple):
    """One pair, with all that the host has decided about it."""

    visible: Array  # BGR of 8 or 16 bits
    thermal: Array  # as the camera sent it, but cropped
    white: int  # the visible image's
    window: Array  # for tone mapping
    warp: Warp
    shift: tuple[float, float] = (0.0, 0.0)


class FusionImages(NamedTuple):
    """uint8 on the visible image's pixels, as arrays or as tensors that stay on the device."""

    fused: Any
    enhanced: Any = None
    thermal: Any = None
    coverage: Array | None = None  # float32, and always on the host


class DetectorInput(NamedTuple):
    """What a detector reads. With an adapter, that is the enhanced image and thermal where there is any."""

    image: Any
    thermal: Any = None
    coverage: Array | None = None


class Runner(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def problem(self) -> str | None:
        """Why a slower path runs than the one that was asked for."""


class Engine(Runner, Protocol):
    def run(self, job: FusionInput) -> tuple[Array, FusionImages]:
        """The fused image on the host, and the pictures for later steps. All are the caller's own."""


def on_host(image: Any) -> Any:
    return image.cpu().numpy() if hasattr(image, "cpu") else image
