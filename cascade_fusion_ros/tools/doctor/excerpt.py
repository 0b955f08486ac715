"""The first seconds of a source, held in memory so that they can be tried with several settings."""

from collections.abc import Iterator

from cascade_fusion_ros.cameras.frames import SECOND, Camera, Frame
from cascade_fusion_ros.tools.recordings.source import RigMessage, ScanMessage, Source

_MAX_BYTES = 1 << 30
_LATEST_START_S = 30


class Excerpt(Source):
    """It begins once each camera has sent a frame, since drivers seldom start together."""

    stamped = True

    def __init__(self, source: Source, seconds: float) -> None:
        self.names, self.skipped_s = source.names, 0.0
        self.points_topic, self.warnings = source.points_topic, source.warnings
        self._items: list[Frame | RigMessage] = []
        started: set[Camera] = set()
        first_ns, size = None, 0
        for frame in source.items():
            if isinstance(frame, ScanMessage):
                size += len(frame.message.data)
                if size >= _MAX_BYTES:
                    continue
            if not isinstance(frame, Frame):
                self._items.append(frame)
                continue
            first_ns = frame.arrival_ns if first_ns is None else first_ns
            elapsed_s = (frame.arrival_ns - first_ns) / SECOND
            if started and frame.camera not in started:
                kept = self._frames[-1]
                self._items = [
                    item for item in self._items if item is kept or not isinstance(item, Frame | ScanMessage)
                ]
                self.skipped_s, size = elapsed_s, 0
            started.add(frame.camera)
            if elapsed_s - self.skipped_s <= seconds and size < _MAX_BYTES:
                self._items.append(frame)
                size += frame.payload.data.nbytes
            elif len(started) == len(self.names) or elapsed_s > _LATEST_START_S:
                break
        self.frames, self.damage, self._rig = len(self._frames), source.damage, source.rig_messages()

    @property
    def _frames(self) -> list[Frame]:
        return [item for item in self._items if isinstance(item, Frame)]

    @property
    def seconds(self) -> float:
        return (self._frames[-1].arrival_ns - self._frames[0].arrival_ns) / SECOND if self._frames else 0.0

    @property
    def scans(self) -> list[ScanMessage]:
        return [item for item in self._items if isinstance(item, ScanMessage)]

    def of(self, camera: Camera) -> list[Frame]:
        return [frame for frame in self._frames if frame.camera == camera]

    def rate_hz(self, camera: Camera) -> float:
        """It is 0 without two frames that arrived at different times."""
        frames = self.of(camera)
        span_ns = frames[-1].arrival_ns - frames[0].arrival_ns if frames else 0
        return (len(frames) - 1) * SECOND / span_ns if span_ns > 0 else 0.0

    def items(self) -> Iterator[Frame | RigMessage]:
        return iter(self._items)

    def rig_messages(self) -> list[RigMessage]:
        return self._rig
