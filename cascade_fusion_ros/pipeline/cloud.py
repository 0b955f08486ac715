"""The one decision whether the obstacle cloud, `tracks/points`, may be published.

Nav2 takes any cloud for a complete one, and stops the vehicle when none comes. So an empty cloud claims that the road
is free, and one goes out only if we could have placed a person in it.
"""

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.images import Size
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor
from cascade_fusion_ros.cameras.frames import Degradation
from cascade_fusion_ros.rig.rig import Rig

_CAMERA_FAILED = "a camera that it needs has failed"
_NO_POSITIONS = "the tracks have no positions in the base frame"
WITHOUT_THERMAL = {
    Degradation.GRACE: "tracks/points goes on from predictions, for up to faults.grace_s",
    Degradation.CONTINUE: "tracks/points goes on from the visible camera alone (faults.without_thermal)",
}


def why_no_cloud(degradation: Degradation, in_base_frame: bool) -> str | None:
    """None if the cloud may be published."""
    if degradation is Degradation.STOP:
        return _CAMERA_FAILED
    return None if in_base_frame else _NO_POSITIONS


def report_cloud(
    monitor: Monitor, degradation: Degradation, rig: Rig, size: Size | None, *, wanted: bool = False
) -> None:
    """For each frame of a node that tracks: keep a fault in its monitor while the cloud is withheld or degraded.

    Many rigs have no calibration, and use only the detections. That is a fault only if the cloud is `wanted`, which
    means that it has a subscriber. A rig that loses its calibration has a fault of its own.
    """
    view = rig.view(size) if size else None
    reason, fault = why_no_cloud(degradation, view is not None and view.base_from_camera is not None), None
    if reason == _CAMERA_FAILED:
        fault = Fault(Cause.NO_CLOUD, Level.ERROR, f"tracks/points is withheld: {reason}")
    elif reason and wanted and not rig.range_fault(size):
        fault = Fault(Cause.NO_CLOUD, Level.ERROR, f"tracks/points is withheld: {rig.range_status(size)}")
    elif degradation in WITHOUT_THERMAL:
        fault = Fault(Cause.WITHOUT_THERMAL, Level.WARN, f"there is no thermal image; {WITHOUT_THERMAL[degradation]}")
    monitor.set_fault("cloud", fault)
