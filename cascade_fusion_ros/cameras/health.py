"""Telling when one camera has died or frozen.

Time is read off the other camera's stamps. So a paused or slowed bag and a scene that stands still
in both cameras are no faults, and a bag gives the same verdicts offline as live.
"""

import math

import numpy as np

from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Camera, other
from cascade_fusion_ros.cameras.matching import Period
from cascade_fusion_ros.images import Array

_PERIODS = 2.2  # one lost frame is not a failure, and an 8.7 Hz core is still missed within 0.3 s
_START_UP_NS = 1.5 * SECOND


class _Record:
    def __init__(self) -> None:
        self.period = Period()
        self.pixels: Array | None = None
        self.time_ns = 0
        self.silent_ns = 0.0  # how far the other camera ran since this one's last frame
        self.frozen_ns = 0.0  # how long the other's picture moved since this one's last did


def _same(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a[::61].tobytes() == b[::61].tobytes() and np.array_equal(a, b)


class Health:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_ns = timeout_s * SECOND
        self._records = {camera: _Record() for camera in CAMERAS}

    def add(self, camera: Camera, time_ns: int, pixels: Array) -> None:
        own, partner = self._records[camera], self._records[other(camera)]
        # At most one usual period, so that a seek or a gap in both streams counts for little.
        step = min(max(time_ns - own.time_ns, 0), own.period.ns) if own.period.ns < math.inf else 0
        # A slow camera's step began before the partner's last frame, so not all of it counts.
        partner.silent_ns += step if partner.silent_ns else min(step, self._timeout_ns / 2)
        own.silent_ns = 0
        if own.pixels is None or not _same(pixels, own.pixels):
            partner.frozen_ns += step if partner.frozen_ns else min(step, self._timeout_ns / 2)
            own.frozen_ns = 0
        own.period.add(time_ns)
        own.pixels, own.time_ns = pixels, time_ns

    def failure(self, camera: Camera) -> str | None:
        """'silent', 'frozen', or None while the camera works."""
        record = self._records[camera]
        limit = _START_UP_NS if record.period.ns == math.inf else _PERIODS * record.period.ns
        limit = max(limit, self._timeout_ns)
        if record.silent_ns > limit:
            return "silent"
        return "frozen" if record.frozen_ns > limit else None
