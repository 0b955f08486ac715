"""The time of one topic's frames, whose driver may stamp them all alike."""

from cascade_fusion_ros.cameras.frames import SECOND, Header

_REPEAT_NS = SECOND // 2  # a frame may come twice, but no clock stands still for longer


class StampClock:
    """Tracks need time to pass. Where stamps are zero or stand still, it passes as the frames arrive."""

    def __init__(self) -> None:
        self._first_of_stamp: Header | None = None

    def time_s(self, header: Header) -> float:
        if self._first_of_stamp is None or self._first_of_stamp.stamp_ns != header.stamp_ns:
            self._first_of_stamp = header
        stood_ns = header.arrival_ns - self._first_of_stamp.arrival_ns
        return (header.stamp_ns + max(0, stood_ns - _REPEAT_NS) if header.stamp_ns else header.arrival_ns) / SECOND
