"""tracker_node on another detector's boxes, with a lidar and for Autoware, over real DDS."""

import time

import numpy as np
import pytest

pytest.importorskip("vision_msgs", reason="the ROS package vision_msgs is not installed")

from sensor_msgs.msg import CameraInfo, PointCloud2
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray

from cascade_fusion_ros.base.boxes import Box
from cascade_fusion_ros.cameras.frames import SECOND, stamp_of
from cascade_fusion_ros.messages.point_cloud import point_cloud_bytes
from cascade_fusion_ros.messages.wire import detections_bytes
from cascade_fusion_ros.tools.demo.processes import node_command

from harness import ERROR, OK, WARN, camera_info, link

FOCAL, CAMERA_HEIGHT_M, OPTICAL = 900.0, 0.9, (-0.5, 0.5, -0.5, 0.5)


def person(x, height_m=1.72, name="person"):
    """The box of someone who stands straight ahead, in an image of 1280x720."""
    top, bottom = (360 + FOCAL * (CAMERA_HEIGHT_M - z) / x for z in (height_m, 0))
    half_width = FOCAL * 0.17 * height_m / x
    return Box(name, 640 - half_width, top, 640 + half_width, bottom, 0.85)


class Detector:
    """Plays the other detector, its camera and TF. Like Isaac ROS, it leaves its frame_id empty."""

    def __init__(self, rig, *remaps, **parameters):
        self._rig = rig
        rig.start("tracker_node", [*node_command("tracker_node", **parameters), *remaps])
        self.info = rig.node.create_publisher(CameraInfo, "camera_info", rig.LATCHED)
        self.info.publish(camera_info("camera", 1280, 720, FOCAL))
        links = [link("base_link", "camera", (0.0, 0.0, CAMERA_HEIGHT_M), OPTICAL)]
        links += [link("base_link", "lidar", (1.0, 0.0, 1.5), (0.0, 0.0, 1.0, 0.0))]
        rig.node.create_publisher(TFMessage, "/tf_static", rig.LATCHED).publish(TFMessage(transforms=links))
        rig.camera("boxes", "detections", Detection2DArray)
        self.tracks, self.clouds = rig.connect("tracks", Detection3DArray), rig.connect("tracks/points", PointCloud2)

    def send(self, boxes, stamp_ns):
        self._rig.cameras["boxes"].publish(detections_bytes(boxes, stamp_ns, ""))

    def stream(self, until, *boxes, offset_s=0.0, scan=None):
        def sent():
            stamp_ns = time.time_ns() + int(offset_s * SECOND)
            if scan is not None:
                self._rig.cameras["lidar"].publish(point_cloud_bytes(scan, stamp_ns, "lidar"))
            self.send(boxes, stamp_ns)
            time.sleep(0.04)
            return until()

        self._rig.wait(sent)

    def says(self, level, text=""):
        return self._rig.says(level, text, "tracker_node")

    def sees(self, x, tolerance_m=0.4):
        """A condition: the latest message has one track, at this distance."""

        def condition():
            tracks = self.tracks[-1].detections if self.tracks else []
            return len(tracks) == 1 and abs(tracks[0].bbox.center.position.x - x) < tolerance_m

        return condition


def test_depthai_and_isaac_ros_boxes_are_converted_and_bad_ones_stop_the_cloud(rig):
    detector = Detector(rig, **{"boxes.width": 300, "boxes.height": 300, "boxes.person_class": 15})
    detector.stream(detector.sees(6), person(6, name="15").scaled(300 / 1280, 300 / 720))
    assert detector.tracks[-1].detections[0].results[0].hypothesis.class_id == "person"

    isaac = {"boxes.width": 640, "boxes.height": 640, "boxes.resize": "padded", "boxes.person_class": 0}
    assert rig.set("tracker_node", **isaac) is None
    box = person(3, name="0").scaled(0.5, 0.5)
    box = box._replace(top=box.top + 140, bottom=box.bottom + 140)
    detector.stream(lambda: detector.sees(3)() and detector.says(OK)(), box)

    detector.stream(detector.says(ERROR, "set boxes.default_score"), box._replace(score=0))
    assert time.time_ns() - stamp_of(detector.clouds[-1]) > SECOND
    assert detector.clouds[-1].width


def test_a_late_message_is_dropped_alone_and_other_faults_say_why(rig):
    detector = Detector(rig)
    detector.stream(detector.sees(6), person(6))
    first = len(detector.tracks)
    for late_s in (0.1, 5, 1000):
        detector.send([], time.time_ns() - int(late_s * SECOND))
        detector.stream(rig.more(detector.tracks), person(6))
    assert {tuple(track.id for track in message.detections) for message in detector.tracks[first:]} == {("1",)}
    stamps = [stamp_of(message) for message in detector.tracks]
    assert stamps == sorted(stamps)

    detector.info.publish(CameraInfo(width=1280, height=720))
    detector.stream(detector.says(ERROR, "CameraInfo"), person(6))
    detector.info.publish(camera_info("camera", 1280, 720, FOCAL))
    detector.stream(detector.says(OK), person(6))
    detector.stream(lambda: "future_stamps" in rig.values("tracker_node")["faults"], person(6), offset_s=37)


def test_a_lidar_corrects_a_childs_range_and_its_end_is_a_warning(rig):
    detector, child = Detector(rig, "-r", "points:=/velodyne_points"), person(8, 1.1)
    rig.camera("lidar", "/velodyne_points", PointCloud2, reliable=False)
    y, z = np.meshgrid(np.linspace(-0.15, 0.15, 8), np.linspace(0.1, 1.1, 12))
    scan = np.column_stack([np.full(y.size, 1 - 8), y.ravel(), z.ravel() - 1.5])  # the lidar faces backwards
    detector.stream(lambda: detector.sees(8, 0.25)() and detector.says(OK)(), child, scan=scan)
    assert float(rig.values("tracker_node")["lidar_rate_hz"]) > 0
    detector.stream(detector.says(WARN, "the lidar /velodyne_points has sent no scan"), child)
    detector.stream(rig.more(detector.clouds), child)
    assert detector.clouds[-1].width


def test_missing_topics_list_the_likely_ones(rig):
    kinds = {"/oak/nn/detections": Detection2DArray, "/oak/rgb/camera_info": CameraInfo, "/ouster/points": PointCloud2}
    for topic, kind in kinds.items():
        rig.node.create_publisher(kind, topic, 1)
    rig.start("tracker_node")
    rig.wait(rig.says(ERROR, "remap detections to one of /oak/nn/detections", "tracker_node"))
    rig.wait(lambda: "remap camera_info to one of /oak/rgb/camera_info" in rig.log)
    assert "remap points to one of /ouster/points" in rig.values("tracker_node")["rig"]


def test_autoware_gets_objects_reliably_and_empty_ones_too(rig):
    autoware = pytest.importorskip("autoware_perception_msgs.msg", reason="autoware_perception_msgs is not installed")
    detector = Detector(rig)
    objects = rig.connect("objects", autoware.DetectedObjects)
    detector.stream(rig.more(objects))
    assert (objects[-1].header.frame_id, objects[-1].objects) == ("base_link", [])
    detector.stream(lambda: objects[-1].objects, person(6))
    (found,) = objects[-1].objects
    assert found.classification[0].label == autoware.ObjectClassification.PEDESTRIAN
    assert found.kinematics.pose_with_covariance.pose.position.x == pytest.approx(6, abs=0.5)
