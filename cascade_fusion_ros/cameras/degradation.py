"""What happens when a camera fails: which cameras the output goes on from, and how far the degradation has gone.

A thermal core closes its shutter every few minutes, and links drop out. Such an outage is bridged for `faults.grace_s`.
The state is the time of the last good thermal image, in seconds on the frames' clock.
"""

import math

from cascade_fusion_ros.base.settings import FaultSettings
from cascade_fusion_ros.cameras.frames import OK, Camera, Degradation, States
from cascade_fusion_ros.cameras.health import Health


class FailurePolicy:
    """One thread calls `thermal_worked`, and any thread may ask."""

    def __init__(self, settings: FaultSettings, health: Health) -> None:
        self.settings, self._health = settings, health
        self.reset()

    def reset(self) -> None:
        """A camera that has never worked has no grace period."""
        self._worked_s, self._period_s = -math.inf, 0.0

    def thermal_worked(self, time_s: float, period_s: float) -> None:
        self._worked_s, self._period_s = time_s, period_s if period_s < math.inf else 0.0

    def in_grace(self, states: States, time_s: float) -> bool:
        if states.get("thermal", OK) == OK or not self.settings.grace_s:
            return False
        # Health knows when a freeze began, before it showed. The outage starts when the next image was due.
        since_good_s = max(time_s - self._worked_s, self._health.outage_s("thermal"))
        return since_good_s - self._period_s <= self.settings.grace_s

    def usable(self, states: States, time_s: float) -> list[Camera]:
        """The cameras that the output goes on from."""
        healthy = [camera for camera, state in states.items() if state == OK]
        goes_on = len(healthy) == len(states) or self.settings.policy == "continue" or self.in_grace(states, time_s)
        return healthy if goes_on else []

    def degradation(self, states: States, time_s: float) -> Degradation:
        if self.in_grace(states, time_s):
            return Degradation.GRACE
        if not self.usable(states, time_s):
            return Degradation.STOP
        if states.get("thermal", OK) == OK:
            return Degradation.NONE
        return Degradation.CONTINUE if self.settings.without_thermal == "continue" else Degradation.STOP
