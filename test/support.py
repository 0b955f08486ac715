"""Data and small helpers for the tests."""

import os
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from cascade_fusion_ros.base.images import write_image
from cascade_fusion_ros.cameras.encodings import encode
from cascade_fusion_ros.cameras.frames import SECOND
from cascade_fusion_ros.cli.main import main
from cascade_fusion_ros.messages.wire import CAMERA_INFO, IMAGE, standard_types
from cascade_fusion_ros.pipeline.fuser import StillFuser
from cascade_fusion_ros.rig.registration import Calibration, scaling
from cascade_fusion_ros.tools.datasets.folders import find_sets
from cascade_fusion_ros.tools.recordings.synthetic import drive_view, night_drive

ROOT = Path(__file__).resolve().parent.parent
EPOCH = 1_700_000_000 * SECOND
K = [500.0, 0, 319.5, 0, 500, 239.5, 0, 0, 1]
TYPE_HASH = "RIHS01_214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968"  # upstream Detection2DArray


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        (pytest.fail if os.environ.get("REQUIRE_SHARED") else pytest.skip)(f"the real data ../shared/{name} is absent")
    return path


def read_pair(folder, stem):
    visible, thermal = (next(shared(f"data/{folder}/{camera}").glob(f"{stem}.*")) for camera in ("visible", "thermal"))
    return cv2.imread(str(visible)), cv2.imread(str(thermal), cv2.IMREAD_GRAYSCALE)


def read_pairs(folder, pattern="*", count=None):
    return [read_pair(folder, path.stem) for path in sorted(shared(f"data/{folder}/visible").glob(pattern))[:count]]


def scene(seed=0, size=(96, 64)):
    """A smooth random pair that shares its edges."""
    coarse = np.random.default_rng(seed).integers(20, 200, (max(2, size[1] // 12), max(2, size[0] // 12), 3), np.uint8)
    visible = cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)
    return visible, 255 - visible[..., 1]


@cache
def _street():
    return next(night_drive(1))


def street(size):
    """A synthetic night pair of 8 bits."""
    visible, counts = (cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in _street())
    return visible, cv2.normalize(counts, None, 20, 235, cv2.NORM_MINMAX, cv2.CV_8U)


def raw_counts(thermal):
    return 28000 + 10 * thermal.astype(np.uint16)


def narrow_rig(visible, thermal):
    """Thermal sees the middle of the visible view."""
    matrix = np.array([[0.8, 0.01, 0.09 * visible[0]], [-0.01, 0.8, 0.1 * visible[1]], [0, 0, 1]])
    return Calibration.from_matrix(matrix @ scaling(thermal, visible), visible, thermal)


def assert_same_boxes(ours, theirs):
    assert [box.name for box in ours] == [box.name for box in theirs] != []
    for a, b in zip(ours, theirs, strict=True):
        assert (a[1:5], a.score) == (pytest.approx(b[1:5], abs=2), pytest.approx(b.score, abs=0.02))


def write_pairs(folder, count=3, size=(96, 64), names=("visible", "thermal")):
    for index in range(count):
        for name, image in zip(names, scene(index, size), strict=True):
            write_image(folder / name / f"{index}.png", image)
    return folder


def cli(*arguments):
    return main([str(argument) for argument in arguments])


def cli_command(*arguments):
    return [sys.executable, "-m", "cascade_fusion_ros.cli.main", *map(str, arguments)]


def difference(a, b):
    return np.abs(a.astype(int) - b)


def drive_messages(pairs, seconds, visible="/cam/image_raw", thermal="/boson/image_raw"):
    """(time, topic, image) of 30 Hz colour and 8.7 Hz mono16 thermal, with CameraInfo and an unrelated topic."""
    events = []
    for index in range(int(seconds * 30)):
        time_ns = EPOCH + round(index / 30 * SECOND)
        image = pairs[index % len(pairs)][0].copy()
        image[:, 0] = index % 256  # or a few pairs in turn would be a hung driver
        events += [(time_ns, "/cam/camera_info", None), (time_ns, visible, image)]
        events.append((time_ns, "/speed", None))
    for index in range(int(seconds * 8.7)):
        counts = pairs[round(index / 8.7 * 30) % len(pairs)][1].astype(np.uint16) * 8 + 21000 + index % 64
        events.append((EPOCH + round((0.004 + index / 8.7) * SECOND), thermal, counts))
    return sorted(events, key=lambda event: event[0])


def _message(store, time_ns, topic, image, ros1):
    types = store.types
    stamp = types["builtin_interfaces/msg/Time"](*divmod(time_ns, SECOND))
    header = types["std_msgs/msg/Header"](*[0] * ros1, stamp, topic.split("/")[1])
    if topic.endswith("/compressed"):
        return types["sensor_msgs/msg/CompressedImage"](header, "png", cv2.imencode(".png", image)[1].ravel())
    if image is not None:
        return types[IMAGE](header=header, **encode(image)._asdict())
    if topic.endswith("camera_info"):
        roi = types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        matrices = (
            np.zeros(5),
            np.array(K),
            np.eye(3).ravel(),
            np.hstack([np.reshape(K, (3, 3)), np.zeros((3, 1))]).ravel(),
        )
        return types[CAMERA_INFO](header, 480, 640, "plumb_bob", *matrices, 0, 0, roi)
    return types["std_msgs/msg/Float64"](13.9)


def write_bag(path, events, storage="sqlite3", compression=None):
    ros1 = storage == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC) if ros1 else standard_types()
    writer = (
        rosbag1.Writer(path)
        if ros1
        else rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
    )
    if compression and ros1:
        writer.set_compression(writer.CompressionFormat[compression])
    elif compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for time_ns, topic, image in events:
            message = _message(store, time_ns, topic, image, ros1)
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            serialise = store.serialize_ros1 if ros1 else store.serialize_cdr
            writer.write(connections[topic], time_ns + 5_000_000, serialise(message, message.__msgtype__))
    return path


def read_bag(path):
    """Topic to a list of (log time, message)."""
    messages = {}
    with rosbag2.Reader(path) as reader:
        for connection, time_ns, data in reader.messages():
            messages.setdefault(connection.topic, []).append(
                (time_ns, standard_types().deserialize_cdr(data, connection.msgtype))
            )
    return messages


def with_enhanced(pipeline, visible, thermal, time_s=None):
    """The second stage's images of a still pair, the enhanced one among them."""
    return StillFuser(pipeline.parameters.fusion, pipeline.rig.latest).fuse(visible, thermal, time_s)


def find_pairs(root, split=None):
    return [pair for pairs in find_sets(root, split) for pair in pairs]


def synthetic_calibration():
    """Of the synthetic drive, whose cameras look through one lens."""
    view = drive_view()
    poses = {"thermal_from_visible": np.eye(4).tolist(), "base_from_visible": view.base_from_camera.tolist()}
    return Calibration.build({"visible": view.camera, "thermal": view.camera} | poses)
