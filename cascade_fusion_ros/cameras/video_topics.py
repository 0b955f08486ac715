"""Decoding H.264 and HEVC topics with FFmpeg, live and in bags.

A packet builds on those before it, so the decoder sees every one. When it reports a damaged or a missing packet, it is
flushed, and gives no image until the next key frame. PyAV is imported on first use, since most rigs send no video.
"""

import re
import threading
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

from cascade_fusion_ros.base.images import MAX_SIDE, Array
from cascade_fusion_ros.cameras.encodings import NO_IMAGE, VIDEO, encode

_DECODERS = {"h264": "h264", "x264": "h264", "h265": "hevc", "x265": "hevc", "hevc": "hevc"}
_FIRST_SAFE_HEVC = 62  # earlier releases of libavcodec conceal a lost packet, and say nothing
_PACKETS_BEFORE_FAULT = 60  # a reader joins between two key frames, so a short wait for the first is no fault
_KEPT_HEADERS = 64  # of packets whose images may yet come
_START_CODES = (b"\0\0\1", b"\0\0\0\1")  # of a packet in Annex B form
# ffmpeg_image_transport states "codec;av_format;cv_bridge_format;ros_encoding", and puts one channel in the Y plane.
_SINGLE_CHANNEL = re.compile(r"[^;]*;(?:yuv|nv)[^;]*;(mono8|8uc1|bayer_[rgb]{4}8);")
_LOST_PACKET_REPORT = "Frame num gap"  # FFmpeg's H.264 decoder conceals the loss, and says so only in its debug log
_LOG_LOCK = threading.Lock()  # FFmpeg has one log level for the whole process


def pixels_of(frame: Any, reformatter: Any) -> Array:
    """One of PyAV's frames as grey or BGR, at full depth."""
    grey, bits = frame.format.name.startswith(("gray", "ya")), max(x.bits for x in frame.format.components)
    if bits <= 8 or frame.format.name.startswith("bayer"):
        wanted = "gray" if grey else "bgr24"
    else:
        wanted = ("grayf32le" if bits > 16 else "gray16le") if grey else "rgb48le"
    image = reformatter.reformat(frame, format=wanted).to_ndarray()
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if wanted == "rgb48le" else image


class _Decoder:
    def __init__(self, name: str) -> None:
        import av

        self._codec: Any = av.CodecContext.create(name, "r")
        self._codec.options, self._codec.thread_count = {"err_detect": "explode", "max_pixels": str(MAX_SIDE**2)}, 1
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._headers: dict[int, Any] = {}  # by the packet's number
        self._packets, self._waiting, self._tolerated_packets = 0, True, _PACKETS_BEFORE_FAULT
        self._single_channel: str | None = None  # the ROS encoding of the Y plane, where that is the whole image

    def read(self, message: Any, single_channel: str | None) -> list[Any]:
        import av

        self._packets, self._single_channel = self._packets + 1, single_channel
        self._headers[self._packets] = message.header
        self._headers.pop(self._packets - _KEPT_HEADERS, None)
        packet = av.Packet(bytes(message.data))
        packet.pts = self._packets
        if (frames := self._decode(packet)) is None:
            self._codec.flush_buffers()  # FFmpeg then holds back every image until it has a whole one
            self._waiting = True
        images = self._images(frames or [])
        if self._waiting and self._packets > self._tolerated_packets:
            return [_undecodable(message.header, NO_IMAGE)]
        return images

    def finish(self) -> list[Any]:
        return [] if self._waiting else self._images(self._decode(None) or [])

    def _decode(self, packet: Any) -> list[Any] | None:
        """PyAV's frames, or None if the decoder reports an error or a lost packet."""
        import av

        with _LOG_LOCK, av.logging.Capture() as log:
            level = av.logging.get_level()
            av.logging.set_level(av.logging.DEBUG)
            try:
                frames: list[Any] = self._codec.decode(packet)
            except av.FFmpegError:
                return None
            finally:
                av.logging.set_level(level)
        lost = not self._waiting and any(text.startswith(_LOST_PACKET_REPORT) for _, _, text in log)
        return None if lost else frames

    def _images(self, frames: list[Any]) -> list[Any]:
        images = []
        for frame in frames:
            if not frame.is_corrupt and frame.pts in self._headers:
                if self._single_channel:
                    rows = np.frombuffer(frame.planes[0], np.uint8).reshape(frame.height, -1)
                    raw = encode(rows[:, : frame.width].copy())._replace(encoding=self._single_channel)
                else:
                    raw = encode(pixels_of(frame, self._reformatter))
                images.append(SimpleNamespace(header=self._headers[frame.pts], from_video=True, **raw._asdict()))
                self._waiting, self._tolerated_packets = False, 0
        return images


def _undecodable(header: Any, encoding: str) -> Any:
    """An Image that `pixel_rows` explains, so that it is dropped and reported as any bad frame is."""
    return SimpleNamespace(header=header, encoding=encoding, width=0, height=0, step=0, is_bigendian=False, data=b"")


def _open_decoder(codec: str) -> _Decoder | None:
    import av

    name = _DECODERS.get(codec.replace(".", ""))
    if name is None or (name == "hevc" and av.library_versions["libavcodec"][0] < _FIRST_SAFE_HEVC):
        return None
    return _Decoder(name)


def _stated_format(message: Any) -> str:
    """Some drivers, such as DJI's, put H.264 into an Image with no encoding. Its first bytes then tell."""
    stated: str = getattr(message, "format", "") or getattr(message, "encoding", "")
    return stated.lower() or ("h264" if bytes(message.data[:4]).startswith(_START_CODES) else "")


class VideoTopic:
    """Turns one topic's video packets into Images, each with its own packet's header. Images pass unchanged."""

    def __init__(self) -> None:
        self._codec = ""
        self._decoder: _Decoder | None = None

    def read(self, message: Any) -> list[Any]:
        stated = _stated_format(message)
        if hasattr(message, "timestamp"):  # Foxglove's has no header
            header = SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)
            message = SimpleNamespace(header=header, data=message.data)
        if not (codec := VIDEO.search(stated)):
            is_image = hasattr(message, "step") or hasattr(message, "format")
            return [message if is_image else _undecodable(message.header, stated)]
        if codec[0] != self._codec:
            self._codec, self._decoder = codec[0], _open_decoder(codec[0])
        if self._decoder is None:
            return [_undecodable(message.header, self._codec)]
        if not len(message.data):  # an empty packet would end the stream
            return []
        single_channel = _SINGLE_CHANNEL.match(stated)
        return self._decoder.read(message, single_channel[1] if single_channel else None)

    def finish(self) -> list[Any]:
        """The images that B-frames held back."""
        return self._decoder.finish() if self._decoder else []
