"""The Python interface on the cameras that people have, and starting up."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import cv2
import numpy as np

from benchmarks.turns import Case, Work
from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.base.images import Array, Size, resize
from cascade_fusion_ros.base.settings import TrackingSettings
from cascade_fusion_ros.cameras.encodings import decode, encode
from cascade_fusion_ros.cameras.frames import CompressedImage, Payload
from cascade_fusion_ros.messages.point_cloud import POINT_CLOUD, point_cloud_bytes, read_points
from cascade_fusion_ros.messages.wire import read_message
from cascade_fusion_ros.pipeline.fuser import Fuser
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.rig.registration import Calibration
from cascade_fusion_ros.tools.benchmark.speed import opencv_floor, sample_pair
from cascade_fusion_ros.tools.recordings.synthetic import (
    CAMERA_HEIGHT_M,
    FPS,
    drive_view,
    night_drive,
    people_in,
    points_at,
)
from cascade_fusion_ros.tracking.track_manager import Observation, TrackManager
from cascade_fusion_ros.tracking.tracker import Tracker

_VGA, _CORE, _LEPTON, _UHD = (640, 480), (640, 512), (160, 120), (3840, 2160)
_PEOPLE = 30


def _encodings(size: Size) -> Iterator[Case]:
    bgr = resize(sample_pair(_VGA)[0], size)
    packed = np.dstack([np.full(size[::-1], 128, np.uint8), bgr[..., 1]])
    mosaic, jpeg = np.ascontiguousarray(bgr[..., 1]), cv2.imencode(".jpg", bgr)[1].ravel()
    kinds: dict[str, tuple[Payload, Work]] = {
        "Bayer": (
            encode(mosaic)._replace(encoding="bayer_rggb8"),
            partial(cv2.cvtColor, mosaic, cv2.COLOR_BayerBG2BGR),
        ),
        "YUV": (encode(packed)._replace(encoding="uyvy"), partial(cv2.cvtColor, packed, cv2.COLOR_YUV2BGR_UYVY)),
        "JPEG": (CompressedImage("jpeg", jpeg), partial(cv2.imdecode, jpeg, cv2.IMREAD_COLOR)),
    }
    for name, (payload, own) in kinds.items():
        yield Case(f"decoding {name}, {size[0]}x{size[1]}", partial(decode, payload), "OpenCV's conversion", [own])


def _distorting_rig() -> Calibration:
    def camera(size: Size, focal: float, k1: float) -> dict[str, object]:
        return {
            "size": size,
            "focal": (focal, focal),
            "centre": np.divide(size, 2).tolist(),
            "distortion_model": "plumb_bob",
            "distortion": (k1, 0.1, 0, 0, 0),
        }

    pose = np.eye(4)
    pose[0, 3] = 0.12
    cameras = {"visible": camera(_VGA, 520, -0.3), "thermal": camera(_CORE, 640, -0.2)}
    return Calibration.build(cameras | {"thermal_from_visible": pose.tolist()})


def _tracking(image: Array) -> Work:
    tracker, ticks, view = TrackManager(TrackingSettings()), count(), drive_view()
    boxes = [Box("person", 20 * n + 10, 200, 20 * n + 26, 260 + n, 0.8) for n in range(_PEOPLE)]
    return lambda: tracker.update(Observation(boxes, next(ticks) / 30, _VGA, view, np.eye(4), image))


def _lidar(point_count: int) -> Iterator[Case]:
    """A scan's whole cost: reading the message, and ranging the synthetic drive's people from it."""
    frame, view = 30, drive_view()
    boxes = [(*person.box[1:5], 0.8) for person in people_in(frame)]
    points = np.resize(points_at(frame), (point_count, 3))
    message = point_cloud_bytes(points, 0, "lidar")
    (fx, fy), (cx, cy) = view.camera.focal, view.camera.centre

    def tracking(with_scan: bool) -> Work:
        tracker = Tracker(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), _VGA, camera_height_m=CAMERA_HEIGHT_M)
        ticks = count()
        return lambda: tracker.update(
            boxes, next(ticks) / 10, points=read_points(read_message(message, POINT_CLOUD)) if with_scan else None
        )

    yield Case(f"Tracker.update with a scan of {point_count} points", tracking(True), "without it", [tracking(False)])


def _stream(size: Size, *, thermal_every: int = 1, **parameters: Any) -> Work:
    """One second of the synthetic drive through a `Pipeline`, with time passing so that every check runs."""
    pipeline, pairs, ticks = Pipeline(**parameters), list(night_drive(FPS - 1, size)), count()

    def work() -> None:
        for index, (visible, thermal) in enumerate(pairs):
            pipeline.process(visible, None if index % thermal_every else thermal, next(ticks) / FPS)

    return work


def _streams(size: Size, device: str) -> Iterator[Case]:
    # The frames come round again after a second, as those of a hung driver would.
    name, faults = f"{size[0]}x{size[1]}", {"detect_frozen": False}
    checked = _stream(size, device=device, faults=faults)
    unchecked = _stream(size, device=device, faults=faults | {"detect_blocked": False})
    held = _stream(size, thermal_every=3, device=device, faults=faults, sync={"hold_thermal": True})
    yield Case(f"Pipeline with the lens check, {name}", checked, "without it", [unchecked], FPS - 1)
    yield Case(f"Pipeline with held thermal frames, {name}", held, "with true pairs", [checked], FPS - 1)


def _python(code: str) -> Work:
    return partial(subprocess.run, [sys.executable, "-c", code], check=True)


def cases(weights: str, device: str) -> Iterator[Case]:
    def fusing(visible: Array, thermal: Array, calibration: Calibration | None = None) -> Work:
        return partial(Fuser(device=device, calibration=calibration).fuse, visible, thermal)

    for size in ((320, 240), _VGA, _UHD):
        pair = sample_pair(size)
        yield Case(f"Fuser.fuse, {size[0]}x{size[1]}", fusing(*pair), "the OpenCV floor", [opencv_floor(*pair)])
    pair = sample_pair(_VGA)
    plain, counts = ("Fuser.fuse, 640x480", [fusing(*pair)]), next(night_drive(1, _CORE))[1]
    yield Case("a 16-bit core of 160x120", fusing(pair[0], resize(counts, _LEPTON)), *plain)
    yield Case("16 bits and a rig with distortion", fusing(pair[0], counts, _distorting_rig()), *plain)
    yield from (case for size in (_VGA, _UHD) for case in _encodings(size))
    yield Case(f"tracking and ranging, {_PEOPLE} people", _tracking(pair[0]), *plain)
    yield from (case for point_count in (12_000, 120_000, 1_000_000) for case in _lidar(point_count))
    yield from (case for size in (_VGA, (1920, 1080)) for case in _streams(size, device))
    if weights:
        stock, night, fast, distant = (
            partial(Pipeline(weights, device=device, adapter=adapter, distant=mode).process, *pair)
            for adapter, mode in (("none", "never"), ("night", "never"), ("night-fast", "never"), ("night", "always"))
        )
        yield Case("Pipeline with night", night, "with no adapter", [stock])
        yield Case("Pipeline with night-fast", fast, "with night", [night])
        yield Case("Pipeline with distant: always", distant, "with the full-frame pass", [night])
    libraries = _python("import cv2, numba, onnxruntime")
    start = f"from cascade_fusion_ros import Fuser; Fuser(device={device!r}, live=True)"
    yield Case("import and start-up", _python(start), "importing OpenCV, Numba and ONNX Runtime", [libraries])
