"""What the pipeline makes of one pair."""

from dataclasses import dataclass, field

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.frames import OK, Camera, States
from cascade_fusion_ros.cameras.preparing import in_range
from cascade_fusion_ros.inference.engine import Pictures, on_host
from cascade_fusion_ros.pipeline.drawing import operator_view
from cascade_fusion_ros.rig.registration import Warp
from cascade_fusion_ros.rig.state import Base
from cascade_fusion_ros.rig.view import View
from cascade_fusion_ros.tracking.tracks import Track


@dataclass
class Result:
    """When no camera may be used, there is no picture and there are no detections: "nobody" would be a claim."""

    cameras: States  # "ok", or how the camera has failed
    time_s: float
    fused: Array | None = None  # BGR uint8 at the visible size
    detections: list[Box] | None = None  # best first; None without a detector
    tracks: list[Track] | None = None
    notices: dict[str, str] = field(default_factory=dict)  # what was mended in the images, by a short name
    epoch: int = 0  # how often the pipeline had been restarted
    view: View | None = None  # the visible camera and its pose, where they are known
    base: Base = field(default=Base())
    visible: Array | None = None  # as it came, if it was used
    white: int = 255  # in `visible`
    warp: Warp | None = field(default=None, repr=False)
    pictures: Pictures = field(default=Pictures(None), repr=False)

    @property
    def failed(self) -> dict[Camera, str]:
        return {camera: state for camera, state in self.cameras.items() if state != OK}

    @property
    def placed_tracks(self) -> list[Track] | None:
        """The tracks, if their positions are in the vehicle's frame. Otherwise they would claim a free road."""
        return self.tracks if self.view and self.view.base_from_camera is not None else None

    @property
    def coverage(self) -> Array | None:
        """float32: thermal's share in each pixel. None where it covers all."""
        return self.pictures.coverage

    @property
    def enhanced(self) -> Array | None:
        """The brightened visible image, if it was asked for."""
        return None if "visible" in self.failed else on_host(self.pictures.enhanced)

    @property
    def thermal(self) -> Array | None:
        """Tone-mapped and aligned, and black outside its view."""
        if "thermal" in self.failed or (thermal := on_host(self.pictures.thermal)) is None:
            return None
        return thermal if self.coverage is None else thermal * (self.coverage > 0)

    def drawn(self) -> Array:
        """The operator's view: the picture with its people, the edge of the thermal view, and any failure."""
        assert self.fused is not None
        failed = {str(camera): state for camera, state in self.failed.items()}
        return operator_view(self.fused, self.detections, self.tracks, self.coverage, failed)

    def inputs(self) -> dict[str, Array | None]:
        """What each camera gave, in 8 bits."""
        return {
            "visible": None if self.visible is None else in_range(self.visible, self.white),
            "thermal": self.thermal,
        }
