"""TF's tree over time. tf2 is not used, because bags are read without ROS."""

import math
from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.frames import SECOND, stamp_of
from cascade_fusion_ros.rig.poses import from_quaternion

_MOST_FRAMES = 10_000  # trackers of markers and objects name new frames without end
_KEPT_NS = 10 * SECOND  # as tf2 has it
# A frame often comes before the transform of its stamp, so a motion is carried on: for this long, or 1.5 periods.
_REACH_NS, _LONGEST_REACH_NS = SECOND // 4, SECOND

_Values = tuple[float, ...]  # x, y, z, qx, qy, qz, qw


def frame_name(frame_id: str) -> str:
    """ROS 1 allowed a leading slash, and tf2 ignores it."""
    return frame_id.strip().lstrip("/")


@lru_cache(maxsize=64)
def _matrix(values: _Values) -> Array:
    return from_quaternion(values)


def _blend(first: _Values, second: _Values, share: float) -> _Values:
    if sum(a * b for a, b in zip(first[3:], second[3:], strict=True)) < 0:  # q and -q are the same turn
        second = (*second[:3], *(-value for value in second[3:]))
    return tuple(a + share * (b - a) for a, b in zip(first, second, strict=True))


class _Link:
    """A frame's pose in its parent. A static one holds for all time."""

    def __init__(self, parent: str, *, static: bool) -> None:
        self.parent, self.static = parent, static
        self._stamps: list[int] = []
        self._values: list[_Values] = []

    def add(self, stamp_ns: int, values: _Values) -> None:
        if self.static or (self._stamps and stamp_ns < self._stamps[-1] - _KEPT_NS):  # or time has jumped back
            self._stamps, self._values = [], []
        start, end = bisect_left(self._stamps, stamp_ns), bisect_right(self._stamps, stamp_ns)
        self._stamps[start:end], self._values[start:end] = [stamp_ns], [values]
        old = bisect_left(self._stamps, stamp_ns - _KEPT_NS)
        del self._stamps[:old], self._values[:old]

    def is_current(self, stamp_ns: int) -> bool:
        stamps = self._stamps
        period_ns = stamps[-1] - stamps[-2] if len(stamps) > 1 else 0
        reach_ns = min(max(_REACH_NS, 1.5 * period_ns), _LONGEST_REACH_NS)
        index = bisect_left(stamps, stamp_ns)
        return self.static or any(abs(x - stamp_ns) <= reach_ns for x in stamps[max(index - 1, 0) : index + 1])

    def at(self, stamp_ns: int) -> _Values:
        """Outside its times, the nearest value holds. For a stamp of another clock, the newest does."""
        stamps, values = self._stamps, self._values
        if self.static or len(stamps) == 1 or stamp_ns < stamps[0] - _KEPT_NS:
            return values[-1]
        if stamp_ns <= stamps[0]:
            return values[0]
        after = min(bisect_left(stamps, stamp_ns), len(stamps) - 1)
        before = after - 1
        if stamp_ns > stamps[-1]:
            # Over no shorter a span than it is carried on for, so that noise does not grow.
            before = bisect_right(stamps, 2 * stamps[-1] - stamp_ns) - 1
            if before < 0 or not self.is_current(stamp_ns):
                return values[-1]
        return _blend(values[before], values[after], (stamp_ns - stamps[before]) / (stamps[after] - stamps[before]))


class TransformBuffer:
    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}
        self._used: set[str] = set()

    @property
    def moving(self) -> bool:
        """Whether a lookup so far has depended on the time."""
        return any(not self._links[name].static for name in self._used)

    def add(self, message: Any, *, static: bool) -> bool:
        """Take a TFMessage of rclpy or rosbags. True if an earlier lookup may now have another answer."""
        changed = False
        for stamped in message.transforms:
            t, q = stamped.transform.translation, stamped.transform.rotation
            child, values = frame_name(stamped.child_frame_id), (t.x, t.y, t.z, q.x, q.y, q.z, q.w)
            if not math.isfinite(sum(values)) or not any(values[3:]):
                continue
            parent, link = frame_name(stamped.header.frame_id), self._links.get(child)
            if link is None and len(self._links) >= _MOST_FRAMES:
                del self._links[next(name for name in reversed(self._links) if name not in self._used)]
            if link is None or (link.parent, link.static) != (parent, static):
                link = self._links[child] = _Link(parent, static=static)
                changed = True
            link.add(stamp_of(stamped), values)
            changed |= child in self._used
        return changed

    def lookup(self, target: str, source: str, stamp_ns: int) -> Array | None:
        """`target_from_source`, if the two are connected."""
        if (sides := self._sides(target, source)) is None:
            return None
        poses = [np.eye(4), np.eye(4)]
        for side, links in enumerate(sides):
            for link in links:
                poses[side] = _matrix(link.at(stamp_ns)) @ poses[side]
        return np.linalg.solve(*poses) if sides[0] else poses[1]

    def odometry(self, fixed: str, base: str, stamp_ns: int) -> Array | None:
        """`fixed_from_base`, while it is being measured. A static or stale one would claim that the vehicle stands."""
        links = [link for side in self._sides(fixed, base) or () for link in side]
        measured = any(not link.static for link in links) and all(link.is_current(stamp_ns) for link in links)
        return self.lookup(fixed, base, stamp_ns) if measured else None

    def _sides(self, target: str, source: str) -> list[list[_Link]] | None:
        """The links from each frame up to the first that they share."""
        paths = self._ancestors(target), self._ancestors(source)
        shared = next((name for name in paths[0] if name in paths[1]), None)
        if shared is None:
            return None
        sides = [path[: path.index(shared)] for path in paths]
        self._used.update(*sides)
        return [[self._links[name] for name in side] for side in sides]

    def _ancestors(self, name: str) -> list[str]:
        path = {name: None}
        while name in self._links and (name := self._links[name].parent) not in path:
            path[name] = None
        return list(path)
