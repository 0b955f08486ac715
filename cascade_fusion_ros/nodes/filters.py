"""message_filters' time synchronisers, for the `approximate` and `exact` values of sync.policy."""

from types import SimpleNamespace
from typing import Any

from rclpy.time import Time

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.settings import SyncSettings
from cascade_fusion_ros.cameras.frames import CAMERAS, Frame, FrameSet
from cascade_fusion_ros.cameras.matching import QUEUE_FRAMES, Matcher, NearestMatcher


class FilterMatcher:
    """The synchronisers do not survive a jump back in time, so a new matcher is made for each epoch."""

    def __init__(self, settings: SyncSettings) -> None:
        try:
            import message_filters
        except ImportError as error:
            raise InputError(
                f"sync.policy {settings.policy} needs the ROS package message_filters; install it, or use nearest"
            ) from error
        self._filters = {camera: message_filters.SimpleFilter() for camera in CAMERAS}
        filters = list(self._filters.values())
        if settings.policy == "exact":
            self._synchroniser = message_filters.TimeSynchronizer(filters, QUEUE_FRAMES)
        else:
            self._synchroniser = message_filters.ApproximateTimeSynchronizer(filters, QUEUE_FRAMES, settings.max_skew_s)
        self._synchroniser.registerCallback(self._on_pair)
        self._pairs: list[FrameSet] = []

    def _on_pair(self, visible: Any, thermal: Any) -> None:
        self._pairs.append(FrameSet(visible.frame, thermal.frame))

    def add(self, frame: Frame, time_ns: int) -> None:
        header = SimpleNamespace(stamp=Time(nanoseconds=max(0, time_ns)).to_msg())
        self._filters[frame.camera].signalMessage(SimpleNamespace(header=header, frame=frame))

    def take(self, now_ns: float) -> list[FrameSet]:
        pairs, self._pairs = self._pairs, []
        return pairs


def make_matcher(settings: SyncSettings) -> Matcher:
    return FilterMatcher(settings) if settings.policy in ("approximate", "exact") else NearestMatcher(settings)
