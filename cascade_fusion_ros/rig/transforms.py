"""A buffer of TF's transforms over time. It stands in for tf2, because bags are read without ROS."""

import math
from bisect import bisect_left, bisect_right
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.cameras.clock import SECOND, Order, StreamClock
from cascade_fusion_ros.cameras.frames import stamp_of
from cascade_fusion_ros.rig.poses import from_quaternion

_MAX_FRAMES = 10_000  # trackers of markers and objects name new frames without end
_HISTORY_NS = 10 * SECOND  # as in tf2
# An image often arrives before the transform of its stamp. So motion is extrapolated for 1.5 periods, within limits.
_MIN_EXTRAPOLATION_NS, _MAX_EXTRAPOLATION_NS = SECOND // 4, SECOND
_LISTED_FRAMES, _RANKED_FRAMES = 8, 300  # a message lists the likeliest among the first that TF named

_Transform = tuple[float, ...]  # x, y, z, qx, qy, qz, qw


def frame_name(frame_id: str) -> str:
    """ROS 1 allowed a leading slash, and tf2 ignores it."""
    return frame_id.strip().lstrip("/")


@lru_cache(maxsize=64)
def _matrix(transform: _Transform) -> Array:
    return from_quaternion(transform)


def _interpolate(first: _Transform, second: _Transform, fraction: float) -> _Transform:
    if sum(a * b for a, b in zip(first[3:], second[3:], strict=True)) < 0:  # q and -q are the same rotation
        second = (*second[:3], *(-value for value in second[3:]))
    return tuple(a + fraction * (b - a) for a, b in zip(first, second, strict=True))


@lru_cache(maxsize=16)
def _most_similar(frames: tuple[str, ...], wanted: tuple[str, ...]) -> list[str]:
    """The frames that share the longest part of their name with one that is wanted."""

    def similarity(frame: str) -> float:
        return max(SequenceMatcher(None, x, frame.lower()).find_longest_match().size / len(x) for x in wanted if x)

    return sorted(sorted(frames, key=similarity, reverse=True)[:_LISTED_FRAMES])


class _Link:
    """The history of one frame's pose in its parent. A static link holds for all time."""

    def __init__(self, parent: str, *, static: bool) -> None:
        self.parent, self.static = parent, static
        self._clock = StreamClock()
        self._stamps: list[int] = []
        self._transforms: list[_Transform] = []

    def add(self, stamp_ns: int, transform: _Transform) -> None:
        """A late transform takes its place in the history, or is dropped if it is older than all that is kept."""
        if self.static or self._clock.tick(stamp_ns).order is Order.NEW_EPOCH:
            self._stamps, self._transforms = [], []
        start, end = bisect_left(self._stamps, stamp_ns), bisect_right(self._stamps, stamp_ns)
        self._stamps[start:end], self._transforms[start:end] = [stamp_ns], [transform]
        expired = bisect_left(self._stamps, self._stamps[-1] - _HISTORY_NS)
        del self._stamps[:expired], self._transforms[:expired]

    def is_current(self, stamp_ns: int) -> bool:
        """Whether a transform was measured near this stamp."""
        stamps = self._stamps
        period_ns = stamps[-1] - stamps[-2] if len(stamps) > 1 else 0
        limit_ns = min(max(_MIN_EXTRAPOLATION_NS, 1.5 * period_ns), _MAX_EXTRAPOLATION_NS)
        index = bisect_left(stamps, stamp_ns)
        return self.static or any(abs(x - stamp_ns) <= limit_ns for x in stamps[max(index - 1, 0) : index + 1])

    def at(self, stamp_ns: int) -> _Transform:
        """Far outside the history, the nearest transform holds. For a stamp of another clock, the newest does."""
        stamps, transforms = self._stamps, self._transforms
        if self.static or len(stamps) == 1 or stamp_ns < stamps[0] - _HISTORY_NS:
            return transforms[-1]
        if stamp_ns <= stamps[0]:
            return transforms[0]
        after = min(bisect_left(stamps, stamp_ns), len(stamps) - 1)
        before = after - 1
        if stamp_ns > stamps[-1]:
            # The baseline is at least as long as the extrapolation, so that noise is not amplified.
            before = bisect_right(stamps, 2 * stamps[-1] - stamp_ns) - 1
            if before < 0 or not self.is_current(stamp_ns):
                return transforms[-1]
        fraction = (stamp_ns - stamps[before]) / (stamps[after] - stamps[before])
        return _interpolate(transforms[before], transforms[after], fraction)


