import math
from functools import partial

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from rclpy.serialization import deserialize_message
from sensor_msgs.msg import PointCloud2, PointField

from cascade_fusion_ros.messages.markers import markers_bytes
from cascade_fusion_ros.messages.tracks import objects_bytes, points_bytes, tracks_bytes
from cascade_fusion_ros.tracking.track import Track

from support import EPOCH

COVARIANCE = np.array([[2.5, 1.5, 0], [1.5, 2.5, 0], [0, 0, 0.01]])
KINEMATICS = np.array([12.0, -5, 0]), np.array([-6.0, 1.5, 0]), COVARIANCE, np.eye(3), np.array([0.6, 1.8])
ADULT = Track(7, "person", 0.75, 1, 2, 3, 4, True, 0.0, *KINEMATICS, nearer_m=1.5)
CHILD = ADULT._replace(id=8, sighted=False, unseen_s=0.25, position=np.array([4.0, 1, 0]), size=np.array([0.3, 0.9]))
CHILD = CHILD._replace(probability=0.5, ground_velocity=np.array([0, -1.0, 0]), time_to_collision_s=1.5)
TRACKS = [ADULT, Track(9, "traffic light", 0.5, 1, 2, 3, 4), CHILD]
write_markers = partial(markers_bytes, vehicle_width_m=2.0)


def read(write, kind, tracks, frame_id="base_link"):
    return deserialize_message(write(tracks, EPOCH + 7, frame_id), kind)


def xyz(point):
    return [point.x, point.y, point.z]


@pytest.mark.parametrize("frame_id", ["", "ab", "vorn_\u00fc/base_link"])
def test_rclpy_reads_the_tracks_and_a_prediction_scores_nothing(frame_id):
    kind = pytest.importorskip("vision_msgs.msg", reason="vision_msgs is not installed").Detection3DArray
    message = read(tracks_bytes, kind, TRACKS, frame_id)
    assert (message.header.frame_id, message.header.stamp.nanosec) == (frame_id, 7)
    assert [(one.id, one.results[0].hypothesis.score) for one in message.detections] == [("7", 0.75), ("8", 0)]
    adult = message.detections[0]
    assert xyz(adult.results[0].pose.pose.position) == [12, -5, 0]
    assert np.array_equal(adult.results[0].pose.covariance.reshape(6, 6)[:3, :3], COVARIANCE)
    assert (xyz(adult.bbox.center.position), xyz(adult.bbox.size)) == ([12, -5, 0.9], [0.6, 0.6, 1.8])
    assert read(tracks_bytes, kind, []).detections == []


def test_rclpy_reads_the_markers_which_replace_the_last_and_expire():
    messages = pytest.importorskip("visualization_msgs.msg", reason="visualization_msgs is not installed")
    clear, *markers = read(write_markers, messages.MarkerArray, TRACKS).markers
    assert read(write_markers, messages.MarkerArray, []).markers == [clear, *markers[:2]]
    assert [marker.ns for marker in markers[:2]] == ["vehicle", "vehicle"]
    assert clear.action == messages.Marker.DELETEALL
    assert {(marker.action, marker.lifetime.sec) for marker in markers} == {(messages.Marker.ADD, 1)}
    named = {(marker.ns, marker.id): marker for marker in markers}
    assert len(named) == len(markers) == 10
    assert [named["labels", number].text for number in (7, 8)] == ["13.0m", "1.5s\n4.1m?"]
    assert named["bodies", 8].color.g < 0.5 < named["bodies", 7].color.g
    assert named["velocities", 8].scale.x == pytest.approx(1)
    assert named["bodies", 8].color.a < named["bodies", 7].color.a / 2
    kinds = [named[name, 7].type for name in ("bodies", "labels", "velocities")]
    assert kinds == [messages.Marker.CYLINDER, messages.Marker.TEXT_VIEW_FACING, messages.Marker.ARROW]
    ellipse = named["uncertainty", 7]
    assert xyz(ellipse.scale)[:2] == pytest.approx([4 * 2.448, 2 * 2.448], rel=1e-3)
    assert math.tan(2 * math.atan2(ellipse.pose.orientation.z, ellipse.pose.orientation.w)) == pytest.approx(1)


def test_neighbours_share_a_label_and_someone_far_aside_has_none():
    kind = pytest.importorskip("visualization_msgs.msg", reason="visualization_msgs is not installed").MarkerArray
    positions = {1: (12, -5, 0), 2: (11, -5, 0), 3: (30, -5, 0)}
    tracks = [ADULT._replace(id=number, position=np.array(position, float)) for number, position in positions.items()]
    assert [marker.id for marker in read(write_markers, kind, tracks).markers if marker.ns == "labels"] == [2]


@pytest.mark.parametrize("radius_m", [25, -25, 3])
def test_the_corridor_follows_a_bend(radius_m):
    kind = pytest.importorskip("visualization_msgs.msg", reason="visualization_msgs is not installed").MarkerArray
    _, _, *pieces = read(partial(write_markers, curvature=1 / radius_m), kind, []).markers
    distances = [math.dist(xyz(piece.pose.position)[:2], (0, radius_m)) for piece in pieces]
    assert distances == pytest.approx([abs(radius_m)] * 10)
    assert sum(piece.scale.x for piece in pieces) == pytest.approx(min(30, abs(radius_m) * math.pi / 2))


