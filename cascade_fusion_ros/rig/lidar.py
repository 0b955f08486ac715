"""Point clouds from a lidar or a depth camera, brought into the base frame at an image's stamp."""

import threading
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.rig.source import RigSource
from cascade_fusion_ros.rig.transforms import frame_name

_KEPT_SCANS = 16  # half a second of a depth camera, which covers the detector's latency
_MAX_SKEW_S = 0.25  # between a scan and an image: a walker leaves the middle of their box in that time
_MAX_SKEW_WITHOUT_ODOMETRY_S = 0.15  # the vehicle's own travel then stays in the range as an error
_WARN_AFTER_S = 1.0  # of images without a usable scan


def checked_points(points: ArrayLike | None) -> Array | None:
    """A user's point cloud as an N x 3 array. Rows with NaN may stay, since they fall into no box."""
    if points is None:
        return None
    try:
        array = np.asarray(points)
    except ValueError as error:
        raise InputError("points must be an N x 3 array of numbers") from error
    if array.dtype.kind not in "fiu":
        raise InputError(f"points must be an N x 3 array of numbers, and not of type {array.dtype}")
    if array.shape != (0,) and (array.ndim != 2 or array.shape[1] != 3):
        raise InputError(f"points must be an N x 3 array of x, y and z in metres, and not of shape {array.shape}")
    return array.reshape(-1, 3)


class _Scan(NamedTuple):
    points: Array  # N x 3, in `frame`
    stamp_ns: int
    frame: str


class LidarBuffer:
    """Keeps the latest scans of one sensor. One thread may add scans while another asks for points.

    Faults are judged by the images' stamps and not by the wall clock, so a bag gives the same ones as a live run.
    `topic` names the sensor in messages. Unless it is `expected`, a sensor that never sends a scan is no fault.
    """

    def __init__(self, topic: str = "points", *, expected: bool = False) -> None:
        self.topic, self._expected = topic, expected
        self.scans = 0  # how many were added
        self._lock = threading.Lock()
        self._recent: deque[_Scan] = deque(maxlen=_KEPT_SCANS)
        self._fault: Fault | None = None
        self._last_image_ns: int | None = None
        self._unserved_s = 0.0  # for how long images have gone without points
        self._scans_at_last_image, self._idle_s = 0, 0.0  # for how long no scan has arrived

    def add(self, points: Array, stamp_ns: int, frame_id: str) -> None:
        """Take an N x 3 scan in the sensor's frame. Scans may arrive in any order."""
        with self._lock:
            self._recent.append(_Scan(points, stamp_ns, frame_name(frame_id)))
            self.scans += 1

    def points_at(self, source: RigSource, stamp_ns: int) -> Array | None:
        """The scan nearest in time, in the base frame as it stood at this stamp, or None. It never waits."""
        with self._lock:
            scan = min(self._recent, key=lambda x: abs(x.stamp_ns - stamp_ns), default=None)
            elapsed_s = 0.0 if self._last_image_ns is None else max(stamp_ns - self._last_image_ns, 0) / SECOND
            self._idle_s = self._idle_s + elapsed_s if self.scans == self._scans_at_last_image else 0.0
            self._last_image_ns, self._scans_at_last_image = stamp_ns, self.scans
        result = self._transformed(scan, source, stamp_ns)
        if isinstance(result, Fault):
            self._unserved_s += elapsed_s if self._expected or scan else 0.0
            self._fault = result if self._unserved_s > _WARN_AFTER_S else None
            return None
        self._unserved_s, self._fault = 0.0, None
        return result

    def faults(self) -> list[Fault]:
        """Why the latest images had no points, once that has lasted. Ranges go on from the camera, so it warns."""
        fault = self._fault
        return [fault] if fault else []

    def _transformed(self, scan: _Scan | None, source: RigSource, stamp_ns: int) -> Array | Fault:
        if scan is None:
            return self._warning(Cause.SILENT, "has sent no scan; check its driver and the remap of points")
        skew_s = (scan.stamp_ns - stamp_ns) / SECOND
        if abs(skew_s) > _MAX_SKEW_S and self._idle_s > _WARN_AFTER_S / 2:
            return self._warning(Cause.SILENT, f"has sent no scan for {self._idle_s:.0f} s; check its driver")
        try:
            base_from_sensor = source.base_from(scan.frame, scan.stamp_ns)
        except InputError as error:
            return self._warning(Cause.NO_TRANSFORM, f"cannot be used: {error}")
        motion = source.ego_motion(scan.stamp_ns, stamp_ns)
        if abs(skew_s) > (_MAX_SKEW_WITHOUT_ODOMETRY_S if motion is None else _MAX_SKEW_S):
            side = "ahead of" if skew_s > 0 else "behind"
            return self._warning(
                Cause.CLOCK_OFFSET, f"has stamps {abs(skew_s):.2f} s {side} the images'; check its clock"
            )
        pose = (base_from_sensor if motion is None else motion @ base_from_sensor).astype(np.float32)
        # With one row for each axis, the product and the sum run along contiguous memory.
        points = pose[:3, :3] @ scan.points.T
        points += pose[:3, 3:]
        return points.T

    def _warning(self, cause: Cause, what: str) -> Fault:
        return Fault(cause, Level.WARN, f"the lidar {self.topic} {what}; ranges come from the camera alone", "lidar")