class TransformBuffer:
    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}  # by the child frame
        self._used: set[str] = set()  # the links on which a lookup has depended

    @property
    def is_empty(self) -> bool:
        return not self._links

    @property
    def moving(self) -> bool:
        """Whether a lookup so far has depended on the time."""
        return any(not self._links[name].static for name in self._used)

    def add(self, message: Any, *, static: bool) -> bool:
        """Take a TFMessage of rclpy or rosbags. True if an earlier lookup may now have another answer."""
        changed = False
        for stamped in message.transforms:
            t, q = stamped.transform.translation, stamped.transform.rotation
            child, transform = frame_name(stamped.child_frame_id), (t.x, t.y, t.z, q.x, q.y, q.z, q.w)
            if not math.isfinite(sum(transform)) or not any(transform[3:]):
                continue
            parent, link = frame_name(stamped.header.frame_id), self._links.get(child)
            if link is None and len(self._links) >= _MAX_FRAMES:
                del self._links[next(name for name in reversed(self._links) if name not in self._used)]
            if link is None or (link.parent, link.static) != (parent, static):
                link = self._links[child] = _Link(parent, static=static)
                changed = True
            link.add(stamp_of(stamped), transform)
            changed |= child in self._used
        return changed

    def lookup(self, target: str, source: str, stamp_ns: int) -> Array | None:
        """`target_from_source`, if the two frames are connected."""
        if (chains := self._chains(target, source)) is None:
            return None
        poses = [np.eye(4), np.eye(4)]
        for side, links in enumerate(chains):
            for link in links:
                poses[side] = _matrix(link.at(stamp_ns)) @ poses[side]
        return np.linalg.solve(*poses) if chains[0] else poses[1]

    def odometry(self, fixed: str, base: str, stamp_ns: int) -> Array | None:
        """`fixed_from_base`, while it is being measured. A static or stale one would claim that the vehicle stands."""
        links = [link for chain in self._chains(fixed, base) or () for link in chain]
        measured = any(not link.static for link in links) and all(link.is_current(stamp_ns) for link in links)
        return self.lookup(fixed, base, stamp_ns) if measured else None

    def list_frames(self, *wanted: str) -> str:
        """A clause for a message, with the frames that exist and whose names are most like the wanted ones."""
        links = islice(self._links.items(), _RANKED_FRAMES)
        frames = tuple(dict.fromkeys(name for child, link in links for name in (link.parent, child)))
        if not frames:
            return "no TF has arrived"
        listed = _most_similar(frames, tuple(name.lower() for name in wanted))
        return f"TF has {', '.join(map(repr, listed))}{' and others' if len(frames) > len(listed) else ''}"

    def _chains(self, target: str, source: str) -> list[list[_Link]] | None:
        """The links from each of the two frames up to their nearest common ancestor."""
        paths = self._ancestors(target), self._ancestors(source)
        common = next((name for name in paths[0] if name in paths[1]), None)
        if common is None:
            return None
        chains = [path[: path.index(common)] for path in paths]
        self._used.update(*chains)
        return [[self._links[name] for name in chain] for chain in chains]

    def _ancestors(self, name: str) -> list[str]:
        path = {name: None}
        while name in self._links and (name := self._links[name].parent) not in path:
            path[name] = None
        return list(path)