def points_of(cloud):
    kinds = {PointField.FLOAT32: "<f4", PointField.UINT32: "<u4"}
    names, formats, offsets = zip(*((f.name, kinds[f.datatype], f.offset) for f in cloud.fields), strict=True)
    return np.frombuffer(cloud.data, {"names": names, "formats": formats, "offsets": offsets})


def test_the_cloud_keeps_its_first_fields_and_carries_what_a_planner_needs():
    cloud = read(points_bytes, PointCloud2, TRACKS)
    first = ["x", "y", "z", "vx", "vy", "unseen_s", "sighted", "id"]
    assert [(field.name, field.offset) for field in cloud.fields[:8]] == list(zip(first, range(0, 32, 4), strict=True))
    further = ["ground_vx", "ground_vy", "time_to_collision_s", "probability", "range_sigma_m"]
    adult, *_, child = points_of(cloud)[further].tolist()
    assert adult == pytest.approx((math.nan, math.nan, math.inf, 1, ADULT.range_sigma_m), nan_ok=True)
    assert child == pytest.approx((0, -1, 1.5, 0.5, CHILD.range_sigma_m))


@pytest.mark.parametrize("tracks", [TRACKS, []])
def test_rclpy_reads_the_cloud_and_nav2_would_count_each_line_of_it(tracks):
    cloud = read(points_bytes, PointCloud2, tracks)
    points = points_of(cloud)
    assert (cloud.height, cloud.width, cloud.row_step) == (1, len(points), len(cloud.data))
    assert set(points[["id", "vx", "vy", "unseen_s", "sighted"]].tolist()) == (
        {(7, -6, 1.5, 0, 1), (8, -6, 1.5, 0.25, 0)} if tracks else set()
    )
    for track in tracks[::2]:
        own = points[points["id"] == track.id]
        assert [own["x"].mean(), own["y"].mean()] == pytest.approx(track.nearest_position[:2], abs=1e-4)
        assert np.hypot(own["x"], own["y"]).max() < track.distance
        assert 0.15 < own["z"].min() < own["z"].max() <= track.size[1] + 1e-6
        front = own[own["x"] == own["x"].min()]
        assert np.count_nonzero(front["z"] <= 0.5) >= 6


@pytest.mark.parametrize("base_height_m", [0.0, 0.05, 0.2, 0.45, 2.0])
@pytest.mark.parametrize("size", [(1.7, 0.3), (0.3, 0.9), (0.6, 1.8)])
def test_nav2_counts_someone_lying_down_whether_it_measures_from_the_base_frame_or_the_road(base_height_m, size):
    track = ADULT._replace(position=np.array([3.0, 0, -base_height_m]), size=np.array(size))
    points = points_of(read(points_bytes, PointCloud2, [track]))
    front = points[points["x"] == points["x"].min()]
    for heights in (front["z"], front["z"] + base_height_m):
        assert np.count_nonzero((heights >= 0.15) & (heights <= 0.5)) >= 6


def test_autoware_reads_the_objects_by_its_trackers_conventions():
    autoware = pytest.importorskip("autoware_perception_msgs.msg", reason="autoware_perception_msgs is not installed")
    walker = CHILD._replace(ground_velocity=np.array([0, -1.5, 0]), velocity_covariance=np.diag([0.09, 0.25, 0]))
    standing = walker._replace(name="deer", ground_velocity=np.array([0.1, 0, 0]))
    message = read(objects_bytes, autoware.DetectedObjects, [*TRACKS[:2], walker, standing])
    adult, child, deer = message.objects
    labels, kinematics = autoware.ObjectClassification, autoware.DetectedObjectKinematics
    assert (message.header.frame_id, child.existence_probability) == ("base_link", 0.5)
    assert [x.classification[0].label for x in message.objects] == [labels.PEDESTRIAN] * 2 + [labels.UNKNOWN]
    assert (adult.shape.type, xyz(adult.shape.dimensions)) == (autoware.Shape.CYLINDER, [0.6, 0.6, 1.8])
    assert xyz(adult.kinematics.pose_with_covariance.pose.position) == [12, -5, 0.9]
    assert adult.kinematics.has_position_covariance
    assert not adult.kinematics.has_twist  # it has no odometry

    pose, twist = child.kinematics.pose_with_covariance, child.kinematics.twist_with_covariance
    assert (child.kinematics.has_twist, child.kinematics.has_twist_covariance) == (True, True)
    assert 2 * math.atan2(pose.pose.orientation.z, pose.pose.orientation.w) == pytest.approx(-math.pi / 2)
    assert xyz(twist.twist.linear) == [1.5, 0, 0]
    assert np.array_equal(pose.covariance.reshape(6, 6)[:3, :3], COVARIANCE)  # in the header's axes
    assert twist.covariance[[0, 7]] == pytest.approx([0.25, 0.09])  # in the object's axes
    availability = [x.kinematics.orientation_availability for x in (adult, child, deer)]
    assert availability == [kinematics.UNAVAILABLE, kinematics.AVAILABLE, kinematics.UNAVAILABLE]
    for name in ("car", "truck", "bus", "trailer", "motorcycle", "bicycle"):
        (vehicle,) = read(objects_bytes, autoware.DetectedObjects, [ADULT._replace(name=name)]).objects
        assert vehicle.classification[0].label == getattr(labels, name.upper())
    assert read(objects_bytes, autoware.DetectedObjects, []).objects == []
