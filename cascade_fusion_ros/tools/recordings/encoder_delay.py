"""Pairing a bag's video topic by stamp, although its encoder delayed the packets.

An encoder with look-ahead, such as libx264 with its defaults, holds back tens of frames. Each packet keeps its stamp
but is logged late, which the pipeline cannot tell from a clock offset. A bag can be read ahead, so the video's frames
are moved to the log times that they would have had without that delay.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, Camera, Frame, other_camera
from cascade_fusion_ros.tools.recordings.source import RigMessage

_SAMPLE_FRAMES = 5  # of each camera, to measure the delay
_MAX_SAMPLE_FRAMES = 300  # of both cameras, in case one of them is silent
_MIN_DELAY_NS = SECOND // 20  # pairing waits out a shorter delay
_MAX_DELAY_FRAMES = 64  # libx264 holds 40 frames and one for each thread; a longer delay is a clock offset

Item = Frame | RigMessage


class EncoderDelay(NamedTuple):
    camera: Camera
    delay_ns: int


def read_sample(items: Iterator[Item]) -> list[Item]:
    """Take items from the start of a recording until each camera has sent a few frames."""
    sample, counts = [], dict.fromkeys(CAMERAS, 0)
    for item in items:
        sample.append(item)
        if isinstance(item, Frame):
            counts[item.camera] += 1
            if min(counts.values()) >= _SAMPLE_FRAMES or sum(counts.values()) >= _MAX_SAMPLE_FRAMES:
                break
    return sample


def measure_delay(sample: Sequence[Item], thermal_offset_s: float) -> EncoderDelay | None:
    """By how much a video topic is logged later after its stamps than the other camera is."""
    frames = {x: [item for item in sample if isinstance(item, Frame) and item.camera == x] for x in CAMERAS}
    frames = {camera: each[-_SAMPLE_FRAMES:] for camera, each in frames.items()}
    if any(len(each) < _SAMPLE_FRAMES for each in frames.values()):
        return None
    latency_ns = {camera: median_low(x.arrival_ns - x.stamp_ns for x in each) for camera, each in frames.items()}
    latency_ns["thermal"] -= round(thermal_offset_s * SECOND)
    later = max(CAMERAS, key=latency_ns.__getitem__)
    delay_ns = latency_ns[later] - latency_ns[other_camera(later)]
    period_ns = median_low(b.stamp_ns - a.stamp_ns for a, b in pairwise(frames[later]))
    if frames[later][-1].from_video and _MIN_DELAY_NS < delay_ns <= _MAX_DELAY_FRAMES * period_ns:
        return EncoderDelay(later, delay_ns)
    return None


def remove_delay(items: Iterable[Item], delay: EncoderDelay) -> Iterator[Item]:
    """Yield the items in the order of their corrected log times. It holds as many items as arrive within the delay."""
    waiting: list[tuple[int, int, Item]] = []
    for index, item in enumerate(items):
        corrected_ns = item.arrival_ns - delay.delay_ns
        is_delayed = isinstance(item, Frame) and item.camera == delay.camera
        moved = replace(item, arrival_ns=corrected_ns) if isinstance(item, Frame) and is_delayed else item
        heapq.heappush(waiting, (moved.arrival_ns, index, moved))
        while waiting and waiting[0][0] <= corrected_ns:
            yield heapq.heappop(waiting)[2]
    yield from (item for _, _, item in sorted(waiting))
