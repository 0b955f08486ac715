"""Decoding H.264 and HEVC topics, live and in bags. A packet builds on those before it, so this sees every one."""

import math
import re
from collections import deque
from statistics import median
from types import SimpleNamespace
from typing import Any

import cv2

from cascade_fusion_ros.base.images import MAX_SIDE, Array
from cascade_fusion_ros.cameras.encodings import NO_IMAGE, VIDEO, encode
from cascade_fusion_ros.cameras.frames import stamp_of

_DECODERS = {"h264": "h264", "x264": "h264", "h265": "hevc", "x265": "hevc", "hevc": "hevc"}
_FIRST_SAFE_HEVC = 62  # earlier releases of libavcodec paint over a lost packet, and say nothing
_QUIET_PACKETS = 60  # a reader joins between two key frames, so a short wait for the first is no fault
_MOST_HELD = 64  # headers of packets whose pictures may yet come
_SHORTEST_CYCLE = 16  # of H.264's frame numbers
_SLICE, _KEY_SLICE, _SEQUENCE_PARAMETERS = 1, 5, 7
_PLAIN_PROFILES = (66, 77, 88)  # they state no chroma format or depth


def pixels_of(picture: Any, reformatter: Any) -> Array:
    """One of PyAV's frames as grey or BGR, at full depth."""
    grey, bits = picture.format.name.startswith(("gray", "ya")), max(x.bits for x in picture.format.components)
    if bits <= 8 or picture.format.name.startswith("bayer"):
        wanted = "gray" if grey else "bgr24"
    else:
        wanted = ("grayf32le" if bits > 16 else "gray16le") if grey else "rgb48le"
    image = reformatter.reformat(picture, format=wanted).to_ndarray()
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if wanted == "rgb48le" else image


class _Bits:
    """The fields at the start of a unit of H.264. Reading past its end raises ValueError."""

    def __init__(self, data: bytes) -> None:
        self._left = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))

    def fixed(self, count: int) -> int:
        field, self._left = self._left[:count], self._left[count:]
        return int(field, 2)

    def golomb(self) -> int:
        return self.fixed(2 * self._left.index("1") + 1) - 1


def _frame_number_bits(bits: _Bits) -> int:
    """From a sequence parameter set (H.264, 7.3.2.1.1)."""
    profile, _level, _id = bits.fixed(8), bits.fixed(16), bits.golomb()
    if profile not in _PLAIN_PROFILES:
        full_colour = bits.golomb() == 3
        if full_colour:
            bits.fixed(1)
        _depth, _chroma_depth, _lossless = bits.golomb(), bits.golomb(), bits.fixed(1)
        scaling_lists = [16] * 6 + [64] * (6 if full_colour else 2) if bits.fixed(1) else []
        for length in scaling_lists:
            scale = 8
            for _ in range(length if bits.fixed(1) else 0):
                code = bits.golomb()
                scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
                if not scale:
                    break
    return min(bits.golomb(), 12) + 4


class _FrameNumbers:
    """H.264 counts the pictures that others build on. FFmpeg hides a gap in that count, so it is read here."""

    def __init__(self) -> None:
        self._bits, self._last = 0, 0

    def skipped(self, packet: bytes) -> bool:
        for unit in re.finditer(b"\0\0\1(.)", packet, re.DOTALL):
            kind, is_built_on = unit[1][0] & 0x1F, unit[1][0] & 0x60
            if kind == _SEQUENCE_PARAMETERS:
                self._bits = _frame_number_bits(_Bits(packet[unit.end() : unit.end() + 1024]))
            elif kind in (_SLICE, _KEY_SLICE) and self._bits:
                bits, expected = _Bits(packet[unit.end() : unit.end() + 16]), (self._last + 1) % (1 << self._bits)
                _first_block, _type, _id, number = bits.golomb(), bits.golomb(), bits.golomb(), bits.fixed(self._bits)
                self._last = number if is_built_on else number - 1
                return kind == _SLICE and number != expected
        return False


