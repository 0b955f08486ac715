import math

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from rclpy.serialization import deserialize_message
from sensor_msgs.msg import PointCloud2, PointField

from cascade_fusion_ros.messages.tracks import markers_bytes, points_bytes, tracks_bytes
from cascade_fusion_ros.tracking.tracks import Track

from support import EPOCH

COVARIANCE = np.array([[2.5, 1.5, 0], [1.5, 2.5, 0], [0, 0, 0.01]])
METRES = np.array([12.0, -5, 0]), np.array([-6.0, 1.5, 0]), COVARIANCE, np.eye(3), np.array([0.6, 1.8])
ADULT = Track(7, "person", 0.75, 1, 2, 3, 4, True, 0.0, *METRES)
CHILD = ADULT._replace(id=8, sighted=False, unseen_s=0.25, position=np.array([4.0, 1, 0]), size=np.array([0.3, 0.9]))
TRACKS = [ADULT, Track(9, "traffic light", 0.5, 1, 2, 3, 4), CHILD]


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
    clear, *markers = read(markers_bytes, messages.MarkerArray, TRACKS).markers
    assert read(markers_bytes, messages.MarkerArray, []).markers == [clear]
    assert clear.action == messages.Marker.DELETEALL
    assert {(marker.action, marker.lifetime.sec) for marker in markers} == {(messages.Marker.ADD, 1)}
    named = {(marker.ns, marker.id): marker for marker in markers}
    assert len(named) == len(markers) == 8
    assert [named["labels", number].text for number in (7, 8)] == ["#7\n13.0m", "#8\n4.1m?"]
    assert named["bodies", 8].color.a < named["bodies", 7].color.a / 2
    kinds = [named[name, 7].type for name in ("bodies", "labels", "velocities")]
    assert kinds == [messages.Marker.CYLINDER, messages.Marker.TEXT_VIEW_FACING, messages.Marker.ARROW]
    ellipse = named["uncertainty", 7]
    assert xyz(ellipse.scale)[:2] == pytest.approx([4 * 2.448, 2 * 2.448], rel=1e-3)
    assert math.tan(2 * math.atan2(ellipse.pose.orientation.z, ellipse.pose.orientation.w)) == pytest.approx(1)


@pytest.mark.parametrize("tracks", [TRACKS, []])
def test_rclpy_reads_the_cloud_and_nav2_would_count_each_line_of_it(tracks):
    cloud = read(points_bytes, PointCloud2, tracks)
    kinds = {PointField.FLOAT32: "<f4", PointField.UINT32: "<u4"}
    names, formats, offsets = zip(*((f.name, kinds[f.datatype], f.offset) for f in cloud.fields), strict=True)
    points = np.frombuffer(cloud.data, {"names": names, "formats": formats, "offsets": offsets})
    assert (names[:3], cloud.height, cloud.width, cloud.row_step) == (("x", "y", "z"), 1, len(points), len(cloud.data))
    assert set(points[["id", "vx", "vy", "unseen_s", "sighted"]].tolist()) == (
        {(7, -6, 1.5, 0, 1), (8, -6, 1.5, 0.25, 0)} if tracks else set()
    )
    for track in tracks[::2]:
        own = points[points["id"] == track.id]
        assert [own["x"].mean(), own["y"].mean()] == pytest.approx(track.position[:2], abs=1e-4)
        assert 0.15 < own["z"].min() < own["z"].max() <= track.size[1] + 1e-6
        front = own[own["x"] == own["x"].min()]
        assert np.count_nonzero(front["z"] <= 0.5) >= 6
