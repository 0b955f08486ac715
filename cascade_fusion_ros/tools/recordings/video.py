"""Reading one or two videos as a recording, and writing an MP4."""

import heapq
import logging
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from cascade_fusion_ros.base.errors import InputError
from cascade_fusion_ros.base.images import Array, check_size, turned
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import SECOND, Camera, Frame
from cascade_fusion_ros.cameras.video_topics import pixels_of
from cascade_fusion_ros.tools.recordings.source import Source
from cascade_fusion_ros.tools.recordings.video_clock import VideoClock

log = logging.getLogger(__name__)

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".nut", ".mxf", ".y4m"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".m2v", ".ivf"),
    *(".mjpeg", ".mjpg", ".h264", ".264", ".h265", ".265", ".hevc"),
)
_RAW_STREAMS = ("h264", "hevc", "mjpeg", "jpeg_pipe")  # streams without a container, whose stamps FFmpeg makes up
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


def _frame_rate(container: Any) -> Fraction | None:
    """The frame rate in Hz, if the file states one. For a raw stream, FFmpeg reports a default of 25."""
    stream = container.streams.video[0]
    if container.format.name in ("h264", "hevc"):
        return stream.codec_context.framerate or None
    return None if container.format.name in _RAW_STREAMS else stream.average_rate or stream.guessed_rate


def _header_promises_more(container: Any, packets: int, end_ns: int) -> bool:
    """Whether the file's header promises more than was read."""
    stream = container.streams.video[0]
    if container.format.name.startswith("matroska") and (
        length := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", ""))
    ):
        return (3600 * int(length[1]) + 60 * int(length[2]) + float(length[3])) * SECOND > end_ns
    # AVI and IVF count the frames that they skipped, too.
    return packets < stream.frames and container.format.name not in ("avi", "ivf")


def _orientation(video_frame: Any) -> dict[str, bool]:
    """How a player rotates and mirrors the frame. The point (x, y) is shown at (a x + c y, b x + d y)."""
    matrix = video_frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, np.int32)[:5].tolist()
    transpose = abs(b) > abs(a)
    return {"transpose": transpose, "flip_x": (c if transpose else a) < 0, "flip_y": (b if transpose else d) < 0}


class VideoSource(Source):
    """One video file for each camera. Two files are assumed to start at the same moment."""

    def __init__(self, paths: Mapping[Camera, Path]) -> None:
        self._paths = paths
        self.names = {camera: str(path) for camera, path in self._paths.items()}
        rates, counts = {}, []
        for camera, path in self._paths.items():
            with _open(path) as container:
                stream = container.streams.video[0]
                if not (stream.codec_context and stream.codec_context.width):
                    raise InputError(f"cannot read the video {path}: it is damaged, or FFmpeg lacks its codec")
                check_size(stream.codec_context.width, stream.codec_context.height)
                rates[camera] = _frame_rate(container)
                counts.append(stream.frames)
        self.frames = sum(counts) if all(counts) else None
        common = rates.get("thermal") or rates.get("visible") or 30
        self.period_ns = round(SECOND / common)
        self._periods = {camera: round(SECOND / (rate or common)) for camera, rate in rates.items()}
        for camera, rate in rates.items():
            if not rate:
                log.warning("%s states no frame rate; taking it to be %.4g Hz", self.names[camera], common)

    def items(self) -> Iterator[Frame]:
        return iter(heapq.merge(*map(self._frames, self._paths), key=lambda frame: frame.arrival_ns))

    def _frames(self, camera: Camera) -> Iterator[Frame]:
        clock, reformatter, name = VideoClock(self._periods[camera]), VideoReformatter(), self.names[camera]
        packets, broken_ns, ends_early = 0, None, False
        orientation: dict[str, bool] = {}
        with _open(self._paths[camera]) as container:
            stream = container.streams.video[0]
            if stream.codec_context.name == "mjpeg":  # by default, this decoder conceals missing data
                stream.codec_context.options = {"err_detect": "explode"}
            try:
                for packet in container.demux(stream):
                    if packet.size:
                        packets, ends_early = packets + 1, packet.is_corrupt  # as the last is, if it was cut
                    if container.format.name not in _RAW_STREAMS:
                        clock.add(packet)
                    if packet.is_corrupt:  # also where two intact streams were joined
                        log.warning("%s may have lost data near %.2f s", name, max(clock.time_ns, 0) / SECOND)
                    try:
                        video_frames = packet.decode()
                    except av.InvalidDataError:  # as a player does, go on with the next
                        video_frames, broken_ns = [], broken_ns or max(clock.time_ns, 1)
                        clock.skip()
                    for video_frame in video_frames:
                        time_ns = clock.tick(video_frame, stream.time_base)
                        # Read once, because PyAV frees a frame late after its side data has been accessed.
                        orientation = orientation or _orientation(video_frame)
                        payload = encode(turned(pixels_of(video_frame, reformatter), **orientation))
                        yield Frame(camera, payload, time_ns, time_ns, camera, from_video=True)
            except av.FFmpegError:
                ends_early = True
            ends_early |= _header_promises_more(container, packets, clock.latest_ns + 3 * self._periods[camera])
        if ends_early:
            self.damage = f"{name} is truncated or damaged: it ends at {max(clock.time_ns, 0) / SECOND:.2f} s"
        elif broken_ns:
            self.damage = f"{name} is truncated or damaged: frames are lost after {broken_ns / SECOND:.2f} s"


class VideoWriter:
    """H.264 that browsers play, with each frame at its own time. All frames have one size."""

    def __init__(self, path: Path) -> None:
        self._container: Any = av.open(str(path.resolve()), "w", format="mp4", options={"movflags": "+faststart"})
        self._stream: Any = None
        self._first_ns, self._tick = 0, -1

    def write(self, bgr: Array, time_ns: int) -> None:
        height, width = bgr.shape[:2]
        if height % 2 or width % 2:  # 4:2:0 needs even sides
            bgr = cv2.copyMakeBorder(bgr, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if self._stream is None:
            self._stream = self._container.add_stream(
                "libx264", 30, options={"preset": "superfast", "crf": "21", "bf": "0"}
            )
            codec = self._stream.codec_context
            codec.height, codec.width = bgr.shape[:2]
            codec.pix_fmt, codec.colorspace, codec.time_base = "yuv420p", _BT601, Fraction(1, _TICKS_PER_SECOND)
            self._first_ns = time_ns
        video_frame = av.VideoFrame.from_ndarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), format="yuv420p")
        self._tick = max(self._tick + 1, round((time_ns - self._first_ns) * _TICKS_PER_SECOND / SECOND))
        video_frame.pts, video_frame.time_base = self._tick, Fraction(1, _TICKS_PER_SECOND)
        self._container.mux(self._stream.encode(video_frame))

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._container:
            if self._stream and not error:
                self._container.mux(self._stream.encode())
