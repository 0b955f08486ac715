"""tracker_node on another detector's boxes, with a lidar and for Autoware, over real DDS."""

import time

import numpy as np
import pytest

pytest.importorskip("vision_msgs", reason="the ROS package vision_msgs is not installed")

from other_detector import FOCAL, OtherDetector, person_box
from sensor_msgs.msg import CameraInfo, PointCloud2
from vision_msgs.msg import Detection2DArray

from cascade_fusion_ros.cameras.frames import SECOND, stamp_of

from harness import ERROR, OK, WARN, camera_info


def test_depthai_and_isaac_ros_boxes_are_converted_and_bad_ones_stop_the_cloud(rig):
    detector = OtherDetector(rig, **{"boxes.width": 300, "boxes.height": 300, "boxes.person_class": 15})
    detector.stream(detector.sees(6), person_box(6, name="15").scaled(300 / 1280, 300 / 720))
    assert detector.tracks[-1].detections[0].results[0].hypothesis.class_id == "person"

    isaac = {"boxes.width": 640, "boxes.height": 640, "boxes.resize": "padded", "boxes.person_class": 0}
    assert rig.set("tracker_node", **isaac) is None
    box = person_box(3, name="0").scaled(0.5, 0.5)
    box = box._replace(top=box.top + 140, bottom=box.bottom + 140)
    detector.stream(lambda: detector.sees(3)() and detector.says(OK)(), box)

    detector.stream(lambda: not detector.tracks[-1].detections, box._replace(score=0))
    detector.stream(detector.says(ERROR, "set boxes.default_score"), box._replace(score=0))
    assert stamp_of(detector.clouds[-1]) < stamp_of(detector.tracks[-1])
    assert detector.clouds[-1].width


def test_a_late_message_is_dropped_alone_and_other_faults_say_why(rig):
    detector = OtherDetector(rig)
    detector.stream(detector.sees(6), person_box(6))
    first = len(detector.tracks)
    for late_s in (0.1, 5, 1000):
        detector.send([], time.time_ns() - int(late_s * SECOND))
        detector.stream(rig.more(detector.tracks), person_box(6))
    assert {tuple(track.id for track in message.detections) for message in detector.tracks[first:]} == {("1",)}
    stamps = [stamp_of(message) for message in detector.tracks]
    assert stamps == sorted(stamps)

    detector.info.publish(CameraInfo(width=1280, height=720))
    detector.stream(detector.says(ERROR, "CameraInfo"), person_box(6))
    detector.info.publish(camera_info("camera", 1280, 720, FOCAL))
    detector.stream(detector.says(OK), person_box(6))
    detector.stream(lambda: "future_stamps" in rig.values("tracker_node")["faults"], person_box(6), offset_s=37)


def test_a_lidar_corrects_a_childs_range_and_its_end_is_a_warning(rig):
    detector, child = OtherDetector(rig, "-r", "points:=/velodyne_points"), person_box(8, 1.1)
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
    detector = OtherDetector(rig)
    objects = rig.connect("objects", autoware.DetectedObjects)
    detector.stream(rig.more(objects))
    assert (objects[-1].header.frame_id, objects[-1].objects) == ("base_link", [])
    detector.stream(lambda: objects[-1].objects, person_box(6))
    (found,) = objects[-1].objects
    assert found.classification[0].label == autoware.ObjectClassification.PEDESTRIAN
    assert found.kinematics.pose_with_covariance.pose.position.x == pytest.approx(6, abs=0.5)
