"""The newest transform of each TF frame."""

import math
from typing import Any

import numpy as np

from cascade_fusion_ros.base.images import Array
from cascade_fusion_ros.rig.poses import from_quaternion

_MOST_FRAMES = 10_000  # trackers of markers and objects name new frames without end


def frame_name(frame_id: str) -> str:
    """ROS 1 allowed a leading slash, and tf2 ignores it."""
    return frame_id.strip().lstrip("/")


class Transforms:
    def __init__(self) -> None:
        self._links: dict[str, tuple[str, tuple[float, ...]]] = {}
        self._watched: set[str] = set()

    def add(self, message: Any) -> bool:
        """Take a TFMessage. True if an earlier lookup may now have another answer."""
        changed = False
        for stamped in message.transforms:
            t, q = stamped.transform.translation, stamped.transform.rotation
            child, values = frame_name(stamped.child_frame_id), (t.x, t.y, t.z, q.x, q.y, q.z, q.w)
            link = frame_name(stamped.header.frame_id), values
            old = self._links.get(child)
            if link == old or not math.isfinite(sum(values)) or not any(values[3:]):
                continue
            if old is None and len(self._links) >= _MOST_FRAMES:
                del self._links[next(name for name in reversed(self._links) if name not in self._watched)]
            self._links[child] = link
            changed |= child in self._watched or old is None or old[0] != link[0]
        return changed

    def lookup(self, target: str, source: str) -> Array | None:
        """`target_from_source`, if the two are connected."""
        paths = self._ancestors(target), self._ancestors(source)
        shared = next((name for name in paths[0] if name in paths[1]), None)
        if shared is None:
            return None
        # What lies above the shared frame, such as odometry, is neither read nor watched.
        poses = [np.eye(4), np.eye(4)]
        for side, path in enumerate(paths):
            for name in path[: path.index(shared)]:
                self._watched.add(name)
                poses[side] = from_quaternion(self._links[name][1]) @ poses[side]
        return np.linalg.inv(poses[0]) @ poses[1]

    def _ancestors(self, name: str) -> list[str]:
        path = {name: None}
        while name in self._links and (name := self._links[name][0]) not in path:
            path[name] = None
        return list(path)
