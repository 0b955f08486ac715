"""What the pipeline makes of one pair."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.frames import States
from cascade_fusion_ros.pipeline.drawing import operator_view
from cascade_fusion_ros.pipeline.fusion import Fused
from cascade_fusion_ros.tracking.track import Track


@dataclass(frozen=True)
class Result(Fused):
    """Without a picture there are no detections, since "nobody" would be a claim."""

    detections: list[Box] | None = None  # best first; None without a detector
    tracks: list[Track] | None = None
    placed: bool = False  # the tracks' positions are in the base frame; if not, none would claim a free road
    vehicle_width_m: float = 0.0  # of the corridor that their times to collision are for
    curvature: float = 0.0  # of that corridor, in 1/m and positive to the left

    @classmethod
    def of(cls, fused: Fused, **found: Any) -> "Result":
        return cls(fused.capture, fused.rig, fused.fused, fused.pictures, fused.warp, **found)

    @property
    def cameras(self) -> States:
        """For each camera of the rig: "ok", or how it has failed."""
        return self.capture.states

    @property
    def notices(self) -> Mapping[str, str]:
        return self.capture.notices

    def drawn(self) -> Array:
        """The operator's view: the picture with its people, the edge of the thermal view, and any failure."""
        if self.fused is None:
            raise InputError(f"there is no picture to draw on: {self.capture.failures}")
        failed = {str(camera): state for camera, state in self.capture.failed.items()}
        coverage = self.pictures.coverage
        return operator_view(self.fused, self.detections, self.tracks, coverage, failed, blocked=self.blocked)

    def inputs(self) -> dict[str, Array | None]:
        """What each camera of the rig gave, in 8 bits."""
        return {camera: getattr(self, camera) for camera in self.cameras}
