"""What the pipeline makes of one frame set."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.frames import Degradation, States
from cascade_fusion_ros.pipeline.cloud import why_no_cloud
from cascade_fusion_ros.pipeline.drawing import operator_view
from cascade_fusion_ros.pipeline.fusion import Fused
from cascade_fusion_ros.tracking.track import Track


@dataclass(frozen=True)
class Result(Fused):
    """Where the detector has not run, `detections` is None, since an empty list would claim that nobody is there."""

    detections: list[Box] | None = None  # best first
    tracks: list[Track] | None = None
    in_base_frame: bool = False  # the tracks' positions are known in the base frame
    vehicle_width_m: float = 0.0  # of the corridor that their times to collision are for
    curvature: float = 0.0  # of that corridor, in 1/m and positive to the left

    @classmethod
    def of(cls, fused: Fused, **found: Any) -> "Result":
        return cls(fused.capture, fused.rig, fused.fused, fused.images, fused.warp, fused.motion_px, **found)

    @property
    def cameras(self) -> States:
        """For each camera of the rig: "ok", or how it has failed."""
        return self.capture.states

    @property
    def notices(self) -> Mapping[str, str]:
        return self.capture.notices

    @property
    def for_display(self) -> bool:
        """Whether its images are to be published."""
        return self.fused is not None and not self.capture.already_shown

    @property
    def for_planner(self) -> bool:
        """Whether its detections and tracks are to be published."""
        return self.tracks is not None and not self.capture.held

    @property
    def cloud_withheld(self) -> str | None:
        """Why a planner must not take these tracks for all the people that there are. None if it may."""
        return why_no_cloud(self.capture.degradation, self.in_base_frame)

    def drawn(self) -> Array:
        """The operator's view: the fused image with its people, the edge of the thermal view, and any failure."""
        if self.fused is None:
            raise InputError(f"there is no image to draw on: {self.capture.failures}")
        failed = {str(camera): state for camera, state in self.capture.failed.items()}
        coverage, in_grace = self.images.coverage, self.capture.degradation is Degradation.GRACE
        return operator_view(
            self.fused, self.detections, self.tracks, coverage, failed, blocked=self.blocked, in_grace=in_grace
        )

    def inputs(self) -> dict[str, Array | None]:
        """What each camera of the rig gave, in 8 bits."""
        return {camera: getattr(self, camera) for camera in self.cameras}
