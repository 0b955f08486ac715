"""Reading two videos as a recording, and writing an MP4."""

import heapq
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2

from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import SECOND, Camera, Frame
from cascade_fusion_ros.errors import InputError
from cascade_fusion_ros.images import Array, check_size
from cascade_fusion_ros.recordings.source import Source

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm")
_TICKS_PER_SECOND = 90_000
_BT601 = 6


def _open(path: Path) -> Any:
    try:
        # FFmpeg would take a relative name with a colon for a URL.
        container = av.open(str(path.resolve()))
    except av.FFmpegError as error:
        raise InputError(f"cannot read the video {path}: {error.strerror}") from error
    if not container.streams.video:
        container.close()
        raise InputError(f"{path} holds no video")
    return container


class VideoSource(Source):
    """The two videos are taken to start at the same moment."""

    def __init__(self, visible: Path, thermal: Path) -> None:
        self._paths: dict[Camera, Path] = {"visible": visible, "thermal": thermal}
        self.names = {camera: str(path) for camera, path in self._paths.items()}
        self.frames = 0
        for path in self._paths.values():
            with _open(path) as container:
                stream = container.streams.video[0]
                check_size(stream.width, stream.height)
                self.frames += stream.frames
                self.period_ns = round(SECOND / (stream.average_rate or 30))

    def items(self) -> Iterator[Frame]:
        return iter(heapq.merge(*map(self._frames, self._paths), key=lambda frame: frame.arrival_ns))

    def _frames(self, camera: Camera) -> Iterator[Frame]:
        first, time_ns, packets = None, 0, 0
        with _open(self._paths[camera]) as container:
            stream = container.streams.video[0]
            try:
                for packet in container.demux(stream):
                    packets += packet.size > 0
                    for picture in packet.decode():
                        first = picture.pts if first is None else first
                        time_ns = round((picture.pts - first) * picture.time_base * SECOND)
                        deep = picture.format.name.startswith("gray") and picture.format.components[0].bits > 8
                        yield Frame(
                            camera,
                            encode(picture.to_ndarray(format="gray16le" if deep else "bgr24")),
                            time_ns,
                            time_ns,
                            camera,
                        )
                # AVI counts the frames that it skipped, too.
                whole = packets >= stream.frames or container.format.name == "avi"
            except av.FFmpegError:
                whole = False
        if not whole:
            self.damage = f"{self._paths[camera]} is truncated or damaged: it ends at {time_ns / SECOND:.2f} s"


class VideoWriter:
    """H.264 that browsers play, with each frame at its own time. All frames have one size."""

    def __init__(self, path: Path) -> None:
        self._container: Any = av.open(str(path.resolve()), "w", "mp4", {"movflags": "+faststart"})
        self._stream: Any = None
        self._first_ns, self._tick = 0, -1

    def write(self, bgr: Array, time_ns: int) -> None:
        height, width = bgr.shape[:2]
        if height % 2 or width % 2:  # 4:2:0 needs even sides
            bgr = cv2.copyMakeBorder(bgr, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if self._stream is None:
            self._stream = self._container.add_stream("libx264", 30, {"preset": "superfast", "crf": "21", "bf": "0"})
            self._stream.height, self._stream.width = bgr.shape[:2]
            codec = self._stream.codec_context
            codec.pix_fmt, codec.colorspace, codec.time_base = "yuv420p", _BT601, Fraction(1, _TICKS_PER_SECOND)
            self._first_ns = time_ns
        picture = av.VideoFrame.from_ndarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), format="yuv420p")
        self._tick = max(self._tick + 1, round((time_ns - self._first_ns) * _TICKS_PER_SECOND / SECOND))
        picture.pts, picture.time_base = self._tick, Fraction(1, _TICKS_PER_SECOND)
        self._container.mux(self._stream.encode(picture))

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._container:
            if self._stream and not error:
                self._container.mux(self._stream.encode())
