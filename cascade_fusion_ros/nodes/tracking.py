"""What detector_node and tracker_node share: the lidar, an upstream fusion node's status, and the track topics."""

import time
from collections.abc import Collection, Sequence

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.images import Array, Size
from cascade_fusion_ros.base.monitor import Fault
from cascade_fusion_ros.cameras.frames import SECOND, Degradation, Header
from cascade_fusion_ros.messages.outputs import Output, TrackReport
from cascade_fusion_ros.messages.wire import CameraStatus
from cascade_fusion_ros.nodes.rig_inputs import RigInputs, lidar_input, upstream_inputs
from cascade_fusion_ros.nodes.stage import StageNode
from cascade_fusion_ros.pipeline.cloud import report_cloud, why_no_cloud
from cascade_fusion_ros.pipeline.faults import MonitoredParts
from cascade_fusion_ros.pipeline.perception import TrackingStage
from cascade_fusion_ros.rig.rig import Rig


class TrackingNode(StageNode):
    """A subclass sets `tracking` by the end of `load`."""

    tracking: TrackingStage

    def __init__(self, kind: str, read_only: Collection[str], published: Sequence[Output]) -> None:
        super().__init__(kind, read_only, published)
        self.epoch = 0  # of the latest frame that was tracked
        self.upstream = CameraStatus(0, {})  # the latest from a fusion node in another process

    def start(self) -> None:
        self.tracking.reset()
        self._lidar, self._lidar_input = lidar_input(self, self.monitor)
        self.optional_inputs.append(self._lidar_input)

    def subscribe_to_rig(self, info_topic: str) -> None:
        """For a node that has no fusion node in its process."""
        self.upstream = CameraStatus(0, {})
        self._rig_inputs = RigInputs(self, self.monitor, self.rig_source, {"visible": info_topic})
        self.optional_inputs.append(self._rig_inputs)
        self.optional_inputs += upstream_inputs(
            self, self.monitor, self.rig_source, info_topic, self.on_upstream_status
        )

    def on_upstream_status(self, status: CameraStatus) -> None:
        self.upstream = status
        if not status.has_image:  # a bare header in the slot asks the worker for `predict`
            self.slot.put([Header(status.stamp_ns, "", time.monotonic_ns())])

    def record_stamp_age(self, header: Header) -> None:
        self.monitor.record("stamp_age", (self.get_clock().now().nanoseconds - header.stamp_ns) / SECOND)

    def lidar_points(self, header: Header) -> Array | None:
        return self._lidar.points_at(self.rig_source, header.stamp_ns)

    def report_cloud(self, degradation: Degradation, rig: Rig) -> None:
        report_cloud(self.monitor, degradation, rig, self.tracking.size, wanted=self.has_subscriber("tracks/points"))

    def track(
        self,
        header: Header,
        time_s: float,
        rig: Rig,
        boxes: Sequence[Box] | None,
        size: Size | None,
        withheld: str | None = None,
    ) -> None:
        """Track boxes that come without their image, and publish the tracks. `withheld` is a reason for no cloud."""
        degradation, points = self.upstream.degradation, self.lidar_points(header)
        impaired = degradation is Degradation.GRACE
        with self.stage_lock:
            output = self.tracking.update(boxes, time_s, rig, size, epoch=self.epoch, points=points, impaired=impaired)
        if output.in_base_frame:
            corridor, withheld = (output.vehicle_width_m, output.curvature), withheld or why_no_cloud(degradation, True)
            self.publish(TrackReport(output.tracks, header.stamp_ns, rig.base.frame, *corridor, withheld), header)
        self.report_cloud(degradation, rig)

    def predict(self, header: Header) -> None:
        """Publish predicted tracks, for a stamp in the grace period at which the fusion node has no image."""
        self.track(header, header.stamp_ns / SECOND, self.rig_source.at(header.stamp_ns), None, None)

    def camera_info_remap(self) -> str | None:
        return None if self.rig_source.latest.camera else self._rig_inputs.suggested_remap()

    def rig_status(self) -> str:
        lidar_remap = self._lidar_input.suggested_remap()
        no_lidar = lidar_remap and f"to measure ranges with a lidar, {lidar_remap}"
        parts = self.rig_source.latest.range_status(self.tracking.size), self.camera_info_remap(), no_lidar
        return "; ".join(filter(None, parts))

    def monitored_parts(self) -> MonitoredParts:
        return super().monitored_parts()._replace(tracking=self.tracking, lidar=self._lidar)

    def faults(self) -> list[Fault]:
        return [self._with_likely_topics(fault) for fault in super().faults()]

    def _with_likely_topics(self, fault: Fault) -> Fault:
        """The stages know that an input is missing, and only the node knows which topics exist."""
        hint = None
        if fault.cause in (Cause.NO_METRES, Cause.NO_CLOUD):
            hint = self.camera_info_remap()
        elif (fault.cause, fault.subject) == (Cause.SILENT, "lidar"):
            hint = self._lidar_input.suggested_remap()
        return fault._replace(message=f"{fault.message}; {hint}") if hint else fault

    def diagnostic_values(self) -> dict[str, object]:
        return super().diagnostic_values() | {"lidar_rate_hz": self.monitor.rate_hz("lidar")}
