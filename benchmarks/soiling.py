"""Measures the camera checks on real streams: false alarms on clean lenses, and how soon covers are named.

    python benchmarks/soiling.py DATA [LSI]

DATA holds drives/, raw/ and video/. LSI holds one folder of raw frames for each sequence. The covers here are made
differently from those that the model was trained on: at the camera's own resolution, and by other formulas.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cascade_fusion_ros.base.images import Array, resize, size_of
from cascade_fusion_ros.base.settings import FaultSettings
from cascade_fusion_ros.cameras.frames import CAMERAS, OK, Camera
from cascade_fusion_ros.cameras.health import FrameContext, Health
from cascade_fusion_ros.cameras.soiling_model import SMALL_SENSOR_PX

PERIOD_S = 1 / 3  # of the frames that are read, which is how often the model runs
COVER_FRAMES = 9  # 3 s
RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal((1024, 1280), np.float32)
Change = Callable[[Array], Array]


class Stream(NamedTuple):
    name: str
    camera: Camera
    frames: list[Array]


def read_streams(data: Path, lsi: Path | None) -> Iterator[Stream]:
    for path in sorted([*data.glob("drives/*/*.mp4"), *data.glob("video/*/*.mp4")]):
        video, frames = cv2.VideoCapture(str(path)), []
        while video.grab():
            if video.get(cv2.CAP_PROP_POS_FRAMES) % 10 == 1:
                frames.append(cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2GRAY))
        yield Stream(f"{path.parent.name}/{path.stem}", "visible" if path.stem == "visible" else "thermal", frames)
    raw = [(data / "raw" / name, 4) for name in ("crossing", "open-ground")]
    for folder, step in raw + [(folder, 8) for folder in sorted(lsi.iterdir() if lsi else [])]:
        yield Stream(folder.name, "thermal", [cv2.imread(str(x), -1) for x in sorted(folder.glob("thermal/*"))[::step]])
    night = [cv2.imread(str(path), 0) for path in sorted(data.glob("video/night-frames/visible/*"))]
    yield Stream("night-frames/visible", "visible", night)


def sensor(values: Array, like: Array, noise: float = 1.0) -> Array:
    """With fresh noise, in grey levels. One grey level stands for 6 raw counts."""
    (width, height), (top, left) = size_of(values), RNG.integers(0, 500, 2)
    noisy = values + noise * (1 if like.itemsize == 1 else 6) * NOISE[top : top + height, left : left + width]
    return (noisy + 0.5).clip(0, np.iinfo(like.dtype).max).astype(like.dtype)


def narrow(image: Array) -> Array:
    width, height = size_of(image)
    return image[height // 4 : 3 * height // 4, width // 4 : 3 * width // 4]


VARIANTS: dict[str, Change] = {
    "as recorded": lambda x: x,
    "160x120": lambda x: resize(x, (160, 120)),
    "lens half as wide": narrow,
    "the same, enlarged": lambda x: resize(narrow(x), size_of(x)),
    "low contrast": lambda x: sensor(0.2 * (x - np.float32(x.mean())) + np.float32(x.mean()), x, 0.7),
}


def covers(first: Array) -> dict[str, Change]:
    """Each kind of cover, with a new random shape and level."""
    width, height = size = size_of(first)
    rows, columns = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    median, spread = float(np.median(first)), float(first.std())
    level = float(np.quantile(first, RNG.uniform(0.1, 0.9)))
    uneven = cv2.resize(RNG.standard_normal((6, 8), np.float32), size, interpolation=cv2.INTER_CUBIC)
    pattern = NOISE[:height, :width] + NOISE[-1, :width] + 1.5 * uneven
    mud = level + 0.4 * spread * uneven

    def eight_bits(image: Array) -> Array:
        return image if image.itemsize == 1 else ((image - median) / 6 + 128).clip(0, 255).astype(np.uint8)

    def jpeg(image: Array) -> Array:
        return cv2.imdecode(cv2.imencode(".jpg", eight_bits(image), [cv2.IMWRITE_JPEG_QUALITY, 50])[1], 0)

    def over(region: Array, surface: Array | float) -> Change:
        opacity = cv2.GaussianBlur(region.astype(np.float32), (0, 0), width * RNG.uniform(0.01, 0.025))
        return lambda x: sensor(x * (1 - opacity) + surface * opacity, x)

    return {
        "cap": lambda x: sensor(np.full(x.shape, median, np.float32), x),
        "cap with gain control": lambda x: cv2.equalizeHist(sensor(110 + pattern, eight_bits(x))),
        "cap with a logo": lambda x: cv2.putText(
            sensor(110 + 0 * uneven, eight_bits(x)), "LOGO", (9, height - 9), 0, width / 640, (255,)
        ),
        "mud": lambda x: sensor(mud, x),
        "mud through JPEG": lambda x: jpeg(sensor(mud, x)),
        "mud on 80%": over(uneven < np.quantile(uneven, 0.8), mud),
        "defocus of 1.5%": lambda x: sensor(cv2.GaussianBlur(x, (0, 0), 0.015 * width), x),
        "defocus of 3%": lambda x: sensor(cv2.GaussianBlur(x, (0, 0), 0.03 * width), x),
        "lower 60% covered": over(rows > 0.4, level),
        "left 60% covered": over(columns < 0.6, level),
        "splash of 16% on the path": over(np.hypot(columns - 0.5, 0.8 * (rows - 0.5)) < 0.2, level),
    }


def covered_clips(stream: Stream) -> Iterator[tuple[str, list[Array]]]:
    """Three moments of a stream under each cover. In the middle one the vehicle stands."""
    for index, start in enumerate(np.linspace(0, len(stream.frames) - COVER_FRAMES, 3).astype(int)):
        frames = [stream.frames[start + (0 if index == 1 else step)] for step in range(COVER_FRAMES)]
        for name, cover in covers(frames[0]).items():
            yield name, [cover(frame) for frame in frames]


def verdicts(camera: Camera, frames: Iterable[Array]) -> list[str]:
    """For each frame, "ok", "warning" or "failure"."""
    health, found = Health([camera], FaultSettings()), []
    for index, frame in enumerate(frames):
        images = {camera: frame}
        states = health.watch(images, health.judge(images, {camera: OK}), FrameContext(index * PERIOD_S))
        found.append("failure" if states[camera] != OK else "warning" if health.blockage(camera) else OK)
    return found


def main(data: Path, lsi: Path | None = None) -> None:
    clean = {name: Counter[str]() for name in VARIANTS}
    named: dict[str, Counter[str]] = {}
    for stream in read_streams(data, lsi):
        for name, variant in VARIANTS.items():
            counts = Counter(verdicts(stream.camera, map(variant, stream.frames)))
            clean[name] += counts
            if counts.keys() != {OK}:
                print(f"false alarm on {stream.name}, {name}: {dict(counts)}")
        for name, frames in covered_clips(stream):
            worst = max(verdicts(stream.camera, frames), key=(OK, "warning", "failure").index)
            small = stream.frames[0].shape[1] < SMALL_SENSOR_PX
            named.setdefault(name + ", small sensor" * (small and "defocus" in name), Counter())[worst] += 1
    for name, counts in clean.items():
        total, failed, warned = (x * PERIOD_S for x in (counts.total(), counts["failure"], counts["warning"]))
        print(f"{name}: {total:.0f} s, {failed:.1f} s failed, {warned:.1f} s warned")
    for name, counts in [*named.items(), ("all covers", sum(named.values(), Counter[str]()))]:
        total = counts.total()
        print(f"{name}: {1 - counts[OK] / total:.1%} of {total} named, {counts['failure'] / total:.1%} as a failure")
    capped = [cv2.imread(str(path), -1) for path in sorted(data.glob("raw/capped/thermal/*"))]
    print("raw/capped:", *verdicts("thermal", capped))

    for camera, shape in zip(CAMERAS, [(480, 640, 3), (512, 640)], strict=True):
        frames, start_s = [RNG.integers(0, 256, shape, np.uint8)] * 300, time.process_time()
        verdicts(camera, frames)
        print(f"one check of a {camera} image: {(time.process_time() - start_s) / len(frames) * 1000:.2f} ms")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    main(*map(Path, sys.argv[1:]))
