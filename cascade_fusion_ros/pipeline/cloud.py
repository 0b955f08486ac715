"""The one decision whether the obstacle cloud, `tracks/points`, may be published.

Nav2 takes any cloud for a complete one, and stops the vehicle when none comes. So an empty cloud claims that the road
is free, and one goes out only if we could have placed a person in it.
"""

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.images import Size
from cascade_fusion_ros.base.monitor import Fault, Level, Monitor
from cascade_fusion_ros.cameras.frames import Degradation
from cascade_fusion_ros.rig.rig import Rig

_NO_CAMERA = "no camera that can find people at night is working"
_NO_POSITIONS = "the tracks have no positions in the base frame"


def why_no_cloud(degradation: Degradation, in_base_frame: bool) -> str | None:
    """None if the cloud may be published."""
    if degradation is Degradation.STOP:
        return _NO_CAMERA
    return None if in_base_frame else _NO_POSITIONS


def report_cloud(
    monitor: Monitor, degradation: Degradation, rig: Rig, size: Size | None, *, wanted: bool = False
) -> None:
    """Keep a fault in the monitor while the cloud is withheld. Call it for every frame that is tracked.

    Many rigs have no calibration and use only the detections. So a cloud that has never had positions is a fault only
    if it is `wanted`, which means that it has a subscriber.
    """
    view = rig.view(size) if size else None
    reason = why_no_cloud(degradation, view is not None and view.base_from_camera is not None)
    fault = None
    if reason is None:
        monitor.record("cloud")
    elif wanted or monitor.count("cloud"):
        detail = rig.range_status(size) if reason == _NO_POSITIONS else reason
        fault = Fault(Cause.NO_CLOUD, Level.ERROR, f"tracks/points is withheld: {detail}")
    monitor.set_fault(Cause.NO_CLOUD, fault)
