"""One recording and one parameter file, through every interface: the results agree wherever the inputs do."""

import time
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np
import pytest
import yaml
from rosbags.rosbag2 import Writer

pytest.importorskip("vision_msgs", reason="the ROS package vision_msgs is not installed")

from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, PointCloud2
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray

from cascade_fusion_ros.base.settings import flatten
from cascade_fusion_ros.cameras.frames import CAMERAS, SECOND, stamp_of
from cascade_fusion_ros.messages.wire import CAMERA_INFO, IMAGE, TRANSFORMS, image_bytes, read_boxes, standard_types
from cascade_fusion_ros.pipeline.pipeline import Pipeline
from cascade_fusion_ros.tools.demo.processes import node_command
from cascade_fusion_ros.tools.demo.ros_helpers import make_header

from harness import link, pixels
from support import EPOCH, cli, read_bag, read_pair, scene

FRAMES, TOPICS = 5, {"visible": "/visible/image_rect", "thermal": "/thermal/image_raw"}
# A node behind another gets the intrinsics only with its first image, so the nodes are sent this pair beforehand.
LEAD_IN, LEAD_IN_NS = dict(zip(CAMERAS, scene(0, (320, 240)), strict=True)), EPOCH - 5 * SECOND
REARWARDS = (-0.5, -0.5, 0.5, 0.5)


class Frame(NamedTuple):
    stamp_ns: int
    images: dict
    odometry: TFMessage


def recording():
    pair, frames = read_pair("train/msrs", "00218D"), []
    for index in range(FRAMES):
        stamp_ns = EPOCH + index * SECOND // 10
        moved = (cv2.resize(np.roll(image, 2 * index, 1), (320, 240), interpolation=cv2.INTER_AREA) for image in pair)
        odometry = link("odom", "car", (0.02 * index, 0.0, 0.3), (0.0, 0.0, 0.0, 1.0), stamp_ns)
        frames.append(Frame(stamp_ns, dict(zip(CAMERAS, moved, strict=True)), TFMessage(transforms=[odometry])))
    return frames


def camera_info(camera):
    """The visible images are rectified, so P counts and K must not."""
    k, p = [420.0, 0, 160, 0, 420, 120, 0, 0, 1], [350.0, 0, 160, 0, 0, 350, 120, 0, 0, 0, 1, 0]
    lens = {"k": k, "d": [-0.2, 0.0, 0.0, 0.0, 0.0]} if camera == "visible" else {"k": [*p[:3], *p[4:7], *p[8:11]]}
    lens = {name: [float(x) for x in values] for name, values in (lens | {"p": p}).items()}
    return CameraInfo(header=make_header(0, camera), width=320, height=240, distortion_model="plumb_bob", **lens)


MOUNTS = TFMessage(transforms=[link("car", x, (-1.0, n / 1000, 0.6), REARWARDS) for n, x in enumerate(CAMERAS)])


def outcome(images, detections, tracks):
    """Of the messages for each frame."""
    positions = [{x.id: x.results[0].pose.pose.position for x in message.detections} for message in tracks]
    return {
        "images": [pixels(message).tobytes() for message in images],
        "boxes": [[box[1:6] for box in read_boxes(message)] for message in detections],
        "positions": [{int(name): (at.x, at.y, at.z) for name, at in frame.items()} for frame in positions],
    }


def through_python(parameters, frames, cameras, lead_in=False):
    pipeline = Pipeline(**{k: v for node in parameters.values() for k, v in flatten(node["ros__parameters"]).items()})
    pipeline.rig.add_transforms(MOUNTS, static=True)
    for camera in cameras:
        pipeline.rig.add_info(camera, camera_info(camera))
        pipeline.rig.add_image(camera, TOPICS[camera], camera)
    if lead_in:  # the tracker takes the time since this frame for the cameras' period
        pipeline.process(*(LEAD_IN[x] if x in cameras else None for x in CAMERAS), LEAD_IN_NS / SECOND)
    results = []
    for index, frame in enumerate(frames):
        pose = np.eye(4)
        pose[:3, 3] = 0.02 * index, 0, 0.3
        results.append(
            pipeline.process(
                *(frame.images[x] if x in cameras else None for x in CAMERAS), frame.stamp_ns / SECOND, pose
            )
        )
    assert all(track.ground_velocity is not None for track in results[-1].tracks)
    return {
        "images": [result.fused.tobytes() for result in results],
        "boxes": [[box[1:6] for box in result.detections] for result in results],
        "positions": [{track.id: tuple(track.position) for track in result.tracks} for result in results],
    }


def through_bag(file, frames, cameras, folder):
    with Writer(folder / "drive", version=8) as bag:
        connections, delays = {}, count()

        def write(topic, kind, data):
            if topic not in connections:
                connections[topic] = bag.add_connection(topic, kind, typestore=standard_types())
            bag.write(connections[topic], frame.stamp_ns + next(delays), data)

        for frame in frames:
            write("/tf_static", TRANSFORMS, serialize_message(MOUNTS))
            write("/tf", TRANSFORMS, serialize_message(frame.odometry))
            for camera in cameras:
                write(f"/{camera}/camera_info", CAMERA_INFO, serialize_message(camera_info(camera)))
                write(TOPICS[camera], IMAGE, image_bytes(frame.images[camera], frame.stamp_ns, camera))
    assert cli("bag", folder / "drive", "--params-file", file, "--output", folder / "out") == 0
    stored = read_bag(folder / "out")
    assert len(stored["/tracks/points"]) == FRAMES
    return outcome(*([message for _, message in stored[x]] for x in ("/fused/image", "/detections", "/tracks")))


