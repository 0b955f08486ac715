"""Finding the gaps in a recording, during which no camera sent a frame.

A replay's clock advances only when a frame arrives, so the pipeline's own health checks cannot see these gaps.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median

from cascade_fusion_ros.base.causes import Cause
from cascade_fusion_ros.base.monitor import Fault, Level
from cascade_fusion_ros.base.settings import FaultSettings
from cascade_fusion_ros.cameras.frames import Camera

_MIN_GAP_PERIODS = 2.2  # of the faster camera, so that one lost frame of a slow camera is not a gap


class GapFinder:
    """Judges the pauses at the end, when the cameras' usual periods are known."""

    def __init__(self, settings: FaultSettings) -> None:
        self._settings = settings
        self._last_s: dict[Camera, float] = {}
        self._intervals_ms: defaultdict[Camera, Counter[int]] = defaultdict(Counter)
        self._pauses: list[tuple[float, float]] = []

    def add(self, camera: Camera, time_s: float) -> None:
        previous_s = max(self._last_s.values(), default=time_s)
        if time_s - previous_s > self._settings.timeout_s:
            self._pauses.append((previous_s, time_s))
        if camera in self._last_s:
            self._intervals_ms[camera][round(1000 * (time_s - self._last_s[camera]))] += 1
        self._last_s[camera] = time_s

    def faults(self) -> Iterator[tuple[Fault, float, float]]:
        """Each gap with its start and end. It is an error if it outlasts the grace period, as on the vehicle."""
        period_s = min((median(x.elements()) / 1000 for x in self._intervals_ms.values()), default=0)
        for start_s, end_s in self._pauses:
            if (gap_s := end_s - start_s) > _MIN_GAP_PERIODS * period_s:
                level = Level.ERROR if gap_s - period_s > self._settings.grace_s else Level.WARN
                yield Fault(Cause.GAP, level, f"no frames from any camera for {gap_s:.1f} s"), start_s, end_s
