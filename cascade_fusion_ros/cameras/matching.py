"""Nearest-stamp matching: each frame of the slower camera, which leads, gets the other camera's nearest frame.

A pair is settled as soon as no frame that is still to come could be nearer, or after `sync.max_wait_s`.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from cascade_fusion_ros.base.settings import SyncSettings
from cascade_fusion_ros.cameras.clock import SECOND, StreamClock
from cascade_fusion_ros.cameras.frames import CAMERAS, Camera, Frame, FrameSet, other_camera

QUEUE_FRAMES = 48  # of each camera, that may wait for a partner


class Matcher(Protocol):
    """Pairs frames while time runs forward."""

    def add(self, frame: Frame, time_ns: int) -> None:
        """Take a frame that counts as taken at `time_ns`, later than its camera's last."""

    def take(self, now_ns: float) -> list[FrameSet]:
        """The pairs that are settled by now. At infinity, all that can still be made."""


MakeMatcher = Callable[[SyncSettings], Matcher]


class NoMatcher:
    """For a rig of one camera."""

    def __init__(self, settings: SyncSettings) -> None:
        pass

    def add(self, frame: Frame, time_ns: int) -> None:
        pass

    def take(self, now_ns: float) -> list[FrameSet]:
        return []


@dataclass
class _Waiting:
    frame: Frame
    time_ns: int
    used: bool = False


class NearestMatcher:
    def __init__(self, settings: SyncSettings) -> None:
        self._max_skew_ns, self._max_wait_ns = settings.max_skew_s * SECOND, settings.max_wait_s * SECOND
        self._queues: dict[Camera, deque[_Waiting]] = {camera: deque(maxlen=QUEUE_FRAMES) for camera in CAMERAS}
        self._clocks = {camera: StreamClock() for camera in CAMERAS}
        self._lead: Camera = "visible"

    def add(self, frame: Frame, time_ns: int) -> None:
        self._queues[frame.camera].append(_Waiting(frame, time_ns))
        self._clocks[frame.camera].tick(time_ns)
        # At equal rates visible leads. The margin keeps jitter from handing the lead to and fro.
        margin = 1.02 if self._lead == "thermal" else 1.05
        thermal_is_slower = self._clocks["thermal"].period_ns > margin * self._clocks["visible"].period_ns
        self._lead = "thermal" if thermal_is_slower else "visible"

    def take(self, now_ns: float) -> list[FrameSet]:
        leads, partners = self._queues[self._lead], self._queues[other_camera(self._lead)]
        pairs = []
        while leads and partners:
            lead = leads[0]
            if not lead.used:
                best = min(partners, key=lambda partner: abs(partner.time_ns - lead.time_ns))
                skew = abs(best.time_ns - lead.time_ns)
                # Each output carries its visible frame's stamp, so that frame serves only once.
                usable = skew <= self._max_skew_ns and not (best.used and self._lead == "thermal")
                overdue = now_ns - lead.frame.arrival_ns >= self._max_wait_ns
                if not (self._settled(lead.time_ns, skew) or (overdue and usable) or now_ns == math.inf):
                    break
                if usable:
                    best.used = True
                    frames = (lead.frame, best.frame)
                    pairs.append(FrameSet(*(frames if self._lead == "visible" else frames[::-1])))
                while partners[0] is not best:
                    partners.popleft()
            leads.popleft()
        return pairs

    def _settled(self, time_ns: int, skew: int) -> bool:
        """Whether no partner still to come can be nearer."""
        follower = other_camera(self._lead)
        period = self._clocks[follower].period_ns
        if skew == 0:
            return True
        if period == math.inf:  # it is not yet known which camera is the slower
            return False
        newest = self._queues[follower][-1].time_ns
        return newest >= time_ns or newest + period - time_ns >= skew