def through_nodes(rig, programs, file, frames, cameras):
    options = ["--params-file", file, "-r", f"visible/image_raw:={TOPICS['visible']}"]
    for name in programs:
        if name == "tracker_node":
            options += [
                "-r",
                "camera_info:=fused/camera_info",
                "-r",
                "tracks:=their/tracks",
                "-r",
                "tracks/points:=their/points",
            ]
        rig.start("fusion_node" if name == "fusion_detector_nodes" else name, [*node_command(name), *options])
    rig.node.create_publisher(TFMessage, "/tf_static", rig.LATCHED).publish(MOUNTS)
    odometry = rig.node.create_publisher(TFMessage, "/tf", 10)
    for camera in cameras:
        rig.node.create_publisher(CameraInfo, f"{camera}/camera_info", rig.LATCHED).publish(camera_info(camera))
        rig.camera(camera, TOPICS[camera])
    kinds = {"detections": Detection2DArray, "tracks": Detection3DArray, "tracks/points": PointCloud2}
    if "tracker_node" in programs:
        kinds["their/tracks"] = Detection3DArray
    received = {"fused/image": rig.connect("fused/image")} | {x: rig.connect(x, kind) for x, kind in kinds.items()}
    rig.wait(lambda: odometry.get_subscription_count() == len(programs) and "known from car" in rig.values()["rig"])
    for camera in cameras:
        rig.send(camera, LEAD_IN[camera], LEAD_IN_NS)
    rig.wait(lambda: received["detections"] and rig.log.count("tracks are in metres") == max(1, len(programs) - 1))
    for frame in frames:
        odometry.publish(frame.odometry)
        odometry.wait_for_all_acked()
        time.sleep(0.1)
        for camera in cameras:
            rig.send(camera, frame.images[camera], frame.stamp_ns)
        rig.wait(lambda frame=frame: all(x and stamp_of(x[-1]) == frame.stamp_ns for x in received.values()))
    received = {topic: [x for x in messages if stamp_of(x) >= EPOCH] for topic, messages in received.items()}
    assert {message.header.frame_id for message in received["tracks"]} == {"car"}
    return received


def assert_agree(ours, theirs, metres=1e-3):
    assert ours["images"] == theirs["images"]
    for a, b in zip(ours["boxes"], theirs["boxes"], strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3)
    for a, b in zip(ours["positions"], theirs["positions"], strict=True):
        assert a.keys() == b.keys()
        np.testing.assert_allclose([a[x] for x in a], [b[x] for x in a], atol=metres)


# A detector in a process of its own gets no thermal image, so only without an adapter is its input the same.
@pytest.mark.parametrize(
    ("programs", "adapter", "cameras"),
    [
        (["fusion_detector_nodes"], "auto", "both"),
        (["fusion_detector_nodes"], "auto", "thermal"),
        (["fusion_node", "detector_node", "tracker_node"], "none", "both"),
    ],
)
def test_python_the_bag_command_and_the_nodes_agree(rig, weights, tmp_path, programs, adapter, cameras):
    shared = {"threads": 1, "device": "cpu"}
    fusion = {"cameras": cameras, "base_frame": "car", "base_height_m": 0.3, "sync": {"max_wait_s": 10.0}}
    detector = {"weights": str(weights), "adapter": adapter, "input_size": 416, "score_threshold": 0.3}
    parameters = {
        f"/**/{node}": {"ros__parameters": values}
        for node, values in (("fusion_node", fusion | shared), ("detector_node", detector | shared))
    }
    file, frames, cameras = tmp_path / "car.yaml", recording(), CAMERAS if cameras == "both" else [cameras]
    file.write_text(yaml.safe_dump(parameters | {"/**/tracker_node": {"ros__parameters": {"score_threshold": 0.3}}}))

    expected = through_python(parameters, frames, cameras)
    # The nearest person is 94 px tall under a focal length of 350 px, and behind the car.
    x, _, z = max(expected["positions"][-1].values())
    assert (x, z) == (pytest.approx(-1 - 6.4, abs=0.8), pytest.approx(-0.3, abs=0.05))
    assert_agree(through_bag(file, frames, cameras, tmp_path), expected)
    expected = through_python(parameters, frames, cameras, lead_in=True)
    received = through_nodes(rig, programs, file, frames, cameras)
    assert_agree(outcome(received["fused/image"], received["detections"], received["tracks"]), expected, metres=0.02)
    if "tracker_node" in programs:  # it has neither the image nor the weak boxes
        positions = outcome([], [], received["their/tracks"])["positions"]
        assert max(positions[-1].values()) == pytest.approx(max(expected["positions"][-1].values()), abs=0.15)
