"""When each frame of a video is shown."""

import heapq
from fractions import Fraction
from typing import Any

from cascade_fusion_ros.cameras.frames import SECOND


class VideoClock:
    """The times of a video's frames, which the decoder gives in the right order whatever their stamps say.

    AVI stamps frames in the order of decoding, so each frame takes the earliest stamp that has gone in and is unused.
    A frame whose stamp is missing, or not after the last, comes one period later.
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

    def tick(self, picture: Any, time_base: Fraction) -> int:
        if picture.key_frame and picture.pts is not None:  # earlier packets may have given no picture
            while self._stamps and self._stamps[0] < round(picture.pts * time_base * SECOND):
                heapq.heappop(self._stamps)
        stamp_ns = heapq.heappop(self._stamps) if self._stamps else None
        if self._first_ns is None and stamp_ns is not None:
            self._first_ns = stamp_ns - self.time_ns - self._period_ns
        time_ns = self.time_ns if stamp_ns is None or self._first_ns is None else stamp_ns - self._first_ns
        self.time_ns = time_ns if time_ns > self.time_ns + self._period_ns // 10 else self.time_ns + self._period_ns
        return self.time_ns

    def skip(self) -> None:
        """A packet has given no picture. Without stamps, nothing else would keep its place."""
        if not self._stamps:
            self.time_ns += self._period_ns