class _Rhythm:
    """The count fits by chance if a whole cycle of it is lost, or the key frame at which it starts again."""

    def __init__(self) -> None:
        self._intervals_ns: deque[int] = deque(maxlen=9)
        self._last_ns, self._since_key, self._key_period = 0, 0, 0

    def paused(self, stamp_ns: int) -> bool:
        """Whether the stamps leave room for either. Any shorter pause may be the camera's own."""
        interval_ns, self._last_ns = abs(stamp_ns - self._last_ns), stamp_ns
        self._intervals_ns.append(interval_ns)
        missing = round(interval_ns / (median(self._intervals_ns) or math.inf)) - 1
        key_was_due = self._since_key < self._key_period <= self._since_key + missing
        self._since_key += 1
        return key_was_due or missing >= 0.75 * _SHORTEST_CYCLE

    def key_frame(self) -> None:
        self._key_period, self._since_key = self._since_key, 0


class _Stream:
    def __init__(self, decoder: str) -> None:
        import av  # only now, since most rigs send no video

        self._codec: Any = av.CodecContext.create(decoder, "r")
        self._codec.options, self._codec.thread_count = {"err_detect": "explode", "max_pixels": str(MAX_SIDE**2)}, 1
        self._reformatter, self._numbers, self._rhythm = (
            av.video.reformatter.VideoReformatter(),
            _FrameNumbers(),
            _Rhythm(),
        )
        self._headers: dict[int, Any] = {}  # by the packet's number
        self._packets, self._waiting, self._quiet_until = 0, True, _QUIET_PACKETS

    def read(self, message: Any) -> list[Any]:
        import av

        data, self._packets = bytes(message.data), self._packets + 1
        self._headers[self._packets] = message.header
        self._headers.pop(self._packets - _MOST_HELD, None)
        packet, images = av.Packet(data), []
        packet.pts = self._packets
        try:
            skipped = self._codec.name == "h264" and self._numbers.skipped(data)
            # With B-frames, the stamps come out of order.
            paused = not self._codec.has_b_frames and self._rhythm.paused(stamp_of(message))
            if skipped or paused:
                self._await_key_frame()
            images = self._images(packet)
        except (av.FFmpegError, ValueError):
            self._await_key_frame()
        if self._waiting and self._packets > self._quiet_until:
            return [_refused(message.header, NO_IMAGE)]
        return images

    def finish(self) -> list[Any]:
        return [] if self._waiting else self._images(None)

    def _await_key_frame(self) -> None:
        self._codec.flush_buffers()  # FFmpeg then holds back every picture until it has a whole one
        self._waiting = True

    def _images(self, packet: Any) -> list[Any]:
        images = []
        for picture in self._codec.decode(packet):
            if not picture.is_corrupt and picture.pts in self._headers:
                fields = encode(pixels_of(picture, self._reformatter))._asdict()
                images.append(SimpleNamespace(header=self._headers[picture.pts], from_video=True, **fields))
                self._waiting, self._quiet_until = False, 0
                if picture.key_frame:
                    self._rhythm.key_frame()
        return images


def _refused(header: Any, encoding: str) -> Any:
    """An Image that `pixel_rows` explains, so that it is dropped and named as any bad frame is."""
    return SimpleNamespace(header=header, encoding=encoding, width=0, height=0, step=0, is_bigendian=False, data=b"")


def _decoder(codec: str) -> str | None:
    import av

    decoder = _DECODERS.get(codec.replace(".", ""))
    return None if decoder == "hevc" and av.library_versions["libavcodec"][0] < _FIRST_SAFE_HEVC else decoder


class VideoTopic:
    """Turns one topic's video packets into Images, each with its own packet's header. Images pass."""

    def __init__(self) -> None:
        self._codec = ""
        self._stream: _Stream | None = None

    def read(self, message: Any) -> list[Any]:
        stated = getattr(message, "format", "") or getattr(message, "encoding", "")
        if hasattr(message, "timestamp"):  # Foxglove's has no header
            header = SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)
            message = SimpleNamespace(header=header, data=message.data)
        if not (named := VIDEO.search(stated.lower())):
            is_image = hasattr(message, "step") or hasattr(message, "format")
            return [message if is_image else _refused(message.header, stated)]
        if named[0] != self._codec:
            self._codec, decoder = named[0], _decoder(named[0])
            self._stream = _Stream(decoder) if decoder else None
        if self._stream is None:
            return [_refused(message.header, self._codec)]
        return self._stream.read(message) if len(message.data) else []  # an empty packet would end the stream

    def finish(self) -> list[Any]:
        """The pictures that B-frames held back."""
        return self._stream.finish() if self._stream else []
