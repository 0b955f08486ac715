"""The presentation times of a video file's frames."""

import heapq
from fractions import Fraction
from typing import Any

from cascade_fusion_ros.cameras.frames import SECOND


class VideoClock:
    """Gives each decoded frame an increasing time, in nanoseconds from the first frame.

    The decoder returns frames in display order, but AVI stamps them in decoding order. Each frame therefore takes the
    earliest unused stamp of the packets so far. If that is missing or goes back, the frame comes one period later.
    """

    def __init__(self, period_ns: int) -> None:
        self._period_ns = period_ns
        self._stamps: list[int] = []
        self._first_ns: int | None = None
        self.time_ns = -period_ns
        self.latest_ns = 0  # where the packets end, on the file's own clock

    def add(self, packet: Any) -> None:
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None and packet.size and not packet.is_discard:
            heapq.heappush(self._stamps, round(stamp * packet.time_base * SECOND))
            self.latest_ns = max(self.latest_ns, round((stamp + (packet.duration or 0)) * packet.time_base * SECOND))

    def tick(self, frame: Any, time_base: Fraction) -> int:
        if frame.key_frame and frame.pts is not None:  # earlier packets may have given no frame
            while self._stamps and self._stamps[0] < round(frame.pts * time_base * SECOND):
                heapq.heappop(self._stamps)
        stamp_ns = heapq.heappop(self._stamps) if self._stamps else None
        if self._first_ns is None and stamp_ns is not None:
            self._first_ns = stamp_ns - self.time_ns - self._period_ns
        time_ns = self.time_ns if stamp_ns is None or self._first_ns is None else stamp_ns - self._first_ns
        self.time_ns = time_ns if time_ns > self.time_ns + self._period_ns // 10 else self.time_ns + self._period_ns
        return self.time_ns

    def skip(self) -> None:
        """A packet has given no frame. A stream without stamps must still advance by one period."""
        if not self._stamps:
            self.time_ns += self._period_ns
